"""The sentences that a comparison leads with."""

import math
from collections.abc import Iterator
from typing import Final

from tokentach.report import words
from tokentach.report.compare.matching import holds_load
from tokentach.report.compare.model import MEASURES, Comparison, Measure, Move, Side, TaskPart, Tasks
from tokentach.report.compare.ratios import is_clear
from tokentach.report.model import Ratio
from tokentach.report.options import Options
from tokentach.report.tasks.sentences import PART_NAMES

_NOTABLE_FAILURES: Final = 0.01
_NOTABLE: Final = 1.2  # a ratio that is this far from 1 is never called no difference
_NOTABLE_IF_NOISY: Final = 2  # the same for a tail and for failures
_APART: Final = 1.15  # by which a tail or a group must differ from the whole to be named too
_LEAST_UNEXPLAINED: Final = 1.1  # a change in tasks' duration that leads, though no part of it moved
_MOST_GROUPS_NAMED: Final = 3

_Ratios = dict[Measure, Ratio]


def summary(comparison: Comparison, sides: tuple[Side, Side], options: Options) -> str:
    baseline, side = sides
    names = f"{side.name} against {baseline.name}"
    if {side.name, baseline.name} == {"before", "after"}:
        names = f"{side.name.capitalize()} the change"
    tasks = comparison.tasks
    named = {move.part for move in tasks.moved} if tasks else set()
    others = [*_failures(comparison, sides), *_changed_work(comparison, sides, named), *_groups(comparison)]
    found = _about_requests(comparison, sides, options, is_all=not others)
    if not tasks:
        return " ".join([names + found, *others])
    about = _about_tasks(comparison, tasks)
    if not (named or is_clear(comparison.task_duration, _LEAST_UNEXPLAINED)):
        return " ".join([names + found, *others, about])
    calls = [f"Single calls{found}"] if any(map(is_clear, _ratios(comparison).values())) else []
    return " ".join([f"{names}, {about[0].lower()}{about[1:]}", *calls, *others])


def _ratios(comparison: Comparison) -> _Ratios:
    return {each: ratio for each in MEASURES if (ratio := getattr(comparison, each.key))}


def _size(ratio: float) -> float:
    """How far from 1, in either direction."""
    return math.exp(abs(math.log(max(ratio, 1e-9))))


def _about_requests(
    comparison: Comparison, sides: tuple[Side, Side], options: Options, *, is_all: bool
) -> str:
    ratios = _ratios(comparison)
    if min(side.requests for side in sides) < options.min_requests:
        return f": too few requests to compare; each side needs {options.min_requests}."
    if not comparison.comparable:
        return ": the two have too little in common, in request size and load, to compare."
    if all(each.key == "failures" for each in ratios):
        return ": too few answers of like size to compare their speed."
    held = ", at equal size and load" if holds_load(comparison.held_equal) else ", at equal size"
    ratios = _without_repeats(ratios)
    clear = {each: ratio for each, ratio in ratios.items() if is_clear(ratio)}
    unsettled = [
        f"{_phrase(each, ratio, sides)} ({words.interval(ratio) or 'no interval'})"
        for each, ratio in ratios.items()
        if each not in clear
        and ratio.value
        and _size(ratio.value) >= (_NOTABLE_IF_NOISY if each.is_tail or each.unit == "share" else _NOTABLE)
    ]
    if clear:
        found = ", ".join(_phrase(each, ratio, sides) for each, ratio in clear.items())
        return f"{held}: {found}." + (f" Perhaps also, {', '.join(unsettled)}." if unsettled else "")
    if unsettled:
        return f"{held}: too uncertain to tell. It may be that {', '.join(unsettled)}."
    nothing = f"{held}: no clear difference" if is_all else f"{held}: overall speed is alike"
    bounds = {
        each: bound
        for each, ratio in ratios.items()
        if each.unit in ("seconds", "speed") and not each.is_tail
        if (bound := ratio.high if each.worse == "higher" else ratio.low)
    }
    widest = max(bounds, key=lambda each: _size(bounds[each]), default=None)
    if widest and _size(bounds[widest]) >= _NOTABLE:
        worst = widest.phrase.format(words.times(bounds[widest]))
        return f"{nothing}, but the data cannot rule out that {worst}."
    return f"{nothing}."


def _without_repeats(ratios: _Ratios) -> _Ratios:
    """Leaves out what another ratio already says."""
    by_key = {each.key: ratio for each, ratio in ratios.items()}
    twins = {"chars_per_s": ["output_tps"], "ttft_p95": [], "duration_p95": ["duration", "ttft_p95"]}

    def repeats(key: str, ratio: Ratio) -> bool:
        return any(
            twin in by_key and is_clear(by_key[twin]) and _size(by_key[twin].value / ratio.value) < _APART
            for twin in twins.get(key, ())
        )

    return {each: ratio for each, ratio in ratios.items() if not repeats(each.key, ratio)}


def _phrase(measure: Measure, ratio: Ratio, sides: tuple[Side, Side]) -> str:
    phrase = measure.phrase.format(words.times(ratio.value))
    before, after = (side.typical[measure.key] for side in sides)
    # The figures as they came are cited only where they tell the same story.
    if (
        measure.is_tail
        and before
        and after
        and is_clear(ratio)
        and _size(after / before / ratio.value) < _APART
    ):
        return f"{phrase} ({words.seconds(after)} against {words.seconds(before)})"
    return phrase


def _failures(comparison: Comparison, sides: tuple[Side, Side]) -> Iterator[str]:
    """Where one side has no failures there is no ratio, but that is the largest difference of all."""
    before, after = (each.typical["failures"] or 0 for each in sides)
    if max(before, after) >= _NOTABLE_FAILURES and not (min(before, after) and comparison.failures):
        what = "Failed, stalled or" if any(side.stalled_share for side in sides) else "Failed or"
        yield f"{what} unanswered: {words.share(after)} against {words.share(before)}."


def _changed_work(comparison: Comparison, sides: tuple[Side, Side], named: set[TaskPart]) -> Iterator[str]:
    if "cache" in comparison.changed_work:
        before, after = (side.cached_input_share or 0 for side in sides)
        verb = "fell" if after < before else "rose"
        yield f"Cache hits {verb} from {words.share(before)} to {words.share(after)} of prompt tokens."
    if "reasoning" in comparison.changed_work and "reasoning" not in named:
        before, after = (side.reasoning_tokens_mean or 0 for side in sides)
        verb = "fell" if after < before else "rose"
        yield f"Reasoning {verb} from {before:,.0f} to {after:,.0f} tokens a request."


def _groups(comparison: Comparison) -> Iterator[str]:
    """The models that did clearly worse than the ratios over all of them say."""
    whole, named = _ratios(comparison), 0
    for group in comparison.groups:
        worse = [
            _phrase(each, ratio, group.sides)
            for each, ratio in _without_repeats(_ratios(group.comparison)).items()
            if is_clear(ratio, _NOTABLE) and (ratio.value > 1) == (each.worse == "higher")
            if not is_clear(whole.get(each)) or _size(ratio.value / whole[each].value) >= _APART
        ]
        before, after = (side.typical["failures"] or 0 for side in group.sides)
        if not before and after >= _NOTABLE_FAILURES and after * group.sides[1].requests >= 10:
            worse.append(f"{words.share(after)} of requests fail, against none")
        if worse and named < _MOST_GROUPS_NAMED:
            named += 1
            yield f"For {group.comparison.name}, {', '.join(worse)}."


def _about_tasks(comparison: Comparison, tasks: Tasks) -> str:
    (before, after), duration, cost = tasks.sides, comparison.task_duration, comparison.task_cost
    assert duration is not None
    times = f"{words.seconds(after.duration_s)} against {words.seconds(before.duration_s)}"
    costs = f" and costs {words.times(cost.value)} as much" if cost and is_clear(cost) else ""
    if not tasks.moved and not is_clear(duration, _LEAST_UNEXPLAINED):
        return f"A task takes {times}{costs}, and no part of its time clearly moved."
    moved = "; ".join(map(_about_move, tasks.moved))
    opening = f"A task takes {words.times(duration.value)} as long ({times}){costs}."
    return f"{opening} What moved: {moved}." if moved else f"{opening} No one part clearly moved."


def _about_move(move: Move) -> str:
    form, unit = {
        "seconds": (words.seconds, ""),
        "calls": ("{:.1f}".format, " a task"),
        "retries": ("{:.1f}".format, " a task"),
        "missed_share": (words.share, " of prompt tokens missed"),
        "broken_share": (words.share, " of calls breaking it"),
        "reasoning_tokens": ("{:,.0f}".format, " tokens a task"),
    }[move.measure]
    name = {"calls": "more calls" if move.value > move.baseline else "fewer calls", "cache": "the cache"}
    part = (PART_NAMES | name)[move.part]
    added = f"{'+' if move.seconds >= 0 else '-'}{words.seconds(abs(move.seconds))}"
    return f"{part}, from {form(move.baseline)} to {form(move.value)}{unit} ({added})"
