"""A plugin that traces runs, model calls and tools with OpenTelemetry.

`plugin.py` makes the spans, `attributes.py` sets their attributes, and `content.py` converts the recorded messages.
"""

from adk_core import PluginError

try:
    import opentelemetry.trace  # noqa: F401
except ImportError as error:
    raise PluginError(
        "Tracing needs opentelemetry-api. Install adk-core with the extra 'otel': "
        'pip install ".[otel]" in its source folder.'
    ) from error

from adk_plugins.otel.plugin import Tracing

__all__ = ["Tracing"]
