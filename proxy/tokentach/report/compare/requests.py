"""Compares the requests of two sides, measure by measure."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Requests
from tokentach.report import words
from tokentach.report.compare.matching import LEAST_OVERLAP, Match, holds_load
from tokentach.report.compare.model import MEASURES, Comparison, Side
from tokentach.report.compare.ratios import as_ratio, is_clear, ratio_of_shares, tail, typical
from tokentach.report.compare.regression import Estimate
from tokentach.report.options import Options

_NOTABLE_SHARE: Final = 0.01
_LEAST_CHANGE_IN_HITS: Final = 0.05
_LEAST_CHANGE_IN_REASONING: Final = 1.2


def compare_requests(name: str, match: Match, sides: tuple[Side, Side], options: Options) -> Comparison:
    prompt, output = match.size("input_tokens"), match.size("output_tokens")
    pair, (baseline, other) = match.pair, match.sides
    by_size = pair.split_by(prompt).overlap()
    at_like_load = min(pair.is_other.sum() / len(other), (~pair.is_other).sum() / len(baseline))
    overlap = by_size * float(at_like_load) if holds_load(match.held_equal) else 0.0
    comparison = Comparison(name=name, comparable=False, overlap=overlap, held_equal=[])
    comparison.warnings += _warnings(baseline, other, sides, sizes_known=not np.isnan(prompt).all())
    if min(len(baseline), len(other)) < options.min_requests:
        return comparison
    _note_changed_work(comparison, match, sides, options)
    if by_size < LEAST_OVERLAP:
        return comparison

    ratios, usual, lacking = {}, None, []
    for measure in MEASURES:
        values = match[measure.column]
        if measure.unit == "share":  # a request that fails has no size
            rows = ~np.isnan(values)
            ratios[measure.key] = ratio_of_shares(match.at_like_load().only(rows), values[rows])
            continue
        values = np.log(np.where(values > 0, values, np.nan))
        sizes = [prompt] if measure.column == "ttft_s" else [prompt, output]
        if measure.is_tail:
            ratios[measure.key] = tail(match, values, sizes[-1:], usual) if usual else None
            continue
        load_sign = 0 if measure.unit == "cost" else 1 if measure.worse == "higher" else -1
        usual = typical(match, values, sizes, load_sign, options.seed)
        ratios[measure.key] = as_ratio(usual) if usual else None
        if not usual and pair.fewest(~np.isnan(values)):
            lacking.append(measure.label)

    if not holds_load(match.held_equal):
        # More load never makes a server faster. So a gap stands if the side with less load is the slower.
        lighter = match.load[pair.is_other].mean() < match.load[~pair.is_other].mean()
        timings = [each for key in ("ttft", "duration") if (each := ratios[key]) and is_clear(each)]
        if not timings or any((each.value > 1) != lighter for each in timings):
            return comparison
        comparison.warnings.append("The slower side had less load, so at equal load the gap may be larger.")
    comparison.comparable, comparison.held_equal = True, match.held_equal
    for key, ratio in ratios.items():
        setattr(comparison, key, ratio)
    if lacking:
        comparison.warnings.append(f"The sides have too few sizes in common to compare {', '.join(lacking)}.")
    return comparison


def _note_changed_work(
    comparison: Comparison, match: Match, sides: tuple[Side, Side], options: Options
) -> None:
    def differs(values: Floats, direction: float) -> bool:
        found: Estimate | None = typical(match, values, [], 0, options.seed)
        return found is not None and found.value * direction > 0 and is_clear(as_ratio(found), least=1)

    before, after = (side.cached_input_share for side in sides)
    if before is not None and after is not None and abs(after - before) >= _LEAST_CHANGE_IN_HITS:
        prompt = match["input_tokens"]
        hits = np.nan_to_num(match["cached_input_tokens"]) / np.where(prompt > 0, prompt, np.nan)
        if differs(hits, after - before):
            comparison.changed_work.append("cache")
    before, after = (side.reasoning_tokens_mean for side in sides)
    if before is not None and after is not None:
        is_large = max(before, after) > _LEAST_CHANGE_IN_REASONING * min(before, after) + 16
        if is_large and differs(np.log(match["reasoning_tokens"] + 16), after - before):
            comparison.changed_work.append("reasoning")


def _warnings(
    baseline: Requests, other: Requests, sides: tuple[Side, Side], *, sizes_known: bool
) -> Iterator[str]:
    if not sizes_known:
        yield "A side gives no prompt sizes, so they are not held equal."
    if (share := max(float(side["lagged"].mean()) for side in (baseline, other))) >= _NOTABLE_SHARE:
        yield f"The proxy itself was running late, so {words.share(share)} of a side's timings are set aside."
    if max(side.unanswered_share for side in sides) >= _NOTABLE_SHARE:
        yield "Unanswered requests count with the time that their callers waited. The true wait was longer."
    if (share := max(side.unpriced_share or 0 for side in sides)) >= _NOTABLE_SHARE:
        yield f"{words.share(share)} of a side's requests have no price, and its cost leaves them out."
    if {kind.model for kind in baseline.kinds} != {kind.model for kind in other.kinds}:
        yield "Models count tokens differently. Characters per second compares them more fairly than TPS."
    if baseline["time"][-1] < other["time"][0] or other["time"][-1] < baseline["time"][0]:
        yield "The sides ran at different times, so anything else that changed then is in these ratios too."
