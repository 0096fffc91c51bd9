"""Are some windows clearly slower than the rest, whatever their load?

The slowest of many hours always looks slow, so being over the gap is not enough. Either a Bayes factor
favours a mean shift in some set of windows, or the variation between windows is too wide to be ordinary.
"""

import math
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask
from tokentach.report.verdict.levels import Levels
from tokentach.report.verdict.random_effects import (
    BETWEEN_WINDOW_SD,
    as_probabilities,
    centred,
    log_posterior,
    weights_of,
)

_ODDS_NEEDED: Final = 8
_TAIL_ODDS_NEEDED: Final = 300
_PLAUSIBLE_EFFECTS: Final = 1.5  # the width, in log slowness, over which an incident's size is expected
_ORDINARY_SD: Final = 0.75  # of the gap
_SURE_OF_SD: Final = 0.98


def find_outliers(levels: Levels, gap: float) -> Mask | None:
    variance = levels.variance + (levels.size_error**2).sum(axis=1)
    weights = weights_of(variance)
    deviations = centred(levels.value, weights)
    fit = log_posterior(weights, deviations)
    too_wide = as_probabilities(fit)[_ORDINARY_SD * gap < BETWEEN_WINDOW_SD].sum() > _SURE_OF_SD

    slow = _shifted(levels.value, variance, weights, deviations, fit, gap)
    if slow is None and too_wide:
        slow = levels.value - np.quantile(levels.value, 0.25) > np.maximum(gap, 3 * np.sqrt(variance))
    return slow if slow is not None and slow.any() else None


def hold_more_of_the_tail(in_tail: Ints, counts: Ints, slow: Mask) -> bool:
    """A G-test, as a second test for tails: a small window's quantile leaps with one or two stray requests.

    How many of its requests lie in the tail of all windows is binomial, however wild the noise.
    """

    def log_likelihood(side: Mask | slice) -> float:
        hits, total = int(in_tail[side].sum()), int(counts[side].sum())
        return sum(part * math.log(part / total) for part in (hits, total - hits) if part)

    gain = log_likelihood(slow) + log_likelihood(~slow) - log_likelihood(slice(None))
    return gain > math.log(math.comb(len(slow), int(slow.sum()))) + math.log(_TAIL_ODDS_NEEDED)


def contrast(levels: Levels, chosen: Mask) -> float:
    """How far the chosen windows stand above the others."""
    weights = 1 / (levels.variance + 0.05**2)
    inside, outside = (np.average(levels.value[side], weights=weights[side]) for side in (chosen, ~chosen))
    return float(inside - outside)


def _shifted(
    values: Floats, variance: Floats, weights: Floats, deviations: Floats, fit: Floats, gap: float
) -> Mask | None:
    """Tries the slowest window, the slowest two and so on, each against one level for all."""
    total = len(values)
    order = np.argsort((np.median(values) - values) / np.sqrt(variance + 0.05**2))[: max(total * 3 // 4, 1)]
    all_weight = weights.sum(axis=1, keepdims=True)
    slow_weight = weights[:, order].cumsum(axis=1)
    information = slow_weight * (all_weight - slow_weight) / all_weight
    effect = (weights * deviations)[:, order].cumsum(axis=1) / information

    # Each size of set is given prior odds of 1/size, which all the sets of that size must share.
    size = np.arange(1, len(order) + 1)
    log_prior = -np.log(size * (1 / size).sum()) - np.log((total - size + 1) / size).cumsum()
    log_odds = (effect**2 * information + np.log(2 * math.pi / information)) / 2 + log_prior
    log_odds += fit[:, None] - np.logaddexp.reduce(fit) - math.log(_PLAUSIBLE_EFFECTS)

    by_size = np.logaddexp.reduce(log_odds, axis=0)
    best = int(by_size.argmax())
    likeliest_effect = effect[log_odds[:, best].argmax(), best]
    if np.logaddexp.reduce(by_size) < math.log(_ODDS_NEEDED) or likeliest_effect <= gap:
        return None
    return np.isin(np.arange(total), order[: best + 1])
