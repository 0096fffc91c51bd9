"""Follows a request whose body and reply are read. A fault in one stage costs only that stage's figures."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Final, TypeVar

from tokentach.export.metrics import Stage
from tokentach.measure.meter import Meter
from tokentach.measure.outcome import Cause, Ending
from tokentach.observe.backlog import BATCH_BYTES, Backlog
from tokentach.observe.faults import ReportFault
from tokentach.observe.observation import INBOX_READS, Inbox, Observation
from tokentach.observe.recorder import OpenRecord, Recorder
from tokentach.observe.request_copy import RequestCopy
from tokentach.observe.scheduler import Scheduler
from tokentach.observe.tokenizer import Tokenizer
from tokentach.resources.budget import Budget
from tokentach.wire.endpoints import Endpoint

_T = TypeVar("_T")

_TOKENIZER_WAIT_S: Final = 2
_MAX_TURNS_AT_ONCE: Final = 10
_MAX_WAITS_FOR_BODY: Final = 20


@dataclass(frozen=True, slots=True)
class Toolkit:
    """What every inspection uses."""

    recorder: Recorder
    scheduler: Scheduler
    tokenizer: Tokenizer
    budget: Budget
    report: ReportFault
    count_loss: Callable[[], None]  # for a body that was not read, or not all of it

    def after_counting(self, counting: asyncio.Future[None] | None, publish: Callable[[], None]) -> None:
        """If the tokenizer takes too long, the record is published with its estimates from characters."""
        if counting is None or counting.done():
            publish()
            return

        async def wait_and_publish() -> None:
            _, unfinished = await asyncio.wait([counting], timeout=_TOKENIZER_WAIT_S)
            if unfinished:
                self.report("tokenizer", TimeoutError())
            try:
                publish()
            except Exception as error:
                self.report("observer", error)

        asyncio.create_task(wait_and_publish())  # noqa: RUF006 (the tokenizer's future and the timer refer to it)


class Inspection(Observation):
    """With a `max_bytes` of 0, the request is only scanned for its model, and the reply is not parsed."""

    def __init__(
        self, opened: OpenRecord, toolkit: Toolkit, endpoint: Endpoint, body: RequestCopy, max_bytes: int
    ) -> None:
        super().__init__(opened, toolkit.recorder, toolkit.scheduler)
        self._toolkit = toolkit
        self._started_at = opened.started_at
        self._reads_reply = max_bytes > 0
        self._meter = Meter(endpoint, opened.config.settings.limits.inspect_bytes)
        self._backlog = Backlog(self._meter, toolkit.budget, max_bytes)
        self._body = body
        self._request_is_read = self._body_has_begun = False
        self._waits_for_body = self._body_size_seen = 0
        self._counting: asyncio.Future[None] | None = None
        self._ending = Ending(Cause.COMPLETE)
        self._ticks = self._scheduler.next_tick
        self._ticks.add(self._tick)

    def add_request_bytes(self, data: bytes, done: bool) -> None:
        self._body.add(data, done)

    def begin_reply(self, first_byte_at: float, status: int, headers: Mapping[str, str]) -> None:
        super().begin_reply(first_byte_at, status, headers)
        self._contained("reply", lambda: self._meter.begin_reply(status, headers))
        if not self._reads_reply:
            self._backlog.abandon()

    def add_read(self, now: float, data: bytes) -> None:
        backlog = self._backlog
        backlog.reads.append((now - self._started_at, data))
        backlog.waiting_bytes += len(data)
        if backlog.waiting_bytes > BATCH_BYTES or len(backlog.reads) > INBOX_READS:
            self._body_has_begun = True
            backlog.charge_to_budget()
            self._scheduler.next_turn.add(self._take_turn)

    def inbox(self) -> Inbox:
        return self._backlog.reads, self._started_at

    def answer_is_whole(self) -> bool:
        for _ in range(_MAX_TURNS_AT_ONCE):
            if self._parse():
                break
        self._read_request_if_done()
        return self._meter.answer_is_whole

    def end(self, ended_at: float, ending: Ending) -> None:
        self._ending = ending
        self._ticks.discard(self._tick)
        super().end(ended_at, ending)

    def abandon(self) -> None:
        self._ticks.discard(self._tick)
        self._release()
        super().abandon()

    def _take_turn(self) -> None:
        if self._opened.in_flight and not self._parse():
            self._scheduler.next_turn.add(self._take_turn)

    def _tick(self) -> None:
        self._take_turn()
        if self._meter.content.events:
            self._ticks = self._scheduler.next_slow_tick
        self._ticks.add(self._tick)
        self._read_request_if_done()
        if self._request_is_read:
            self._contained("export", self._follow)

    def _follow(self) -> None:
        meter = self._meter
        if not meter.content.events:
            self._recorder.follow(self._opened, meter.request.model, 0, overdue=self._is_overdue())
            return
        self._recorder.follow(self._opened, meter.request.model, meter.tokens_so_far, overdue=False)
        # Usage may never come, and a long text cannot be kept until that is known.
        for text in (meter.content.answer_text, meter.content.reasoning_text):
            if text.has_full_slice:
                self._counting = self._toolkit.tokenizer.refine([text], final=False) or self._counting

    def _is_overdue(self) -> bool:
        """An error is an answer, and so may be bytes that we could not read."""
        meter, record = self._meter, self._record
        if meter.content.events or (self._body_has_begun and meter.content.has_unreadable_parts):
            return False
        if record.first_byte_s is not None and (record.status or 0) >= 300:
            return False
        return self._recorder.is_past_limit(
            self._opened, meter.request.model, stream=bool(meter.request.stream)
        )

    def _conclude(self) -> None:
        body = self._body
        if not body.done and body.size > self._body_size_seen and self._waits_for_body < _MAX_WAITS_FOR_BODY:
            # The request was answered before its body was all here, and the model may be at the end of that.
            self._body_size_seen, self._waits_for_body = body.size, self._waits_for_body + 1
            self._scheduler.after_follow_up.add(self._conclude)
        elif not self._parse():
            self._scheduler.next_turn.add(self._conclude)
        else:
            self._finish_reading()
            self._toolkit.after_counting(self._counting, self._publish)

    def _finish_reading(self) -> None:
        if self._ending.cause is Cause.COMPLETE:
            self._contained("reply", self._meter.end_reply)
        if not self._request_is_read:
            self._contained("request", self._read_request)
        self._release()
        if self._meter.content.has_unreadable_parts:
            self._toolkit.count_loss()
        self._contained("tokenizer", self._count_remaining_text)

    def _publish(self) -> None:
        record, ending = self._record, self._ending
        self._contained("reply", lambda: self._meter.fill(record, slow_client=ending.slow_client))
        # A caller that leaves before it has sent its request has not waited for the provider.
        gave_up = record.outcome == "timeout" or (record.outcome == "client_closed" and self._body.done)
        record.unanswered = gave_up and self._is_overdue()
        self._recorder.publish(self._opened, self._meter)

    def _parse(self) -> bool:
        """True when there is no more to parse for now."""
        if self._record.first_byte_s is None:
            return True
        self._body_has_begun |= bool(self._backlog.reads)
        return self._contained("reply", self._backlog.work) is not False

    def _read_request_if_done(self) -> None:
        if self._body.done and not self._request_is_read:
            self._contained("request", self._read_request)

    def _read_request(self) -> None:
        self._request_is_read = True
        if not self._body.read_into(self._meter) and self._body.done:
            self._toolkit.count_loss()

    def _count_remaining_text(self) -> None:
        if texts := self._meter.texts_to_count():
            self._counting = self._toolkit.tokenizer.refine(texts, final=True) or self._counting

    def _release(self) -> None:
        self._backlog.release()
        self._body.release()

    def _contained(self, stage: Stage, step: Callable[[], _T]) -> _T | None:
        try:
            return step()
        except Exception as error:
            self._toolkit.report(stage, error)
            if stage == "reply":
                self._backlog.abandon()
            return None
