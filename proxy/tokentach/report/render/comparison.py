"""A comparison as text and as HTML."""

import math
from dataclasses import dataclass
from typing import IO, Final

from rich import box
from rich.table import Table

from tokentach.report import words
from tokentach.report.analysis.figures import Unit
from tokentach.report.compare.model import MEASURES, Comparison, Result, Side
from tokentach.report.compare.summary import is_clear
from tokentach.report.model import Ratio
from tokentach.report.options import Options
from tokentach.report.render import content
from tokentach.report.render.html import render_page
from tokentach.report.render.text import CHANGE_STYLES, console_for, grid, plain, print_footer

_METHOD: Final = (
    "Each side's own figures are medians as they came, or means for failures and cost. Each ratio is over "
    "the baseline, among requests of like size at like load, so it can differ from the ratio of those. An "
    "unanswered request counts as at least as slow as its wait. TTFT is time to first token; TPS is one "
    "request's output tokens a second."
)
_AS_THEY_CAME: Final[tuple[tuple[str, str, Unit], ...]] = (
    ("TTFT, p95", "ttft_p95_s", "seconds"),
    ("Duration, p95", "duration_p95_s", "seconds"),
    ("Prompt tokens", "input_tokens_p50", "count"),
    ("Output tokens", "output_tokens_p50", "count"),
    ("Requests", "requests", "count"),
)
_WIDEST_RATIO: Final = 4  # at the ends of the bar that shows an interval


@dataclass(frozen=True)
class Row:
    label: str
    values: list[str]  # the baseline's, and the other side's
    ratio: Ratio | None = None
    change: content.Change = ""


def _rows(comparison: Comparison, sides: tuple[Side, Side]) -> list[Row]:
    def shown(values: list[float | None], unit: Unit) -> list[str]:
        return [content.UNKNOWN if value is None else content.FORMATS[unit](value) for value in values]

    rows = []
    for each in MEASURES:
        ratio: Ratio | None = getattr(comparison, each.key)
        change: content.Change = ""
        if ratio and is_clear(ratio):
            change = "worse" if (ratio.value > 1) == (each.worse == "higher") else "better"
        rows.append(
            Row(each.label, shown([side.typical[each.key] for side in sides], each.unit), ratio, change)
        )
    rows += [
        Row(label, shown([getattr(side, key) for side in sides], unit)) for label, key, unit in _AS_THEY_CAME
    ]
    return [row for row in rows if set(row.values) != {content.UNKNOWN}]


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
            for title in (result.baseline, side.name, "Like for like", "95% interval"):
                table.add_column(plain(title), justify="right", overflow="fold")
            for row in _rows(comparison, sides):
                table.add_row(
                    *map(plain, (row.label, *row.values)),
                    plain(words.times(row.ratio.value) if row.ratio else "", CHANGE_STYLES[row.change]),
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
        print_footer(console, f"{_METHOD} Times are in {options.timezone}.", result.input)


def render_html(result: Result, options: Options) -> str:
    return render_page(
        "comparison.html.j2",
        report=result,
        options=options,
        rows=_rows,
        notes=_notes,
        position=_position,
        method=_METHOD,
    )
