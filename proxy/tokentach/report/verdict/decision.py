"""Weighs the tests of every measure and names one cause."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from tokentach.report.model import Verdict
from tokentach.report.options import Options
from tokentach.report.table import Ints, Mask, Requests
from tokentach.report.verdict.levels import Levels, Series, series_of
from tokentach.report.verdict.loads import Load
from tokentach.report.verdict.standouts import contrast, find_standouts, hold_more_of_the_tail
from tokentach.report.verdict.trend import Trend, ends_of, fit_trend
from tokentach.report.windows import Windows

# Several measures are tested, so each must pass a stricter test than the usual 5%.
_SIGNIFICANT: Final = 0.008
_SIGNIFICANT_IN_TAIL: Final = 0.001
_SUGGESTIVE: Final = 0.025
_FEWEST_IN_WINDOW: Final = 8
_PEAK_WINDOWS: Final = 3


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
        return self._fit(self.series.as_they_came)

    @cached_property
    def like_for_like(self) -> Trend:
        return self._fit(self.series.like_for_like)

    @cached_property
    def from_size(self) -> Trend:
        return self._fit(self.series.from_size)

    def _fit(self, levels: Levels) -> Trend:
        knee = self.load.varies_beyond_chance(self.windows)
        return fit_trend(levels.only(self.chosen), self.load.by_window[self.windows], may_have_knee=knee)


@dataclass(frozen=True)
class SlowWindows:
    series: Series
    windows: Ints
    as_they_came: float
    like_for_like: float


@dataclass(frozen=True)
class Finding:
    """A verdict and what it rests on. Of `test` and `slow`, either may be missing."""

    verdict: Verdict
    strength: float = 0
    test: LoadTest | None = None
    slow: SlowWindows | None = None


@dataclass(frozen=True)
class Decision:
    findings: list[Finding]  # the first gives the verdict
    tests: list[LoadTest]
    series: list[Series]

    @property
    def verdict(self) -> Verdict:
        return self.findings[0].verdict

    @property
    def incidents(self) -> list[SlowWindows]:
        """Slow windows that neither size nor load explains."""
        found = [each.slow for each in self.findings if each.slow and each.verdict == "not_your_load"]
        test = self.findings[0].test
        if self.verdict != "capacity" or test is None:
            return found
        # One measure may be too noisy to show the trend that another has proved.
        busy = test.windows[ends_of(test.load.by_window[test.windows])[1]]
        return [slow for slow in found if not np.isin(busy, slow.windows).any()]


def decide(model: Requests, windows: Windows, loads: list[Load], options: Options) -> Decision | None:
    """`model` is in order of time. None if no measure has two windows to compare."""
    gap = math.log1p(options.min_gap_percent / 100)
    usable = windows.covered_seconds >= windows.seconds / 2
    fewest = min(_FEWEST_IN_WINDOW, options.min_requests)
    all_series = list(series_of(model, windows.of(model), usable, fewest))
    if not all_series:
        return None
    findings: list[Finding] = []
    all_tests: list[LoadTest] = []
    for series in all_series:
        tests = _load_tests(series, loads, np.ones(len(series.like_for_like), dtype=bool))
        slow = _slow_windows(series, series.like_for_like, gap)
        if slow and not any(_is_capacity(test, gap, slow) for test in tests):
            slow = _without_the_peak(slow, loads[0])
            findings.append(Finding("not_your_load", slow.like_for_like, slow=slow))
            # An incident at night would hide what load does by day.
            tests = _load_tests(series, loads, ~np.isin(series.like_for_like.window, slow.windows)) or tests
            slow = None
        findings += [finding for test in tests if (finding := _judge(test, gap, slow))]
        findings += _heavy_windows(series, gap)
        all_tests += tests
    return Decision(sorted(findings, key=_rank) or [Finding("steady")], all_tests, all_series)


def _rank(finding: Finding) -> tuple[bool, bool, bool, float]:
    """Capacity first, as the cause that the reader can least afford to miss; then the largest effect."""
    in_tail = any(basis.series.tail for basis in (finding.test, finding.slow) if basis)
    return finding.verdict != "capacity", finding.verdict == "not_enough_data", in_tail, -finding.strength


def _load_tests(series: Series, loads: list[Load], chosen: Mask) -> list[LoadTest]:
    windows = series.like_for_like.window[chosen]
    return [LoadTest(series, load, chosen) for load in loads if load.varies(windows)]


def _holds(trend: Trend, gap: float, chance: float) -> bool:
    # Slow hours at middling load can tilt a line, so the busiest must be slow themselves.
    return trend.effect > gap and trend.at_peak > trend.effect / 3 and trend.chance_of_none < chance


def is_suggestive(test: LoadTest, gap: float) -> bool:
    return _holds(test.like_for_like, gap, _SUGGESTIVE)


def _level_needed(test: LoadTest) -> float:
    return _SIGNIFICANT_IN_TAIL if test.series.tail else _SIGNIFICANT


def _is_capacity(test: LoadTest, gap: float, slow: SlowWindows | None) -> bool:
    if _holds(test.like_for_like, gap, _level_needed(test)):
        return True
    if slow is None or not test.load.varies_beyond_chance(test.windows):
        return False
    # Too few windows for a trend, perhaps, but some are clearly slow, and they are the busiest.
    load, is_slow = test.load.by_window[test.windows], np.isin(test.windows, slow.windows)
    return bool(load[is_slow].min() > load[~is_slow].max()) and test.like_for_like.effect > gap


def _judge(test: LoadTest, gap: float, slow: SlowWindows | None) -> Finding | None:
    left = test.like_for_like.effect
    if _is_capacity(test, gap, slow):
        return Finding("capacity", left, test)
    if (total := test.as_they_came.effect) <= gap:
        return None
    size = test.from_size.effect
    gap_is_real = _holds(test.as_they_came, gap, _level_needed(test))
    # Sizes are known far more exactly than speeds, so they can show a gap that noise would blur.
    sizes_differ = not test.series.tail and _holds(test.from_size, gap, _SIGNIFICANT_IN_TAIL)
    if (gap_is_real or sizes_differ) and size > gap / 2 and left < max(gap, total / 2):
        return Finding("heavier_requests", size, test)
    if gap_is_real and left > gap and not test.series.tail:
        sizes_matter = size > gap / 2 or test.like_for_like.size_doubt > gap / 2
        return Finding("not_enough_data" if sizes_matter else "capacity", left, test)
    return None


def _slow_windows(series: Series, levels: Levels, gap: float) -> SlowWindows | None:
    if not (found := find_standouts(levels, 2 * gap if series.tail else gap)):
        return None
    if series.in_tail is not None and not hold_more_of_the_tail(series.in_tail, series.counts, found.slow):
        return None
    effects = (contrast(part, found.slow) for part in (series.as_they_came, series.like_for_like))
    return SlowWindows(series, levels.window[found.slow], *effects)


def _without_the_peak(slow: SlowWindows, load: Load) -> SlowWindows:
    """If all of the busiest few windows are among the slow ones, that is no chance, and no incident."""
    series = slow.series
    windows = series.like_for_like.window
    is_slow = np.isin(windows, slow.windows)
    busiest_first = np.argsort(-load.by_window[windows], kind="stable")
    peak = busiest_first[: is_slow[busiest_first].argmin()]
    if not _PEAK_WINDOWS <= len(peak) < is_slow.sum():
        return slow
    ordinary = ~is_slow
    is_slow[peak] = False
    kept = is_slow | ordinary
    effects = (
        contrast(part.only(kept), is_slow[kept]) for part in (series.as_they_came, series.like_for_like)
    )
    return SlowWindows(series, windows[is_slow], *effects)


def _heavy_windows(series: Series, gap: float) -> Iterator[Finding]:
    """Windows that are slow for their size alone, busy or not: a nightly batch of long documents, say."""
    if series.tail or np.ptp(series.from_size.value) <= gap:
        return
    slow = _slow_windows(series, series.as_they_came, gap)
    if slow and (size := slow.as_they_came - slow.like_for_like) > max(gap, slow.like_for_like):
        yield Finding("heavier_requests", size, slow=slow)
