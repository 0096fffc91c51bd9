"""How much of a request's slowness comes from its size, learnt from differences within windows."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Requests, known, quantile_by_bin

# What is believed before the data is seen, as standard deviations. Where the data cannot tell, as when two
# hours have no prompt size in common, these become the uncertainty of the answer.
_SLOPE: Final = 1.0
_BEND: Final = 0.25
_INTERACTION: Final = 0.1

_KNOT_SPACING: Final = math.log(2)
_MOST_KNOTS: Final = 9
_FITTED_ROWS: Final = 20_000
_FITTED_PER_WINDOW: Final = 30
_ROWS_AT_ONCE: Final = 20_000
_ROUNDS: Final = 4
_HUBER: Final = 1.345
_LEAST_SPREAD: Final = 0.01


@dataclass(frozen=True)
class Sizes:
    """`amounts` are logarithms of token counts, and may bend. `shares` run from 0 to 1, and may not."""

    amounts: list[Floats]
    shares: list[Floats]


@dataclass(frozen=True)
class SizeCost:
    by_request: Floats
    error: Floats  # a row for each window. The norm of a weighted sum of rows is that sum's standard error


def sizes_of(requests: Requests, rows: Ints, *, output_matters: bool) -> Sizes:
    prompt, output = requests["input_tokens"][rows], requests["output_tokens"][rows]
    cached = np.minimum(np.nan_to_num(requests["cached_input_tokens"][rows]), prompt)
    reasoning = np.nan_to_num(np.fmax(requests["reasoning_tokens"], requests["uncounted_tokens"])[rows])
    reasons = reasoned(requests)[rows] == 1
    tokens = [prompt, reasoning]
    if (cached > 0).any():
        tokens.append(prompt - cached)
    # Reasoning that was neither counted nor estimated still shows in the output, and delays the first token.
    if output_matters or (reasons & (reasoning == 0)).any():
        tokens.append(output)
    shares = [cached / np.maximum(prompt, 1), reasons, requests.where(lambda kind: kind.tools)[rows]]
    shares += [np.isnan(count) for count in tokens]
    # The 16 keeps the step from no tokens to a few from counting as a large one.
    return Sizes(
        _varying([np.log(count + 16) for count in tokens]),
        _varying([share.astype(float, copy=False) for share in shares]),
    )


def reasoned(requests: Requests) -> Floats:
    """1, 0 or NaN for each request."""
    said = requests.flags(lambda kind: kind.reasoning != "none" if kind.reasoning else None)
    return np.fmax(said, np.sign(requests["reasoning_tokens"]))


def _varying(columns: list[Floats]) -> list[Floats]:
    """Those that differ between requests, centred, with the unknown at the centre."""
    varying = [
        (column, seen) for column in columns if len(seen := known(column)) and seen.min() != seen.max()
    ]
    return [np.nan_to_num(column - seen.mean(), copy=False) for column, seen in varying]


def clip_point(residuals: Floats) -> float:
    """Past this, a residual counts no more for being larger (Huber's rule)."""
    return _HUBER * max(1.4826 * float(np.median(np.abs(residuals))), _LEAST_SPREAD)


class _Curve:
    """A line that may bend at every doubling of each amount, since cost is rarely a plain power of size."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._knots = [self._knots_of(amount) for amount in sizes.amounts]
        slopes, pairs = len(sizes.amounts) + len(sizes.shares), math.comb(len(sizes.amounts), 2)
        self.prior = np.repeat([_SLOPE, _INTERACTION, _BEND], [slopes, pairs, sum(map(len, self._knots))])

    @staticmethod
    def _knots_of(amount: Floats) -> Floats:
        count = min(int(np.ptp(amount) / _KNOT_SPACING), _MOST_KNOTS)
        return np.linspace(amount.min(), amount.max(), count + 2)[1:-1]

    def terms(self, rows: Ints | slice) -> Floats:
        """A row for each term, a column for each request."""
        amounts = [amount[rows] for amount in self._sizes.amounts]
        shares = (share[rows] for share in self._sizes.shares)
        interactions = (one * other for one, other in combinations(amounts, 2))
        bends = (np.abs(each - knots[:, None]) / 2 for each, knots in zip(amounts, self._knots, strict=True))
        return np.vstack([*amounts, *shares, *interactions, *bends])


def fit_size_cost(slowness: Floats, sizes: Sizes, window: Ints) -> SizeCost:
    """A Huber regression on linear splines, with window fixed effects. `window` is sorted and has no gaps."""
    counts = np.bincount(window)
    curve = _Curve(sizes)
    if not len(curve.prior):
        return SizeCost(np.zeros(len(slowness)), np.zeros((len(counts), 0)))
    rows = _sample(window, counts)
    fitted_window = np.unique(window[rows], return_inverse=True)[1]
    coefficients, covariance = _regress(slowness[rows], curve.terms(rows), fitted_window, curve.prior)

    cost = np.empty(len(slowness))
    term_sums = np.zeros((len(counts), len(coefficients)))
    for start in range(0, len(slowness), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        terms = curve.terms(part)
        cost[part] = coefficients @ terms
        firsts = np.flatnonzero(np.diff(window[part], prepend=-1))
        term_sums[window[part][firsts]] += np.add.reduceat(terms, firsts, axis=1).T
    term_means = term_sums / counts[:, None]
    return SizeCost(cost, (term_means - term_means.mean(axis=0)) @ np.linalg.cholesky(covariance))


def _sample(window: Ints, counts: Ints) -> Ints:
    """Evenly spaced rows, so that a long log takes no longer to fit and its quiet windows keep their say."""
    if len(window) <= _FITTED_ROWS:
        return np.arange(len(window))
    each = max(_FITTED_ROWS // len(counts), _FITTED_PER_WINDOW)
    firsts = np.cumsum(counts) - counts
    chosen = np.linspace(0, len(counts) - 1, min(len(counts), _FITTED_ROWS // each)).astype(int)
    return np.unique(firsts[chosen, None] + np.arange(each) * counts[chosen, None] // each)


def _regress(slowness: Floats, terms: Floats, window: Ints, prior: Floats) -> tuple[Floats, Floats]:
    firsts = np.flatnonzero(np.diff(window, prepend=-1))
    both = np.vstack([terms, slowness])
    residuals = slowness - quantile_by_bin(slowness, window, len(firsts), 0.5)[window]
    for _ in range(_ROUNDS):
        limit = clip_point(residuals)
        weights = limit / np.maximum(np.abs(residuals), limit)
        noise = max(float(np.mean(weights * residuals**2)), _LEAST_SPREAD**2)
        means = np.add.reduceat(both * weights, firsts, axis=1) / np.add.reduceat(weights, firsts)
        within = both - means[:, window]
        products = (within[:-1] * weights) @ within.T / noise
        covariance = np.linalg.inv(products[:, :-1] + np.diag(prior**-2.0))
        coefficients = covariance @ products[:, -1]
        residuals = within[-1] - coefficients @ within[:-1]
    return coefficients, (covariance + covariance.T) / 2
