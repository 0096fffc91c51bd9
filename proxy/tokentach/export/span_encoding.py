"""Spans to OTLP's protobuf, in a fraction of the time that the SDK's encoder takes.

The SDK builds each attribute as two messages of their own, which are then copied into each level above
them. This fills the request in place, with the same result.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Final

from opentelemetry.exporter.otlp.proto.common import trace_encoder
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags
from opentelemetry.sdk.trace import ReadableSpan

_VALUE_FIELDS: Final = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}
_SPANS_A_TURN: Final = 8
_PAUSE_S: Final = 0.0005


def encode_spans(spans: Sequence[ReadableSpan]) -> ExportTraceServiceRequest:
    """For one or more client spans of one tracer, with no links. It runs on the exporter's thread."""
    request = trace_encoder.encode_spans(spans[:1])
    encoded = request.resource_spans[0].scope_spans[0].spans
    for number, span in enumerate(spans[1:]):
        if number % _SPANS_A_TURN == 0:
            time.sleep(_PAUSE_S)  # streams wait while Python code runs, on whichever thread
        _fill_span(encoded.add(), span)
    return request


def _fill_span(encoded: Span, span: ReadableSpan) -> None:
    context, parent = span.context, span.parent
    assert context is not None
    encoded.trace_id = context.trace_id.to_bytes(16)
    encoded.span_id = context.span_id.to_bytes(8)
    encoded.flags = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
    if parent:
        encoded.parent_span_id = parent.span_id.to_bytes(8)
        encoded.flags |= SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
        encoded.trace_state = context.trace_state.to_header()
    encoded.name = span.name
    encoded.kind = Span.SPAN_KIND_CLIENT
    encoded.start_time_unix_nano = span.start_time or 0
    encoded.end_time_unix_nano = span.end_time or 0
    encoded.status.code = span.status.status_code.value  # type: ignore[assignment]
    _fill_attributes(encoded, span.attributes)
    encoded.dropped_attributes_count = span.dropped_attributes
    for event in span.events:
        encoded_event = encoded.events.add(name=event.name, time_unix_nano=event.timestamp)
        _fill_attributes(encoded_event, event.attributes)


def _fill_attributes(encoded: Span | Span.Event, attributes: Mapping[str, Any] | None) -> None:
    add = encoded.attributes.add
    for key, value in (attributes or {}).items():
        if field := _VALUE_FIELDS.get(type(value)):
            setattr(add(key=key).value, field, value)
        else:
            texts = ArrayValue(values=[AnyValue(string_value=text) for text in value])
            add(key=key, value=AnyValue(array_value=texts))
