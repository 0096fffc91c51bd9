"""What every sink is given."""

from collections.abc import Callable

from msgspec import Struct
from yarl import URL

from tokentach.measure.gaps import Gaps
from tokentach.record import Record


class SpanIds(Struct, frozen=True):
    """The identity of a request's span, decided before any sink runs so that all of them can name it."""

    trace_id: int
    span_id: int
    parent_span_id: int | None = None
    trace_state: str = ""


class Finished(Struct, frozen=True):
    """A finished record, with what some sinks need and the request log does not hold."""

    record: Record
    started_ns: int  # since the epoch
    upstream: URL | None = None
    span: SpanIds | None = None  # None when tracing is off or the request is not sampled
    gaps: Gaps | None = None
    tokens_counted_live: int = 0  # what the output counter was given while the stream ran
    conversation: str | None = None  # as the linker infers it

    @property
    def ended_ns(self) -> int:
        return self.started_ns + round((self.record.duration_s or 0) * 1e9)


# A sink runs on the event loop, so it must not block. It changes nothing in what it is given, and does not
# depend on any other having run.
Sink = Callable[[Finished], None]
