"""Does slowness rise with load? A random-effects meta-regression, averaged over several curves."""

import math
from dataclasses import dataclass
from statistics import median
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Mask
from tokentach.report.verdict.levels import Levels
from tokentach.report.verdict.random_effects import as_probabilities, centred, log_posterior, weights_of

_DRAWS: Final = 4_000
_KNEES: Final = (3, 7)
_MOST_AUTOCORRELATION: Final = 0.8


@dataclass(frozen=True)
class Trend:
    """The rise in log slowness from the lowest load to the highest, as a mixture of normal distributions."""

    weights: Floats
    means: Floats
    errors: Floats
    size_error: float  # the part of the error that comes from the size curve
    at_peak: float  # how far the busiest windows themselves stand above the quieter ones

    @property
    def effect(self) -> float:
        return float(self.weights @ self.means)

    @property
    def chance_of_none(self) -> float:
        """The probability that the true effect is zero or less."""
        below = [math.erfc(score) / 2 for score in (self.means / self.errors / math.sqrt(2)).tolist()]
        return float(self.weights @ below)

    def interval(self, seed: int) -> tuple[float, float]:
        random = np.random.default_rng(seed)
        drawn = random.choice(len(self.weights), _DRAWS, p=self.weights)
        low, high = np.quantile(random.normal(self.means[drawn], self.errors[drawn]), [0.025, 0.975])
        return float(low), float(high)


def ends_of(load: Floats) -> tuple[Mask, Mask]:
    """The windows at the lowest and the highest load. A steep curve read at the very last one overshoots."""
    margin = 0.05 * np.ptp(load)
    return load <= load.min() + margin, load >= load.max() - margin


def fit_trend(levels: Levels, load: Floats, *, may_have_knee: bool) -> Trend:
    """`load` has a value for each level, and they are not all equal."""
    # A server may slow from the first extra request, in step with load, or only near its limit.
    curves = [np.log(load), load, *((load / load.max()) ** power for power in _KNEES if may_have_knee)]
    low, high = ends_of(load)
    shapes = [curve / (curve[high].mean() - curve[low].mean()) for curve in curves]

    weights = weights_of(levels.variance)
    level = centred(levels.value, weights)
    flat_fit = log_posterior(weights, level)
    fits, means, errors, size_errors = [], [], [], []
    for shape in shapes:
        position = centred(shape, weights)
        information = (weights * position**2).sum(axis=1)
        slope = (weights * position * level).sum(axis=1) / information
        fit = flat_fit + (slope**2 * information - np.log(information)) / 2

        best = fit.argmax()
        scale = np.sqrt(weights[best])
        residuals = level[best] - slope[best] * position[best]
        inflation = _variance_inflation(scale * residuals, scale * position[best])
        size_error = float(
            np.linalg.norm(weights[best] * position[best] @ levels.size_error) / information[best]
        )
        fits.append(fit)
        means.append(slope)
        errors.append(np.sqrt(inflation / information + size_error**2))
        size_errors.append(size_error)

    mixture = as_probabilities(np.concatenate(fits))
    return Trend(
        mixture, np.concatenate(means), np.concatenate(errors), min(size_errors), _at_peak(levels, load)
    )


def _variance_inflation(residuals: Floats, position: Floats) -> float:
    """Bartlett's AR(1) correction: neighbouring hours are alike in noise and load, so they count as fewer."""

    def autocorrelation(values: Floats) -> float:
        return max(float(values[1:] @ values[:-1] / (values @ values + 1e-12)), 0)

    # Fitting a line to a short series hides some of its autocorrelation.
    hidden = min(6 / len(residuals), 0.25)
    shared = min((autocorrelation(residuals) + hidden) * autocorrelation(position), _MOST_AUTOCORRELATION)
    return (1 + shared) / (1 - shared)


def _at_peak(levels: Levels, load: Floats) -> float:
    position = (load - load.min()) / np.ptp(load)
    return float(median(levels.value[position >= 0.85]) - median(levels.value[position <= 0.5]))
