"""`tokentach report`. Its libraries are imported only when it runs: a lean install may lack them."""

import io
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Final

import click

from tokentach.errors import UserError
from tokentach.report.options import Options, parse_moment, parse_timezone, parse_window

_LIBRARIES: Final = ("numpy", "matplotlib", "jinja2", "rich")
_FORMAT_BY_SUFFIX: Final = {".html": "html", ".htm": "html", ".json": "json"}
_EXAMPLES: Final = """\b
Examples:
  tokentach report requests.jsonl
  tokentach report logs/*.gz --since 7d --output report.html
  tokentach report load-test.jsonl --window 1m
  kubectl logs -l app=NAME -c tokentach --tail=-1 --prefix | tokentach report -
"""


@click.command(epilog=_EXAMPLES, short_help="Compare the busiest and the quietest hour in request logs.")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "html"], case_sensitive=False),
    help="[default: text, or by the ending of --output]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="Write to this file.",
)
@click.option(
    "--since", metavar="TIME", help="Start here: 2026-03-02, 2026-03-02T14:00, or 24h for that long ago."
)
@click.option("--until", metavar="TIME", help="Stop just before this time.")
@click.option("--route", "routes", metavar="NAME", multiple=True, help="Only this route. Repeatable.")
@click.option(
    "--model", "models", metavar="NAME", multiple=True, help="Only this requested model. Repeatable."
)
@click.option(
    "--timezone", metavar="ZONE", default="UTC", show_default=True, help="Like Europe/Berlin or +05:30."
)
@click.option(
    "--window",
    metavar="LENGTH",
    default="1h",
    show_default=True,
    help="Compare windows of this length, like 30s or 5m.",
)
@click.option(
    "--min-requests",
    type=click.IntRange(min=2),
    metavar="COUNT",
    default=Options.min_requests,
    show_default=True,
    help="The fewest requests that a window needs to be compared.",
)
@click.option(
    "--min-gap",
    type=click.FloatRange(1, 1_000),
    metavar="PERCENT",
    default=Options.min_gap_percent,
    show_default=True,
    help="A smaller slowdown than this counts as steady.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    metavar="NUMBER",
    default=Options.seed,
    show_default=True,
    help="For the confidence intervals.",
)
def report(
    logs: tuple[str, ...],
    form: str | None,
    output: str,
    since: str | None,
    until: str | None,
    routes: tuple[str, ...],
    models: tuple[str, ...],
    timezone: str,
    window: str,
    min_requests: int,
    min_gap: float,
    seed: int,
) -> None:
    """Compare the busiest and the quietest hour, and say whether a slowdown comes from capacity, heavier
    requests or the provider.

    Each LOG is a request log, plain or gzip, or - for standard input.
    """
    zone = parse_timezone(timezone)
    options = Options(
        since=parse_moment("--since", since, zone) if since else -math.inf,
        until=parse_moment("--until", until, zone) if until else math.inf,
        routes=routes,
        models=models,
        timezone=zone,
        window_seconds=parse_window(window),
        min_requests=min_requests,
        min_gap_percent=min_gap,
        seed=seed,
    )
    if options.since >= options.until:
        raise UserError(f"--since {since} is not before --until {until}.")
    if math.isnan(min_gap):
        raise UserError("--min-gap needs a percentage, like 20.")
    if output != "-" and any(Path(output).resolve() == Path(log).resolve() for log in logs):
        raise UserError(
            f"--output {output} is one of the logs, and would be overwritten. Choose another name."
        )
    form = form or _FORMAT_BY_SUFFIX.get(Path(output).suffix.lower(), "text")

    # The matrices are small, and in a container with a CPU limit more threads only wait for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with _needing_libraries():
        from tokentach.report.run import make_report, write_report

        result, analyses = make_report(logs, options)
        with _opened(output) as file:
            write_report(result, analyses, options, form, file)


@contextmanager
def _needing_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"`tokentach report` needs {(error.name or 'a library').partition('.')[0]}, which this install "
            "leaves out. Pipe the log to a full install (kubectl logs ... | tokentach report -), or add "
            f"the libraries: pip install {' '.join(_LIBRARIES)}"
        ) from None


@contextmanager
def _opened(output: str) -> Iterator[IO[str]]:
    if output == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        yield sys.stdout
        return
    # Kept until it is whole, so that a failure leaves an earlier report as it was.
    yield (written := io.StringIO())
    try:
        Path(output).write_text(written.getvalue(), encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror}.") from None
