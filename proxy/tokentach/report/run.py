"""From the paths of logs to the bytes of a report."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import msgspec

from tokentach.records.clickhouse.address import Address
from tokentach.records.progress import read_with_progress
from tokentach.report.analysis.group import Analysis
from tokentach.report.build import build_report
from tokentach.report.model import Report
from tokentach.report.options import Options
from tokentach.report.render.html import render_html
from tokentach.report.render.text import write_text


def make_report(paths: Sequence[str] | Address, options: Options) -> tuple[Report, list[Analysis]]:
    return build_report(read_with_progress(paths, options), options)


def write_report(
    report: Report, analyses: list[Analysis], options: Options, form: str, file: IO[str]
) -> None:
    options = replace(options, window_seconds=report.settings.window_s)
    if form == "json":
        write_json(report, file)
    elif form == "html":
        file.write(render_html(report, analyses, options))
    else:
        write_text(report, options, file)


def write_json(result: msgspec.Struct, file: IO[str]) -> None:
    # ASCII only, so that no character of a log can act on a terminal.
    file.write(json.dumps(msgspec.to_builtins(result), indent=2, allow_nan=False) + "\n")
