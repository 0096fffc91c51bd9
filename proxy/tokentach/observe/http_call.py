"""Follows a call to a model over HTTP. A fault in reading either body costs only its figures."""

from collections.abc import Mapping
from time import perf_counter
from typing import Final

from tokentach.measure.judgement import FIRST_CONTENT_S
from tokentach.measure.meter import Meter
from tokentach.measure.outcome import Cause, Ending
from tokentach.observe.backlog import BYTES_PER_READ, Backlog
from tokentach.observe.generation import Generation
from tokentach.observe.parts import MeasuringParts
from tokentach.observe.recorder import OpenRecord
from tokentach.observe.request_copy import RequestCopy
from tokentach.observe.unparsed_request import UnparsedRequest
from tokentach.wire.endpoints import Endpoint

_MAX_STEPS_AT_ONCE: Final = 10
_MAX_WAITS_FOR_BODY: Final = 20
# Until it is estimated, a prompt is judged by its bytes. One with images would then become overdue too late.
_ESTIMATE_AFTER_S: Final = FIRST_CONTENT_S / 2


class HttpCall(UnparsedRequest):
    """While memory is short, the request is only scanned for its model, and the reply is not parsed."""

    def __init__(
        self, parts: MeasuringParts, opened: OpenRecord, endpoint: Endpoint, headers: Mapping[str, str]
    ) -> None:
        super().__init__(parts, opened)
        max_bytes = parts.max_bytes()
        self._started_at = opened.started_at
        self._meter = meter = Meter(endpoint, opened.config.settings.limits.inspect_bytes)
        self._body = RequestCopy(meter, parts.budget, max_bytes, headers, parts.report, parts.count_loss)
        self._backlog = Backlog(meter, parts, max_bytes)
        self._generation = Generation(parts, opened, meter, self._blocks, self._catch_up)
        self._waits_for_body = self._body_size_seen = 0
        self._is_complete = False

    def add_request_bytes(self, data: bytes, done: bool) -> None:
        self._body.add(data, done)
        if done:
            self._parts.scheduler.shortly.add(self._read_body)
            self._generation.start_ticking()

    def begin_reply(self, first_byte_at: float, status: int, headers: Mapping[str, str]) -> None:
        super().begin_reply(first_byte_at, status, headers)
        self._backlog.contained(lambda: self._meter.begin_reply(status, headers))

    def add_read(self, now: float, data: bytes) -> None:
        backlog = self._backlog
        backlog.reads.append((now - self._started_at, data))
        backlog.room -= len(data) + BYTES_PER_READ
        if backlog.room < 0:
            backlog.parse_soon()

    def answer_is_whole(self) -> bool:
        for _ in range(_MAX_STEPS_AT_ONCE):
            if self._catch_up():
                break
        return self._meter.answer_is_whole

    def end(self, ended_at: float, ending: Ending) -> None:
        self._is_complete = ending.cause is Cause.COMPLETE
        self._generation.stop_ticking()
        self._parts.scheduler.shortly.discard(self._read_body)  # the usage may spare it an estimate
        super().end(ended_at, ending)

    def abandon(self) -> None:
        self._backlog.release()
        self._body.release()
        self._generation.abandon()

    def _catch_up(self) -> bool:
        """True if all of the request, and all that has come of the reply, has been read."""
        if perf_counter() - self._started_at > _ESTIMATE_AFTER_S:
            self._body.stop_waiting()
        return self._backlog.parse() and self._body.done and self._read_body()

    def _read_body(self) -> bool:
        """Reads for one step, and asks for another if that was not the last. True if it was."""
        if not (is_read := self._body.read(self._parts.scheduler.deadline())):
            self._parts.scheduler.next_step.add(self._read_body)
        return is_read

    def _conclude(self) -> None:
        body, scheduler = self._body, self._parts.scheduler
        if not body.done and body.size > self._body_size_seen and self._waits_for_body < _MAX_WAITS_FOR_BODY:
            # The request was answered before its body was all here, and the model may be at the end of that.
            self._body_size_seen, self._waits_for_body = body.size, self._waits_for_body + 1
            scheduler.shortly.add(self._conclude)
        elif not self._backlog.parse():
            scheduler.next_step.add(self._conclude)
        else:
            if self._is_complete:
                self._backlog.contained(self._meter.end_reply)
            self._backlog.release()
            scheduler.go_on(self._finish)

    def _finish(self) -> None:
        self._body.stop_waiting()
        if not self._body.read(self._parts.scheduler.deadline()):
            self._parts.scheduler.next_step.add(self._finish)
            return
        if self._meter.content.has_unreadable_parts:
            self._parts.count_loss()
        was_asked = self._body.done or self._record.outcome == "timeout"
        self._generation.finish(self._ended_at or 0, was_asked=was_asked)
