"""One span a request."""

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode

from tokentach.config.otlp import SpanLimits
from tokentach.export.otel.resource import SCOPE
from tokentach.export.otel.span_attributes import span_attributes, span_events, span_name
from tokentach.export.otel.trace_context import span_context
from tokentach.export.sink import Finished


def as_span(finished: Finished, resource: Resource, limits: SpanLimits) -> ReadableSpan:
    record, ids = finished.record, finished.span
    assert ids
    start_ns = finished.started_ns
    attributes = span_attributes(record, finished.upstream)
    if finished.conversation:
        attributes["tokentach.conversation"] = finished.conversation
    events = (
        Event(name, BoundedAttributes(limits.event_attributes, own), start_ns + round(at * 1e9))
        for name, at, own in span_events(record)
    )
    return ReadableSpan(
        span_name(record),
        span_context(ids),
        SpanContext(ids.trace_id, ids.parent_span_id, is_remote=True) if ids.parent_span_id else None,
        resource,
        BoundedAttributes(limits.attributes, attributes, max_value_len=limits.value_length),
        BoundedList.from_seq(limits.events, events),
        kind=SpanKind.CLIENT,
        status=Status(StatusCode.ERROR if record.failure_reason else StatusCode.UNSET),
        start_time=start_ns,
        end_time=finished.ended_ns,
        instrumentation_scope=SCOPE,
    )
