"""Does slowness rise with load? A meta-regression with AR(1) random effects, averaged over several curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask
from tokentach.report.verdict.levels import Levels, Series
from tokentach.report.verdict.loads import Load
from tokentach.report.verdict.random_effects import Drift, as_probabilities

# Several measures are tested, so each must pass a stricter test than the usual 5%.
SIGNIFICANT: Final = 0.008
BEYOND_DOUBT: Final = 0.001
_DRAWS: Final = 4_000
_KNEES: Final = (3, 7)
_BINOMIAL: Final = np.array([1, 4, 6, 4, 1]) / 16
_FEWEST_TO_SMOOTH: Final = 8


@dataclass(frozen=True)
class Trend:
    """A rise in log slowness, as a mixture of normal distributions."""

    weights: Floats
    means: Floats
    errors: Floats
    size_error: float  # the part of the error that comes from the size curve

    @property
    def effect(self) -> float:
        return float(self.weights @ self.means)

    @property
    def chance_of_none(self) -> float:
        """The probability that the true effect is zero or less."""
        likely = self.weights > 1e-7
        scores = (self.means / self.errors / math.sqrt(2))[likely].tolist()
        return float(self.weights[likely] @ [math.erfc(score) / 2 for score in scores])

    def interval(self, seed: int) -> tuple[float, float]:
        random = np.random.default_rng(seed)
        drawn = random.choice(len(self.weights), _DRAWS, p=self.weights)
        low, high = np.quantile(random.normal(self.means[drawn], self.errors[drawn]), [0.025, 0.975])
        return float(low), float(high)


@dataclass(frozen=True)
class LoadTest:
    """One measure against one kind of load."""

    series: Series
    load: Load
    chosen: Mask  # over the series' windows

    @property
    def windows(self) -> Ints:
        return self.series.like_for_like.window[self.chosen]

    @cached_property
    def as_they_came(self) -> Trend:
        return self.fit(self.series.as_they_came)

    @cached_property
    def like_for_like(self) -> Trend:
        return self.fit(self.series.like_for_like)

    def fit(self, levels: Levels) -> Trend:
        knee = self.load.varies_beyond_chance(self.windows)
        return regress(levels.only(self.chosen), _curves(self.load.by_window[self.windows], knee=knee))

    def holds(self, levels: Levels, gap: float, level: float = SIGNIFICANT) -> bool:
        trend = self.like_for_like if levels is self.series.like_for_like else self.fit(levels)
        if trend.effect <= gap or trend.chance_of_none >= (BEYOND_DOUBT if self.series.tail else level):
            return False
        # Slow hours at middling load can tilt a line, so the busiest must be slow themselves.
        load, value = self.load.by_window[self.windows], levels.value[self.chosen]
        position = (load - load.min()) / np.ptp(load)
        return bool(median(value[position >= 0.85]) - median(value[position <= 0.5]) > trend.effect / 3)


def ends_of(load: Floats) -> tuple[Mask, Mask]:
    """The windows at the lowest and the highest load. A steep curve read at the very last one overshoots."""
    margin = 0.05 * np.ptp(load)
    return load <= load.min() + margin, load >= load.max() - margin


def _curves(load: Floats, *, knee: bool) -> list[Floats]:
    """Each rises by 1 from the lowest load to the highest, which must differ."""
    # A server feels our counts. A provider's peak follows the smooth rate behind them, and their chance part
    # would pull its slope toward zero.
    smooth = np.exp(np.convolve(np.pad(np.log(load), 2, "edge"), _BINOMIAL, "valid"))
    curves = []
    for each in (load, smooth) if len(load) >= _FEWEST_TO_SMOOTH else (load,):
        # It may slow from the first extra request, in step with load, past a threshold, or near its limit.
        curves += [np.log(each), each]
        if knee:
            curves += [np.tanh(10 * (each - each.min()) / np.ptp(load) - 5)]
            curves += [(each / each.max()) ** power for power in _KNEES]
    low, high = ends_of(load)
    rises = ((curve, curve[high].mean() - curve[low].mean()) for curve in curves)
    return [curve / rise for curve, rise in rises if rise > 0.3 * np.ptp(curve)]


def regress(levels: Levels, shapes: list[Floats], held_equal: Sequence[Floats] = ()) -> Trend:
    """Generalised least squares on each shape in turn. Those that fit better get more of the weight."""
    drift, fixed = Drift(levels.window, levels.variance), 1 + len(held_equal)
    terms = np.array([np.ones(len(levels)), *held_equal, levels.value, *shapes])
    terms[1:] -= terms[1:].mean(axis=1, keepdims=True)
    products, fit = drift.products(terms, terms), drift.log_prior
    for _ in range(fixed):  # Gaussian elimination of the common level and of what is held equal
        pivot = np.maximum(products[0, 0], 1e-9)
        products = products[1:, 1:] - products[1:, :1] * products[:1, 1:] / pivot
        fit = fit - np.log(pivot) / 2
    information = np.maximum(products.diagonal().T[1:], 1e-9)
    slope = products[0, 1:] / information
    fit = fit + (slope**2 * information - products[0, 0] - np.log(information)) / 2
    shape, row = divmod(int(fit.argmax()), fit.shape[1])
    # How far the size curve's error could move the slope of the shape that fits best.
    best = terms[None, fixed + 1 + shape]
    best = best - drift.products(best, terms[:1], row) / drift.products(terms[:1], terms[:1], row)
    moved = drift.products(best, levels.size_error.T, row)
    size_error = float(np.linalg.norm(moved) / information[shape, row])
    errors = np.sqrt(1 / information + size_error**2)
    return Trend(as_probabilities(fit.ravel()), slope.ravel(), errors.ravel(), size_error)
