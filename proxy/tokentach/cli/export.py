"""`tokentach export`. Its libraries are imported only when it runs: a lean install may lack them."""

import math
from typing import Any, Final

import click

from tokentach.cli.log_flags import flags_but_format, needing_libraries, opened, parse_flags
from tokentach.records.text_safety import printable

_EXAMPLES: Final = """\b
Examples:
  tokentach export requests.jsonl --format mooncake --scale 2 --output trace.jsonl
  tokentach export requests.jsonl --model NAME --window 10m --output trace.jsonl
  tokentach export requests.jsonl --since 2026-03-02T14:00 --until 2026-03-02T14:30
"""


@click.command(epilog=_EXAMPLES, short_help="Write the heaviest hour as a trace for a load generator.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["mooncake"], case_sensitive=False),
    default="mooncake",
    show_default=True,
    help="What NVIDIA AIPerf replays.",
)
@click.option(
    "--scale", type=float, metavar="FACTOR", default=1, show_default=True, help="So many times the traffic."
)
@flags_but_format
def export(scale: float, **flags: Any) -> None:
    """Write the heaviest hour as a trace of arrivals, sizes and shared prefixes, with no content.

    With --since or --until, write that whole period. With --window, write the heaviest window of that length.
    Each LOG is a request log or a log store's export, plain or gzip, or - for standard input.
    """
    if not 0 < scale < math.inf:
        raise click.BadParameter("It must be a number above 0, like 0.5 or 2.", param_hint="--scale")
    job = parse_flags(**flags)
    with needing_libraries("export"):
        from tokentach.report.replay.mooncake import write_trace
        from tokentach.report.replay.run import make_trace

        trace, notes = make_trace(job.logs, job.options, scale)
        with opened(job.output) as file:
            write_trace(trace, file)
    for note in notes:
        click.echo(printable(note), err=True)
