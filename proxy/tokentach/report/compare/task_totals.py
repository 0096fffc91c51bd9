"""Links a log's calls into tasks, and reduces each task to a row of numbers on its side."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from tokentach.records.log import Log, in_order
from tokentach.records.table import Floats, Ints, Requests
from tokentach.report.options import Options
from tokentach.report.tasks.build import is_chosen
from tokentach.tasks.call import Call
from tokentach.tasks.linker import Linker
from tokentach.tasks.summary import are_whole
from tokentach.tasks.task import PARTS, Task
from tokentach.tasks.timing import segments_by_call

# A task's first call finds the cache cold and its last writes the answer, so those between are kept apart.
_BY_POSITION: Final = (*PARTS, "reasoning_tokens")
COLUMNS: Final = (
    *("start", "tasks", "duration", "calls", "middle_calls", "retried", "cost", "priced", "unfinished"),
    *("prompt", "missed", "counted", "broken"),
    *(f"{position}_{name}" for position in ("outer", "middle") for name in _BY_POSITION),
)
_OFFSETS: Final = {part: index for index, part in enumerate(PARTS)}
_LOOKED_AT: Final = 2_000


@dataclass
class Totals:
    rows: dict[str, Floats] = field(default_factory=dict)  # by side: a row of COLUMNS for each whole task
    failed: Counter[str] = field(default_factory=Counter)
    split: int = 0  # tasks whose calls were on several sides


def totals_by_side(
    log: Log, options: Options, side_of: Callable[[Requests], tuple[list[str], Ints]], *, by_start: bool
) -> Totals:
    """With `by_start` a task is on its first call's side. Otherwise all its answered calls must agree."""
    totals, calls = Totals(), log.conversations
    if calls is None or not _has_agents(calls):
        return totals
    names, sides = side_of(calls)
    rows: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    open_calls: dict[int, tuple[int, int]] = {}  # by the step's identity: its side and reasoning tokens
    ended: list[Task] = []

    def take_ended() -> None:
        for task in ended:
            known = [open_calls.pop(id(step)) for step in task.steps]
            if not is_chosen(task, options):
                continue
            answered = {
                side for (side, _), step in zip(known, task.steps, strict=True) if step.outcome == "ok"
            }
            name = names[known[0][0] if by_start or not answered else min(answered)]
            if len(answered) > 1 and not by_start:
                totals.split += 1
            elif task.is_measured:
                rows[name].extend(_row(task, [tokens for _, tokens in known]))
            elif task.ending == "failure":
                totals.failed[name] += 1
        ended.clear()

    linker = Linker(ended.append)
    for record, side in zip(log.narrow_records(Call), sides[in_order(calls)].tolist(), strict=True):
        open_calls[id(linker.add(record))] = side, record.reasoning_tokens or 0
        take_ended()
    linker.finish()
    take_ended()
    for name, numbers in rows.items():
        totals.rows[name] = _whole(np.frombuffer(numbers).reshape(-1, len(COLUMNS)), calls["time"].max())
    return totals


def _has_agents(calls: Requests) -> bool:
    """Linking is slow, so a log of plain chat or of no fingerprints is spared it."""
    rows = np.random.default_rng(0).choice(len(calls), min(len(calls), _LOOKED_AT), replace=False)
    return any(each.fingerprint and each.fingerprint.has_results for each in calls.identifiers(np.sort(rows)))


def _whole(rows: Floats, log_end: float) -> Floats:
    """In order of their start, and without those that the log's end cut short."""
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    start, duration, unfinished = (
        rows[:, COLUMNS.index(name)] for name in ("start", "duration", "unfinished")
    )
    return np.asarray(rows[are_whole(start + duration, unfinished, log_end)])


def _row(task: Task, reasoning_tokens: list[int]) -> list[float]:
    calls = sum(step.outcome == "ok" for step in task.steps)
    by_position, starts = [0.0] * 2 * len(_BY_POSITION), []
    answered = prompt = missed = counted = broken = 0
    for step, tokens in zip(task.steps, reasoning_tokens, strict=True):
        starts.append(len(_BY_POSITION) if 0 < answered < calls - 1 else 0)
        broken += step.cache_break is not None
        if step.outcome == "ok":
            answered += 1
            by_position[starts[-1] + len(PARTS)] += tokens
            if step.missed_tokens is not None:
                prompt, missed, counted = prompt + (step.input_tokens or 0), missed + step.missed_tokens, 1
    for index, part, start, end in segments_by_call(task):
        by_position[starts[index] + _OFFSETS[part]] += end - start
    cost = task.cost
    return [
        *(task.start, 1, task.duration_s, calls, max(calls - 2, 0), len(task.steps) - calls),
        *(cost or 0, cost is not None, task.ending == "tools", prompt, missed, counted, broken),
        *by_position,
    ]
