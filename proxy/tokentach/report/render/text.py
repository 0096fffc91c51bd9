"""The report for a terminal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import IO, Final

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tokentach.records.account import Input
from tokentach.records.text_safety import printable
from tokentach.report import words
from tokentach.report.model import Group, Report
from tokentach.report.options import Options
from tokentach.report.render import content
from tokentach.report.sentences.headline import about_headroom

_WIDEST: Final = 100
_NARROWEST: Final = 72
_VERDICT_STYLES: Final = {"steady": "bold green", "not_enough_data": "bold"}
CHANGE_STYLES: Final = {"worse": "bold red", "better": "green", "": ""}


def plain(text: str, style: str = "") -> Text:
    """Everything goes through here: rich reads a bare string as markup."""
    return Text(printable(text), style)


def write_text(report: Report, options: Options, file: IO[str]) -> None:
    with console_for(file) as console:
        for group in report.groups:
            _print_group(console, group, options, report.input)
        _print_listing(console, content.spend_listing(report.spend, report.input))
        if len(report.groups) > 1:
            console.rule(plain("Verdicts", "bold"), align="left", style="dim")
            console.print(grid((_verdict(group), group.title) for group in report.groups))
            console.print()
        print_footer(console, content.method(options), report.input)


@contextmanager
def console_for(file: IO[str]) -> Iterator[Console]:
    console = Console(file=file, highlight=False)
    console.width = min(max(console.width, _NARROWEST), _WIDEST) if console.is_terminal else _WIDEST
    if console.is_terminal:
        yield console
        return
    with console.capture() as captured:
        yield console
    file.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def print_footer(console: Console, method: str, found: Input) -> None:
    console.print(plain(method, "dim"))
    console.print()
    for line in content.about_input(found):
        console.print(plain(line), soft_wrap=True)


def _verdict(group: Group) -> str:
    return group.verdict + (f" ({group.caused_by})" if group.caused_by else "")


def _print_group(console: Console, group: Group, options: Options, found: Input) -> None:
    console.print(plain(group.title, "bold"))
    console.rule(style="dim")
    console.print(plain(group.summary, "bold"))
    console.print()
    console.print(
        Text.assemble("Verdict: ", plain(_verdict(group), _VERDICT_STYLES.get(group.verdict, "bold yellow")))
    )
    console.print()
    sections = (
        ("Headroom", [about_headroom(group, options)]),
        ("Evidence", group.evidence),
        ("Try", group.advice),
        ("Warning", group.warnings),
    )
    points = [("" if place else title, line) for title, lines in sections for place, line in enumerate(lines)]
    console.print(grid(points, bullet="- "))
    console.print(_comparison(group, options, console.width))
    _print_listing(console, content.slowest_listing(group, options, found))
    console.print(grid(content.conditions(group.context, options)))
    console.print()


def _print_listing(console: Console, listing: content.Listing | None) -> None:
    """Lines are never folded or cut, so that an id can be copied whole."""
    if listing is None:
        return
    lines = [[plain(cell) for cell in row] for row in (listing.headings, *listing.rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    console.print(plain(listing.title, "bold"))
    for line in lines:
        for place, (cell, width) in enumerate(zip(line, widths, strict=True)):
            cell.align("left" if place < listing.text_columns else "right", width)
        console.print(Text("  ").join(line), style="dim" if line is lines[0] else "", soft_wrap=True)
    console.print()


def grid(rows: Iterable[tuple[str, str]], bullet: str = "") -> Table:
    table = Table.grid()
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(
            plain(f"{label}  ", "yellow" if label == "Warning" else "dim"), plain(bullet), plain(value)
        )
    return table


def _comparison(group: Group, options: Options, width: int) -> Table:
    def heading(column: content.Column) -> str:
        title = column.title.replace(" ", "\n")
        if column.hour is None:
            return f"{title}\nnone"
        start = column.hour["start"]
        return f"{title}\n{words.day(start, options)}\n{words.clock(start, options)}"

    busy, quiet, *others = map(heading, content.columns(group))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, int(width >= _WIDEST and len(others) < 2)))
    table.add_column(plain(f"Times in {options.timezone}", "dim not bold"), overflow="fold")
    # There is room for the numbers of samples or for more hours, but not for both.
    for title in (busy, quiet, "Busy /\nquiet", "95%\ninterval", *(others or ["Samples"])):
        table.add_column(title, justify="right", overflow="fold")
    for _, rows in groupby(content.comparison(group, options), key=lambda row: row.section):
        if table.row_count:
            table.add_row()
        for row in rows:
            table.add_row(
                *map(plain, (row.label, *row.values[:2])),
                plain(row.ratio, CHANGE_STYLES[row.change]),
                plain(row.interval, "dim"),
                *([*map(plain, row.values[2:])] or [plain(row.samples, "dim")]),
            )
    return table
