"""A record in the shape of a finished span."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Final

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits
from opentelemetry.trace import Status, StatusCode
from yarl import URL

from tokentach.export.span_attributes import span_attributes, span_events
from tokentach.record import Record

_FINE: Final = Status(StatusCode.UNSET)
_FAILED: Final = Status(StatusCode.ERROR)


class RecordSpan(ReadableSpan):
    """Attributes and events are made when the exporter asks, in batches and off the event loop.

    `started` is the tracer's own span, which has made the ids and the sampling decision.
    """

    def __init__(
        self, started: ReadableSpan, record: Record, upstream: URL | None, limits: SpanLimits
    ) -> None:
        self._record, self._upstream, self._limits = record, upstream, limits
        self._started_ns = started.start_time or 0
        super().__init__(
            started.name,
            started.context,
            started.parent,
            started.resource,
            kind=started.kind,
            status=_FINE if record.outcome in ("ok", "client_closed") else _FAILED,
            start_time=self._started_ns,
            end_time=self._moment(record.duration_s or 0),
            instrumentation_scope=started.instrumentation_scope,
        )

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        attributes = span_attributes(self._record, self._upstream)
        most, longest = self._limits.max_span_attributes, self._limits.max_span_attribute_length
        if longest is None and (most is None or len(attributes) <= most):
            return attributes  # checking each of them would take longer than encoding them
        return BoundedAttributes(most, attributes, max_value_len=longest)

    @property
    def dropped_attributes(self) -> int:
        return self.attributes.dropped if isinstance(self.attributes, BoundedAttributes) else 0

    @property
    def events(self) -> list[Event]:
        events = span_events(self._record)[: self._limits.max_events]
        return [Event(name, attributes, self._moment(at)) for name, at, attributes in events]

    def _moment(self, seconds: float) -> int:
        return self._started_ns + round(seconds * 1e9)
