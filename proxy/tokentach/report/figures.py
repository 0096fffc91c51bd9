"""The figures of one window, and the ratio of each between two windows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np
from numpy.random import Generator

from tokentach.report.model import Hour, Ratio, moment
from tokentach.report.table import Floats, Requests, known
from tokentach.report.windows import Windows, first_attempts

Unit = Literal["count", "seconds", "speed", "share", "cost"]

_DRAWS: Final = 4_000


@dataclass(frozen=True)
class Estimate:
    """`redraw` gives values that the same conditions might as well have produced, if that can be said."""

    value: float
    samples: int
    redraw: Callable[[Generator], Floats] | None


@dataclass(frozen=True)
class Slice:
    """One model's requests in one window, and what only the whole log can say about that window."""

    requests: Requests
    windows: Windows
    index: int
    throughput: float
    concurrency: float


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    unit: Unit
    section: Literal["Load", "Speed", "Results", "Request size"]
    estimate: Callable[[Slice], Estimate | None]
    worse: Literal["higher", "lower"] | None = None


def percentile(values: Floats, percent: float) -> Estimate | None:
    ordered = np.sort(known(values))
    if not (count := len(ordered)):
        return None

    def redraw(random: Generator) -> Floats:
        # The bootstrap without the resampling: the rank that a resample's percentile lands on follows a
        # beta distribution, so a million requests cost no more than a hundred.
        rank = random.beta((count + 1) * percent / 100, (count + 1) * (1 - percent / 100), _DRAWS)
        return np.interp(rank * (count + 1), np.arange(1, count + 1), ordered)

    reaches_that_far = count >= 5 and count * min(percent, 100 - percent) >= 100
    return Estimate(float(np.percentile(ordered, percent)), count, redraw if reaches_that_far else None)


def _share(flags: Floats) -> Estimate | None:
    if not (count := len(flags := known(flags))):
        return None
    hits = flags.sum()
    return Estimate(
        float(hits / count), count, lambda random: random.beta(hits + 0.5, count - hits + 0.5, _DRAWS)
    )


def _count(count: int) -> Estimate:
    return Estimate(count, count, lambda random: random.gamma(count + 0.5, size=_DRAWS))


def _total(amounts: Floats, value: float | None = None) -> Estimate | None:
    """A sum over requests that arrive at random, or a `value` in proportion to one."""
    if not len(amounts := known(amounts)):
        return None
    total = float(amounts.sum()) if value is None else value
    if not amounts.any():
        return Estimate(total, len(amounts), None)
    shape = amounts.sum() ** 2 / (amounts**2).sum()
    return Estimate(total, len(amounts), lambda random: random.gamma(shape, total / shape, _DRAWS))


def _of(column: str, percent: float) -> Callable[[Slice], Estimate | None]:
    return lambda hour: percentile(hour.requests[column], percent)


def _duration(percent: float) -> Callable[[Slice], Estimate | None]:
    return lambda hour: percentile(hour.requests.if_succeeded("duration_s"), percent)


def _flagged(field: str) -> Callable[[Slice], Estimate | None]:
    return lambda hour: _share(hour.requests.flags(lambda kind: getattr(kind, field)))


def _route_started(hour: Slice) -> Estimate:
    return _count(int(hour.windows.started[hour.index]))


def _concurrency(hour: Slice) -> Estimate | None:
    return _total(hour.requests["duration_s"], hour.concurrency)


def _throughput(hour: Slice) -> Estimate | None:
    return _total(hour.requests["output_tokens"], hour.throughput)


FIGURES: Final = (
    Figure("requests", "Requests", "count", "Load", lambda hour: _count(len(hour.requests))),
    Figure("route_requests", "First attempts on the route", "count", "Load", _route_started),
    Figure("concurrency", "Under way at once, mean", "speed", "Load", _concurrency),
    Figure("throughput_tps", "Throughput, tokens/s", "speed", "Load", _throughput),
    Figure("ttft_p50_s", "TTFT, median", "seconds", "Speed", _of("ttft_s", 50), "higher"),
    Figure("ttft_p95_s", "TTFT, p95", "seconds", "Speed", _of("ttft_s", 95), "higher"),
    Figure(
        "first_answer_p50_s", "First answer, median", "seconds", "Speed", _of("first_answer_s", 50), "higher"
    ),
    Figure(
        "first_answer_p95_s", "First answer, p95", "seconds", "Speed", _of("first_answer_s", 95), "higher"
    ),
    Figure("duration_p50_s", "Duration, median", "seconds", "Speed", _duration(50), "higher"),
    Figure("duration_p95_s", "Duration, p95", "seconds", "Speed", _duration(95), "higher"),
    Figure("output_tps_p50", "TPS, median", "speed", "Speed", _of("output_tps", 50), "lower"),
    Figure("output_tps_p5", "TPS, slowest 5%", "speed", "Speed", _of("output_tps", 5), "lower"),
    Figure("e2e_tps_p50", "End-to-end TPS, median", "speed", "Speed", _of("e2e_tps", 50), "lower"),
    Figure("chars_per_s_p50", "Characters/s, median", "speed", "Speed", _of("chars_per_s", 50), "lower"),
    Figure("error_share", "Errors", "share", "Results", _flagged("failed"), "higher"),
    Figure("objective_met_share", "Objective met", "share", "Results", _flagged("objective_met"), "lower"),
    Figure("cost", "Cost", "cost", "Results", lambda hour: _total(hour.requests["cost"])),
    Figure("input_tokens_p50", "Prompt tokens, median", "count", "Request size", _of("input_tokens", 50)),
    Figure("input_tokens_p95", "Prompt tokens, p95", "count", "Request size", _of("input_tokens", 95)),
    Figure("output_tokens_p50", "Output tokens, median", "count", "Request size", _of("output_tokens", 50)),
)

Estimates = dict[str, Estimate | None]


def estimate_all(hour: Slice) -> Estimates:
    return {figure.key: figure.estimate(hour) for figure in FIGURES}


def describe_hour(hour: Slice, estimates: Estimates) -> Hour:
    start = hour.windows.start[hour.index]
    return {
        "start": moment(start),
        "end": moment(start + hour.windows.seconds),
        "whole": bool(hour.windows.whole[hour.index]),
        **{key: estimate.value if estimate else None for key, estimate in estimates.items()},
        "retries": int((~first_attempts(hour.requests)).sum()),
        "samples": {key: estimate.samples if estimate else 0 for key, estimate in estimates.items()},
    }


def ratio(busy: Estimate | None, quiet: Estimate | None, seed: int) -> Ratio | None:
    if busy is None or quiet is None or not quiet.value:
        return None
    value = busy.value / quiet.value
    if busy.redraw is None or quiet.redraw is None:
        return Ratio(value)
    random = np.random.default_rng(seed)
    above, below = busy.redraw(random), quiet.redraw(random)
    if not below.all():
        return Ratio(value)
    low, high = np.percentile(above / below, [2.5, 97.5])
    return Ratio(value, min(float(low), value), max(float(high), value))
