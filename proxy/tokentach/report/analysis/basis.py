"""The figures that a verdict rests on: a slow period beside a usual one, as they came."""

from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask, Requests, known
from tokentach.report.analysis.choice import Choice
from tokentach.report.analysis.load import block_seconds
from tokentach.report.analysis.windows import Windows
from tokentach.report.model import Basis, Change, Growth, Period, SlowPart, moment
from tokentach.report.verdict.decision import Decision
from tokentach.report.verdict.findings import Finding
from tokentach.report.verdict.levels import Measure, Series
from tokentach.report.verdict.trend import ends_of

_COLUMNS: Final = {"ttft": "ttft_s", "output_tps": "output_tps", "duration": "reply_s", "e2e_tps": "e2e_tps"}
_NEARLY_WORST: Final = 0.25
_MOST_ROWS: Final = 50_000
_LARGER: Final = 1.15
_FEWER_HITS: Final = 0.05


def basis_of(decision: Decision, model: Requests, windows: Windows, choice: Choice) -> Basis | None:
    finding, window = decision.findings[0], windows.of(model)
    if finding.verdict == "steady":
        return None
    # A server that is full all day shows only in its response to bunches.
    measure = decision.response and decision.response.measure
    series = finding.series or next((each for each in decision.series if each.measure == measure), None)
    if series is None:
        return None

    def period(rows: Mask, start: float, seconds: float) -> Period:
        # Many hours together are thinned, so that the table is not copied whole.
        kept = np.flatnonzero(rows)[:: 1 + int(rows.sum()) // _MOST_ROWS]
        return _period(model.rows(kept).evenly(), model.count(rows), series.measure, start, seconds)

    if isinstance(part := finding.detail, SlowPart) and finding.rows is not None:
        first, last = model["time"][finding.rows][[0, -1]]
        peers = ~finding.rows & (model["time"] >= first) & (model["time"] <= last)
        peers &= model.where(lambda kind: kind.value_of(part.field))
        return Basis(
            series.measure, period(finding.rows, first, last - first), period(peers, first, last - first)
        )

    slow, usual = _sides(finding, series, _troubled(decision))
    # The finding's own series may have had a step taken out.
    alike = [each.as_they_came for each in decision.series if each.measure == series.measure]
    level: dict[int, float] = {}
    for raw in (series.as_they_came, *alike[:1]):
        level |= zip(raw.window.tolist(), raw.value.tolist(), strict=True)
    worst = max(slow.tolist(), key=level.__getitem__)
    faster = sorted((index for index in usual.tolist() if level[index] < level[worst]), key=level.__getitem__)
    faster = faster or [min(level, key=level.__getitem__)]
    # The windows of the report's table are preferred, so that the reader can find the figures there.
    against = next((each for each in faster if each == choice.quiet), faster[(len(faster) - 1) // 2])
    nearly = level[worst] - _NEARLY_WORST * (level[worst] - level[against])
    in_table = (
        each for each in (choice.busy, choice.slowest, choice.heaviest) if each is not None and each in slow
    )
    chosen = next((each for each in in_table if level[each] >= nearly), worst), against
    shown = [period(window == index, windows.start[index], windows.seconds) for index in chosen]
    if isinstance(finding.detail, Growth):
        start, seconds = finding.detail.time.timestamp(), block_seconds(windows.seconds)
        rows = (model["time"] >= start) & (model["time"] < start + seconds)
        return Basis(series.measure, period(rows, start, seconds), shown[1])
    pooled = (period(np.isin(window, side), windows.start[0], 0) for side in (slow, usual))
    return Basis(series.measure, shown[0], shown[1], _heavier_by(*pooled))


def _troubled(decision: Decision) -> list[int]:
    """The windows in which the typical request was slow for some other reason than load."""
    return [
        window
        for each in decision.findings
        if each.verdict == "not_your_load" and each.series and not each.series.tail and each.slow is not None
        for window in each.series.like_for_like.window[each.slow].tolist()
    ]


def _sides(finding: Finding, series: Series, troubled: list[int]) -> tuple[Ints, Ints]:
    """The windows that the finding calls slow, and those that it holds them against."""
    windows = series.as_they_came.window
    if test := finding.test:
        calm = np.setdiff1d(test.windows, troubled)
        windows = calm if test.load.varies(calm) else test.windows
        load = test.load.by_window[windows]
        return windows[load >= load.max() - 0.3 * np.ptp(load)], windows[ends_of(load)[0]]
    slow = finding.slow
    if slow is None:
        slow = np.arange(len(windows)) == series.as_they_came.value.argmax()
    elif isinstance(finding.detail, Change):
        # Windows close to a step differ in little else. The step itself may lie within the nearest two.
        distance = np.abs(np.arange(len(slow)) - np.flatnonzero(np.diff(slow))[0] - 0.5)
        inside, outside = (
            windows[side][np.argsort(np.abs(distance[side] - 1.6))[:1]] for side in (slow, ~slow)
        )
        return inside, outside
    return windows[slow], windows[~slow]


def _period(requests: Requests, count: int, measure: Measure, start: float, seconds: float) -> Period:
    values = known(requests[_COLUMNS[measure]]) if measure in _COLUMNS else np.zeros(0)
    percents = [50, 5 if measure.endswith("tps") else 95]
    median, tail = np.percentile(values, percents).tolist() if len(values) else (None, None)
    return Period(
        start=moment(start),
        end=moment(start + seconds),
        requests=count,
        median=median,
        slowest_twentieth=tail,
        unserved_share=mean(requests["unserved"]) or 0,
        unanswered_share=mean(requests["unanswered"]) or 0,
        stalled_share=mean(requests["stalled"]) or 0,
        input_tokens_mean=mean(requests["input_tokens"]),
        cached_input_share=cached_share(requests),
        reasoning_tokens_mean=mean(np.fmax(requests["reasoning_tokens"], requests["uncounted_tokens"])),
        output_tokens_mean=mean(requests.if_succeeded("output_tokens")),
    )


def mean(values: Floats) -> float | None:
    return float(values.mean()) if len(values := known(values)) else None


def cached_share(requests: Requests) -> float | None:
    cached, prompt = requests["cached_input_tokens"], requests["input_tokens"]
    if np.isnan(cached).all() or not (total := np.nansum(prompt)):
        return None
    return float(np.nansum(np.minimum(cached, prompt)) / total)


def _heavier_by(slow: Period, usual: Period) -> list[str]:
    """The sizes that differ, most first. Fewer cache hits leave more of a prompt to read."""
    ratios = {
        name: ((getattr(slow, name) or 0) + 16) / ((getattr(usual, name) or 0) + 16)
        for name in ("input_tokens_mean", "reasoning_tokens_mean", "output_tokens_mean")
        if getattr(usual, name) is not None
    }
    hits, usual_hits = slow.cached_input_share, usual.cached_input_share
    if hits is not None and usual_hits is not None and usual_hits - hits > _FEWER_HITS:
        ratios["cached_input_share"] = (1.01 - hits) / (1.01 - usual_hits)
    return [name for name in sorted(ratios, key=lambda name: -ratios[name]) if ratios[name] > _LARGER]
