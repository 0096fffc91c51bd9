"""Builds the sinks that the configuration asks for."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from tokentach.config.load import Config
from tokentach.config.otlp import Logs, Traces
from tokentach.export.metrics import Loss, Metrics
from tokentach.export.metrics.deferred import DeferredSinks
from tokentach.export.otel.batch_queue import BatchQueue
from tokentach.export.otel.exporter import Exporter
from tokentach.export.otel.gen_ai_metrics import GenAiMetrics
from tokentach.export.otel.paced_batch import PacedBatch
from tokentach.export.request_log import RequestLog
from tokentach.export.sink import Finished, Sink, SpanIds
from tokentach.export.traceparent import sampled_caller
from tokentach.record import Record

if TYPE_CHECKING:
    from tokentach.export.otel.metric_push import MetricPusher
    from tokentach.export.otel.trace_context import TraceContext


class Telemetry:
    def __init__(self, config: Config) -> None:
        settings, otlp = config.settings, config.otlp
        exponential = otlp.metrics is not None and otlp.metrics.exponential
        self.metrics = Metrics(settings.metrics, settings.labels, exponential=exponential)
        self.metrics.report_own_usage()

        counting: list[Metrics | GenAiMetrics] = [self.metrics]
        if otlp.metrics:
            earlier_names = otlp.metrics.earlier_gen_ai_names
            counting.append(
                GenAiMetrics(self.metrics.series_of, exponential=exponential, earlier_names=earlier_names)
            )
        deferred = DeferredSinks(
            [each.export for each in counting], partial(self.metrics.count_error, "export")
        )
        self._stores = [each.store for each in counting]
        for store in self._stores:
            store.before_reading.append(deferred.drain)
        self.sinks: list[Sink] = [deferred.export]
        # Each sends what is queued, and gives up after the seconds that it is given.
        self._flushes: list[Callable[[float], None]] = []

        self._log = None
        if settings.request_log != "off":
            self._log = RequestLog(settings.request_log, partial(self.metrics.count_dropped, "log_line"))
            self.sinks.append(self._log.export)
            self._flushes.append(self._log.flush)

        self._trace_context: TraceContext | None = None
        self._pusher: MetricPusher | None = None
        if otlp.traces or otlp.logs or otlp.metrics:
            self._add_otlp(config)

    def _add_otlp(self, config: Config) -> None:
        """The SDK is imported only here, so that those who send nothing do not pay for it in memory."""
        with _otel_variables_hidden():
            from tokentach.export.otel.logs import as_log
            from tokentach.export.otel.metric_push import MetricPusher
            from tokentach.export.otel.resource import describe_proxy
            from tokentach.export.otel.spans import as_span
            from tokentach.export.otel.trace_context import TraceContext

        def queue(options: Traces | Logs, convert: Callable[[Finished], object], loss: Loss) -> Sink:
            """Records are converted on the queue's thread, where a tracer would work on the event loop."""
            exporter = Exporter(options.destination)

            def send(batch: list[Finished]) -> int:
                return exporter.send(PacedBatch(batch, convert, batches.is_urgent), len(batch))

            batches: BatchQueue[Finished] = BatchQueue(options.batching, send, partial(dropped, loss))
            self._flushes.append(batches.flush)
            return batches.put

        otlp, resource, dropped = config.otlp, describe_proxy(config), self.metrics.count_dropped
        self._trace_context = TraceContext(otlp)
        if otlp.traces:
            put = queue(otlp.traces, partial(as_span, resource=resource, limits=otlp.traces.limits), "span")
            self.sinks.append(lambda finished: put(finished) if finished.span else None)
        if otlp.logs:
            self.sinks.append(queue(otlp.logs, partial(as_log, resource=resource), "log_record"))
        if otlp.metrics:
            self._pusher = MetricPusher(otlp.metrics, self._stores, resource, partial(dropped, "metric_push"))

    def start(self) -> None:
        """Starts what runs on a schedule. Needs the running event loop."""
        if self._pusher:
            self._pusher.start()

    def span_ids(self, request_headers: Mapping[str, str], record: Record) -> SpanIds | None:
        """The sampled span that the record belongs to: its own or, when spans are off, the caller's."""
        if self._trace_context:
            return self._trace_context.span_ids(request_headers, record)
        return sampled_caller(request_headers)

    def reopen_log(self) -> None:
        """For log rotation. The file is opened on the log's own thread."""
        if self._log:
            self._log.reopen()

    async def flush(self, seconds: float) -> None:
        flushes = [asyncio.to_thread(flush, seconds) for flush in self._flushes]
        if self._pusher:
            flushes.append(self._pusher.finish(seconds))
        await asyncio.gather(*flushes)


@contextmanager
def _otel_variables_hidden() -> Iterator[None]:
    """The SDK reads some as it is imported, and raises on a bad value of which we have already warned."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OTEL_")}
    try:
        yield
    finally:
        os.environ.update(hidden)
