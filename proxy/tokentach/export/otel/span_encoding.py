"""Spans as OTLP's `Span` messages."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from msgspec import Struct

from tokentach.export.otel import protobuf as pb
from tokentach.export.sink import SpanIds

CLIENT: Final = 3  # Span.kind
UNSET, OK, ERROR = 0, 1, 2  # Status.code

_KNOWS_IF_PARENT_IS_REMOTE: Final = 0x100
_PARENT_IS_REMOTE: Final = 0x200
_FLAGS_TAG: Final = pb.varint(16 << 3 | 5)  # the one field whose tag takes two bytes


class Event(Struct, frozen=True):
    name: str
    time_ns: int
    attributes: pb.Attributes
    dropped_attributes: int = 0


class Span(Struct, frozen=True):
    ids: SpanIds
    name: str
    start_ns: int
    end_ns: int
    status: int
    attributes: pb.Attributes
    events: Sequence[Event]
    dropped_attributes: int = 0
    dropped_events: int = 0
    kind: int = CLIENT


def encode_span(span: Span) -> bytes:
    ids = span.ids
    parts = [
        pb.nested(1, ids.trace_id.to_bytes(16)),
        pb.nested(2, ids.span_id.to_bytes(8)),
        _repeating_fields(span.name, span.kind, span.status, bool(ids.parent_span_id)),
        pb.fixed64(7, span.start_ns),
        pb.fixed64(8, span.end_ns),
        pb.attributes(9, span.attributes),
        *map(_encode_event, span.events),
    ]
    if ids.parent_span_id:
        parts += (pb.string(3, ids.trace_state), pb.nested(4, ids.parent_span_id.to_bytes(8)))
    if span.dropped_attributes or span.dropped_events:
        parts += (pb.integer(10, span.dropped_attributes), pb.integer(12, span.dropped_events))
    return b"".join(parts)


@lru_cache(maxsize=64)
def _repeating_fields(name: str, kind: int, status: int, has_parent: bool) -> bytes:
    flags = _KNOWS_IF_PARENT_IS_REMOTE | (_PARENT_IS_REMOTE if has_parent else 0)
    return (
        pb.string(5, name)
        + pb.integer(6, kind)
        + pb.nested(15, pb.integer(3, status) if status else b"")
        + _FLAGS_TAG
        + flags.to_bytes(4, "little")
    )


def _encode_event(event: Event) -> bytes:
    encoded = pb.fixed64(1, event.time_ns) + _event_name(event.name)
    if event.attributes:
        encoded += pb.attributes(3, event.attributes)
    if event.dropped_attributes:
        encoded += pb.integer(4, event.dropped_attributes)
    return pb.nested(11, encoded)


@lru_cache(maxsize=8)
def _event_name(name: str) -> bytes:
    return pb.string(2, name)
