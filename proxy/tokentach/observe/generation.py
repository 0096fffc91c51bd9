"""One response of a model, over HTTP or on a WebSocket: kept current while it runs, and then published."""

from collections.abc import Callable
from time import perf_counter

from tokentach.measure.client_blocks import ClientBlocks
from tokentach.measure.evidence import Progress, progress_of
from tokentach.measure.fingerprinting import add_fingerprint
from tokentach.measure.meter import Meter
from tokentach.measure.turns.turn import Turn
from tokentach.observe.parts import MeasuringParts
from tokentach.observe.recorder import OpenRecord
from tokentach.observe.scheduler import DelayQueue


class Generation:
    """`catch_up` parses what has arrived, and is true if nothing is left. `turn` is set on a WebSocket."""

    def __init__(
        self,
        parts: MeasuringParts,
        opened: OpenRecord,
        meter: Meter,
        blocks: ClientBlocks,
        catch_up: Callable[[], bool],
        turn: Turn | None = None,
    ) -> None:
        self._parts = parts
        self._opened = opened
        self._meter = meter
        self._blocks = blocks
        self._catch_up = catch_up
        self._turn = turn
        self._asked_at = 0.0  # over HTTP; a turn knows its own
        self._ticks = parts.scheduler.next_tick

    def start_ticking(self) -> None:
        """Once the whole request is here, as the provider owes nothing before."""
        if self._opened.in_flight:
            self._asked_at = perf_counter()
            self._ticks.add(self._tick)

    def stop_ticking(self) -> None:
        self._ticks.discard(self._tick)

    def finish(self, ended_at: float, *, was_asked: bool = True) -> None:
        """A caller that leaves before it has sent its whole request has not waited for the provider."""
        self._let_go()
        parts, meter = self._parts, self._meter
        parts.recorder.close(self._opened, ended_at)
        try:
            texts = meter.texts_to_count()
        except Exception as error:
            texts = []
            parts.report("tokenizer", error)
        parts.tokenizer.count(texts, final=True, prompt=meter.prompt)
        parts.tokenizer.when_counted(texts, lambda: self._publish(ended_at, was_asked))

    def abandon(self) -> None:
        self._let_go()
        self._parts.recorder.abandon(self._opened)

    def _let_go(self) -> None:
        """`catch_up` refers back to our owner, and such a cycle keeps its memory until a full collection."""
        self.stop_ticking()
        self._catch_up = lambda: True

    def _tick(self) -> None:
        parts, meter = self._parts, self._meter
        is_current = self._catch_up()
        if not self._opened.in_flight:
            return
        if not is_current:  # content that waits to be parsed would pass for silence
            self._tick_again(parts.scheduler.next_step)
            return
        self._tick_again(
            parts.scheduler.next_slow_tick if meter.content.events else parts.scheduler.next_tick
        )
        # Usage may never come, and a long text cannot be kept until that is known.
        for text in (meter.content.answer_text, meter.content.reasoning_text):
            if text.has_full_slice:
                parts.tokenizer.count([text], final=False)
        now = perf_counter()
        self._opened.record.request_model = meter.request.model
        parts.recorder.follow(self._opened, meter.tokens_so_far, self._progress(now), now - self._zero)

    def _tick_again(self, queue: DelayQueue) -> None:
        self._ticks = queue
        queue.add(self._tick)

    @property
    def _zero(self) -> float:
        """The time from which the meter counts."""
        return self._turn.zero if self._turn else self._opened.started_at

    def _progress(self, now: float) -> Progress:
        progress, turn = progress_of(self._meter), self._turn
        if turn and (turn.awaits_client or not (turn.start_is_known or self._meter.content.events)):
            return progress._replace(silence=None)
        owed_since = (
            max(self._blocks.reading_since(now), turn.owed_since if turn else self._asked_at) - self._zero
        )
        return (
            progress._replace(silent_since_s=owed_since) if owed_since > progress.silent_since_s else progress
        )

    def _publish(self, ended_at: float, was_asked: bool) -> None:
        parts, opened, meter = self._parts, self._opened, self._meter
        try:
            slow_client = self._blocks.was_slow(opened.started_at, ended_at)
            (self._turn or meter).fill(opened.record, slow_client=slow_client)
            progress = self._progress(ended_at)
            progress = progress if was_asked else progress._replace(silence=None)
            parts.recorder.judge(opened, meter, progress, ended_at - self._zero)
            add_fingerprint(opened.record, meter, opened.caller)
        except Exception as error:
            parts.report("reply", error)
        parts.scheduler.go_on(lambda: parts.recorder.publish(opened))
