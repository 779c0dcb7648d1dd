"""The kit's plugin for pytest: the fixture `adk_recording`, and a switch that forbids real model calls.

pytest loads this package for everyone who has the kit installed. So it does nothing for a test that has not asked for
it, and imports the kit only inside functions: an import at start-up would be slow, and would come before coverage
tools begin to measure.

This module decides when a test records or is blocked, and `recording_files.py` names each test's file.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from adk_plugins.pytest_plugin.recording_files import recording_path, replace_recording

if TYPE_CHECKING:
    from adk_plugins.replay import Recording

__all__: list[str] = []  # Users reach this package through pytest, and import nothing from it.

_FIXTURE = "adk_recording"
_BLOCK_MARKER = "adk_block_models"
_ADVICE = {
    "replay": "This test replays {}. To record it again, run it with --adk-record=all.",
    "absent": "This test has no recording at {}. To record it, run it with --adk-record=missing.",
    "record": "This test failed, so {} is as it was.",
}


@dataclasses.dataclass
class _Plan:
    """What a test's fixture does: `action` is `"replay"`, `"record"`, or `"absent"` if it can do neither."""

    path: Path
    action: str
    draft: Path | None = None  # The test records here, so that a failure leaves `path` alone.
    recording: Recording | None = None
    has_failed: bool = False


_plans: dict[pytest.Item, _Plan] = {}  # for the tests that are running


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("adk", "adk-core")
    group.addoption(
        "--adk-record",
        choices=("missing", "all", "none"),
        help="which tests with the fixture adk_recording call the model; by default missing, or none if models are "
        "blocked",
    )
    group.addoption("--adk-block-models", action="store_true", help="make any real model call in a test an error")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_BLOCK_MARKER}(enabled=True): forbid or allow real model calls.")
    config.addinivalue_line("markers", f"{_FIXTURE}(**arguments): pass arguments to the fixture's Recording.")


@pytest.fixture
def adk_recording(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Recording:
    """A plugin for adk-core's agents that records the test's model calls once, and replays them afterwards."""
    from adk_plugins.replay import Recording

    if (plan := _plans.get(request.node)) is None:  # `getfixturevalue` has asked, after the block was decided.
        plan = _plans[request.node] = _make_plan(request.node)
        if plan.action == "absent":
            stack = contextlib.ExitStack()
            stack.enter_context(_block_if_asked(request.node))
            request.addfinalizer(stack.close)
    marker = request.node.get_closest_marker(_FIXTURE)
    arguments = marker.kwargs if marker else {}
    if plan.action == "replay":
        plan.recording = Recording(plan.path, mode="replay", **arguments)
    else:
        plan.draft = tmp_path_factory.mktemp(_FIXTURE) / plan.path.name
        plan.recording = Recording(plan.draft, mode="record", **arguments)
    return plan.recording


def _asks_for_block(item: pytest.Item) -> bool:
    marker = item.get_closest_marker(_BLOCK_MARKER)
    if marker is None:
        return bool(item.config.getoption("adk_block_models"))
    return bool(marker.args[0] if marker.args else marker.kwargs.get("enabled", True))


def _make_plan(item: pytest.Item) -> _Plan:
    path = recording_path(item)
    records = item.config.getoption("adk_record") or ("none" if _asks_for_block(item) else "missing")
    if records != "all" and path.exists():
        return _Plan(path, "replay")
    return _Plan(path, "absent" if records == "none" else "record")


@contextlib.contextmanager
def _block_if_asked(item: pytest.Item) -> Iterator[None]:
    """Forbid real model calls if the test asks for that or lacks its recording, but never while it records."""
    action = _plans[item].action if item in _plans else None
    with contextlib.ExitStack() as stack:
        if action == "absent" or (action != "record" and _asks_for_block(item)):
            from adk_core.testing import block_model_calls

            stack.enter_context(block_model_calls())
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    if _FIXTURE in getattr(item, "fixturenames", ()):
        _plans[item] = _make_plan(item)
    with _block_if_asked(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    with _block_if_asked(item):
        result = yield
    if (plan := _plans.get(item)) and plan.recording and (error := plan.recording.first_error):
        error.add_note("The code under test caught this error.")
        raise error
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    try:
        with _block_if_asked(item):
            yield
    finally:
        plan = _plans.pop(item, None)
    if plan and plan.draft and plan.action == "record" and not plan.has_failed:
        replace_recording(plan.path, plan.draft)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Other wrappers may change the outcome.
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (plan := _plans.get(item)) and not report.passed:
        plan.has_failed = True
        report.sections.append((_FIXTURE, _ADVICE[plan.action].format(plan.path)))
    return report
