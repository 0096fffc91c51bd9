"""Builds the sinks that the configuration asks for."""

import asyncio
from collections.abc import Mapping
from functools import partial

from tokentach.config.load import Config
from tokentach.export.metrics import Metrics
from tokentach.export.metrics.deferred import DeferredSinks
from tokentach.export.otel.gen_ai_metrics import GenAiMetrics
from tokentach.export.otel.logs import LogSink
from tokentach.export.otel.metric_push import MetricPusher
from tokentach.export.otel.resource import resource_attributes
from tokentach.export.otel.spans import SpanSink
from tokentach.export.otel.trace_context import Propagators
from tokentach.export.request_log import RequestLog
from tokentach.export.sink import Sink, SpanIds


class Telemetry:
    def __init__(self, config: Config) -> None:
        settings, otlp = config.settings, config.otlp
        exponential = otlp.metrics is not None and otlp.metrics.exponential
        self.metrics = Metrics(settings.metrics, settings.labels, exponential=exponential)
        self.metrics.report_own_usage()
        dropped = self.metrics.count_dropped
        resource = resource_attributes(config.instance, settings.workload, settings.namespace, otlp.resource)

        self._log = None
        if settings.request_log != "off":
            self._log = RequestLog(settings.request_log, partial(dropped, "log_line"))
        self._spans = SpanSink(otlp.traces, resource, partial(dropped, "span")) if otlp.traces else None
        logs = LogSink(otlp.logs, resource, partial(dropped, "log_record")) if otlp.logs else None
        self._propagators = Propagators(otlp.propagators if otlp.traces or otlp.logs else ())

        counting: list[Metrics | GenAiMetrics] = [self.metrics]
        self._pusher = None
        if push := otlp.metrics:
            earlier_names = push.earlier_gen_ai_names
            counting.append(
                GenAiMetrics(self.metrics.series_of, exponential=exponential, earlier_names=earlier_names)
            )
            stores = [sink.store for sink in counting]
            self._pusher = MetricPusher(push, stores, resource, partial(dropped, "metric_push"))
        deferred = DeferredSinks(counting, partial(self.metrics.count_error, "export"))
        for sink in counting:
            sink.store.before_reading.append(deferred.drain)

        self.sinks: list[Sink] = [sink for sink in (deferred, self._log, self._spans, logs) if sink]

    def start(self) -> None:
        """Starts what runs on a schedule. Needs the running event loop."""
        if self._pusher:
            self._pusher.start()

    def trace_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """The part of a request's headers that `span_ids` needs. The rest is not kept."""
        return {name: headers[name] for name in self._propagators.header_names if name in headers}

    def span_ids(self, trace_headers: Mapping[str, str]) -> SpanIds | None:
        """The sampled span that the record belongs to: its own or, when spans are off, the caller's."""
        parent = self._propagators.parent(trace_headers)
        if self._spans:
            return self._spans.new_ids(parent)
        return SpanIds(parent.trace_id, parent.span_id) if parent and parent.sampled else None

    def reopen_log(self) -> None:
        """For log rotation. The file is opened on the log's own thread."""
        if self._log:
            self._log.reopen()

    async def flush(self, seconds: float) -> None:
        flushes = [asyncio.to_thread(sink.flush, seconds) for sink in self.sinks]
        if self._pusher:
            flushes.append(self._pusher.finish(seconds))
        await asyncio.gather(*flushes)
