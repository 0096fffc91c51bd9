"""`tokentach compare`. Its libraries are imported only when it runs: a lean install may lack them."""

from typing import Any, Final

import click

from tokentach.cli.log_flags import log_flags, needing_libraries, opened, parse_flags
from tokentach.report.compare.conditions import Condition, parse_condition
from tokentach.report.options import parse_moment

_EXAMPLES: Final = """\b
Examples:
  tokentach compare requests.jsonl --at 2026-03-02T14:00
  tokentach compare requests.jsonl --by route --baseline openai
  tokentach compare requests.jsonl --by label:version --output comparison.html
  tokentach compare requests.jsonl --by label:track --baseline stable --fail-if 'ttft>1.2'
"""


def _conditions(_context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]) -> list[Condition]:
    try:
        return list(dict.fromkeys(map(parse_condition, texts)))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command(epilog=_EXAMPLES, short_help="Say what a change did, or which route or model is faster.")
@click.option("--at", metavar="TIME", help="Compare the requests after this time with those before it.")
@click.option(
    "--by",
    metavar="FIELD",
    help="Compare by route, model, response_model, workload, label:NAME, condition:NAME, ...",
)
@click.option(
    "--baseline",
    metavar="NAME",
    help="The side that ratios are over.  [default: the earlier one, or else the largest]",
)
@click.option(
    "--fail-if",
    metavar="CONDITION",
    multiple=True,
    callback=_conditions,
    help="A limit on a ratio, like 'ttft>1.2' or 'output_tps<0.8'. Exit with 3 if the data show it, and "
    "with 4 if they cannot rule it out. Repeatable.",
)
@log_flags
def compare(at: str | None, baseline: str | None, fail_if: list[Condition], **flags: Any) -> None:
    """Compare speed, failures and cost before and after a time, or between the values of a field, with
    request size and load held equal. For agents, also say which part of their tasks moved.

    Each LOG is a request log or a log store's export, plain or gzip, or - for standard input.
    """
    if bool(at) == bool(flags["by"]):
        raise click.UsageError("Give either --at TIME or --by FIELD, such as --by route.")
    job = parse_flags(**flags)
    moment = parse_moment("--at", at, job.options.timezone) if at else None
    with needing_libraries("compare"):
        from tokentach.records.progress import read_with_progress
        from tokentach.records.text_safety import printable
        from tokentach.report.compare.build import build_comparison
        from tokentach.report.compare.gate import exit_status
        from tokentach.report.render.comparison import about_check, render_html, write_text
        from tokentach.report.run import write_json

        log = read_with_progress(job.logs, job.options, conversations=True)
        result = build_comparison(log, job.options, moment, baseline, fail_if)
        with opened(job.output) as file:
            if job.form == "json":
                write_json(result, file)
            elif job.form == "html":
                file.write(render_html(result, job.options))
            else:
                write_text(result, job.options, file)
        # A pipeline's log should say why it stopped, wherever the comparison went.
        for check in result.checks if job.form != "text" or job.output != "-" else ():
            if check.result != "passed":
                click.echo(printable(f"{check.result.capitalize()}: {about_check(check)}"), err=True)
        raise SystemExit(exit_status(result))
