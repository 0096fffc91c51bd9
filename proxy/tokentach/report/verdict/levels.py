"""Reduces each window to one number for each measure of speed: how slow it was, and how sure that is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final, Literal, Self

import numpy as np

from tokentach.report.table import Floats, Ints, Mask, Requests, quantile_by_bin
from tokentach.report.verdict.sizes import clip_point, fit_size_cost, sizes_of

Measure = Literal["ttft", "output_tps", "duration", "e2e_tps"]

_TAIL: Final = 0.9
_FEWEST_FOR_TAIL: Final = 20
_ROUNDS: Final = 4
# Past these, a level's error is lost in the wander between windows, and more requests only cost time.
_ENOUGH_IN_ALL: Final = 150_000
_ENOUGH_IN_A_WINDOW: Final = 1_000
# No curve is exactly right. This share of whatever is put down to size is held in doubt. The curve follows
# the typical request, so it says less about the tail.
_MISFIT: Final = 0.08
_TAIL_MISFIT: Final = 0.3


@dataclass(frozen=True)
class Levels:
    window: Ints
    value: Floats
    variance: Floats  # from having only so many requests
    doubt: Floats  # from the size curve, and so shared between windows: see SizeCost

    def __len__(self) -> int:
        return len(self.window)

    def only(self, chosen: Mask) -> Self:
        return type(self)(self.window[chosen], self.value[chosen], self.variance[chosen], self.doubt[chosen])


@dataclass(frozen=True)
class Series:
    measure: Measure
    counts: Ints  # of requests in each window
    as_they_came: Levels
    like_for_like: Levels
    from_size: Levels
    in_tail: Ints | None = None  # how many of those are among the slowest tenth of all windows together

    @property
    def tail(self) -> bool:
        """Whether the levels are those of each window's slowest tenth, and not of its typical request."""
        return self.in_tail is not None


def slowness(requests: Requests) -> dict[Measure, Floats]:
    """Logarithms, where larger is slower. Duration speaks only for requests that have no output speed."""
    no_speed = np.isnan(requests["output_tps"])
    duration = np.where(no_speed, requests.if_succeeded("duration_s"), np.nan)
    e2e_tps = np.where(no_speed & np.isnan(duration), requests.if_succeeded("e2e_tps"), np.nan)
    return {
        "ttft": np.log(np.maximum(requests["ttft_s"], 1e-3)),
        "output_tps": -np.log(np.maximum(requests["output_tps"], 1e-3)),
        "duration": np.log(np.maximum(duration, 1e-3)),
        "e2e_tps": -np.log(np.maximum(e2e_tps, 1e-3)),
    }


def series_of(requests: Requests, window: Ints, usable: Mask, fewest: int) -> Iterator[Series]:
    """A series for each measure that at least two usable windows have `fewest` values of."""
    for measure, values in slowness(requests).items():
        present = ~np.isnan(values)
        counts = np.bincount(window[present], minlength=len(usable))
        enough = usable & (counts >= fewest)
        if enough.sum() >= 2:
            yield from _series(measure, values, requests, present & _drawn(window, counts * enough), window)


def _drawn(window: Ints, counts: Ints) -> Mask:
    """Nothing of a window whose count is 0, a random sample of a very full one, and all of the others."""
    most = max(_ENOUGH_IN_ALL / np.count_nonzero(counts), _ENOUGH_IN_A_WINDOW)
    chance: Floats = np.where(counts > 0, most / np.maximum(counts, 1), 0)
    return np.random.default_rng(0).random(len(window)) < chance[window]


def _series(measure: Measure, values: Floats, requests: Requests, rows: Mask, of: Ints) -> Iterator[Series]:
    values = values[rows]
    opens = np.diff(of[rows], prepend=-1) > 0
    windows, window = of[rows][opens], np.cumsum(opens) - 1
    counts = np.bincount(window)
    cost = fit_size_cost(values, sizes_of(requests, rows, output_matters=measure != "ttft"), window)
    adjusted = values - cost.by_request

    size_level = np.bincount(window, cost.by_request) / counts
    size_variance = (np.var(cost.by_request - size_level[window]) + 1e-6) / counts
    from_size = Levels(windows, size_level, size_variance, cost.doubt)

    def doubt(misfit: float) -> Floats:
        return np.column_stack([cost.doubt, misfit * (size_level - np.median(size_level))])

    level, variance = _typical(adjusted, window, counts)
    raw = Levels(windows, level + size_level, variance + size_variance, cost.doubt[:, :0])
    yield Series(measure, counts, raw, Levels(windows, level, variance, doubt(_MISFIT)), from_size)

    large = counts >= _FEWEST_FOR_TAIL
    if large.sum() >= 2:
        raw_tail = Levels(windows, *_tail(values, raw.value, window, counts), raw.doubt)
        tail = Levels(windows, *_tail(adjusted, level, window, counts), doubt(_TAIL_MISFIT))
        size_tail = replace(raw_tail, value=raw_tail.value - tail.value)
        in_tail = np.bincount(window[adjusted > np.quantile(adjusted, _TAIL)], minlength=len(counts))
        yield Series(
            measure,
            counts[large],
            raw_tail.only(large),
            tail.only(large),
            size_tail.only(large),
            in_tail[large],
        )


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
    thinness = max((above - below) / (2 * step), 0.05)
    return quantile_by_bin(values, window, len(counts), _TAIL), _TAIL * (1 - _TAIL) * thinness**2 / counts
