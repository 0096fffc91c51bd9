"""Says a decision in plain words: what was found, on what evidence, and what to try."""

import math
from collections.abc import Iterator
from typing import Final

import numpy as np

from tokentach.report import words
from tokentach.report.model import Effect, Ratio, Verdict, moment
from tokentach.report.options import Options, format_duration
from tokentach.report.verdict.decision import Decision, LoadTest, SlowWindows, is_suggestive
from tokentach.report.verdict.levels import Series
from tokentach.report.verdict.trend import Trend, ends_of
from tokentach.report.windows import Windows

_SUMMARIES: Final[dict[Verdict, str]] = {
    "capacity": "Requests of the same size are slower when more of them arrive.",
    "heavier_requests": "The slow {window}s carry heavier requests. With size held equal, the gap goes away.",
    "not_your_load": "Some {window}s are clearly slower, but your load does not explain them.",
    "steady": "No gap between {window}s is both significant and over {gap:g}%.",
    "not_enough_data": "Busy {window}s are slower, but the log cannot tell load from request size.",
}
_ADVICE: Final[dict[Verdict, tuple[str, ...]]] = {
    "capacity": (
        "On your own server, add replicas or raise its batch limit. With a provider, ask about reserved "
        "throughput or a priority tier, or spread the load over regions.",
        "Move work that can wait out of the busy {window}s.",
        "To confirm it, send the busy load at a quiet time: your peak may only coincide with the provider's.",
    ),
    "heavier_requests": (
        "Trim prompts and retrieved context, put what never changes first so that it is cached, and cap "
        "output length and reasoning effort.",
        "Give the heavy requests a route of their own, so that they stop hiding how the rest are doing.",
    ),
    "not_your_load": (
        "Check the slow {window}s against the provider's status history, and send them this report.",
        "Look for what this log cannot see: other users of the same key or server, and the network.",
        "Try another region or provider as a fallback. Sending less is unlikely to help.",
    ),
    "steady": ("No slowdown to fix at this load. Run the report again as traffic grows.",),
    "not_enough_data": (
        "Send requests of the same size at both light and heavy load, or collect more {window}s.",
    ),
}
_MEASURES: Final = {
    "ttft": "TTFT",
    "output_tps": "time per output token",
    "duration": "duration of replies with no TPS",
    "e2e_tps": "end-to-end time per token",
}
_FEW_WINDOWS: Final = 6


class Wording:
    def __init__(self, decision: Decision, windows: Windows, options: Options) -> None:
        self._decision, self._windows, self._options = decision, windows, options
        self._window = options.window_name
        self._gap = math.log1p(options.min_gap_percent / 100)

    def summary(self) -> str:
        return _SUMMARIES[self._decision.verdict].format(
            window=self._window, gap=self._options.min_gap_percent
        )

    def advice(self) -> list[str]:
        return [line.format(window=self._window) for line in _ADVICE[self._decision.verdict]]

    def effects(self) -> list[Effect]:
        return [self._effect(test) for test in self._decision.tests]

    def slow_windows(self) -> list[int]:
        return sorted({int(window) for slow in self._decision.incidents for window in slow.windows})

    def evidence(self) -> list[str]:
        """The finding behind the verdict, how each measure follows load, and any second cause."""
        first, *others = self._decision.findings
        lines = [self._about_slow(first.slow)] if first.slow else []
        shown = {first.test.series.measure: first.test} if first.test else {}
        for test in [*(other.test for other in others if other.test), *self._decision.tests]:
            if not test.series.tail:
                shown.setdefault(test.series.measure, test)
        lines += [self._about_load(test) for test in shown.values()]
        if not shown:
            lines.append(
                f"Load hardly differed between {self._window}s, so its effect could not be measured."
            )
        if first.verdict != "not_your_load":
            lines += [f"Apart from that, {self._about_slow(slow)}" for slow in self._decision.incidents[:1]]
        return lines

    def warnings(self) -> Iterator[str]:
        first, tests = self._decision.findings[0], self._decision.tests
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
        hints = [test for test in tests if not test.series.tail and is_suggestive(test, self._gap)]
        if hints and first.verdict != "capacity":
            yield (
                f"There is a hint that load slows {_MEASURES[hints[0].series.measure]}, too weak to rely on. "
                f"Twice as many {self._window}s would probably settle it."
            )

    def _ratio(self, trend: Trend) -> Ratio:
        low, high = trend.interval(self._options.seed)
        return Ratio(*np.exp(np.clip([trend.effect, low, high], -30, 30)).tolist())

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
        unit = {
            "route_requests": f"requests {each}",
            "recent_requests": f"requests {each} (averaged with the {self._window} before)",
            "model_requests": f"requests {each} to this model",
            "workers": "workers",
        }[test.load.name]
        left_out = "" if test.chosen.all() else "; those that stood out are left out"
        return (
            f"At {effect.highest_load:,.0f} {unit}, {_subject(test.series)} is "
            f"{words.times(effect.as_they_came.value)} what it is at {effect.lowest_load:,.0f}, and "
            f"{words.times(effect.like_for_like.value)} with size held equal (95% interval "
            f"{words.interval(effect.like_for_like)}; {words.counted(effect.windows, self._window)}, "
            f"{words.counted(effect.requests, 'request')}{left_out})."
        )

    def _about_slow(self, slow: SlowWindows) -> str:
        starts = [words.when(moment(start), self._options) for start in self._windows.start[slow.windows]]
        load = self._windows.started[slow.windows]
        loads = f"{load.min():,}" + (f" to {load.max():,}" if np.ptp(load) else "")
        return (
            f"{len(starts):,} of {words.counted(len(slow.series.counts), self._window)} stood out: "
            f"{_subject(slow.series)} was {words.times(math.exp(slow.as_they_came))} that of the others, "
            f"and {words.times(math.exp(slow.like_for_like))} with size held equal "
            f"({words.listed(starts, 4)}). The load then was {loads} requests; the busiest {self._window} "
            f"had {self._windows.started.max():,}."
        )


def _subject(series: Series) -> str:
    name = _MEASURES[series.measure]
    return f"the slowest tenth's {name}" if series.tail else f"typical {name}"
