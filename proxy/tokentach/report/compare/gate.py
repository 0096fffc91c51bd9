"""Judges each --fail-if. A check passes only if the data rule the regression out."""

from collections.abc import Iterator, Sequence
from typing import Final, Literal

from tokentach.report import words
from tokentach.report.compare.conditions import Condition
from tokentach.report.compare.matching import holds_load
from tokentach.report.compare.model import Check, Comparison, Result, Side
from tokentach.report.compare.ratios import wilson
from tokentach.report.model import Ratio

_MOST_UNPRICED_SHARE: Final = 0.05

_Outcome = tuple[Literal["passed", "failed", "undecided"], str]


def exit_status(result: Result) -> int:
    results = {check.result for check in result.checks}
    return 3 if "failed" in results else 4 if "undecided" in results else 0


def checks(
    result: Result, conditions: Sequence[Condition], guessed: set[str], left_out: int
) -> Iterator[Check]:
    """`guessed` names the sides that may themselves be the baseline which the user meant."""
    for condition in conditions:
        for whole, side in zip(result.comparisons, result.sides[1:], strict=True):
            parts = [(None, whole, (result.sides[0], side))] + [
                (group.comparison.name, group.comparison, group.sides)
                for group in whole.groups
                if _applies(condition, group.sides)
            ]
            for group, comparison, sides in parts:
                outcome = _judge(condition, comparison, sides, guessed=whole.name in guessed)
                yield Check(str(condition), whole.name, group, *outcome)
            if not condition.measure.startswith("task_"):
                reason = "The baseline has too few of its requests. Leave it out with --model or --route."
                yield from (
                    Check(str(condition), whole.name, name, "undecided", reason) for name in whole.new_groups
                )
        if left_out:
            reason = "Only the largest sides are compared. Choose fewer with --route, --model or --workload."
            yield Check(str(condition), words.counted(left_out, "other side"), None, "undecided", reason)


def _applies(condition: Condition, sides: tuple[Side, Side]) -> bool:
    """A model that is never streamed has no TTFT to get worse, and tasks belong to no one model."""
    return any(side.typical.get(condition.measure) is not None for side in sides)


def _judge(
    condition: Condition, comparison: Comparison, sides: tuple[Side, Side], *, guessed: bool
) -> _Outcome:
    ratio: Ratio | None = getattr(comparison, condition.measure)
    is_task = condition.measure.startswith("task_")
    if condition.measure == "failures" and not (ratio and ratio.value) and comparison.comparable:
        return _judge_failures(condition, sides, guessed=guessed)
    if ratio is None:
        lacking = "whole tasks" if is_task else "comparable requests"
        return "undecided", f"The sides have too few {lacking} with this figure."
    if ratio.low is None or ratio.high is None:
        return "undecided", f"It is {words.times(ratio.value)}, from too few requests for an interval."
    found = f"It is {words.times(ratio.value)} ({words.interval(ratio)})"
    best, worst = (ratio.low, ratio.high) if condition.above else (ratio.high, ratio.low)

    def beyond(value: float) -> bool:
        return value > condition.limit if condition.above else value < condition.limit

    if beyond(best):
        return "failed", f"{found}."
    if beyond(worst):
        return "undecided", f"{found}. More requests would narrow that."
    if guessed and beyond(1 / best):
        return "undecided", f"{found}, so {sides[0].name} may be the worse one. Name the --baseline."
    priced = comparison.tasks.sides if is_task and comparison.tasks else sides
    unpriced = max(side.unpriced_share or 0 for side in priced)
    if condition.measure.endswith("cost") and unpriced > _MOST_UNPRICED_SHARE:
        return "undecided", f"{found}, but {words.share(unpriced)} of a side has no price."
    if not is_task and not holds_load(comparison.held_equal):
        return "undecided", f"{found}, but the sides ran at different loads."
    return "passed", f"{found}."


def _judge_failures(condition: Condition, sides: tuple[Side, Side], *, guessed: bool) -> _Outcome:
    """A side with no failures gives no ratio, but the way that the failures are split gives a bound."""
    before, after = (side.typical["failures"] for side in sides)
    if before is None or after is None:
        return "undecided", "The log does not say which requests failed."
    if not after and guessed and before:
        return "undecided", f"Only {sides[0].name} had failures. Name the --baseline."
    if not after:
        return "passed", "No request failed."
    count = before * sides[0].requests + after * sides[1].requests
    least = wilson(after * sides[1].requests / count, count)[0]
    shown = least / (1 - least) * sides[0].requests / sides[1].requests > condition.limit
    return "failed" if shown else "undecided", f"{words.share(after)} failed, against {words.share(before)}."
