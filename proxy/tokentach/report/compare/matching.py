"""Ratios between two sides, with size and load held equal.

Requests are put into strata of like size and load (coarsened exact matching). A least-squares regression
within the strata removes what difference in size is left, and gives the ratio of geometric means. Requests
that are close in time share their conditions, so the standard error is clustered by period.
"""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask
from tokentach.report.model import Ratio

_FEWEST_MATCHED: Final = 10  # on each side
_FEWEST_PERIODS: Final = 3


@dataclass(frozen=True)
class Pair:
    """The requests of both sides."""

    is_other: Mask  # False for the baseline
    stratum: Ints
    period: Ints

    def only(self, rows: Mask) -> "Pair":
        return Pair(self.is_other[rows], self.stratum[rows], self.period[rows])

    def counts(self) -> tuple[Floats, Floats]:
        """In each stratum: of the baseline, and of the other side."""
        baseline, other = (
            np.bincount(self.stratum, side).astype(float) for side in (~self.is_other, self.is_other)
        )
        return baseline, other

    def overlap(self) -> float:
        """The overlapping coefficient: 1 if both sides fill the strata alike, 0 if they never meet."""
        baseline, other = self.counts()
        return float(np.minimum(baseline / max(baseline.sum(), 1), other / max(other.sum(), 1)).sum())

    def matched(self) -> Mask | None:
        """The requests whose stratum holds both sides. None if those are too few."""
        rows: Mask = (np.minimum(*self.counts()) > 0)[self.stratum]
        enough = min((rows & self.is_other).sum(), (rows & ~self.is_other).sum()) >= _FEWEST_MATCHED
        return rows if enough else None


def strata(*columns: Floats | Ints) -> Ints:
    """A number for each combination of whole values. NaN is a value of its own."""
    combined = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        codes = np.nan_to_num(np.floor(column), nan=-1).astype(np.int64) + 1
        combined = combined * (codes.max(initial=0) + 1) + codes
    return np.unique(combined, return_inverse=True)[1]


def ratio_of_timings(pair: Pair, values: Floats, sizes: list[Floats]) -> Ratio | None:
    """`values` are positive. `sizes` are logarithms, and are NaN for all or none of a stratum."""
    if (rows := pair.matched()) is None:
        return None
    pair = pair.only(rows)
    counts = np.bincount(pair.stratum)[pair.stratum]

    def within(column: Floats) -> Floats:
        return np.asarray(column - np.bincount(pair.stratum, column)[pair.stratum] / counts)

    both = np.column_stack([within(pair.is_other.astype(float)), within(np.log(values[rows]))])
    covariates = np.column_stack([within(np.nan_to_num(size[rows])) for size in sizes])
    # Frisch, Waugh and Lovell: take the covariates out of both the side and the outcome.
    side, outcome = (both - covariates @ np.linalg.lstsq(covariates, both, rcond=1e-6)[0]).T
    if side @ side < 0.05 * both[:, 0] @ both[:, 0]:  # size alone tells the sides apart
        return None
    effect = float(side @ outcome / (side @ side))
    return _with_interval(effect, side * (outcome - effect * side) / (side @ side), side**2, pair.period)


def ratio_of_shares(pair: Pair, flags: Floats) -> Ratio | None:
    """Mantel and Haenszel's risk ratio. None if the baseline has no cases to divide by."""
    if pair.matched() is None:
        return None
    baseline, other = (count[pair.stratum] for count in pair.counts())
    weights = np.where(pair.is_other, baseline, other) / (baseline + other)
    above, below = weights * flags * pair.is_other, weights * flags * ~pair.is_other
    if not below.any() or not above.any():
        return Ratio(0.0) if below.any() else None
    influence = sum(
        sign * (cases / cases.sum() - weights * side / (weights @ side))
        for sign, cases, side in ((1, above, pair.is_other), (-1, below, ~pair.is_other))
    )
    return _with_interval(math.log(above.sum() / below.sum()), np.asarray(influence), weights, pair.period)


def _with_interval(effect: float, influence: Floats, information: Floats, period: Ints) -> Ratio:
    """A cluster-robust 95% interval, with the leverage correction CR3 and Student's t."""
    leverage = np.bincount(period, information) / information.sum()
    periods = 1 / float(leverage @ leverage)
    if periods < _FEWEST_PERIODS:
        return Ratio(math.exp(effect))
    clustered = np.linalg.norm(np.bincount(period, influence) / (1 - leverage))
    freedom = periods - 1
    t = 1.96 + 2.37 / freedom + 2.8 / freedom**2 + 3.6 / freedom**3  # its 97.5th percentile, as a series
    margin = min(t * float(max(clustered, np.linalg.norm(influence))), 30)
    return Ratio(math.exp(effect), math.exp(effect - margin), math.exp(effect + margin))
