"""Weighs the tests of every measure, and names one verdict and its cause."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, get_args

import numpy as np

from tokentach.records.table import Mask, Requests
from tokentach.report.analysis.load import Arrivals
from tokentach.report.analysis.waits import mostly_stalls
from tokentach.report.analysis.windows import Windows
from tokentach.report.model import Cause
from tokentach.report.options import Options
from tokentach.report.verdict.bunching import Response, responses
from tokentach.report.verdict.changes import without_steps
from tokentach.report.verdict.findings import Finding
from tokentach.report.verdict.growth import slow_in_growth
from tokentach.report.verdict.levels import Levels, Measure, Series, series_of
from tokentach.report.verdict.loads import Load, backlogs_of, loads_of
from tokentach.report.verdict.outliers import contrast, find_outliers, hold_more_of_the_tail
from tokentach.report.verdict.parts import slow_parts
from tokentach.report.verdict.trend import BEYOND_DOUBT, LoadTest

_CLEAR_Z: Final = 3.7
_DOUBTFUL_Z: Final = 3
# Our traffic is the cause if the response to bunches accounts for this share of a slowdown. It is low because
# a bunch is over before a server feels all of it.
_OUR_SHARE: Final = 0.15
_IN_PART: Final = 0.015  # the same for a log that holds a tenth of our traffic
_FEW_FAILURES: Final = 0.01  # a smaller response rests on a handful of failures, and its z on nothing
_FULL: Final = 0.3  # the least slope of a queue that is ours
_OVERLOAD: Final = math.log(10)  # from a server's fastest window to its slowest
_PRIORITY: Final = ("capacity", "not_your_load", "heavier_requests", "not_enough_data", "steady")
_FEWEST_IN_WINDOW: Final = 8
_PEAK_WINDOWS: Final = 3


@dataclass(frozen=True)
class Decision:
    findings: list[Finding]  # the first gives the verdict
    tests: list[LoadTest]
    series: list[Series]
    response: Response | None  # the largest clear response to bunches, or else the clearest
    cause: Cause  # of any slowdown with load, whatever the verdict
    responds: bool  # whether our own bunches probably slow the server


def decide(
    model: Requests, windows: Windows, loads: list[Load], sources: list[Arrivals], options: Options
) -> Decision | None:
    """`model` is in order of time. None if no measure has two windows to compare."""
    gap = math.log1p(options.min_gap_percent / 100)
    fewest = min(_FEWEST_IN_WINDOW, options.min_requests)
    window = windows.of(model)
    if not (all_series := list(series_of(model, window, windows.mostly_covered[window], fewest))):
        return None
    typical = [series for series in all_series if not series.tail]
    found = [each for one in typical for source in sources for each in responses(one, model, source, windows)]
    clear = sorted((each for each in found if each.z > _CLEAR_Z), key=lambda each: -_size_of(each, typical))
    bunch_effect = _size_of(clear[0], typical) if clear else 0
    response = max(found, key=lambda each: each.z, default=None)
    # Only a server that we are filling can have a backlog of ours.
    queued = any(each.slope > _FULL for each in clear if each.horizon_s is None)
    filling = bunch_effect > gap or queued
    if response and clear:
        response = next(each for each in clear if each.arrivals is response.arrivals)
        # A server with few slots is filled by long replies, whatever the prompts.
        loads = loads_of("server", response.arrivals, windows, loads, ["output"])
        loads += backlogs_of(response.arrivals, windows) if filling else ()

    responds = any(each.z > _DOUBTFUL_Z for each in found)
    findings = slow_parts(model, typical, gap, filling=filling)
    ramps = (slow_in_growth(model, each, sources[0], windows, gap, responds=responds) for each in typical)
    findings += (growth := sorted(filter(None, ramps), key=lambda each: -each.strength)[:1])
    # The requests that those explain are set aside, or they would pass for something else too.
    if explained := [each.rows for each in findings if each.rows is not None]:
        usable = windows.mostly_covered[window] & ~np.any(explained, axis=0)
        all_series = list(series_of(model, window, usable, fewest)) or all_series

    # A backlog lasts for hours like a step. Until it is large, it hardly changes how fast the server writes.
    widest = float(max(np.ptp(each.like_for_like.value) for each in typical))
    overloaded = queued or (responds and widest > _OVERLOAD)
    trusted = ("output_tps",) if filling or overloaded else get_args(Measure)
    search = {at: overloaded for at, one in enumerate(all_series) if one.measure in trusted and not one.tail}
    level_series, steps = without_steps(all_series, model, loads, windows, gap, search)
    judged = [_judge_series(series, loads, gap, filling=filling) for series in level_series]
    findings += [*steps, *(each for _, own in judged for each in own)]
    findings += [Finding("capacity", bunch_effect)] if filling else ()
    findings.sort(key=lambda each: _rank(each, math.inf if overloaded else 3_600 / windows.seconds))
    cause = "your_traffic" if filling or growth else _cause(findings, found, gap, stalls=mostly_stalls(model))
    all_tests = [test for tests, _ in judged for test in tests]
    return Decision(findings or [Finding("steady")], all_tests, all_series, response, cause, responds)


def _size_of(response: Response, typical: list[Series]) -> float:
    """The log slowdown from a lull to a bunch. For failures, which are rare, the worst window's level."""
    size = response.slope * response.bunch_size
    if response.measure == "unserved" and size > _FEW_FAILURES:
        return float(typical[-1].like_for_like.value.max())
    return size


def _rank(finding: Finding, lasting_windows: float) -> tuple[int, bool, float]:
    """By priority, then size. A slow part or lasting step ranks as capacity; bunches alone as an incident."""
    lasting = finding.detail and (finding.slow is None or finding.slow.sum() > lasting_windows)
    order = 0 if lasting else _PRIORITY.index(finding.verdict if finding.series else "not_your_load")
    return order, bool(finding.series and finding.series.tail), -finding.strength


def _cause(findings: list[Finding], found: list[Response], gap: float, *, stalls: bool) -> Cause:
    """For a server whose response to bunches, if it has one, is too small to be a gap by itself."""
    tests = [each.test for each in findings if each.verdict == "capacity" and each.test]
    effect = min(tests[0].like_for_like.effect, 1) if tests else gap
    recent = [each for each in found if each.horizon_s]
    if any(each.z > _CLEAR_Z and each.slope > _OUR_SHARE * effect for each in recent):
        return "your_traffic"
    # Other traffic is named only if the typical request is slower beyond doubt, and ours is ruled out.
    # Bunches cannot rule that out for stalls, since load that comes after a stream began can freeze it.
    typical = [one for one in tests if not (one.series.tail or (stalls and one.series.measure == "unserved"))]
    proved = any(test.like_for_like.chance_of_none < BEYOND_DOUBT for test in typical)
    # Callers that send less when the server is slow hide any response, or make it negative.
    closed_loop = "workers" in [test.load.name for test in tests] or any(each.z < -_CLEAR_Z for each in found)
    in_part = any(each.z > _DOUBTFUL_Z and each.slope > _IN_PART * effect for each in recent)
    own = [each for each in found if proved and any(each.measure == test.series.measure for test in typical)]
    may_be_queued = any(each.slope + 2 * each.error > 2 * _FULL for each in own if each.horizon_s is None)
    shortest = min((each.horizon_s for each in own if each.horizon_s), default=0)
    most = max((max(each.slope, 0) + 2 * each.error for each in own if each.horizon_s == shortest), default=1)
    doubts = closed_loop, in_part, may_be_queued, most > _OUR_SHARE * effect
    return "unknown" if any(doubts) else "other_traffic"


def _judge_series(
    series: Series, loads: list[Load], gap: float, *, filling: bool
) -> tuple[list[LoadTest], list[Finding]]:
    levels, findings = series.like_for_like, list(_heavy_windows(series, gap))

    def load_tests(chosen: Mask) -> list[LoadTest]:
        return [LoadTest(series, load, chosen) for load in loads if load.varies(levels.window[chosen])]

    tests, slow = load_tests(np.ones(len(levels), dtype=bool)), _slow_windows(series, levels, gap)
    if slow is None or any(test.holds(levels, gap) for test in tests):
        return tests, findings + [finding for test in tests if (finding := _judge_trend(test, gap))]

    # An incident at night would hide what load does by day, so load is tested again without it.
    incident = slow & ~_explained_by_load(slow, tests, filling=filling)
    retests = load_tests(~incident) or tests
    again = [finding for test in retests if (finding := _judge_trend(test, gap))]
    best = max(retests, key=lambda test: test.like_for_like.effect, default=None)
    if filling and best and (slow & ~incident).any() and best.like_for_like.effect > gap:
        again.append(Finding("capacity", best.like_for_like.effect, series, best))
    # Leaving out the slow hours of light load makes a trend of any drift, so this one must be beyond doubt.
    elif not filling and not any(test.holds(levels, gap, BEYOND_DOUBT) for test in retests):
        again = [finding for finding in again if finding.verdict == "heavier_requests"]
        incident, retests = slow, retests if (incident == slow).all() else tests
    if incident.any():
        kept = incident | ~slow
        size = contrast(levels.only(kept), incident[kept])
        again.append(Finding("not_your_load", size, series, slow=incident))
    return retests, findings + again


def _explained_by_load(slow: Mask, tests: list[LoadTest], *, filling: bool) -> Mask:
    """The slow windows whose load, by some measure, the server was never seen to take without slowing.

    On a server that we are filling, chance decides which heavy windows are slow, so a quarter may escape.
    """
    explained = np.zeros(len(slow), dtype=bool)
    for test in tests:
        load = test.load.by_window[test.windows]
        above = slow & (load > np.quantile(load[~slow], 0.75 if filling else 1))
        # An incident can cover the heaviest window or two by chance.
        if filling or (
            test.load.varies_beyond_chance(test.windows) and above.sum() >= min(slow.sum(), _PEAK_WINDOWS)
        ):
            explained |= above
    return explained


def _judge_trend(test: LoadTest, gap: float) -> Finding | None:
    series, left = test.series, test.like_for_like.effect
    if test.holds(series.like_for_like, gap):
        return Finding("capacity", left, series, test)
    if (total := test.as_they_came.effect) <= gap:
        return None
    size, gap_is_real = test.fit(series.from_size), test.holds(series.as_they_came, gap)
    # Sizes are known far more exactly than speeds, so they can show a gap that noise would blur.
    sizes_differ = not series.tail and test.holds(series.from_size, gap, BEYOND_DOUBT)
    if (gap_is_real or sizes_differ) and size.effect > gap / 2 and left < max(gap, total / 2):
        return Finding("heavier_requests", size.effect, series, test)
    if gap_is_real and left > gap and not series.tail:
        sizes_matter = size.effect > gap / 2 or test.like_for_like.size_error > gap / 2
        return Finding("not_enough_data" if sizes_matter else "capacity", left, series, test)
    return None


def _slow_windows(series: Series, levels: Levels, gap: float) -> Mask | None:
    slow = find_outliers(levels, 2 * gap if series.tail else gap)
    if slow is None or series.in_tail is None or hold_more_of_the_tail(series.in_tail, series.counts, slow):
        return slow
    return None


def _heavy_windows(series: Series, gap: float) -> Iterator[Finding]:
    """Windows that are slow for their size alone, busy or not: a nightly batch of long documents, say."""
    if series.tail or np.ptp(series.from_size.value) <= gap:
        return
    if (slow := _slow_windows(series, series.as_they_came, gap)) is not None:
        left = contrast(series.like_for_like, slow)
        if (size := contrast(series.as_they_came, slow) - left) > max(gap, left):
            yield Finding("heavier_requests", size, series, slow=slow)
