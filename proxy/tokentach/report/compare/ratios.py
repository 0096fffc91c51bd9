"""Ratios between the matched requests of two sides, each with a 95% interval."""

import math
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask
from tokentach.report.compare.matching import Match, Pair, cells
from tokentach.report.compare.regression import Estimate, Levels, difference
from tokentach.report.model import Ratio

_Z: Final = 1.96
STRICT_Z: Final = 2.9  # several figures are tested at once, so each must pass more than the usual 5%
_LEAST_CHANGE: Final = 1.05
_TAIL: Final = 0.05
_FEWEST_FOR_A_TAIL: Final = 20
_FEWEST_TO_BOUND_A_TAIL: Final = 45  # with fewer, the percentile may well lie beyond the slowest request
_FEWEST_PERIODS: Final = 3
_LARGEST_LOG: Final = 30


def as_ratio(estimate: Estimate) -> Ratio:
    return Ratio(*np.exp(np.clip(estimate, -_LARGEST_LOG, _LARGEST_LOG)).tolist())


def is_clear(ratio: Ratio | None, least: float = _LEAST_CHANGE) -> bool:
    """Whether it is beyond chance, and at least this many times above or below 1."""
    if ratio is None or ratio.low is None or ratio.high is None or 1 / least < ratio.value < least:
        return False
    nearest = ratio.low if ratio.value > 1 else ratio.high
    return abs(math.log(ratio.value)) > abs(math.log(nearest / ratio.value)) * STRICT_Z / _Z


def student_t(freedom: float, z: float = _Z) -> float:
    """The quantile that matches the normal distribution's `z`, by Wallace's approximation."""
    return math.sqrt(freedom * math.expm1((z * (8 * freedom + 3) / (8 * freedom + 1)) ** 2 / freedom))


def typical(match: Match, values: Floats, sizes: list[Floats], load_sign: int, seed: int) -> Estimate | None:
    """The other side's mean less the baseline's, at equal size and load. `values` may be NaN.

    `load_sign` is 1 if load can raise the value, -1 if it can lower it, and otherwise 0.
    """
    known = ~np.isnan(values)
    pair = match.pair.split_by(*sizes).only(known)
    if (rows := pair.matched()) is None:
        return None
    pair, chosen = pair.only(rows), np.flatnonzero(known)[rows]
    covariates = [np.nan_to_num(each[chosen]) for each in (match.load, *sizes)]
    if (found := _at_equal_size(pair, values[chosen], covariates)) is None:
        return None
    adjusted, freedom, size_error = found

    present, cell, count = np.unique(cells(pair), return_inverse=True, return_counts=True)
    mean, side = np.bincount(cell, adjusted) / count, present % 2
    freedom = max(freedom - len(present), 1)
    squares = np.bincount(pair.is_other, (adjusted - mean[cell]) ** 2) / np.bincount(side, count - 1).clip(
        min=1
    )
    spread = squares * max(len(adjusted) - len(present), 1) / freedom * (student_t(max(freedom, 4)) / _Z) ** 2
    variance = np.maximum(spread, 1e-6)[side] / count
    if match.together:
        first = np.flatnonzero((np.diff(present) == 1) & (side[:-1] == 0))
        if not len(first):
            return None
        gap, variance = mean[first + 1] - mean[first], variance[first + 1] + variance[first]
        estimate = difference(Levels(present[first] // 2, np.ones(len(first)), gap, variance), [], seed)
    else:
        by_cell = [match.curves[each] for each in present.tolist()] if load_sign and match.curves else []
        levels = Levels(
            present // 2, side.astype(float), mean - mean.mean(), variance + _unsettled(mean, side)
        )
        estimate = difference(levels, list(load_sign * np.array(by_cell).T), seed)
    margin = _Z * size_error * math.sqrt(spread.mean())
    return estimate.widened(margin, margin)


def _unsettled(mean: Floats, side: Ints) -> Floats:
    """More variance for the periods next to the change, as far as they still resemble the opposite side.

    A rollout takes time, and the time that the user gives is seldom exact. Without this, the step would be
    judged from just those periods, and pass for drift.
    """
    extra = np.zeros(len(mean))
    earlier, later = np.flatnonzero(side == side[0])[::-1], np.flatnonzero(side != side[0])
    for own, opposite in ((earlier, later), (later, earlier)):
        if len(own) >= 5:
            settled = np.median(mean[own[2:5]])
            towards = np.sign(np.median(mean[opposite[:5]]) - settled)
            by_chance = 2 * np.median(np.abs(np.diff(mean[own])))
            extra[own[:2]] = (3 * np.maximum(towards * (mean[own[:2]] - settled) - by_chance, 0)) ** 2
    return extra


def _at_equal_size(pair: Pair, values: Floats, covariates: list[Floats]) -> tuple[Floats, int, float] | None:
    """The values less the effect of size, which least squares finds within the strata.

    Also the degrees of freedom left, and the error that this adds, in standard deviations of a value. The
    first covariate is load, whose effect stays in. None if size alone tells the sides apart.
    """
    counts = np.bincount(pair.stratum)

    def stratum_mean(column: Floats) -> Floats:
        return np.asarray(np.bincount(pair.stratum, column)[pair.stratum] / counts[pair.stratum])

    terms = np.array([pair.is_other, *covariates])
    within = np.array([each - stratum_mean(each) for each in terms])
    products = within @ within.T
    information = products[0, 0] - products[0, 2:] @ np.linalg.pinv(products[2:, 2:] + 1e-9) @ products[2:, 0]
    if information < 0.05 * products[0, 0]:
        return None
    slopes = np.linalg.lstsq(products + 1e-9 * np.eye(len(terms)), within @ values, rcond=1e-9)[0]
    adjusted = values - slopes[2:] @ terms[2:] - stratum_mean(values - slopes @ terms)
    added = max(1 / information - 1 / (len(values) * terms[0].var()), 0)
    return adjusted, len(values) - int(np.count_nonzero(counts)) - len(covariates) + 1, math.sqrt(added)


def tail(match: Match, values: Floats, sizes: list[Floats], usual: Estimate) -> Ratio | None:
    """Of the 95th percentiles. `values` are logarithms, and `usual` is the difference of their means.

    Both sides are weighted to one mix of size and load, and the change in how far the percentile lies above
    the mean is added to `usual`. The interval is Woodruff's, widened where slow requests come in bunches.
    """
    known = ~np.isnan(values)
    pair = match.at_like_load().split_by(*sizes).only(known)
    if (rows := pair.matched()) is None or pair.fewest(rows) < _FEWEST_FOR_A_TAIL:
        return None
    pair, values = pair.only(rows), values[known][rows]
    weights = _weights(pair)
    sides = [np.flatnonzero(side) for side in (~pair.is_other, pair.is_other)]
    sides = [side[np.argsort(values[side])] for side in sides]

    def quantile(side: Ints, above: float) -> float:
        return float(np.interp(1 - above, weights[side].cumsum() - weights[side] / 2, values[side]))

    at = [quantile(side, _TAIL) for side in sides]
    shift = at[1] - at[0] - float(weights * values @ np.where(pair.is_other, 1, -1))
    excess = (
        weights * ((values > np.where(pair.is_other, at[1], at[0])) - _TAIL) * np.where(pair.is_other, 1, -1)
    )
    by_period = np.bincount(np.unique(pair.period, return_inverse=True)[1], excess)
    bunching = max(
        float(by_period @ by_period / (excess @ excess)) * (student_t(len(by_period)) / _Z) ** 2, 1
    )
    margins = []
    for side, middle in zip(sides, at, strict=True):
        count = 1 / float(weights[side] @ weights[side]) / bunching
        slow = np.bincount(pair.period[side], weights[side] * (values[side] >= middle))
        one_incident = not match.together and slow.max() > slow.sum() / 2
        fewest, most = wilson(_TAIL, count)
        if count < _FEWEST_TO_BOUND_A_TAIL or one_incident:
            return Ratio(math.exp(usual.value + shift))
        margins.append((middle - quantile(side, most), quantile(side, fewest) - middle))
    (base_below, base_above), (below, above) = margins
    shifted = Estimate(*(each + shift for each in usual))
    return as_ratio(shifted.widened(math.hypot(below, base_above), math.hypot(above, base_below)))


def wilson(share: float, count: float, z: float = _Z) -> tuple[float, float]:
    """Wilson's interval for a share of so many."""
    middle, margin = (
        share + z**2 / (2 * count),
        z * math.sqrt((share * (1 - share) + z**2 / (4 * count)) / count),
    )
    return (middle - margin) / (1 + z**2 / count), (middle + margin) / (1 + z**2 / count)


def _weights(pair: Pair) -> Floats:
    """Mantel and Haenszel's, which give both sides the same mix of strata. Each side's add up to 1."""
    baseline, other = (count[pair.stratum] for count in pair.counts())
    weights = np.where(pair.is_other, baseline, other) / (baseline + other)
    return np.asarray(weights / weights[pair.is_other].sum())


def ratio_of_shares(pair: Pair, flags: Floats) -> Ratio | None:
    """Mantel and Haenszel's risk ratio. None if the baseline has no cases to divide by."""
    if pair.matched() is None:
        return None
    weights = _weights(pair)
    sides: tuple[Mask, Mask] = (pair.is_other, ~pair.is_other)
    above, below = (weights * flags * side for side in sides)
    if not below.any() or not above.any():
        return Ratio(0.0) if below.any() else None
    influence = above / above.sum() - below / below.sum() - weights * np.where(pair.is_other, 1, -1)
    effect = math.log(above.sum() / below.sum())

    # The interval is clustered by period, with the leverage correction CR3.
    period = np.unique(pair.period, return_inverse=True)[1]
    leverage = np.bincount(period, weights) / weights.sum()
    if (periods := 1 / float(leverage @ leverage)) < _FEWEST_PERIODS:
        return Ratio(math.exp(effect))
    error = max(np.linalg.norm(np.bincount(period, influence) / (1 - leverage)), np.linalg.norm(influence))
    margin = student_t(periods - 1) * float(error)
    return as_ratio(Estimate(effect, effect - margin, effect + margin))
