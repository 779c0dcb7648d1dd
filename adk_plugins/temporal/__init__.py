"""Runs an agent as a Temporal workflow, so that a run outlives any one worker. See `docs/temporal.md`.

- `agent.py` is the client. It stores the prompt, starts runs, sends decisions and builds results.
- `workflow.py` only schedules. `activities.py` calls the model and tools on a worker, and handles repeated deliveries.
- `writer.py` repeats a save that the store has rejected.
- `decisions.py` keeps external results out of Temporal's history, and `failures.py` keeps secrets out of it.
- `migration.py` reads runs that version 0.1 or 0.2 began.
"""

try:
    from temporalio.workflow import unsafe
except ImportError as error:
    from adk_core import PluginError

    raise PluginError(
        "adk_plugins.temporal needs temporalio. Install adk-core with the extra 'temporal': "
        'pip install ".[temporal]" in its source folder.'
    ) from error

# Temporal's sandbox imports this package anew for each workflow, which needs nothing of the core.
with unsafe.imports_passed_through():
    from adk_plugins.temporal.agent import TemporalAgent

__all__ = ["TemporalAgent"]
