"""How long two sides' tasks took, what they cost, and which part moved.

The parts are compared for tasks with the same number of calls, and the rest of the gap is put down to the
number of calls. Errors come from a jackknife over runs of neighbouring tasks, which share their conditions.
"""

import math
from collections.abc import Callable, Iterator
from typing import Final

import numpy as np

from tokentach.records.table import Floats
from tokentach.report import words
from tokentach.report.compare.model import Comparison, Move, Tasks, TaskSide
from tokentach.report.compare.ratios import STRICT_Z, as_ratio, student_t, wilson
from tokentach.report.compare.regression import Estimate
from tokentach.report.compare.task_totals import COLUMNS, Totals
from tokentach.tasks.task import PARTS, Part

_FEWEST_TASKS: Final = 5
_MOST_RUNS: Final = 12
_MOST_SPLIT_SHARE: Final = 0.1
_LEAST_SHARE_OF_TASK: Final = 0.05
_LEAST_CHANGE: Final = 1.15
_LEAST_CHANGE_IN_MISSES: Final = 0.1
_Z_AGAINST_NONE: Final = 2.1  # five retries on one side and none on the other
_WAITS: Final[tuple[Part, ...]] = ("first_token", "whole_replies")

_Sums = dict[str, Floats]  # each column's sum over all tasks, and then with each run left out in turn
_Figure = Callable[[_Sums], Floats]


def compare_tasks(comparison: Comparison, totals: Totals, baseline: str) -> None:
    names = baseline, comparison.name
    rows = [totals.rows.get(name, np.empty((0, len(COLUMNS)))) for name in names]
    several = [each[each[:, COLUMNS.index("calls")] > 1] for each in rows]
    counts = [len(each) for each in several]
    if totals.split > _MOST_SPLIT_SHARE * sum(counts):
        comparison.warnings.append("Tasks are not compared, because their calls are spread over the sides.")
        return
    if not any(counts):
        return
    # Single calls would hide the agent, unless a side has nothing else.
    rows = several if min(counts) >= _FEWEST_TASKS else rows
    if max(counts) < _FEWEST_TASKS or min(map(len, rows)) < _FEWEST_TASKS:
        comparison.warnings.append(
            f"Tasks are not compared, because each side needs {_FEWEST_TASKS} whole ones."
        )
        return
    both = _sums(rows[0]), _sums(rows[1])
    before, after = (_side(sums, totals.failed[name]) for sums, name in zip(both, names, strict=True))
    comparison.task_duration = as_ratio(_gap(both, lambda sums: _log(sums["duration"] / sums["tasks"])))
    if all(sums["priced"][0] >= _FEWEST_TASKS and sums["cost"].all() for sums in both):
        comparison.task_cost = as_ratio(_gap(both, lambda sums: np.log(sums["cost"] / sums["priced"])))
    moved = sorted(_moves(both, before, after), key=lambda move: -abs(move.seconds))
    comparison.tasks = Tasks((before, after), moved)
    if (share := max(before.unpriced_share or 0, after.unpriced_share or 0)) > 0:
        comparison.warnings.append(
            f"{words.share(share)} of a side's tasks have no price, and are not in its cost."
        )


def _sums(rows: Floats) -> _Sums:
    runs = np.array([each.sum(axis=0) for each in np.array_split(rows, min(len(rows), _MOST_RUNS))])
    return dict(zip(COLUMNS, np.vstack([runs.sum(axis=0), runs.sum(axis=0) - runs]).T, strict=True))


def _side(sums: _Sums, failed: int) -> TaskSide:
    total = {name: float(column[0]) for name, column in sums.items()}
    count = total["tasks"]
    return TaskSide(
        round(count),
        total["duration"] / count,
        total["calls"] / count,
        {part: (total[f"outer_{part}"] + total[f"middle_{part}"]) / count for part in PARTS},
        total["cost"] / total["priced"] if total["priced"] else None,
        total["missed"] / total["prompt"] if total["prompt"] else None,
        1 - total["priced"] / count if total["priced"] else None,
        failed,
    )


def _log(values: Floats, floor: float = 1e-6) -> Floats:
    return np.log(values + floor)


def _gap(both: tuple[_Sums, _Sums], figure: _Figure, z: float = 1.96) -> Estimate:
    """The other side's figure less the baseline's, with Welch's interval."""
    before, after = map(figure, both)
    runs = np.array([len(before), len(after)]) - 1
    variances = (runs - 1) * np.array([before[1:].var(), after[1:].var()]) + 1e-18
    freedom = variances.sum() ** 2 / (variances**2 / (runs - 1)).sum()
    gap, margin = float(after[0] - before[0]), student_t(freedom, z) * math.sqrt(variances.sum())
    return Estimate(gap, gap - margin, gap + margin)


def _moves(both: tuple[_Sums, _Sums], before: TaskSide, after: TaskSide) -> Iterator[Move]:
    middle_calls = min(float(sums["middle_calls"][0] / sums["tasks"][0]) for sums in both)
    least_s = _LEAST_SHARE_OF_TASK * min(before.duration_s, after.duration_s)

    def in_a_task(name: str) -> _Figure:
        return lambda sums: (
            sums[f"outer_{name}"] / sums["tasks"]
            + middle_calls * sums[f"middle_{name}"] / np.maximum(sums["middle_calls"], 1)
        )

    def values(figure: _Figure) -> tuple[float, float]:
        return float(figure(both[0])[0]), float(figure(both[1])[0])

    def moved(figure: _Figure, least: float) -> bool:
        low, high = sorted(values(figure))
        gap = _gap(both, lambda sums: _log(figure(sums), least + 1e-6), STRICT_Z)
        return high - low > least and high > _LEAST_CHANGE * low and not gap.low <= 0 <= gap.high

    seconds = {part: float(np.diff(values(in_a_task(part)))[0]) for part in PARTS}
    timed = {part for part in PARTS if moved(in_a_task(part), least_s)}
    if moved(lambda sums: sums["calls"] / sums["tasks"], 0):
        rest = after.duration_s - before.duration_s - sum(seconds.values())
        yield Move("calls", rest, "calls", before.calls, after.calls)

    # Failures are few and long, so their count says more than their time.
    retried, calls = ([float(sums[name][0]) for sums in both] for name in ("retried", "calls"))
    if min(retried) < _FEWEST_TASKS:
        timed.discard("retries")
    if any(retried):
        low, high = wilson(
            retried[1] / sum(retried), sum(retried), STRICT_Z if all(retried) else _Z_AGAINST_NONE
        )
        rates = values(lambda sums: sums["retried"] / sums["tasks"])
        if not low <= calls[1] / sum(calls) <= high and max(rates) > _LEAST_CHANGE * min(rates):
            timed.discard("retries")
            yield Move("retries", seconds["retries"], "retries", *rates)

    def takes_waits(direction: float) -> float:
        """Cache misses and hidden reasoning show as a longer wait, which is then theirs."""
        waits = [part for part in _WAITS if seconds[part] * direction > 0]
        timed.difference_update(waits)
        taken = sum(seconds[part] for part in waits)
        seconds.update(dict.fromkeys(waits, 0.0))
        return taken

    def missed(sums: _Sums) -> Floats:
        return sums["missed"] / np.maximum(sums["prompt"], 1)

    def broken(sums: _Sums) -> Floats:
        return sums["broken"] / np.maximum(sums["calls"] - sums["tasks"], 1)

    if all(sums["counted"][0] for sums in both):
        if moved(missed, _LEAST_CHANGE_IN_MISSES):
            yield Move("cache", takes_waits(np.diff(values(missed))[0]), "missed_share", *values(missed))
    elif moved(broken, _LEAST_CHANGE_IN_MISSES):
        yield Move("cache", takes_waits(np.diff(values(broken))[0]), "broken_share", *values(broken))
    tokens = in_a_task("reasoning_tokens")
    if "reasoning" not in timed and timed.intersection(_WAITS) and moved(tokens, 16):
        taken = takes_waits(np.diff(values(tokens))[0]) + seconds["reasoning"]
        yield Move("reasoning", taken, "reasoning_tokens", *values(tokens))
    for part in PARTS:
        if part in timed:
            yield Move(part, seconds[part], "seconds", *values(in_a_task(part)))
