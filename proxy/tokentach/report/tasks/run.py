"""From the paths of logs to the bytes of the summary."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import IO

from tokentach.records.clickhouse.address import Address
from tokentach.records.progress import read_with_progress
from tokentach.report.options import Options
from tokentach.report.render.html import render_page
from tokentach.report.tasks import sentences, tables
from tokentach.report.tasks.build import build_task_report
from tokentach.report.tasks.json import TaskList
from tokentach.report.tasks.text import write_text


def prepare(paths: Sequence[str] | Address, options: Options, form: str) -> Callable[[IO[str]], object]:
    """Does all that can fail for a bad log, and returns what writes the result."""
    log = read_with_progress(paths, options, conversations=True)
    if form == "json":
        tasks = TaskList()
        return partial(tasks.write, build_task_report(log, options, tasks.add))
    report = build_task_report(log, options)
    if form == "html":
        page = render_page(
            "tasks.html.j2", report=report, options=options, sentences=sentences, tables=tables
        )
        return lambda file: file.write(page)
    return partial(write_text, report, options)
