"""The input and output flags of the commands that read logs. A lean install may lack their libraries."""

import io
import math
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Final, NamedTuple

import click

from tokentach.cli.stacking import stacked
from tokentach.errors import UserError
from tokentach.records.clickhouse.address import PASSWORD_VARIABLE, Address, parse_address
from tokentach.report.options import Options, parse_duration, parse_moment, parse_timezone, parse_window

_LIBRARIES: Final = ("numpy", "matplotlib", "jinja2", "rich")
_MOST_BYTES_IN_MEMORY: Final = 64 << 20
_FORMAT_BY_SUFFIX: Final = {".html": "html", ".htm": "html", ".json": "json"}
_FORMAT: Final = click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "html"], case_sensitive=False),
    help="[default: text, or by the ending of --output]",
)
flags_but_format: Final = stacked(
    click.argument("logs", metavar="[LOG]...", nargs=-1),
    click.option(
        "--clickhouse",
        metavar="URL",
        help="Read from http[s]://[USER@]HOST[:PORT][/DATABASE[/TABLE]] instead of files. "
        f"The password comes from {PASSWORD_VARIABLE}.",
    ),
    click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, allow_dash=True),
        default="-",
        help="Write to this file.",
    ),
    click.option(
        "--since", metavar="TIME", help="Start here: 2026-03-02, 2026-03-02T14:00, or 24h for that long ago."
    ),
    click.option("--until", metavar="TIME", help="Stop just before this time."),
    click.option("--route", "routes", metavar="NAME", multiple=True, help="Only this route. Repeatable."),
    click.option(
        "--model", "models", metavar="NAME", multiple=True, help="Only this requested model. Repeatable."
    ),
    click.option(
        "--workload", "workloads", metavar="NAME", multiple=True, help="Only this workload. Repeatable."
    ),
    click.option(
        "--timezone", metavar="ZONE", default="UTC", show_default=True, help="Like Europe/Berlin or +05:30."
    ),
    click.option(
        "--window",
        metavar="LENGTH",
        help="Compare windows of this length, like 30s or 5m.  [default: 1h, or what suits the log]",
    ),
    click.option(
        "--min-requests",
        type=click.IntRange(min=2),
        metavar="COUNT",
        default=Options.min_requests,
        show_default=True,
        help="The fewest requests that a window or side needs to be compared.",
    ),
    click.option(
        "--max-records",
        type=click.IntRange(min=1_000),
        metavar="COUNT",
        default=Options.max_records,
        show_default=True,
        help="Of a longer log, keep the exact load and a sample of the requests.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(min=0),
        metavar="NUMBER",
        default=Options.seed,
        show_default=True,
        help="For the confidence intervals.",
    ),
)
log_flags: Final = stacked(_FORMAT, flags_but_format)


class Job(NamedTuple):
    logs: tuple[str, ...] | Address
    options: Options
    form: str
    output: str


def parse_flags(
    logs: tuple[str, ...],
    clickhouse: str | None,
    form: str | None,
    output: str,
    since: str | None,
    until: str | None,
    timezone: str,
    window: str | None,
    **others: Any,
) -> Job:
    """`others` are fields of `Options` that need no parsing."""
    if bool(logs) == (clickhouse is not None):
        raise click.UsageError("Give either LOG files, or - for standard input, or --clickhouse URL.")
    zone = parse_timezone(timezone)
    options = Options(
        since=parse_moment("--since", since, zone) if since else -math.inf,
        until=parse_moment("--until", until, zone) if until else math.inf,
        up_to_now=not until and parse_duration(since or "") is not None,
        timezone=zone,
        window_seconds=Options.window_seconds if window is None else parse_window(window),
        window_given=window is not None,
        **others,
    )
    if options.since >= options.until:
        raise UserError(f"--since {since} is not before --until {until}.")
    if math.isnan(options.min_gap_percent):
        raise UserError("--min-gap needs a percentage, like 20.")
    if output != "-" and any(Path(output).resolve() == Path(log).resolve() for log in logs):
        raise UserError(
            f"--output {output} is one of the logs, and would be overwritten. Choose another name."
        )
    source = logs if clickhouse is None else parse_address(clickhouse)
    return Job(source, options, form or _FORMAT_BY_SUFFIX.get(Path(output).suffix.lower(), "text"), output)


@contextmanager
def needing_libraries(command: str) -> Iterator[None]:
    # The matrices are small, and in a container with a CPU limit more threads only wait for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "a library").partition(".")[0]
        raise UserError(
            f"`tokentach {command}` needs {missing}, which this install "
            f"leaves out. Pipe the log to a full install (kubectl logs ... | tokentach {command} -), or "
            f"add the libraries: pip install {' '.join(_LIBRARIES)}"
        ) from None


@contextmanager
def opened(output: str) -> Iterator[IO[str]]:
    if output == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        yield sys.stdout
        return
    # Kept until it is whole, so that a failure leaves an earlier report as it was.
    try:
        with SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, "w+", encoding="utf-8") as written:
            yield written
            written.seek(0)
            with Path(output).open("w", encoding="utf-8") as file:
                shutil.copyfileobj(written, file)
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror}.") from None
