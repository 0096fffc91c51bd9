"""A comparison as text and as HTML."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Final

from rich import box
from rich.table import Table

from tokentach.report import words
from tokentach.report.analysis.figures import Unit
from tokentach.report.compare.model import MEASURES, Check, Comparison, Result, Side
from tokentach.report.compare.ratios import is_clear
from tokentach.report.model import Ratio
from tokentach.report.options import Options
from tokentach.report.render import content
from tokentach.report.render.html import render_page
from tokentach.report.render.text import CHANGE_STYLES, console_for, grid, plain, print_footer
from tokentach.report.tasks.sentences import PART_NAMES

_METHOD: Final = (
    "Each side's own figures are medians as they came, or means for failures and cost. Each ratio is over "
    "the baseline, among requests of like size at like load, so it can differ from the ratio of those. Cache "
    "hits are not held equal. Tasks are means as they came, and tools stands for all the time between their "
    "calls. An unanswered request counts as at least as slow as its wait. TTFT is time to first token; TPS "
    "is one request's output tokens a second."
)
_AS_THEY_CAME: Final[tuple[tuple[str, str, Unit], ...]] = (
    ("Requests", "requests", "count"),
    ("Prompt tokens", "input_tokens_p50", "count"),
    ("Prompt tokens cached", "cached_input_share", "share"),
    ("Output tokens", "output_tokens_p50", "count"),
    ("Reasoning tokens, mean", "reasoning_tokens_mean", "count"),
    ("Stalled", "stalled_share", "share"),
    ("Requests without a price", "unpriced_share", "share"),
)
_ONLY_IF_ANY: Final = ("reasoning_tokens_mean", "stalled_share", "unpriced_share")
_CHECK_STYLES: Final = {"passed": "green", "failed": "bold red", "undecided": "bold yellow"}
_WIDEST_RATIO: Final = 4  # at the ends of the bar that shows an interval


@dataclass(frozen=True)
class Row:
    label: str
    values: list[str]  # the baseline's, and the other side's
    ratio: Ratio | None = None
    change: content.Change = ""


def _shown(values: list[float | None], unit: Unit) -> list[str]:
    return [content.UNKNOWN if value is None else content.FORMATS[unit](value) for value in values]


def _change(ratio: Ratio | None, worse: str = "higher") -> content.Change:
    if not ratio or not is_clear(ratio):
        return ""
    return "worse" if (ratio.value > 1) == (worse == "higher") else "better"


def _sections(comparison: Comparison, sides: tuple[Side, Side]) -> list[list[Row]]:
    compared = []
    for each in MEASURES:
        ratio, values = getattr(comparison, each.key), [side.typical[each.key] for side in sides]
        compared.append(Row(each.label, _shown(values, each.unit), ratio, _change(ratio, each.worse)))
    as_they_came = [
        Row(label, _shown([getattr(side, key) for side in sides], unit))
        for label, key, unit in _AS_THEY_CAME
        if key not in _ONLY_IF_ANY or any(getattr(side, key) for side in sides)
    ]
    sections = compared, as_they_came, _task_rows(comparison), _group_rows(comparison)
    shown = ([row for row in rows if set(row.values) != {content.UNKNOWN}] for rows in sections)
    return [rows for rows in shown if rows]


def _task_rows(comparison: Comparison) -> Iterator[Row]:
    if comparison.tasks is None:
        return
    sides = comparison.tasks.sides
    moved: dict[str, content.Change] = {
        move.part: "worse" if move.value > move.baseline else "better" for move in comparison.tasks.moved
    }
    duration, cost = comparison.task_duration, comparison.task_cost
    yield Row(
        "Task duration", _shown([side.duration_s for side in sides], "seconds"), duration, _change(duration)
    )
    for part, name in PART_NAMES.items():
        if any(seconds := [side.time_s[part] for side in sides]):
            yield Row(f"Time on {name}", _shown([*seconds], "seconds"), None, moved.get(part, ""))
    yield Row("Cost a task", _shown([side.cost for side in sides], "cost"), cost, _change(cost))
    yield Row("Calls a task", [f"{side.calls:.1f}" for side in sides], None, moved.get("calls", ""))
    missed = _shown([side.missed_cache_share for side in sides], "share")
    yield Row("Prompt tokens missed", missed, None, moved.get("cache", ""))
    yield Row("Whole tasks", _shown([side.tasks for side in sides], "count"))
    if any(side.failed_tasks for side in sides):
        yield Row("Tasks that failed", _shown([side.failed_tasks for side in sides], "count"))


def _group_rows(comparison: Comparison) -> Iterator[Row]:
    """For each model: its wait, and whatever else clearly changed."""
    for group in comparison.groups:
        ratios = [(each, ratio) for each in MEASURES if (ratio := getattr(group.comparison, each.key))]
        for number, (each, ratio) in enumerate(ratios):
            if (change := _change(ratio, each.worse)) or not number:
                values = _shown([side.typical[each.key] for side in group.sides], each.unit)
                yield Row(f"{group.comparison.name}: {each.label}", values, ratio, change)


def about_check(check: Check) -> str:
    group = f", {check.group}" if check.group else ""
    return f"{check.condition} for {check.side}{group}. {check.reason}"


def _notes(comparison: Comparison, sides: tuple[Side, Side], options: Options) -> list[tuple[str, str]]:
    return [
        *((side.name, words.period(side.first, side.last, options)) for side in sides),
        ("Held equal", ", ".join(comparison.held_equal) or "nothing"),
        ("In common", f"{words.share(comparison.overlap)} of requests, by size and load"),
    ]


def _position(ratio: float) -> str:
    """Along the bar, which is logarithmic with 1 in its middle."""
    return f"{50 + 50 * min(max(math.log(max(ratio, 1e-9), _WIDEST_RATIO), -1), 1):.1f}%"


def write_text(result: Result, options: Options, file: IO[str]) -> None:
    with console_for(file) as console:
        for comparison, side in zip(result.comparisons, result.sides[1:], strict=True):
            sides = result.sides[0], side
            console.print(plain(comparison.summary, "bold"))
            table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
            table.add_column(plain(f"By {result.by}", "dim not bold"), overflow="fold")
            for title in (result.baseline, side.name, "Ratio", "95% interval"):
                table.add_column(plain(title), justify="right", overflow="fold")
            for rows in _sections(comparison, sides):
                if table.row_count:
                    table.add_row()
                for row in rows:
                    style = CHANGE_STYLES[row.change]
                    table.add_row(
                        *map(plain, (row.label, row.values[0])),
                        plain(row.values[1], "" if row.ratio else style),
                        plain(words.times(row.ratio.value) if row.ratio else "", style),
                        plain(words.interval(row.ratio) if row.ratio else "", "dim"),
                    )
            console.print(table)
            console.print(
                grid(
                    [
                        *_notes(comparison, sides, options),
                        *(("Warning", line) for line in comparison.warnings),
                    ]
                )
            )
            console.print()
        for check in result.checks:
            outcome = plain(f"{check.result.capitalize()}: ", _CHECK_STYLES[check.result])
            console.print(outcome + plain(about_check(check)))
        if result.checks:
            console.print()
        print_footer(console, f"{_METHOD} Times are in {options.timezone}.", result.input)


def render_html(result: Result, options: Options) -> str:
    return render_page(
        "comparison.html.j2",
        report=result,
        options=options,
        sections=_sections,
        about_check=about_check,
        notes=_notes,
        position=_position,
        method=_METHOD,
    )
