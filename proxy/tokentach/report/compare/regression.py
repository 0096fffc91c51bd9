"""The difference between two sides, from the mean level of each period.

It is a Bayesian regression with AR(1) errors. Periods differ for no reason that a log shows, and a provider
that drifts makes neighbouring ones alike, so the result averages over how large and how lasting that is. It
also averages over curves of load, with a slope that is never negative. Otherwise a load test with a fixed
number of clients, whose rate falls when the server slows, would have its slowdown explained by its rate.
"""

from typing import Final, NamedTuple

import numpy as np

from tokentach.records.table import Floats, Ints

_SPREADS: Final = np.geomspace(0.004, 3, 16)  # the standard deviation between periods
# Half a Student's t with 4 degrees of freedom and a scale of 0.08, on a grid that is even in the logarithm.
_SPREAD_PRIOR: Final = np.log(_SPREADS) - 2.5 * np.log1p((_SPREADS / 0.08) ** 2 / 4)
_PERSISTENCE_PRIOR: Final = {0: 0.55, 0.5: 0.25, 0.8: 0.15, 0.93: 0.05}
_SLOPE_SD: Final = 1.5
_SLOPE_STEP: Final = 0.5  # in standard errors
_SLOPE_GRID: Final = np.arange(-3, 3.1, _SLOPE_STEP)
_DRAWS: Final = 4_000


class Levels(NamedTuple):
    """A value for each period of each side."""

    period: Ints
    side: Floats  # 1 where the difference applies, and 0 for the baseline
    value: Floats
    variance: Floats  # by chance among the period's requests


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def widened(self, below: float, above: float) -> "Estimate":
        """By the margins of an independent error."""
        low, high = np.hypot([self.value - self.low, self.high - self.value], [below, above]).tolist()
        return Estimate(self.value, self.value - low, self.value + high)


def difference(levels: Levels, curves: list[Floats], seed: int) -> Estimate:
    """`curves` are the ways in which load may raise the value. With no baseline, this gives the mean."""
    terms = np.array([np.ones(len(levels.value)), levels.side, levels.value, *curves])
    products, fit = _products(levels, terms)
    if not levels.side.all():
        products, fit = _without_first(products, fit)
    else:
        products = products[:, 1:, 1:]
    effect, error = products[:, 0, 1:] / products[:, :1, 0], products[:, 0, 0] ** -0.5
    products, fit = _without_first(products, fit)
    fit = fit - products[:, 0, 0] / 2

    # Half of the prior is on no effect of load. The rest is summed over a grid of slopes for each curve.
    fits, means = fit[:, None], effect[:, :1]
    if curves:
        information = products.diagonal(axis1=1, axis2=2)[:, 1:, None] + _SLOPE_SD**-2
        pull = products[:, 0, 1:, None]
        slope = np.maximum(pull / information, 0) + _SLOPE_GRID / np.sqrt(information)
        prior = 2 * _SLOPE_STEP / np.sqrt(2 * np.pi * information) / _SLOPE_SD / len(curves)
        gain = np.where(slope > 0, slope * pull - slope**2 * information / 2 + np.log(prior), -np.inf)
        fits = np.hstack([fits, fits + gain.reshape(len(fit), -1)])
        means = np.hstack([means, means - (slope * effect[:, 1:, None]).reshape(len(fit), -1)])
    weights = np.exp(fits - fits.max()).ravel()
    random = np.random.default_rng(seed)
    drawn = random.choice(len(weights), _DRAWS // 2, p=weights / weights.sum())
    mean, noise = means.ravel()[drawn], random.normal(0, error[drawn // fits.shape[1]])
    low, value, high = np.percentile([mean - noise, mean + noise], [2.5, 50, 97.5]).tolist()
    return Estimate(value, low, high)


def _products(levels: Levels, terms: Floats) -> tuple[Floats, Floats]:
    """For each persistence and spread: the terms' weighted inner products, and the log of its weight."""
    scale = np.sqrt(levels.variance)
    apart = np.abs(levels.period[:, None] - levels.period)
    products, fits = [], []
    for persistence, prior in _PERSISTENCE_PRIOR.items():
        # In this basis the covariance is diagonal, whatever the spread.
        sizes, basis = np.linalg.eigh(persistence**apart / np.outer(scale, scale))
        variances = 1 + _SPREADS[:, None] ** 2 * np.maximum(sizes, 0)
        turned = terms / scale @ basis
        products.append(turned / variances[:, None] @ turned.T)
        fits.append(np.log(prior) + _SPREAD_PRIOR - np.log(variances).sum(axis=1) / 2)
    return np.concatenate(products), np.concatenate(fits)


def _without_first(products: Floats, fit: Floats) -> tuple[Floats, Floats]:
    """Integrates out the first term's coefficient, by Gaussian elimination."""
    pivot = products[:, :1, :1]
    rest = products[:, 1:, 1:] - products[:, 1:, :1] * products[:, :1, 1:] / pivot
    return rest, fit - np.log(pivot.ravel()) / 2
