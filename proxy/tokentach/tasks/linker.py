"""Links calls into conversations, and cuts those into tasks."""

import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from tokentach.record import Fingerprint
from tokentach.tasks import cache, timing
from tokentach.tasks.call import Call
from tokentach.tasks.candidates import Candidates
from tokentach.tasks.conversation import Answered, Conversation
from tokentach.tasks.retries import Retries
from tokentach.tasks.task import Step, Task, TimeSplit

UNFINISHED_FOR_S: Final = 30 * 60  # after this long without a call, a task has ended with its last one
_IDLE_FOR_S: Final = 24 * 3_600  # the longest that any provider keeps a cached prompt
_EXPIRE_EVERY_S: Final = 60
_EXPIRED_AT_ONCE: Final = 200  # in the proxy, streams wait meanwhile
_MAX_MODELS: Final = 1_000
_NO_FAILURE: Final = ("ok", "unknown", None)
_NO_FINGERPRINT: Final = Fingerprint()
_NO_TIME: Final = TimeSplit()


class Linker:
    """Takes generation calls in order of their start or of their end, and hands each task to `on_task` once.

    It remembers up to `capacity` conversations that wait for their user, and as many unfinished tasks, of ten
    calls each on average. Past that, it lets go of those that have been silent longest.
    """

    def __init__(self, on_task: Callable[[Task], None], capacity: int = 100_000) -> None:
        self._on_task = on_task
        self._capacity = capacity
        self._candidates = Candidates()
        self._retries: Retries[Conversation] = Retries(capacity)
        # Both are in order of their latest call.
        self._in_task: OrderedDict[Conversation, None] = OrderedDict()
        self._idle: OrderedDict[Conversation, None] = OrderedDict()
        self._open_steps = 0
        self._speeds: dict[str | None, float] = {}
        self._expire_at = float("-inf")

    def add(self, call: Call) -> Step:
        start, duration, outcome = call.time, call.duration_s or 0.0, call.outcome
        if start >= self._expire_at:
            self.expire(start)
        sent = call.fingerprint or _NO_FINGERPRINT
        repeated = self._retries.take(sent.request, start, call.retry, sent.first_attempt)
        conversation = (
            repeated
            or self._candidates.find(sent, call.session_id, start)
            or Conversation(_new_id(call, sent), call.session_id, start)
        )
        step = Step(
            conversation.id,
            call.request_id,
            call.request_model,
            start,
            duration,
            outcome,
            call.input_tokens,
            call.cached_input_tokens,
            call.output_tokens,
            call.cost,
            call.retry or repeated is not None,
            call.cache_miss_reason,
        )
        # A log shipper may have overwritten `stream`, and then the request's word must do.
        if call.stream or (call.request_stream and (call.stream is None or outcome != "ok")):
            # A short tool call comes in one burst and has no speed, so the model's latest stands in.
            if call.output_tps:
                self._speeds[call.request_model] = call.output_tps
            timing.split_stream(step, call, self._speeds.get(call.request_model))
        task, last = conversation.task, conversation.answered
        # Only a count that is exact, and of one prompt, can show a miss.
        tokens = None if call.input_estimated or sent.ran_tools else call.input_tokens
        if last:
            cache.compare(step, call, sent, tokens, last)
        if task and last and sent.turns > last.fingerprint.turns + 1:
            task.skips_a_turn = True
        if not (task and (sent.has_results or repeated)):
            task = self._begin_task(conversation, call, sent)
        task.steps.append(step)
        self._open_steps += 1
        conversation.end = start + duration
        if outcome in _NO_FAILURE:
            if sent.request:
                self._note_answer(conversation, call, sent, tokens)
            if not (outcome == "ok" and sent.asks_for_tools):
                task.ending = "answer" if outcome == "ok" and task.has_fingerprints else "unknown"
                self._end_task(conversation)
                return step
            task.ending = "tools"
        else:
            task.ending = "failure"
            if sent.request:
                left = outcome == "client_closed"
                self._retries.note_failure(
                    sent.request, start, conversation.end, caller_left=left, value=conversation
                )
        self._in_task.move_to_end(conversation)
        if self._open_steps > self._capacity:
            self._make_room()
        return step

    def expire(self, now: float) -> None:
        """Ends some of the tasks that have been silent too long. Adding a call does so too."""
        if len(self._speeds) > _MAX_MODELS:
            self._speeds.clear()
        for _ in range(_EXPIRED_AT_ONCE):
            if self._in_task and (oldest := next(iter(self._in_task))).end < now - UNFINISHED_FOR_S:
                self._end_task(oldest)
            elif self._idle and next(iter(self._idle)).end < now - _IDLE_FOR_S:
                self._candidates.remove(self._idle.popitem(last=False)[0])
            else:
                self._expire_at = now + _EXPIRE_EVERY_S
                return

    def finish(self) -> None:
        """There are no more calls."""
        for conversation in list(self._in_task):
            self._end_task(conversation)

    def _begin_task(self, conversation: Conversation, call: Call, sent: Fingerprint) -> Task:
        if conversation.task:
            self._end_task(conversation)  # the user has interrupted it
        if last := conversation.answered:
            self._idle.pop(conversation, None)
        self._in_task[conversation] = None
        # Results that follow an answer are the application's own doing, such as a retrieval step.
        seen_from_start = not sent.has_results or (last is not None and last.is_final)
        conversation.task = Task(
            conversation.id,
            call.session_id,
            call.provider,
            call.route,
            call.workload,
            call.labels,
            call.time,
            call.time,
            [],
            _NO_TIME,
            seen_from_start,
            call.fingerprint is not None,
        )
        return conversation.task

    def _note_answer(
        self, conversation: Conversation, call: Call, sent: Fingerprint, tokens: int | None
    ) -> None:
        last = conversation.answered
        if not (last and (sent.returned or sent.previous)):  # or else no other caller can send it
            self._retries.note_answer(sent.request, conversation.end)
        stored = last if sent.stored and last and last.fingerprint.key == sent.key else sent
        conversation.answered = Answered(
            sent,
            call.request_model,
            call.route,
            call.backend,
            call.time,
            conversation.end,
            tokens,
            call.answer_chars,
            not sent.asks_for_tools and call.outcome == "ok",
            call.cached_input_tokens is not None or (last is not None and last.reports_cache),
            sent.tools or stored.tools,
            sent.system or stored.system,
            sent.preamble or stored.preamble,
        )
        self._candidates.update(conversation, sent)

    def _make_room(self) -> None:
        while len(self._in_task) > self._capacity or self._open_steps > 10 * self._capacity:
            oldest = next(iter(self._in_task))
            if oldest.task and oldest.task.ending == "tools":
                oldest.task.ending = "unknown"  # it may well go on
            self._end_task(oldest)

    def _end_task(self, conversation: Conversation) -> None:
        task, conversation.task = conversation.task, None
        del self._in_task[conversation]
        if conversation.answered:
            self._idle[conversation] = None
            if len(self._idle) > self._capacity:
                self._candidates.remove(self._idle.popitem(last=False)[0])
        if task:
            self._open_steps -= len(task.steps)
            timing.add_up(task)
            self._on_task(task)


def link(calls: Iterable[Call]) -> Iterator[Task]:
    """Every task of these calls, as it ends."""
    ended: list[Task] = []
    linker = Linker(ended.append)
    for call in calls:
        linker.add(call)
        if ended:
            yield from ended
            ended.clear()
    linker.finish()
    yield from ended


def _new_id(call: Call, sent: Fingerprint) -> str:
    """Made from the first call's record, so that the proxy and a reader of its log give the same id."""
    own = f"{round((call.duration_s or 0) * 1e6)} {call.request_id} {call.response_id} {sent.request}"
    return f"{round(call.time * 1000) << 32 | zlib.crc32(own.encode(errors='replace')):x}"
