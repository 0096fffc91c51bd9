"""What a record adds to the series of its model."""

from typing import Final, get_args

from tokentach.export.metrics import catalogue
from tokentach.export.metrics.labels import OTHER, CardinalityLimit, clean_label
from tokentach.export.metrics.store import Scope, Trace
from tokentach.measure.gaps import Gaps
from tokentach.measure.judgement import Trouble
from tokentach.record import FAILURE_REASONS, Record, SkipReason, prompt_size

FLAG: Final = {True: "true", False: "false"}

_RESPONSE_MODELS_PER_MODEL: Final = 4


class ModelSeries:
    """The series of one model on one route, for one combination of the user's labels."""

    def __init__(self, scope: Scope) -> None:
        self.labels = scope.labels
        self.series = scope.series
        self._response_models = CardinalityLimit(_RESPONSE_MODELS_PER_MODEL)
        self._overshoot = 0

    def start_at_zero(self) -> None:
        """Prometheus misses the first rise of a series that it never saw at zero, as with a rare event."""
        self.series(catalogue.OVERDUE)
        self.series(catalogue.STALLED)
        for flag in FLAG.values():
            self.series(catalogue.OBJECTIVE, met=flag)
            self.series(catalogue.COST_REQUESTS, priced=flag)
            self.series(catalogue.UNANSWERED_WAIT, stream=flag)
        for reason in get_args(SkipReason):
            self.series(catalogue.SPEED_SKIPPED, reason=reason)
        for reason in FAILURE_REASONS:
            self.series(catalogue.FAILED, reason=reason)

    def add_trouble(self, trouble: Trouble, change: int) -> None:
        self.series(catalogue.OVERDUE if trouble is Trouble.OVERDUE else catalogue.STALLED).value += change

    def add_output_tokens(self, tokens: int) -> None:
        """A counter cannot fall, so a negative correction is taken off the tokens that follow."""
        tokens -= self._overshoot
        self._overshoot = max(-tokens, 0)
        self.series(catalogue.OUTPUT_TOKENS).value += max(tokens, 0)

    def response_model(self, record: Record) -> str:
        name = clean_label(record.response_model)
        return name if not record.response_model or self._response_models.admit(name) else OTHER

    def add_record(
        self, record: Record, status: str, gaps: Gaps | None, tokens_counted_live: int, ended_at: float
    ) -> None:
        self.series(
            catalogue.REQUESTS,
            operation=record.operation,
            outcome=record.outcome,
            status=status,
            response_model=self.response_model(record),
            estimated=FLAG[record.input_estimated or record.output_estimated],
        ).value += 1
        if record.operation == "other":
            return
        self._count_verdicts(record)
        self._count_tokens(record, tokens_counted_live)
        self._observe_times(record, (record.trace_id, ended_at) if record.trace_id else None)
        if gaps is not None and gaps.total:
            self.series(catalogue.INTER_CHUNK).add(gaps.counts, gaps.total)

    def _count_verdicts(self, record: Record) -> None:
        if reason := record.failure_reason:
            self.series(catalogue.FAILED, reason=reason).value += 1
        if record.speed_skipped is not None:
            self.series(catalogue.SPEED_SKIPPED, reason=record.speed_skipped).value += 1
        if record.objective_met is not None:
            self.series(catalogue.OBJECTIVE, met=FLAG[record.objective_met]).value += 1

    def _count_tokens(self, record: Record, tokens_counted_live: int) -> None:
        if record.output_tokens is not None or tokens_counted_live:
            self.add_output_tokens((record.output_tokens or 0) - tokens_counted_live)
        if record.cost is not None or 0 < (record.status or 0) < 300:
            self.series(catalogue.COST_REQUESTS, priced=FLAG[record.cost is not None]).value += 1
        for counter, amount in (
            (catalogue.INPUT_TOKENS, record.input_tokens),
            (catalogue.CACHED_INPUT_TOKENS, record.cached_input_tokens),
            (catalogue.REASONING_TOKENS, record.reasoning_tokens),
            (catalogue.COST, record.cost),
        ):
            if amount is not None:
                self.series(counter).value += amount

    def _observe_times(self, record: Record, trace: Trace | None) -> None:
        series = self.series
        if record.ttft_s is not None:
            size = prompt_size(record.input_tokens)
            series(catalogue.TTFT, prompt_size=size).observe(record.ttft_s, trace)
        if record.duration_s is not None:
            if record.outcome == "ok":
                series(catalogue.DURATION, stream=FLAG[record.stream]).observe(record.duration_s, trace)
            if record.unanswered:
                asked = FLAG[record.stream or bool(record.request_stream)]
                series(catalogue.UNANSWERED_WAIT, stream=asked).observe(record.duration_s, trace)
        for histogram, value in (
            (catalogue.FIRST_ANSWER, record.first_answer_s),
            (catalogue.OUTPUT_TPS, record.output_tps),
            (catalogue.E2E_TPS, record.e2e_tps),
            (catalogue.CHARS_PER_S, record.chars_per_s),
            (catalogue.LONGEST_STALL, record.longest_stall_s),
            (catalogue.FIRST_AUDIO, record.first_audio_s),
            (catalogue.AUDIO_SPEED, record.audio_speed),
            (catalogue.SERVER_QUEUE, record.server_queue_s),
            (catalogue.SERVER_PREFILL, record.server_prefill_s),
            (catalogue.SERVER_LOAD, record.server_load_s),
        ):
            if value is not None:
                series(histogram).observe(value, trace)
