"""Adds tasks up, in a few numbers for each, so that a million of them fit in memory."""

import heapq
import math
import struct
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

from tokentach.tasks.linker import UNFINISHED_FOR_S
from tokentach.tasks.task import PARTS, Part, Step, Task

Floats = NDArray[np.float64]

COLUMNS: Final = ("start", "duration_s", "calls", "cost", "unfinished", *PARTS)

_pack_row: Final = struct.Struct(f"{len(COLUMNS)}d").pack  # an array is slow to take numbers one by one
_pack_pair: Final = struct.Struct("2d").pack
_SLOWEST_KEPT: Final = 10
_FEWEST_FOR_SLOPE: Final = 5  # small prompts, and as many large ones
_SMALLEST_SPREAD_TOKENS: Final = 500


class Percentiles(Struct):
    p50: float
    p95: float


class Figures(Struct):
    """Of some measured tasks."""

    tasks: int
    duration_s: Percentiles
    calls: Percentiles
    cost: Percentiles | None
    time_share: dict[Part, float]  # of all their time
    median_time_share: dict[Part, float]  # of the time of the middle half, by duration


class Misses(Struct):
    """The calls of one cause: a cache break, `unchanged`, or `unknown` where two pods' keys differ."""

    cause: str
    calls: int  # that had this break, or that missed tokens without one
    calls_that_missed: int
    tokens: int | None  # None if the provider reported no cache counts
    cost: float | None
    ttft_s: float | None  # an estimate, in all
    median_idle_s: float | None
    backend_changes: int
    diagnoses: dict[str, int]  # the provider's own


class Summary(Struct):
    tasks: int
    conversations: int
    calls: int
    answered_calls: int
    retries: int
    failed_tasks: int  # these two are in no percentile or share
    partly_seen_tasks: int
    input_tokens: int
    cost: float | None
    reasoning_estimated: bool
    calls_with_cache_counts: int  # among those that continue a conversation
    all: Figures | None
    several_calls: Figures | None
    cache: list[Misses]  # the worst first
    seconds_per_uncached_token: dict[str, float]  # by model; what the estimates of TTFT rest on


@dataclass
class _MissTotals:
    calls: int = 0
    calls_that_missed: int = 0
    tokens: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))  # by model
    cost: float | None = 0.0
    idle_s: "array[float]" = field(default_factory=lambda: array("d"))
    backend_changes: int = 0
    diagnoses: Counter[str] = field(default_factory=Counter)

    def add(self, step: Step) -> None:
        self.calls += 1
        if step.missed_tokens is not None:
            self.tokens[step.model or ""] += step.missed_tokens
        if step.missed_tokens:
            self.calls_that_missed += 1
            known = self.cost is not None and step.missed_cost is not None
            self.cost = (self.cost or 0) + (step.missed_cost or 0) if known else None
            self.idle_s.append(step.idle_s or 0)
            self.backend_changes += bool(step.backend_changed)
        if step.diagnosis:
            self.diagnoses[step.diagnosis] += 1

    def result(self, cause: str, slopes: dict[str, float]) -> Misses:
        waits = [count * slopes.get(model, math.nan) for model, count in self.tokens.items() if count]
        return Misses(
            cause,
            self.calls,
            self.calls_that_missed,
            sum(self.tokens.values()) if self.tokens else None,
            self.cost if self.calls_that_missed else None,
            sum(waits) if waits and not math.isnan(sum(waits)) else None,
            float(np.median(self.idle_s)) if self.idle_s else None,
            self.backend_changes,
            dict(self.diagnoses.most_common()),
        )


class Totals:
    def __init__(self) -> None:
        self._rows = array("d")  # `COLUMNS`, for each measured task
        self._slowest: list[tuple[float, int, Task]] = []
        self._conversations = array("q")
        self._misses: defaultdict[str, _MissTotals] = defaultdict(_MissTotals)
        self._waits: defaultdict[str | None, array[float]] = defaultdict(lambda: array("d"))
        self._calls = self._answered = self._retries = self._failed = 0
        self._input_tokens = self._with_cache_counts = 0
        self._cost: float | None = None
        self._reasoning_estimated = False
        self._end = -math.inf

    def add(self, task: Task) -> None:
        calls = len(task.steps)
        answered = input_tokens = with_cache_counts = 0
        for step in task.steps:
            if step.retry:
                self._retries += 1
            if step.outcome != "ok":
                continue
            answered += 1
            if step.reasoning_estimated:
                self._reasoning_estimated = True
            if step.input_tokens:
                input_tokens += step.input_tokens
                if step.first_token_s is not None and step.cached_input_tokens is not None:
                    uncached = step.input_tokens - step.cached_input_tokens
                    self._waits[step.model].frombytes(_pack_pair(uncached, step.first_token_s))
            if step.missed_tokens is not None:
                with_cache_counts += 1
            if step.missed_tokens or step.cache_break:
                self._misses[step.miss_cause or step.cache_break or "unknown"].add(step)
        self._calls += calls
        self._answered += answered
        self._input_tokens += input_tokens
        self._with_cache_counts += with_cache_counts
        self._conversations.append(hash(task.conversation))
        duration, cost = task.end - task.start, task.cost
        if cost is not None:
            self._cost = (self._cost or 0) + cost
        elif known := [step.cost for step in task.steps if step.cost is not None]:
            self._cost = sum(known, self._cost or 0)
        if task.end > self._end:
            self._end = task.end
        if task.is_measured:
            cost, unfinished = math.nan if cost is None else cost, task.ending == "tools"
            self._rows.frombytes(
                _pack_row(task.start, duration, calls, cost, unfinished, *astuple(task.time_s))
            )
        elif task.ending == "failure":
            self._failed += 1
        if len(self._slowest) < _SLOWEST_KEPT:
            heapq.heappush(self._slowest, (duration, len(self._conversations), task))
        elif duration > self._slowest[0][0]:
            heapq.heapreplace(self._slowest, (duration, len(self._conversations), task))

    @property
    def slowest(self) -> list[Task]:
        return [task for _, _, task in sorted(self._slowest, reverse=True)]

    def columns(self) -> dict[str, Floats]:
        """By the names in `COLUMNS`, a value for each whole task. NaN is unknown."""
        columns = dict(zip(COLUMNS, np.frombuffer(self._rows).reshape(-1, len(COLUMNS)).T, strict=True))
        whole = are_whole(columns["start"] + columns["duration_s"], columns["unfinished"], self._end)
        return columns if whole.all() else {name: column[whole] for name, column in columns.items()}

    def summary(self) -> Summary:
        columns = self.columns()
        fitted = ((model, _slope(np.frombuffer(pairs))) for model, pairs in self._waits.items())
        slopes = {model or "": slope for model, slope in fitted if slope}
        cache = [totals.result(cause, slopes) for cause, totals in self._misses.items()]
        return Summary(
            tasks=len(self._conversations),
            conversations=len(np.unique(self._conversations)),
            calls=self._calls,
            answered_calls=self._answered,
            retries=self._retries,
            failed_tasks=self._failed,
            partly_seen_tasks=len(self._conversations) - self._failed - len(columns["start"]),
            input_tokens=self._input_tokens,
            cost=self._cost,
            reasoning_estimated=self._reasoning_estimated,
            calls_with_cache_counts=self._with_cache_counts,
            all=figures(columns, columns["calls"] > 0),
            several_calls=figures(columns, columns["calls"] > 1),
            cache=sorted(cache, key=lambda misses: (-(misses.tokens or 0), -misses.calls, misses.cause)),
            seconds_per_uncached_token=slopes,
        )


def are_whole(end: Floats, unfinished: Floats, log_end: float) -> NDArray[np.bool_]:
    """A task whose last reply asked for tools may have been running still when the log ended."""
    answers_through_a_tool = unfinished.sum() > len(unfinished) / 2
    return np.asarray((unfinished == 0) | (end < log_end - UNFINISHED_FOR_S) | answers_through_a_tool)


def figures(columns: dict[str, Floats], chosen: NDArray[np.bool_]) -> Figures | None:
    rows = np.flatnonzero(chosen)
    if not len(rows):
        return None
    duration, cost = columns["duration_s"][rows], columns["cost"][rows]
    cost = cost[~np.isnan(cost)]
    quarter = (len(rows) + 1) // 4
    middle = rows[np.argsort(duration)[quarter : len(rows) - quarter]]

    def shares(among: NDArray[np.intp]) -> dict[Part, float]:
        total = columns["duration_s"][among].sum() or 1
        return {part: round(float(columns[part][among].sum() / total), 6) for part in PARTS}

    return Figures(
        len(rows),
        _percentiles(duration),
        _percentiles(columns["calls"][rows]),
        _percentiles(cost) if len(cost) else None,
        shares(rows),
        shares(middle),
    )


def _percentiles(values: Floats) -> Percentiles:
    return Percentiles(*(float(f"{value:.7g}") for value in np.percentile(values, (50, 95))))


def _slope(pairs: Floats) -> float | None:
    """Seconds of TTFT for each uncached token: the line through the medians of the small and large prompts.

    There is none unless the large ones plainly waited longer, as noise would otherwise give a slope.
    """
    tokens, waits = pairs[::2], pairs[1::2]
    if len(tokens) < 2 * _FEWEST_FOR_SLOPE:
        return None
    least, most = np.percentile(tokens, (1, 99))
    sides = small, large = tokens <= least + (most - least) / 3, tokens >= most - (most - least) / 3
    if min(small.sum(), large.sum()) < _FEWEST_FOR_SLOPE:
        return None
    spread = np.median(tokens[large]) - np.median(tokens[small])
    rise = np.median(waits[large]) - np.median(waits[small])
    # As with the notches of two box plots, which part when their medians differ.
    notches = sum(1.58 * np.ptp(np.percentile(waits[side], (25, 75))) / side.sum() ** 0.5 for side in sides)
    return float(rise / spread) if spread >= _SMALLEST_SPREAD_TOKENS and rise > notches else None
