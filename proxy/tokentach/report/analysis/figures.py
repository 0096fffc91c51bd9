"""The figures of one window, and the ratio of each between two windows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np
from numpy.random import Generator

from tokentach.records.table import Floats, Requests, known
from tokentach.report.analysis.basis import cached_share, mean
from tokentach.report.analysis.spend import unpriced
from tokentach.report.analysis.windows import Windows, first_attempts
from tokentach.report.model import Hour, Ratio, moment

Unit = Literal["count", "seconds", "speed", "share", "cost"]

WAIT_PARTS: Final = {
    "wait_s": "Wait, mean",
    "connect_s": "of it, connecting",
    "server_queue_s": "of it, server's queue",
    "server_load_s": "of it, loading the model",
    "server_prefill_s": "of it, reading the prompt",
}
_DRAWS: Final = 4_000


@dataclass(frozen=True)
class Estimate:
    """`bootstrap` draws from the estimate's sampling distribution, where there is enough data for that."""

    value: float
    samples: int
    bootstrap: Callable[[Generator], Floats] | None


@dataclass(frozen=True)
class WindowData:
    """One model's requests in one window, and what only the whole log can say about that window."""

    requests: Requests
    windows: Windows
    index: int
    throughput: float
    concurrency: float
    token_load: float | None  # of the route


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    unit: Unit
    section: Literal["Load", "Speed", "Where the wait went", "Results", "Request size"]
    estimate: Callable[[WindowData], Estimate | None]
    worse: Literal["higher", "lower"] | None = None


def percentile(values: Floats, percent: float) -> Estimate | None:
    ordered = np.sort(known(values))
    if not (count := len(ordered)):
        return None

    def bootstrap(random: Generator) -> Floats:
        # The bootstrap without the resampling: the rank that a resample's percentile lands on follows a
        # beta distribution, so a million requests cost no more than a hundred.
        rank = random.beta((count + 1) * percent / 100, (count + 1) * (1 - percent / 100), _DRAWS)
        return np.interp(rank * (count + 1), np.arange(1, count + 1), ordered)

    reaches_that_far = count >= 5 and count * min(percent, 100 - percent) >= 100
    return Estimate(float(np.percentile(ordered, percent)), count, bootstrap if reaches_that_far else None)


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


def _of(column: str, percent: float) -> Callable[[WindowData], Estimate | None]:
    return lambda hour: percentile(hour.requests[column], percent)


def _mean_wait(column: str) -> Callable[[WindowData], Estimate | None]:
    """Means, because they add up. The parts are over the requests that have a wait."""

    def estimate(hour: WindowData) -> Estimate | None:
        values = hour.requests[column][~np.isnan(hour.requests["wait_s"])]
        if not len(present := known(values)):
            return None
        if column == "connect_s":
            present = np.nan_to_num(values)  # a connection that was reused took no time
        return _total(present, float(present.mean()))

    return estimate


def _mean(column: str) -> Callable[[WindowData], Estimate | None]:
    return lambda hour: _total(hour.requests[column], mean(hour.requests[column]))


def _cache_hits(hour: WindowData) -> Estimate | None:
    if (share := cached_share(hour.requests)) is None:
        return None
    # A few long prompts carry much of the share, so it is as sure as that of fewer requests (Kish).
    prompt = known(hour.requests["input_tokens"])
    count = prompt.sum() ** 2 / (prompt @ prompt)
    return Estimate(
        share, len(prompt), lambda random: random.beta(share * count + 0.5, (1 - share) * count + 0.5, _DRAWS)
    )


def _unpriced(hour: WindowData) -> Estimate | None:
    return None if np.isnan(hour.requests["cost"]).all() else _share(unpriced(hour.requests))


def _token_load(hour: WindowData) -> Estimate | None:
    return (
        None
        if hour.token_load is None
        else Estimate(hour.token_load, int(hour.windows.started[hour.index]), None)
    )


def _rate_limit(hour: WindowData) -> Estimate | None:
    shares = known(hour.requests["rate_limit_remaining"])
    return Estimate(float(shares.min()), len(shares), None) if len(shares) else None


def _flagged(field: str, if_stalled: int) -> Callable[[WindowData], Estimate | None]:
    """A log that does not mark its stalls has not judged those requests either."""

    def estimate(hour: WindowData) -> Estimate | None:
        flags = hour.requests.flags(lambda kind: getattr(kind, field))
        return _share(
            np.where(hour.requests["stalled"] == 1, if_stalled, flags) if len(known(flags)) else flags
        )

    return estimate


def _route_started(hour: WindowData) -> Estimate:
    return _count(int(hour.windows.started[hour.index]))


def _concurrency(hour: WindowData) -> Estimate | None:
    return _total(hour.requests["duration_s"], hour.concurrency)


def _throughput(hour: WindowData) -> Estimate | None:
    return _total(hour.requests["output_tokens"], hour.throughput)


FIGURES: Final = (
    Figure("requests", "Requests", "count", "Load", lambda hour: _count(hour.requests.count())),
    Figure("route_requests", "First attempts on the route", "count", "Load", _route_started),
    Figure("route_token_load", "Token load on the route", "count", "Load", _token_load),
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
    Figure("duration_p50_s", "Duration, median", "seconds", "Speed", _of("reply_s", 50), "higher"),
    Figure("duration_p95_s", "Duration, p95", "seconds", "Speed", _of("reply_s", 95), "higher"),
    Figure("output_tps_p50", "TPS, median", "speed", "Speed", _of("output_tps", 50), "lower"),
    Figure("output_tps_p5", "TPS, slowest 5%", "speed", "Speed", _of("output_tps", 5), "lower"),
    Figure("e2e_tps_p50", "End-to-end TPS, median", "speed", "Speed", _of("e2e_tps", 50), "lower"),
    Figure("chars_per_s_p50", "Characters/s, median", "speed", "Speed", _of("chars_per_s", 50), "lower"),
    *(
        Figure(
            f"{column.removesuffix('_s')}_mean_s", label, "seconds", "Where the wait went", _mean_wait(column)
        )
        for column, label in WAIT_PARTS.items()
    ),
    Figure(
        "unanswered_share",
        "Unanswered",
        "share",
        "Results",
        lambda hour: _share(hour.requests["unanswered"]),
        "higher",
    ),
    Figure(
        "stalled_share",
        "Stalled",
        "share",
        "Results",
        lambda hour: _share(hour.requests["stalled"]),
        "higher",
    ),
    Figure("error_share", "Errors", "share", "Results", _flagged("failed", 1), "higher"),
    Figure("objective_met_share", "Objective met", "share", "Results", _flagged("objective_met", 0), "lower"),
    Figure("rate_limit_remaining", "Rate limit left, least", "share", "Results", _rate_limit),
    Figure(
        "cost", "Cost", "cost", "Results", lambda hour: _total(hour.requests["cost"] * hour.requests.weights)
    ),
    Figure("unpriced_share", "Requests without a price", "share", "Results", _unpriced),
    Figure("input_tokens_p50", "Prompt tokens, median", "count", "Request size", _of("input_tokens", 50)),
    Figure("input_tokens_p95", "Prompt tokens, p95", "count", "Request size", _of("input_tokens", 95)),
    Figure("cached_input_share", "Prompt tokens cached", "share", "Request size", _cache_hits, "lower"),
    Figure("output_tokens_p50", "Output tokens, median", "count", "Request size", _of("output_tokens", 50)),
    Figure(
        "reasoning_tokens_mean", "Reasoning tokens, mean", "count", "Request size", _mean("reasoning_tokens")
    ),
    Figure(
        "uncounted_reasoning_tokens_mean",
        "Hidden reasoning, estimated",
        "count",
        "Request size",
        _mean("uncounted_tokens"),
    ),
)

Estimates = dict[str, Estimate | None]


def estimate_all(hour: WindowData) -> Estimates:
    return {figure.key: figure.estimate(hour) for figure in FIGURES}


def describe_hour(hour: WindowData, estimates: Estimates) -> Hour:
    start = hour.windows.start[hour.index]
    return {
        "start": moment(start),
        "end": moment(start + hour.windows.seconds),
        "whole": bool(hour.windows.whole[hour.index]),
        **{key: estimate.value if estimate else None for key, estimate in estimates.items()},
        "wait_p95_s": wait.value if (wait := percentile(hour.requests["wait_s"], 95)) else None,
        "lag_set_aside_share": float(hour.requests["lagged"].mean()),
        "retries": hour.requests.count(~first_attempts(hour.requests)),
        "samples": {key: estimate.samples if estimate else 0 for key, estimate in estimates.items()},
    }


def ratio(busy: Estimate | None, quiet: Estimate | None, seed: int) -> Ratio | None:
    if busy is None or quiet is None or not quiet.value:
        return None
    value = busy.value / quiet.value
    if busy.bootstrap is None or quiet.bootstrap is None:
        return Ratio(value)
    random = np.random.default_rng(seed)
    above, below = busy.bootstrap(random), quiet.bootstrap(random)
    if not below.all():
        return Ratio(value)
    low, high = np.percentile(above / below, [2.5, 97.5])
    return Ratio(value, min(float(low), value), max(float(high), value))
