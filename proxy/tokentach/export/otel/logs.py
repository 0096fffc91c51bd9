"""Records as OTLP logs. The body is the request log's line, so `report` reads what a log store gives back."""

from collections.abc import Callable

import msgspec
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import NonRecordingSpan, set_span_in_context

from tokentach.config.otlp import Logs
from tokentach.export.otel.batch_queue import BatchQueue
from tokentach.export.otel.exporter import Exporter
from tokentach.export.otel.resource import SCOPE
from tokentach.export.otel.trace_context import span_context
from tokentach.export.sink import Finished


class LogSink:
    def __init__(self, logs: Logs, resource: Resource, on_lost: Callable[[int], None]) -> None:
        self._resource = resource
        self._exporter = Exporter(logs.destination)
        self._queue = BatchQueue(logs.batching, self._send, on_lost)

    def export(self, finished: Finished) -> None:
        self._queue.put(finished)

    def flush(self, seconds: float) -> None:
        self._queue.flush(seconds)

    def _send(self, batch: list[Finished]) -> int:
        records = [ReadableLogRecord(_log_record(finished), self._resource, SCOPE) for finished in batch]
        return self._exporter.send(records, len(batch))


def _log_record(finished: Finished) -> LogRecord:
    record, ids = finished.record, finished.span
    severity = SeverityNumber.WARN if record.failure_reason else SeverityNumber.INFO
    searchable = {
        "gen_ai.request.model": record.request_model,
        "tokentach.route": record.route,
        "tokentach.outcome": record.outcome,
    } | {f"tokentach.labels.{name}": value for name, value in record.labels.items()}
    return LogRecord(
        # Stamped with the end, since log stores refuse entries that are much older than the newest.
        timestamp=finished.ended_ns,
        observed_timestamp=finished.ended_ns,
        context=set_span_in_context(NonRecordingSpan(span_context(ids))) if ids else None,
        severity_text=severity.name,
        severity_number=severity,
        body=msgspec.json.encode(record).decode(),
        attributes={key: value for key, value in searchable.items() if value is not None},
        event_name="tokentach.request",
    )
