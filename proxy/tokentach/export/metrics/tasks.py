"""Links calls as they end, and counts their tasks and cache misses."""

from typing import Final

from tokentach.export.metrics import Metrics
from tokentach.export.metrics.catalogue import CACHE_MISSED_TOKENS, TASK_DURATION, TASK_SECONDS
from tokentach.export.metrics.model_series import ModelSeries
from tokentach.record import Record
from tokentach.tasks.call import Call
from tokentach.tasks.linker import Linker
from tokentach.tasks.task import MISS_CAUSES, PARTS, Step, Task

_CAPACITY: Final = 2_000  # at about 2 kB for a conversation, and 0.4 kB for a call of an unfinished task


class TaskMetrics:
    """A task is counted at its answer or, if its last reply asked for tools, once the linker gives it up."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._linker = Linker(self._count, _CAPACITY)
        self._started: set[ModelSeries] = set()
        self._with_cache_counts: set[ModelSeries] = set()
        self._saw_a_stray_at = float("-inf")

    def add(self, record: Record) -> Step | None:
        """None for a call that has no fingerprint."""
        if record.fingerprint is None:
            return None
        step = self._linker.add(Call.of(record))
        if record.fingerprint.has_results and step.idle_s is None:
            self._saw_a_stray_at = step.start
        if record.outcome == "ok":
            model = self._metrics.series_of(record)
            series = self._with_task_series(model).series
            if record.cached_input_tokens is not None and model not in self._with_cache_counts:
                self._with_cache_counts.add(model)  # until now its misses were unknown, and not zero
                for cause in MISS_CAUSES:
                    series(CACHE_MISSED_TOKENS, cause=cause)
            if step.missed_tokens and step.miss_cause:
                series(CACHE_MISSED_TOKENS, cause=step.miss_cause).value += step.missed_tokens
        return step

    def expire(self, now: float) -> None:
        """`now` is a Unix time."""
        self._linker.expire(now)

    def _count(self, task: Task) -> None:
        # Calls that continue what we never saw show that replicas share the traffic. A task that lacks a
        # call or its answer has then most likely had it elsewhere, and its time here would be wrong.
        lacks_a_call = task.ending == "tools" or task.skips_a_turn
        if not task.is_measured or (lacks_a_call and self._saw_a_stray_at >= task.start):
            return
        model = self._metrics.series(task.provider, task.route, task.model, 200, task.labels)
        series = self._with_task_series(model).series
        series(TASK_DURATION).observe(task.duration_s)
        for part in PARTS:
            if seconds := getattr(task.time_s, part):
                series(TASK_SECONDS, part=part).value += seconds

    def _with_task_series(self, model: ModelSeries) -> ModelSeries:
        if model not in self._started:
            self._started.add(model)
            model.series(TASK_DURATION)
            for part in PARTS:
                model.series(TASK_SECONDS, part=part)
        return model
