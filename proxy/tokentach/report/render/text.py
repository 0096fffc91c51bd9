"""The report for a terminal."""

from collections.abc import Iterable
from itertools import groupby
from typing import IO, Final

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tokentach.report import words
from tokentach.report.model import Group, Hour, Report
from tokentach.report.options import Options
from tokentach.report.render import content
from tokentach.report.text_safety import printable

_WIDEST: Final = 100
_NARROWEST: Final = 72
_VERDICT_STYLES: Final = {"steady": "bold green", "not_enough_data": "bold"}
_CHANGE_STYLES: Final = {"worse": "bold red", "better": "green", "": ""}


def _plain(text: str, style: str = "") -> Text:
    """Everything goes through here: rich reads a bare string as markup."""
    return Text(printable(text), style)


def write_text(report: Report, options: Options, file: IO[str]) -> None:
    console = Console(file=file, highlight=False)
    console.width = min(max(console.width, _NARROWEST), _WIDEST) if console.is_terminal else _WIDEST
    if console.is_terminal:
        _print_report(console, report, options)
        return
    with console.capture() as captured:
        _print_report(console, report, options)
    file.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _print_report(console: Console, report: Report, options: Options) -> None:
    for group in report.groups:
        _print_group(console, group, options)
    if len(report.groups) > 1:
        console.rule(_plain("Verdicts", "bold"), align="left", style="dim")
        console.print(_grid((group.verdict, f"{group.route} / {group.model}") for group in report.groups))
        console.print()
    console.print(_plain(content.method(options), "dim"))
    console.print()
    for line in content.about_input(report.input):
        console.print(_plain(line), soft_wrap=True)


def _print_group(console: Console, group: Group, options: Options) -> None:
    console.print(_plain(f"{group.route} / {group.model}", "bold"))
    console.rule(style="dim")
    verdict = _plain(group.verdict, _VERDICT_STYLES.get(group.verdict, "bold yellow"))
    console.print(Text.assemble("Verdict: ", verdict, ". ", _plain(group.summary, "bold")))
    console.print()
    sections = (("Evidence", group.evidence), ("Try", group.advice), ("Warning", group.warnings))
    points = [("" if place else title, line) for title, lines in sections for place, line in enumerate(lines)]
    console.print(_grid(points, bullet="- "))
    console.print(_comparison(group, options, console.width))
    console.print(_grid(content.conditions(group.context, options)))
    console.print()


def _grid(rows: Iterable[tuple[str, str]], bullet: str = "") -> Table:
    grid = Table.grid()
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(
            _plain(f"{label}  ", "yellow" if label == "Warning" else "dim"), _plain(bullet), _plain(value)
        )
    return grid


def _comparison(group: Group, options: Options, width: int) -> Table:
    def heading(title: str, hour: Hour | None) -> str:
        if hour is None:
            return f"{title}\nnone"
        return f"{title}\n{words.day(hour['start'], options)}\n{words.clock(hour['start'], options)}"

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1 if width >= _WIDEST else 0))
    table.add_column(_plain(f"Times in {options.timezone}", "dim not bold"), overflow="fold")
    for title in (
        heading("Busiest", group.busy),
        heading("Quietest", group.quiet),
        "Busy /\nquiet",
        "95%\ninterval",
        "Samples",
    ):
        table.add_column(title, justify="right", overflow="fold")
    for _, rows in groupby(content.comparison(group, options), key=lambda row: row.section):
        if table.row_count:
            table.add_row()
        for row in rows:
            ratio = _plain(row.ratio, _CHANGE_STYLES[row.change])
            figures = map(_plain, (row.label, row.busy, row.quiet))
            table.add_row(*figures, ratio, _plain(row.interval, "dim"), _plain(row.samples, "dim"))
    return table
