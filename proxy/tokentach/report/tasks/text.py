"""The summary of tasks for a terminal."""

from collections import Counter
from typing import IO, Final

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tokentach.report.options import Options
from tokentach.report.render.text import console_for, plain, print_footer
from tokentach.report.tasks import sentences, tables
from tokentach.report.tasks.build import TaskReport
from tokentach.tasks.task import PARTS, Part

_MOST_ROWS: Final = 16
_BESIDE_BAR: Final = 48  # columns for a row's label, duration and note
# Each part has its own character, so that a waterfall can be read without colour.
_MARKS: Final[dict[Part, tuple[str, str]]] = {
    "first_token": ("-", "yellow"),
    "reasoning": ("*", "magenta"),
    "writing": ("#", "blue"),
    "whole_replies": ("=", "cyan"),
    "retries": ("!", "red"),
    "outside": (".", "green"),
}


def write_text(report: TaskReport, options: Options, file: IO[str]) -> None:
    with console_for(file) as console:
        print_tasks(console, report, options, slowest=3)
        print_footer(console, f"{sentences.METHOD} Times are in {options.timezone}.", report.input)


def print_tasks(console: Console, report: TaskReport, options: Options, *, slowest: int) -> None:
    summary = report.summary
    console.print(plain(sentences.headline(summary), "bold"))
    console.print()
    for caveat in report.input.caveats:
        console.print(plain(f"Warning: {caveat}", "yellow"))
    console.print(plain(sentences.about_counts(summary)))
    if grid := tables.figures_grid(report, options):
        console.print(_table("", grid))
    if grid := tables.cache_grid(summary):
        console.print(_table("Prompt cache", grid))
        for misses in summary.cache:
            if said := " ".join(sentences.about_misses(misses)):
                console.print(plain(said))
        console.print()
    if not (shown := report.slowest[:slowest]):
        return
    console.print(plain("Slowest tasks" if len(shown) > 1 else "Slowest task", "bold"))
    used = [part for part in PARTS if any(getattr(task.time_s, part) for task in shown)]
    keys = (Text.assemble(_MARKS[part], f" {sentences.PART_NAMES[part]}") for part in used)
    console.print(Text("   ").join(keys))
    for task in shown:
        title, details = tables.describe(task, options)
        console.print()
        console.print(Text.assemble(plain(title, "bold"), plain(f"  {details}", "dim")))
        for row in tables.waterfall(task, _MOST_ROWS):
            bar = _bar(row.bars, console.width - _BESIDE_BAR)
            line = Text.assemble(f"{row.label:>7} {row.duration:>7}  ", bar, plain(f"  {row.note}"))
            console.print(line, soft_wrap=True)
    console.print()


def _table(title: str, grid: tables.Grid) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(title, overflow="fold")
    for heading in grid.headings:
        table.add_column(plain(heading[0]) + "\n" * bool(heading[1]) + plain(heading[1]), justify="right")
    for section in grid.sections:
        if table.row_count:
            table.add_row()
        for row in section:
            table.add_row(*map(plain, row))
    return table


def _bar(bars: list[tables.Bar], width: int) -> Text:
    """Each cell shows the part that fills most of it."""
    cells: list[Counter[Part]] = [Counter() for _ in range(width)]
    for part, left, size in bars:
        start, end = left * width, (left + size) * width
        for cell in range(min(int(start), width - 1), min(int(end) + 1, width)):
            cells[cell][part] += round(1e6 * (min(end, cell + 1) - max(start, cell)))
    return Text.assemble(*(_MARKS[cell.most_common(1)[0][0]] if cell.total() > 0 else " " for cell in cells))
