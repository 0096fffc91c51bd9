"""Reduces each window to one number for each measure of speed: how slow it was, and how sure that is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final, Literal, Self

import numpy as np

from tokentach.records.table import Floats, Ints, Mask, Requests, quantile_by_bin
from tokentach.report.verdict.sizes import clip_point, fit_size_cost, sizes_of

Measure = Literal["ttft", "output_tps", "duration", "e2e_tps", "unserved"]

_TAIL: Final = 0.9
_FEWEST_FOR_TAIL: Final = 20
_ROUNDS: Final = 4
# An unserved request counts as five times slower than usual, so 5% of them are a gap of 20%.
_UNSERVED_SLOWDOWN: Final = 5
# Past these, a level's error is lost in the variation between windows, and more requests only cost time.
_ENOUGH_IN_ALL: Final = 150_000
_ENOUGH_IN_A_WINDOW: Final = 1_000
# No curve is exactly right. This share of whatever is put down to size counts as error. The curve follows
# the typical request, so it says less about the tail.
_MISFIT: Final = 0.08
_TAIL_MISFIT: Final = 0.3


@dataclass(frozen=True)
class Levels:
    window: Ints
    value: Floats
    variance: Floats  # from having only so many requests
    size_error: Floats  # from the size curve, and so shared between windows: see SizeCost

    def __len__(self) -> int:
        return len(self.window)

    def only(self, chosen: Mask) -> Self:
        return type(self)(
            self.window[chosen], self.value[chosen], self.variance[chosen], self.size_error[chosen]
        )


@dataclass(frozen=True)
class Series:
    measure: Measure
    counts: Ints  # of requests in each window
    as_they_came: Levels
    like_for_like: Levels
    from_size: Levels
    rows: Ints  # the requests that the levels were made from
    by_request: Floats  # their log slowness, with size held equal
    in_tail: Ints | None = None  # how many in each window are among the slowest tenth of all windows together

    @property
    def tail(self) -> bool:
        """Whether the levels are those of each window's slowest tenth, and not of its typical request."""
        return self.in_tail is not None


def slowness(requests: Requests) -> dict[Measure, Floats]:
    """Larger is slower; timings are logarithms. Duration is used only where there is no output speed."""
    no_speed = np.isnan(requests["output_tps"])
    duration = np.where(no_speed, requests["reply_s"], np.nan)
    e2e_tps = np.where(no_speed & np.isnan(duration), requests.if_succeeded("e2e_tps"), np.nan)
    return {
        "ttft": np.log(np.maximum(requests["ttft_s"], 1e-3)),
        "output_tps": -np.log(np.maximum(requests["output_tps"], 1e-3)),
        "duration": np.log(np.maximum(duration, 1e-3)),
        "e2e_tps": -np.log(np.maximum(e2e_tps, 1e-3)),
        "unserved": requests["unserved"],
    }


def series_of(requests: Requests, window: Ints, usable: Mask, fewest: int) -> Iterator[Series]:
    """A series for each measure that at least two windows have `fewest` values of, in `usable` requests."""
    for measure, values in slowness(requests).items():
        present = usable & ~np.isnan(values)
        counts = np.bincount(window[present], minlength=window[-1] + 1)
        enough = counts >= fewest
        if enough.sum() < 2:
            continue
        rows = np.flatnonzero(present & _sampled(window, counts * enough))
        windows, position = np.unique(window[rows], return_inverse=True)
        if measure != "unserved":
            yield from _timing_series(measure, values[rows], requests, rows, windows, position)
        elif values[rows].any():
            yield _unserved_series(values[rows], rows, windows, position)


def _sampled(window: Ints, counts: Ints) -> Mask:
    """Nothing of a window whose count is 0, a random sample of a very full one, and all of the others."""
    most = max(_ENOUGH_IN_ALL / np.count_nonzero(counts), _ENOUGH_IN_A_WINDOW)
    chance: Floats = np.where(counts > 0, most / np.maximum(counts, 1), 0)
    return np.random.default_rng(0).random(len(window)) < chance[window]


def _timing_series(
    measure: Measure, values: Floats, requests: Requests, rows: Ints, windows: Ints, window: Ints
) -> Iterator[Series]:
    counts = np.bincount(window)
    # An unanswered request's wait says nothing about what size costs. It is given the median cost.
    answered = requests["unanswered"][rows] == 0
    cost, error = np.zeros(len(rows)), np.zeros((len(counts), 0))
    if answered.any():
        fitted, position = np.unique(window[answered], return_inverse=True)
        sizes = sizes_of(requests, rows[answered], output_matters=measure != "ttft")
        fit = fit_size_cost(values[answered], sizes, position)
        cost[:], error = np.median(fit.by_request), np.zeros((len(counts), fit.error.shape[1]))
        cost[answered], error[fitted] = fit.by_request, fit.error
    adjusted = values - cost

    size_level = np.bincount(window, cost) / counts
    size_variance = (np.var(cost - size_level[window]) + 1e-6) / counts
    from_size = Levels(windows, size_level, size_variance, error)

    def with_misfit(misfit: float) -> Floats:
        return np.column_stack([error, misfit * (size_level - np.median(size_level))])

    level, variance = _typical(adjusted, window, counts)
    raw = Levels(windows, level + size_level, variance + size_variance, error[:, :0])
    typical = Levels(windows, level, variance, with_misfit(_MISFIT))
    yield Series(measure, counts, raw, typical, from_size, rows, adjusted)

    large = counts >= _FEWEST_FOR_TAIL
    if large.sum() >= 2:
        raw = Levels(windows, *_tail(values, raw.value, window, counts), raw.size_error).only(large)
        tail = Levels(windows, *_tail(adjusted, level, window, counts), with_misfit(_TAIL_MISFIT)).only(large)
        from_size = replace(raw, value=raw.value - tail.value)
        in_tail = np.bincount(window[adjusted > np.quantile(adjusted, _TAIL)], minlength=len(counts))
        yield Series(measure, counts[large], raw, tail, from_size, rows, adjusted, in_tail[large])


def _unserved_series(flags: Floats, rows: Ints, windows: Ints, window: Ints) -> Series:
    """The variance is binomial, by the delta method, with Agresti and Coull's adjustment."""
    counts, hits, extra = np.bincount(window), np.bincount(window, flags), _UNSERVED_SLOWDOWN - 1
    share = (hits + 2) / (counts + 4)
    variance = (extra / (1 + extra * share)) ** 2 * share * (1 - share) / counts
    levels = Levels(windows, np.log1p(extra * hits / counts), variance, np.zeros((len(counts), 0)))
    from_size = replace(levels, value=np.zeros(len(counts)))
    return Series("unserved", counts, levels, levels, from_size, rows, flags * np.log(_UNSERVED_SLOWDOWN))


def _typical(values: Floats, window: Ints, counts: Ints) -> tuple[Floats, Floats]:
    """Huber's mean: nearly as sharp as a mean on tame noise, and nearly as safe as a median on wild noise."""
    level = quantile_by_bin(values, window, len(counts), 0.5)
    limit = clip_point(values - level[window])
    for _ in range(_ROUNDS):
        pull = np.clip(values - level[window], -limit, limit)
        level += np.bincount(window, pull) / counts
    unclipped = np.mean(np.abs(pull) < limit)
    spread = max(float(np.mean(pull**2) / unclipped**2), 1e-4)
    # Small windows stray further than the large-sample formula says.
    return level, spread / np.maximum(counts - 2, counts / 2)


def _tail(values: Floats, level: Floats, window: Ints, counts: Ints) -> tuple[Floats, Floats]:
    """A quantile's error depends on how thinly values lie around it, which all windows together show."""
    step = 0.05
    below, above = np.quantile(values - level[window], [_TAIL - step, _TAIL + step])
    sparsity = max((above - below) / (2 * step), 0.05)
    return quantile_by_bin(values, window, len(counts), _TAIL), _TAIL * (1 - _TAIL) * sparsity**2 / counts
