"""`tokentach report`. Its libraries are imported only when it runs: a lean install may lack them."""

from typing import Any, Final

import click

from tokentach.cli.log_flags import log_flags, needing_libraries, opened, parse_flags
from tokentach.report.options import Options

_EXAMPLES: Final = """\b
Examples:
  tokentach report requests.jsonl
  tokentach report logs/*.gz --since 7d --output report.html
  tokentach report requests.jsonl --by label:feature
  tokentach report load-test.jsonl --window 30s
  tokentach report --clickhouse http://clickhouse:8123/otel --since 7d
  kubectl logs -l app=NAME -c tokentach --tail=-1 --prefix | tokentach report -
"""


@click.command(epilog=_EXAMPLES, short_help="Compare the busiest and the quietest hour in request logs.")
@log_flags
@click.option(
    "--by",
    metavar="FIELD",
    help="Split each model further: by workload, response_model, label:NAME, condition:NAME, ...",
)
@click.option(
    "--min-gap",
    "min_gap_percent",
    type=click.FloatRange(1, 1_000),
    metavar="PERCENT",
    default=Options.min_gap_percent,
    show_default=True,
    help="A smaller slowdown than this counts as steady.",
)
def report(**flags: Any) -> None:
    """Compare the busiest and the quietest hour, say why requests are slow and whose load it is, and how much
    more traffic would still meet the objective.

    Each LOG is a request log or a log store's export, plain or gzip, or - for standard input.
    """
    job = parse_flags(**flags)
    with needing_libraries("report"):
        from tokentach.report.run import make_report, write_report

        result, analyses = make_report(job.logs, job.options)
        with opened(job.output) as file:
            write_report(result, analyses, job.options, job.form, file)
