"""One span a request, sent over OTLP."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from tokentach.config.otlp import SpanLimits, Traces
from tokentach.export.otel.batch_queue import BatchQueue, encode_and_deliver
from tokentach.export.otel.client import Client
from tokentach.export.otel.protobuf import Attributes, Envelope
from tokentach.export.otel.span_attributes import span_attributes, span_events, span_name
from tokentach.export.otel.span_encoding import ERROR, UNSET, Event, Span, encode_span
from tokentach.export.otel.trace_context import Parent, new_span_ids
from tokentach.export.sink import Finished, SpanIds
from tokentach.record import is_failure


class SpanSink:
    """Spans are made from their records in batches, off the event loop."""

    def __init__(self, traces: Traces, resource: Attributes, on_lost: Callable[[int], None]) -> None:
        self._traces = traces
        encode = partial(_encode, traces.limits)
        send = partial(encode_and_deliver, Client(traces.destination), Envelope(resource), encode)
        self._queue: BatchQueue[Finished] = BatchQueue(traces.batching, send, on_lost)

    def new_ids(self, parent: Parent | None) -> SpanIds | None:
        traces = self._traces
        return new_span_ids(parent, follow_parent=traces.follow_parent, sample_ratio=traces.sample_ratio)

    def export(self, finished: Finished) -> None:
        if finished.span:
            self._queue.put(finished)

    def flush(self, seconds: float) -> None:
        self._queue.flush(seconds)


def _encode(limits: SpanLimits, finished: Finished) -> bytes:
    record, started_ns = finished.record, finished.started_ns
    assert finished.span
    attributes, dropped = _limited(span_attributes(record, finished.upstream), limits.attributes, limits)
    events = [
        Event(name, started_ns + round(at * 1e9), *_limited(own, limits.event_attributes, limits))
        for name, at, own in span_events(record)
    ]
    span = Span(
        finished.span,
        span_name(record),
        started_ns,
        finished.ended_ns,
        ERROR if is_failure(record.outcome) or record.unanswered else UNSET,
        attributes,
        events[: limits.events],
        dropped,
        max(len(events) - limits.events, 0),
    )
    return encode_span(span)


def _limited(attributes: Attributes, max_count: int, limits: SpanLimits) -> tuple[Attributes, int]:
    """The attributes within the limits, and how many were dropped."""
    if len(attributes) <= max_count and limits.value_length is None:
        return attributes, 0
    kept = {key: _cut(value, limits.value_length) for key, value in islice(attributes.items(), max_count)}
    return kept, len(attributes) - len(kept)


def _cut(value: Any, length: int | None) -> Any:
    if isinstance(value, list):
        return [_cut(item, length) for item in value]
    return value[:length] if isinstance(value, str) else value
