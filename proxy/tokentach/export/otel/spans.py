"""One span a request."""

from collections.abc import Mapping
from typing import Any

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
        Event(name, _within(own, limits.event_attributes), start_ns + round(at * 1e9))
        for name, at, own in span_events(record)
    )
    return ReadableSpan(
        span_name(record),
        span_context(ids),
        SpanContext(ids.trace_id, ids.parent_span_id, is_remote=True) if ids.parent_span_id else None,
        resource,
        _within(attributes, limits.attributes, limits.value_length),
        BoundedList.from_seq(limits.events, events),
        kind=SpanKind.CLIENT,
        status=Status(StatusCode.ERROR if record.failure_reason else StatusCode.UNSET),
        start_time=start_ns,
        end_time=finished.ended_ns,
        instrumentation_scope=SCOPE,
    )


def _within(attributes: dict[str, Any], count: int, value_length: int | None = None) -> Mapping[str, Any]:
    """The SDK's container is slow to fill and to read, so it is used only where a limit can apply."""
    if value_length is None and len(attributes) <= count:
        return attributes
    return BoundedAttributes(count, attributes, max_value_len=value_length)
