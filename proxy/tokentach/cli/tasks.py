"""`tokentach tasks`. Its libraries are imported only when it runs: a lean install may lack them."""

from typing import Any, Final

import click

from tokentach.cli.log_flags import log_flags, needing_libraries, opened, parse_flags

_EXAMPLES: Final = """\b
Examples:
  tokentach tasks requests.jsonl
  tokentach tasks logs/*.gz --since 24h --output tasks.html
  kubectl logs -l app=NAME -c tokentach --tail=-1 --prefix | tokentach tasks -
"""


@click.command(epilog=_EXAMPLES, short_help="Show where agents' time went and why their cache missed.")
@log_flags
def tasks(**flags: Any) -> None:
    """Link agents' calls into tasks, and show where their time went and why their prompt cache missed.

    Each LOG is a request log or a log store's export, plain or gzip, or - for standard input. Give the logs
    of all pods together, so that a task that moved between them is seen whole.
    """
    job = parse_flags(**flags)
    with needing_libraries("tasks"):
        from tokentach.report.tasks.run import prepare

        write = prepare(job.logs, job.options, job.form)
        with opened(job.output) as file:
            write(file)
