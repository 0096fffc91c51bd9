"""The one judge of a request, on any transport: overdue, stalled, unanswered, and its objective.

An objective that the user set is applied as it is. The default one marks what is clearly broken for the work
asked. The proxy's own delay is never held against the provider.
"""

from enum import Enum, auto
from math import inf
from typing import Final

from tokentach.config.schema import Objectives
from tokentach.measure.evidence import Delivery, Progress, Silence
from tokentach.measure.lag_discount import MAX_ERROR, speed_error
from tokentach.measure.usual_waits import UsualWaits, Wait
from tokentach.record import GENERATION_OPERATIONS, PROVIDER_FAULTS, Record

FIRST_CONTENT_S: Final = 5
_WHOLE_REPLY_S: Final = 30
_PROMPT_TOKENS_PER_S: Final = 5_000
_OUTPUT_TPS: Final = 10
_STALL_S: Final = 10
_REASONING_S: Final = 300  # for as long as no healthy answer has shown how long the model thinks


class Trouble(Enum):
    OVERDUE = auto()
    STALLED = auto()


class Judge:
    """Learns from the answers that met their objective, so a sick server cannot teach it to wait."""

    def __init__(self) -> None:
        self._usual = UsualWaits()

    def trouble(
        self, record: Record, objectives: Objectives, progress: Progress, until_s: float
    ) -> Trouble | None:
        """The state of a request that has had nothing more by `until_s`, from which our lag is taken off."""
        if progress.silence is None or not _is_generation(record):
            return None
        silent_s = until_s - progress.silent_since_s
        if progress.silence is Silence.BEFORE_CONTENT:
            return Trouble.OVERDUE if silent_s > self._overdue_after(record, objectives, progress) else None
        return Trouble.STALLED if silent_s > self._stalled_after(record, objectives, progress) else None

    def conclude(
        self, record: Record, objectives: Objectives, progress: Progress, delivery: Delivery, ended_s: float
    ) -> None:
        """Sets `unanswered`, `stalled` and `objective_met` in a record that is otherwise complete."""
        if not _is_generation(record):
            return
        if record.outcome != "ok":
            trouble = self.trouble(record, objectives, progress, ended_s - (record.lag_s or 0))
            record.unanswered = trouble is Trouble.OVERDUE and record.outcome in ("client_closed", "timeout")
            record.stalled = trouble is Trouble.STALLED
            _include_last_silence(record, progress, ended_s)
            is_late = self._soon_enough(record, objectives, progress, delivery) is False
            if (record.stream or progress.stream) and (record.failure_reason in PROVIDER_FAULTS or is_late):
                record.objective_met = False
        elif record.stream:
            soon_enough = self._soon_enough(record, objectives, progress, delivery)
            fast_enough = _fast_enough(record, objectives, delivery)
            record.objective_met = _both(soon_enough, fast_enough)
            # Without usage, a wait for reasoning cannot be judged. But it can shorten the first allowance.
            is_blind = progress.says_reasoning and delivery.hidden_tokens is None and soon_enough is None
            if record.objective_met or (is_blind and fast_enough and (record.ttft_s or inf) < _REASONING_S):
                self._learn(record, progress, delivery, record.ttft_s or 0)
        elif _is_healthy_whole_reply(record, objectives, progress):
            self._learn(record, progress, delivery, ended_s)

    def _overdue_after(self, record: Record, objectives: Objectives, progress: Progress) -> float:
        if progress.stream:
            set_by_user, base_s, wait = objectives.ttft_seconds, FIRST_CONTENT_S, Wait.FIRST_CONTENT
        else:
            set_by_user, base_s, wait = objectives.reply_seconds, _WHOLE_REPLY_S, Wait.WHOLE_REPLY
        return set_by_user or max(base_s + _prefill_s(progress), self._usual_s(record, wait, progress))

    def _stalled_after(self, record: Record, objectives: Objectives, progress: Progress) -> float:
        stall_s = objectives.stall_seconds or _STALL_S
        if progress.silence is Silence.BETWEEN_CONTENT:
            return stall_s
        overdue_s = self._overdue_after(record, objectives, progress)
        return max(stall_s, overdue_s, self._usual_s(record, Wait.PAUSE, progress))

    def _usual_s(self, record: Record, wait: Wait, progress: Progress) -> float:
        usual = self._usual.longest(record, wait, reasoning_only=progress.says_reasoning)
        return _REASONING_S if usual is None and progress.says_reasoning else usual or 0

    def _soon_enough(
        self, record: Record, objectives: Objectives, progress: Progress, delivery: Delivery
    ) -> bool | None:
        if record.ttft_s is None:
            return None
        thinking_s = (delivery.hidden_tokens or 0) / (objectives.output_tps or _OUTPUT_TPS)
        limit = objectives.ttft_seconds or FIRST_CONTENT_S + _prefill_s(progress) + thinking_s
        if record.ttft_s <= limit:
            return True
        if record.ttft_s - (record.lag_s or 0) <= limit:
            return None
        if objectives.ttft_seconds or delivery.hidden_tokens is not None:
            return False
        # Without usage, the wait may have been reasoning, unless the model is known to answer without any.
        answered, reasoned = (
            self._usual.longest(record, Wait.FIRST_CONTENT, reasoning_only=only) is not None
            for only in (False, True)
        )
        return False if answered and not (reasoned or progress.says_reasoning) else None

    def _learn(self, record: Record, progress: Progress, delivery: Delivery, waited_s: float) -> None:
        reasoned = progress.says_reasoning or bool(delivery.hidden_tokens)
        if progress.stream:
            self._usual.add(record, Wait.FIRST_CONTENT, waited_s, reasoned=reasoned)
            self._usual.add(record, Wait.PAUSE, delivery.longest_pause_s, reasoned=reasoned)
        else:
            self._usual.add(record, Wait.WHOLE_REPLY, waited_s, reasoned=reasoned)


def _is_generation(record: Record) -> bool:
    return record.route is not None and record.operation in GENERATION_OPERATIONS


def _prefill_s(progress: Progress) -> float:
    return progress.uncached_prompt_tokens / _PROMPT_TOKENS_PER_S


def _include_last_silence(record: Record, progress: Progress, ended_s: float) -> None:
    silent_s = round(ended_s - progress.silent_since_s, 6)
    counts = progress.silence is Silence.BETWEEN_CONTENT and record.longest_stall_s is not None
    if (record.stalled or counts) and silent_s > (record.longest_stall_s or 0):
        record.longest_stall_s, record.longest_stall_at_s = silent_s, round(progress.silent_since_s, 6)


def _is_healthy_whole_reply(record: Record, objectives: Objectives, progress: Progress) -> bool:
    """It took no longer than a stream that just met its objective would have."""
    writing_s = (record.output_tokens or 0) / (objectives.output_tps or _OUTPUT_TPS)
    return (record.duration_s or 0) <= FIRST_CONTENT_S + _prefill_s(progress) + writing_s


def _fast_enough(record: Record, objectives: Objectives, delivery: Delivery) -> bool | None:
    verdict = _text_is_fast_enough(record, objectives.output_tps or _OUTPUT_TPS, delivery)
    if objectives.output_tps or not delivery.has_media:
        return verdict
    # A transcript comes at the pace of speech, so a voice has only to keep up with being played.
    if record.audio_speed is not None:
        return record.audio_speed >= 1 - MAX_ERROR
    return verdict or None


def _text_is_fast_enough(record: Record, wanted: float, delivery: Delivery) -> bool | None:
    if delivery.fastest_with_calls < wanted:
        return False
    slowest, fastest = delivery.speed_range
    if record.output_tps is not None:
        # A speed is kept only if the lag could have changed it by no more than MAX_ERROR.
        error = speed_error(record.lag_s or 0, (record.duration_s or 0) - (record.ttft_s or 0))
        slowest, fastest = record.output_tps, record.output_tps * (1 + min(error, MAX_ERROR))
    return True if slowest >= wanted else False if fastest < wanted else None


def _both(first: bool | None, second: bool | None) -> bool | None:
    return False if False in (first, second) else first and second
