import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from adk_plugins.otel import Tracing


class Recorder:
    def __init__(self):
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    def plugin(self, **arguments):
        return Tracing(tracer_provider=self.provider, **arguments)

    def spans(self, prefix=""):
        """The finished spans whose names start so, in the order that they ended."""
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(prefix)]

    def children(self, parent):
        wanted = parent and parent.context.span_id
        return [span for span in self.spans() if (span.parent and span.parent.span_id) == wanted]

    def tree(self, parent=None):
        """A span is its name, or a pair of that and its children."""
        return [(span.name, below) if (below := self.tree(span)) else span.name for span in self.children(parent)]

    def everything(self):
        return "\n".join(span.to_json() for span in self.spans())


@pytest.fixture
def traces(caplog):
    yield Recorder()
    # OpenTelemetry only logs an invalid attribute, or a context that was left in the wrong task.
    assert [each.getMessage() for each in caplog.get_records("call") if each.name.startswith("opentelemetry")] == []
