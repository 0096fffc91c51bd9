"""The tables and waterfalls of the summary, as the terminal and the page both show them."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Final, NamedTuple

from tokentach.report import words
from tokentach.report.options import Options
from tokentach.report.tasks.build import TaskReport
from tokentach.report.tasks.sentences import CAUSE_NAMES, PART_NAMES, part_share
from tokentach.tasks.summary import Figures, Summary
from tokentach.tasks.task import PARTS, Part, Step, Task
from tokentach.tasks.timing import segments_by_call

_UNKNOWN: Final = "-"
_ENDINGS: Final = {"failure": "failed", "tools": "ends by asking for tools"}


class Grid(NamedTuple):
    headings: list[tuple[str, str]]  # each with a second line
    sections: list[list[list[str]]]  # of rows, each starting with its label


class Bar(NamedTuple):
    part: Part
    left: float  # both as shares of the task's duration
    width: float


class Row(NamedTuple):
    label: str
    duration: str
    bars: list[Bar]  # the time before the call, and then its own
    note: str


def figures_grid(report: TaskReport, options: Options) -> Grid | None:
    summary = report.summary
    if summary.all is None:
        return None
    columns = [(("All tasks", ""), summary.all)]
    if summary.several_calls and summary.several_calls.tasks < summary.all.tasks:
        columns.append((("Several calls", ""), summary.several_calls))
    for name, hour in (("Busy", report.busy), ("Quiet", report.quiet)):
        if hour:
            columns.append(((f"{name} {options.window_name}", words.when(hour.start, options)), hour.figures))

    def row(label: str, value: Callable[[Figures], str]) -> list[str]:
        return [label, *(value(figures) for _, figures in columns)]

    def percentile_rows(label: str, name: str, form: Callable[[float], str]) -> Iterator[list[str]]:
        found = [getattr(figures, name) for _, figures in columns]
        for which in ("p50", "p95") if any(found) else ():
            yield [f"{label} {which}", *(form(getattr(each, which)) if each else _UNKNOWN for each in found)]

    sizes = [
        row("Tasks", lambda figures: f"{figures.tasks:,}"),
        *percentile_rows("Duration", "duration_s", words.seconds),
        *percentile_rows("Calls", "calls", lambda calls: f"{round(calls, 1):g}"),
        *percentile_rows("Cost", "cost", words.number),
    ]
    shares = [
        [
            f"Time on {PART_NAMES[part]}",
            *(part_share(part, each.time_share[part], summary) for _, each in columns),
        ]
        for part in PARTS
        if summary.all.time_share[part]
    ]
    return Grid([heading for heading, _ in columns], [sizes, shares])


def cache_grid(summary: Summary) -> Grid | None:
    rows = [
        [
            CAUSE_NAMES[misses.cause],
            f"{misses.calls:,}",
            _UNKNOWN if misses.tokens is None else f"{misses.tokens:,}",
            _UNKNOWN if misses.cost is None else words.number(max(misses.cost, 0)),
            f"~{words.seconds(misses.ttft_s / misses.calls_that_missed)}" if misses.ttft_s else _UNKNOWN,
        ]
        for misses in summary.cache
    ]
    headings = [("Calls", ""), ("Missed tokens", ""), ("Extra cost", ""), ("Extra TTFT", "for each miss")]
    return Grid(headings, [rows]) if rows else None


def describe(task: Task, options: Options) -> tuple[str, str]:
    """A title, and the details."""
    title = f"{words.seconds(task.duration_s)} over {words.counted(len(task.steps), 'call')}"
    details = (
        f"{datetime.fromtimestamp(task.start, options.timezone):%Y-%m-%d %H:%M:%S}",
        task.model,
        None if task.cost is None else f"cost {words.number(task.cost)}",
        None if task.seen_from_start else "its start was not seen",
        _ENDINGS.get(task.ending),
        f"conversation {task.conversation}",
    )
    return title, ", ".join(filter(None, details))


def waterfall(task: Task, most_rows: int) -> list[Row]:
    """A long task has several calls to a row."""
    bars: list[list[Bar]] = [[] for _ in task.steps]
    whole = task.duration_s or 1
    for index, part, start, end in segments_by_call(task):
        bars[index].append(Bar(part, (start - task.start) / whole, (end - start) / whole))
    size = -(-len(task.steps) // most_rows)
    rows = []
    for first in range(0, len(task.steps), size):
        steps = task.steps[first : first + size]
        label = f"{first + 1}-{first + len(steps)}" if len(steps) > 1 else str(first + 1)
        its_bars = [bar for each in bars[first : first + size] for bar in each]
        rows.append(Row(label, words.seconds(sum(step.duration_s for step in steps)), its_bars, _note(steps)))
    return rows


def _note(steps: list[Step]) -> str:
    notes = dict.fromkeys(note for step in steps for note in _events(step))
    missed = sum(step.missed_tokens or 0 for step in steps)
    return ", ".join([*notes, *([f"missed {missed:,}"] if missed else [])])


def _events(step: Step) -> Iterator[str]:
    if step.outcome != "ok":
        yield "failed"
    elif step.retry:
        yield "retry"
    if step.cache_break:
        yield f"{step.cache_break} changed"
    elif step.miss_cause == "unchanged":
        yield "new backend" if step.backend_changed else f"idle {words.seconds(step.idle_s or 0)}"
