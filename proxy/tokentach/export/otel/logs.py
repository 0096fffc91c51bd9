"""Records as OTLP logs. The body is the request log's line, so `report` reads what a log store gives back."""

import msgspec
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import NonRecordingSpan, set_span_in_context

from tokentach.export.otel.resource import SCOPE
from tokentach.export.otel.trace_context import span_context
from tokentach.export.sink import Finished


def as_log(finished: Finished, resource: Resource) -> ReadableLogRecord:
    record, ids = finished.record, finished.span
    severity = SeverityNumber.WARN if record.failure_reason else SeverityNumber.INFO
    searchable = {
        "gen_ai.request.model": record.request_model,
        "tokentach.route": record.route,
        "tokentach.outcome": record.outcome,
    } | {f"tokentach.labels.{name}": value for name, value in record.labels.items()}
    entry = LogRecord(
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
    return ReadableLogRecord(entry, resource, SCOPE)
