"""One span a request, sent over OTLP. Imported only when tracing is on, as the SDK is not small."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from tokentach import __version__
from tokentach.errors import UserError
from tokentach.export.span_attributes import span_attributes, span_events, span_name
from tokentach.record import Record

_BATCH_SPANS: Final = 64  # the SDK's 512 take tens of milliseconds to serialise, in one piece
_BREATH_S: Final = 0.002
_UNHURRIED_SPANS: Final = 256


class Spans:
    def __init__(self, protocol: str, instance: str, on_lost: Callable[[int], None]) -> None:
        defaults = {
            "service.name": "tokentach",
            "service.version": __version__,
            "service.instance.id": instance,
        }
        resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
        try:
            self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
            self._provider.add_span_processor(_CountingProcessor(_exporter(protocol), on_lost))
        except (ValueError, OSError) as error:
            raise UserError(f"An OTEL_* variable is wrong: {error}") from None
        self._tracer = self._provider.get_tracer("tokentach", __version__)
        self._propagator = TraceContextTextMapPropagator()

    def send(
        self, record: Record, started_ns: int, trace_headers: Mapping[str, str], upstream: URL | None
    ) -> None:
        """Sets the record's `trace_id`, if the span is sampled."""

        def moment(seconds: float) -> int:
            return started_ns + round(seconds * 1e9)

        parent = self._propagator.extract(trace_headers, Context())
        span = self._tracer.start_span(span_name(record), parent, SpanKind.CLIENT, start_time=started_ns)
        if not span.is_recording():
            return
        record.trace_id = f"{span.get_span_context().trace_id:032x}"
        span.set_attributes(span_attributes(record, upstream))
        for name, at, attributes in span_events(record):
            span.add_event(name, attributes, moment(at))
        if record.outcome not in ("ok", "client_closed"):
            span.set_status(StatusCode.ERROR)
        span.end(moment(record.duration_s or 0))

    def flush(self, seconds: float) -> None:
        """The SDK ignores its own timeouts when the collector is silent, so it gets a thread to hang in."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(seconds)


def _exporter(protocol: str) -> SpanExporter:
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()


class _Unhurried(list[ReadableSpan]):
    """Encoding is Python code, so streams wait while it runs. This makes it pause before each span."""

    def __iter__(self) -> Iterator[ReadableSpan]:
        for span in super().__iter__():
            time.sleep(_BREATH_S)
            yield span


class _CountingExporter(SpanExporter):
    def __init__(self, exporter: SpanExporter, on_lost: Callable[[int], None]) -> None:
        self.queued = self.taken = 0
        self._exporter = exporter
        self._on_lost = on_lost

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.taken += len(spans)
        if self.queued - self.taken < _UNHURRIED_SPANS:
            spans = _Unhurried(spans)
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            if result is not SpanExportResult.SUCCESS:
                self._on_lost(len(spans))
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


class _CountingProcessor(BatchSpanProcessor):
    """Drops a span itself when the queue is full, since the SDK would do so without a count."""

    def __init__(self, exporter: SpanExporter, on_lost: Callable[[int], None]) -> None:
        self._counted = _CountingExporter(exporter, on_lost)
        self._capacity = int(os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") or 2048)
        self._on_lost = on_lost
        batch = int(os.environ.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or min(_BATCH_SPANS, self._capacity))
        super().__init__(self._counted, max_queue_size=self._capacity, max_export_batch_size=batch)

    def on_end(self, span: ReadableSpan) -> None:
        if self._counted.queued - self._counted.taken >= self._capacity:
            self._on_lost(1)
        else:
            self._counted.queued += 1
            super().on_end(span)
