"""An OTLP/HTTP receiver that keeps the spans it gets."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.process import wait_for
from tests.support.upstream import Upstream


class SpanReceiver(Upstream):
    def __init__(self):
        super().__init__()
        self.bodies = []
        self.script = self._receive
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": 50}

    def spans(self, count):
        def received():
            batches = map(ExportTraceServiceRequest.FromString, self.bodies)
            return [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]

        wait_for(lambda: len(received()) >= count, what=f"{count} span(s)")
        return received()

    def _receive(self, served):
        served.reply(b"", headers={})
        self.bodies.append(served.body)


def attributes(span):
    def plain(value):
        held = getattr(value, value.WhichOneof("value"))
        return [plain(item) for item in held.values] if value.HasField("array_value") else held

    return {attribute.key: plain(attribute.value) for attribute in span.attributes}
