"""The evidence behind a verdict, as figures and as sentences."""

import math
from collections.abc import Iterator
from datetime import datetime
from typing import Final

import numpy as np

from tokentach.records.table import Ints, Mask, Requests
from tokentach.report import words
from tokentach.report.analysis.basis import mean
from tokentach.report.analysis.figures import WAIT_PARTS
from tokentach.report.analysis.waits import mostly_stalls
from tokentach.report.analysis.windows import Windows
from tokentach.report.model import Bunching, Change, Effect, Group, Growth, Ratio, SlowPart, moment
from tokentach.report.options import Options, format_duration
from tokentach.report.verdict.decision import Decision
from tokentach.report.verdict.findings import Finding
from tokentach.report.verdict.levels import Series
from tokentach.report.verdict.outliers import contrast
from tokentach.report.verdict.trend import LoadTest, Trend, ends_of

_MEASURES: Final = {
    "ttft": "the first token",
    "output_tps": "each output token",
    "duration": "the whole reply",
    "e2e_tps": "each token, end to end",
}
_LOADS: Final = {
    "route_requests": "requests {each}",
    "route_tokens": "tokens of load {each}",
    "model_requests": "requests {each} to this model",
    "model_tokens": "tokens of load {each} on this model",
    "upstream_requests": "requests {each} to the upstream",
    "upstream_tokens": "tokens of load {each} on the upstream",
    "recent_requests": "requests {each} (averaged with the {window} before)",
    "server_output": "output tokens {each}",
    "backlog": "tokens of estimated backlog",
    "workers": "workers",
}
_FEW_WINDOWS: Final = 6
_HINT: Final = 0.05
_HINT_Z: Final = 2.5
_HINT_SLOPE: Final = 0.2


class Evidence:
    def __init__(self, decision: Decision, requests: Requests, windows: Windows, options: Options) -> None:
        self._requests = requests
        self._decision, self._windows, self._options = decision, windows, options
        self._window = options.window_name
        outside = [each for each in decision.findings if each.verdict == "not_your_load"]
        self._incidents = [each for each in outside if not each.detail]
        steps = [each for each in outside if isinstance(each.detail, Change) and not each.detail.field]
        self._unexplained = self._incidents + steps

    def effects(self) -> list[Effect]:
        return [self._effect(test) for test in self._decision.tests]

    def slow_windows(self) -> Ints:
        slow = [each.series.like_for_like.window[each.slow] for each in self._unexplained if each.series]
        return np.unique(np.concatenate([np.zeros(0, dtype=int), *slow]))

    def bunching(self) -> Bunching | None:
        if not (found := self._decision.response):
            return None
        slowdown = _as_ratio(
            *((found.slope + errors * found.error) * found.bunch_size for errors in (0, -1.96, 1.96))
        )
        return Bunching(found.measure, found.horizon_s, found.z, slowdown)

    def changes(self) -> list[Change]:
        """One for each step, with the measure that shows it best."""
        found: dict[tuple[str | None, datetime], Change] = {}
        for each in self._decision.findings:
            if isinstance(change := each.detail, Change):
                found.setdefault((change.field, change.time), change)
        return list(found.values())

    def slow_parts(self) -> list[SlowPart]:
        return [each.detail for each in self._decision.findings if isinstance(each.detail, SlowPart)]

    def growth(self) -> Growth | None:
        return next(
            (each.detail for each in self._decision.findings if isinstance(each.detail, Growth)), None
        )

    @property
    def load_is_suspect(self) -> bool:
        """Whether there is a hint that load slows requests, too weak for the verdict."""
        gap = math.log1p(self._options.min_gap_percent / 100)
        return self._decision.findings[0].verdict != "capacity" and any(
            not test.series.tail and test.holds(test.series.like_for_like, gap, _HINT)
            for test in self._decision.tests
        )

    @property
    def bunches_are_suspect(self) -> bool:
        response = self._decision.response
        return bool(response and response.z > _HINT_Z and response.slope > _HINT_SLOPE)

    @property
    def size_outweighs_load(self) -> bool:
        """Whether the requests' sizes add more than load does to the slowdown behind the verdict."""
        series, gap = self._decision.findings[0].series, math.log1p(self._options.min_gap_percent / 100)
        return any(
            test.as_they_came.effect - test.like_for_like.effect > max(test.like_for_like.effect, gap)
            for test in self._decision.tests
            if series is None or test.series.measure == series.measure
        )

    @property
    def only_stalls(self) -> bool:
        """Whether the verdict rests on unserved requests, most of which stalled."""
        series = self._decision.findings[0].series
        return bool(series and series.measure == "unserved" and mostly_stalls(self._requests))

    @property
    def drifts(self) -> bool:
        """Whether some window is clearly over the gap, if only because all of them vary."""
        gap = math.log1p(self._options.min_gap_percent / 100)
        typical = (series.like_for_like for series in self._decision.series if not series.tail)
        return any(
            np.max(each.value - 3 * np.sqrt(each.variance)) - np.quantile(each.value, 0.25) > gap
            for each in typical
        )

    def sentences(self) -> list[str]:
        """The finding behind the verdict, how each measure follows load, and any second cause."""
        first = self._decision.findings[0]
        lines = [self._about_growth(growth)] if (growth := self.growth()) else []
        lines += [self._about_part(part) for part in self.slow_parts()[:3]]
        lines += [self._about_change(change) for change in self.changes()[:2]]
        lines += [] if first.detail else self._about_slow(first)
        # An estimated backlog is the hardest load to picture, so it is shown only if no other load will do.
        proved = [
            each.test for each in self._decision.findings if each.test and each.verdict == first.verdict
        ]
        proved.sort(key=lambda test: test.load.name == "backlog")
        shown = {test.series.measure: test for test in proved[:1]}
        for test in [*proved, *self._decision.tests]:
            if not test.series.tail and (
                test.series.measure != "unserved" or test.like_for_like.effect > 0.04
            ):
                shown.setdefault(test.series.measure, test)
        lines += [self._about_load(test) for test in shown.values()]
        if not self._decision.tests:
            lines.append(
                f"Load hardly differed between {self._window}s, so its effect could not be measured."
            )
        has_cause = first.verdict == "capacity" or self._decision.cause == "your_traffic"
        if has_cause and (not growth or self._decision.responds):
            lines.append(self._about_bunching())
        if self._incidents and first is not self._incidents[0]:
            lines += [f"Apart from that, {line}" for line in self._about_slow(self._incidents[0])]
        return lines

    def warnings(self) -> Iterator[str]:
        first = self._decision.findings[0]
        used = max(len(series.counts) for series in self._decision.series)
        if used < _FEW_WINDOWS:
            yield (
                f"This rests on only {used} {self._window}s. So few can show only a large gap, and anything "
                "else that changed between them would look the same."
            )
        if first.test and first.test.load.name == "workers":
            yield (
                "Requests started as soon as others ended, as a load tester's do, so the verdict takes the "
                f"number of workers as the load. The table still picks its {self._window}s by requests "
                "started."
            )
        if self.load_is_suspect:
            yield (
                "There is a hint that load slows requests, too weak to rely on. "
                f"Twice as many {self._window}s would probably settle it."
            )

    def _ratio(self, trend: Trend) -> Ratio:
        return _as_ratio(trend.effect, *trend.interval(self._options.seed))

    def _effect(self, test: LoadTest) -> Effect:
        load = test.load.by_window[test.windows]
        low, high = ends_of(load)
        return Effect(
            measure=test.series.measure,
            part="slowest_tenth" if test.series.tail else "typical",
            load=test.load.name,
            lowest_load=float(load[low].mean()),
            highest_load=float(load[high].mean()),
            windows=len(load),
            requests=int(test.series.counts[test.chosen].sum()),
            as_they_came=self._ratio(test.as_they_came),
            like_for_like=self._ratio(test.like_for_like),
        )

    def _about_load(self, test: LoadTest) -> str:
        effect = self._effect(test)
        each = "an hour" if self._window == "hour" else f"in {format_duration(self._windows.seconds)}"
        unit = _LOADS[test.load.name].format(each=each, window=self._window)
        rise = f"As load rises from {words.rounded(effect.lowest_load)} to "
        rise += f"{words.rounded(effect.highest_load)} {unit}"
        if test.series.measure == "unserved":
            ends = ends_of(test.load.by_window[test.windows])
            low, high = (self._unserved(test.windows[end]) for end in ends)
            return f"{rise}, requests that fail, stall or go unanswered go from {low} to {high}."
        sized = effect.as_they_came.value / effect.like_for_like.value
        unadjusted = (
            ""
            if 0.9 < sized < 1.1
            else f" With sizes as they came, it is {words.times(effect.as_they_came.value)}."
        )
        return (
            f"{rise}, {_subject(test.series)} {words.times(effect.like_for_like.value)} as long for "
            f"{_MEASURES[test.series.measure]}, at equal size "
            f"(95% interval {words.interval(effect.like_for_like)}).{unadjusted}"
        )

    def _about_bunching(self) -> str:
        found, cause = self.bunching(), self._decision.cause
        if cause == "unknown" and self.only_stalls:
            return "The log cannot tell whose load it is, since a stream can freeze long after it began."
        if found and cause == "unknown" and self._decision.responds:
            return (
                f"When your own requests happen to bunch, the next ones seem slower (z = {found.z:.1f}), but "
                "too little or too unclearly to explain the peak. A log that holds only part of your traffic "
                "looks like that."
            )
        if not found or cause == "unknown":
            return (
                "The log cannot tell whose load it is. That takes many requests that arrive at random, and "
                "not each as soon as another ends."
            )
        if cause == "other_traffic":
            return (
                "When your own requests happen to bunch, the next ones are no slower, or too little to "
                "explain the peak. So the traffic in this log is not what fills the server."
            )
        return (
            f"When your own requests happen to bunch, the next ones {after_a_bunch(found)} "
            f"(z = {found.z:.1f}). Only a server or quota that you are filling does that."
        )

    def _about_change(self, change: Change) -> str:
        what = (
            f"{'more' if change.like_for_like > 1 else 'fewer'} requests have gone unserved"
            if change.measure == "unserved"
            else f"requests of equal size have waited {words.times(change.like_for_like)} as long "
            f"for {_MEASURES[change.measure]}"
        )
        when, values = words.when(change.time, self._options), words.listed(change.values, 2)
        if change.field is None:
            return f"Since {when}, {what}. No pod, label or model version in the log changed then."
        return f"Since {words.rollout(change.field)} took over at {when} ({values}), {what}."

    def _about_part(self, part: SlowPart) -> str:
        return (
            f"From {words.period(part.first, part.last, self._options)}, the requests of "
            f"{words.part(part.field, part.value)} {_fared(part.measure, part.like_for_like)} the others at "
            "the same time. The rest of the evidence leaves them out."
        )

    def _about_growth(self, growth: Growth) -> str:
        return (
            f"Traffic grew {words.times(growth.factor)} within {format_duration(round(growth.within_s))}, "
            f"and at {words.when(growth.time, self._options)} requests "
            f"{_fared(growth.measure, growth.like_for_like)} usual. At other times the server took as much "
            "load without slowing."
        )

    def _about_slow(self, finding: Finding) -> list[str]:
        series, slow = finding.series, finding.slow
        if series is None or slow is None:
            return []
        windows = series.like_for_like.window[slow]
        starts = [words.when(moment(start), self._options) for start in self._windows.start[windows]]
        load = self._windows.started[windows]
        loads = f"{load.min():,}" + (f" to {load.max():,}" if np.ptp(load) else "")
        return [
            f"{len(starts):,} of {words.counted(len(series.counts), self._window)} stood out "
            f"({words.listed(starts, 4)}): {self._against_the_others(series, slow)}. The load then was "
            f"{loads} requests; the busiest {self._window} had {self._windows.started.max():,}."
        ]

    def _unserved(self, windows: Ints) -> str:
        rows = np.isin(self._windows.of(self._requests), windows)
        return words.share(mean(self._requests["unserved"][rows]) or 0)

    def _against_the_others(self, series: Series, slow: Mask) -> str:
        if series.measure == "unserved":
            inside, outside = (self._unserved(series.like_for_like.window[side]) for side in (slow, ~slow))
            return f"{inside} failed, stalled or went unanswered, against {outside} in the others"
        parts = series.as_they_came, series.like_for_like
        raw, fair = (words.times(math.exp(contrast(part, slow))) for part in parts)
        what = _MEASURES[series.measure]
        return f"{_subject(series)} {raw} as long for {what}, and {fair} at equal size"


def about_the_wait(group: Group, options: Options) -> Iterator[str]:
    """Where the slowest hour's wait went, if the server or the connection accounts for a tenth of it."""
    if not (hour := group.slowest) or not (total := hour["wait_mean_s"]):
        return
    parts = {
        label.removeprefix("of it, "): seconds
        for column, label in WAIT_PARTS.items()
        if column != "wait_s" and (seconds := hour[f"{column.removesuffix('_s')}_mean_s"])
    }
    if sum(parts.values()) >= total / 10:
        listed = "; ".join(f"{label} {words.seconds(seconds)}" for label, seconds in parts.items())
        yield f"Of the slowest {options.window_name}'s mean wait of {words.seconds(total)}: {listed}."


def after_a_bunch(found: Bunching) -> str:
    if found.measure == "unserved":
        return "fail more often than after a lull"
    return f"wait {words.times(found.slowdown.value)} as long for {_MEASURES[found.measure]} as after a lull"


def _as_ratio(*logarithms: float) -> Ratio:
    return Ratio(*np.exp(np.clip(logarithms, -30, 30)).tolist())


def _fared(measure: str, slowdown: float) -> str:
    if measure == "unserved":
        return "failed, stalled or went unanswered more often than"
    return f"waited {words.times(slowdown)} as long for {_MEASURES[measure]}, at equal size, as"


def _subject(series: Series) -> str:
    return "the slowest tenth of requests waits" if series.tail else "a typical request waits"
