"""Finds the requests of two sides that can be compared: of like size, to one model, at like load."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask, Requests, Traits, mean_by_bin
from tokentach.report.analysis.load import Unit
from tokentach.report.compare.load import Load
from tokentach.report.options import Options

FEWEST_MATCHED: Final = 10  # on each side
LEAST_OVERLAP: Final = 0.15
_LOAD_STEP: Final = 1.4  # loads within this factor are alike
# How far beyond the other side's range of load to go, and the share of each side that must then be left.
_SLACKS: Final = ((_LOAD_STEP, 0.2), (3, 0))
_FEWEST_PERIODS: Final = 8  # that the shorter side is cut into
_FEWEST_FOR_A_CURVE: Final = 150
_MOST_PERIODS: Final = 64
_MOST_UNMATCHED_SHARE: Final = 0.02
_LOADS: Final[dict[Unit, str]] = {"tokens": "token load", "requests": "request rate"}  # the better first

GroupKey = Callable[[Traits], tuple[str, ...]]


@dataclass(frozen=True)
class Pair:
    """The requests of both sides. A stratum is a set of requests that are alike."""

    is_other: Mask  # False for the baseline
    stratum: Ints
    period: Ints

    def only(self, rows: Mask) -> "Pair":
        return Pair(self.is_other[rows], self.stratum[rows], self.period[rows])

    def split_by(self, *columns: Floats | Ints) -> "Pair":
        """A stratum for each combination of whole values. NaN is a value of its own."""
        combined = self.stratum
        for column in columns:
            codes = np.nan_to_num(np.floor(column), nan=-1).astype(np.int64) + 1
            combined = combined * (codes.max(initial=0) + 1) + codes
        return replace(self, stratum=np.unique(combined, return_inverse=True)[1])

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

    def fewest(self, rows: Mask) -> int:
        """How many of these requests the side with fewer has."""
        return int(min((rows & self.is_other).sum(), (rows & ~self.is_other).sum()))

    def matched(self) -> Mask | None:
        """The requests whose stratum holds both sides. None if those are too few."""
        rows: Mask = (np.minimum(*self.counts()) > 0)[self.stratum]
        return rows if self.fewest(rows) >= FEWEST_MATCHED else None


@dataclass(frozen=True)
class Match:
    """The requests of two sides that ran at like load. The strata of `pair` are their models."""

    sides: tuple[Requests, Requests]
    kept: Mask  # over the baseline's requests, and then the other's
    pair: Pair
    together: bool  # the sides share their periods, and so their load
    load: Floats  # its logarithm
    curves: dict[int, Floats]  # for each cell, the mean of each of `Load.curves`
    group_key: GroupKey
    held_equal: list[str]

    def __getitem__(self, column: str) -> Floats:
        return np.concatenate([side[column] for side in self.sides])[self.kept]

    def size(self, column: str) -> Floats:
        """In doublings. Sizes that only one side reports cannot be held equal, and are all NaN."""
        size = np.log2(self[column] + 16)
        return size if self.pair.fewest(~np.isnan(size)) else size * np.nan

    def at_like_load(self) -> Pair:
        if self.together or not self.curves:
            return self.pair
        return self.pair.split_by((self.load - np.median(self.load)) / np.log(_LOAD_STEP) + 100.5)


def holds_load(held_equal: list[str]) -> bool:
    return any(name in held_equal for name in _LOADS.values())


def cells(pair: Pair) -> Ints:
    """A cell is one side's part of a period."""
    return 2 * pair.period + pair.is_other


def match(baseline: Requests, other: Requests, load: Load, options: Options) -> Match:
    time = np.concatenate([baseline["time"], other["time"]])
    is_other = np.arange(len(time)) >= len(baseline)
    key, stratum, names = _groups(baseline, other, options)
    shorter_s = min(np.ptp(baseline["time"]), np.ptp(other["time"]))
    period_s = max(min(options.window_seconds, float(shorter_s) / _FEWEST_PERIODS), 0.1)
    # A period begins where the later side does, so that none straddles a change.
    since = time - max(baseline["time"][0], other["time"][0])
    pair = Pair(is_other, stratum, _periods(since, period_s))

    shared = np.isin(pair.period, np.intersect1d(pair.period[is_other], pair.period[~is_other]))
    enough = min(options.min_requests, min(len(baseline), len(other)) / 2)
    together = bool(max(shared[is_other].mean(), shared[~is_other].mean()) > 0.5)
    together = together and pair.fewest(shared) >= enough
    kept = shared if together else np.ones(len(time), dtype=bool)
    while len(np.unique(pair.period[kept])) > _MOST_PERIODS:
        period_s *= 1.5
        pair = replace(pair, period=_periods(since, period_s))

    def matched(rows: Mask, level: Floats, curves: dict[int, Floats], *held: str) -> Match:
        held_equal = ["size", *held, *names]
        return Match((baseline, other), rows, pair.only(rows), together, level[rows], curves, key, held_equal)

    for (slack, share), (unit, name) in product(_SLACKS, _LOADS.items()):
        level = np.log(load.around(unit, time, is_other, period_s))
        # Short runs have about one figure of load each, and a small gap between those is chance.
        if together or (pair.fewest(kept) < _FEWEST_FOR_A_CURVE and np.ptp(level) < np.log(_LOAD_STEP)):
            return matched(kept, level, {}, name)
        rows = _common_range(pair, level, slack)
        if pair.fewest(rows) >= enough and min(rows[is_other].mean(), rows[~is_other].mean()) >= share:
            found, cell = np.unique(cells(pair)[rows], return_inverse=True)
            curves = load.curves(unit, time, is_other, period_s, rows)
            means = np.array([mean_by_bin(curve, cell, len(found)) for curve in curves])
            return matched(rows, level, dict(zip(found.tolist(), means.T, strict=True)), name)
    return matched(kept, level, {})


def _periods(since: Floats, period_s: float) -> Ints:
    period = (since // period_s).astype(np.int64)
    return np.asarray(period - period.min())


def _common_range(pair: Pair, load: Floats, slack: float) -> Mask:
    """The requests of the cells whose load is within a factor of the range that the other side saw."""
    found, cell = np.unique(cells(pair), return_inverse=True)
    level = mean_by_bin(load, cell, len(found))
    sides = level[found % 2 == 0], level[found % 2 == 1]
    low, high = max(side.min() for side in sides), min(side.max() for side in sides)
    return np.asarray((level >= low - np.log(slack)) & (level <= high + np.log(slack)))[cell]


def encode(sides: tuple[Requests, Requests], key: GroupKey) -> tuple[list[tuple[str, ...]], list[Ints]]:
    """The values that `key` takes on either side, and each request's position among them."""
    values = sorted({key(kind) for side in sides for kind in side.kinds})
    position = {value: index for index, value in enumerate(values)}
    return values, [np.array([position[key(kind)] for kind in side.kinds])[side.kind] for side in sides]


def _groups(baseline: Requests, other: Requests, options: Options) -> tuple[GroupKey, Ints, list[str]]:
    """Models are held equal only if the baseline has all of them. Else a new one would be left out."""
    keys: list[GroupKey] = [lambda kind: (kind.route_name, kind.model), lambda kind: (kind.model,)]
    for key in keys:
        values, codes = encode((baseline, other), key)
        before, after = (np.bincount(each, minlength=len(values)) for each in codes)
        new = after[before < np.minimum(after / 4, FEWEST_MATCHED)].sum()
        if new < options.min_requests and new <= _MOST_UNMATCHED_SHARE * len(other):
            return key, np.concatenate(codes), ["model"]
    return keys[0], np.zeros(len(baseline) + len(other), np.int64), []
