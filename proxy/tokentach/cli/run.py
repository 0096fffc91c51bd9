"""`tokentach run`"""

import logging
import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

import click
import msgspec

from tokentach.cli.log_flags import needing_libraries
from tokentach.cli.options import config_from_options, config_options
from tokentach.diagnostics import log
from tokentach.observe.tokenizer import load_counter
from tokentach.record import Record
from tokentach.run.base_urls import BaseUrls
from tokentach.run.child import exit_as, run_to_end
from tokentach.serve.runtime import descriptor_limit, run_event_loop, settle_memory
from tokentach.serve.service import Service

_FREE_PORT: Final = "127.0.0.1:0"
_NOT_FOUND, _NOT_RUNNABLE = 127, 126  # as shells exit
_EXAMPLES: Final = """\b
Examples:
  tokentach run --provider openai -- python agent.py
  OPENAI_BASE_URL=http://localhost:8000/v1 tokentach run -- python agent.py
"""


@click.command(
    epilog=_EXAMPLES,
    short_help="Run a command through the proxy, and sum up its calls.",
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "--provider",
    "providers",
    metavar="NAME",
    multiple=True,
    help="Also point this route's variable at the proxy, such as openai or anthropic. May be repeated.",
)
@config_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(providers: tuple[str, ...], command: tuple[str, ...], **options: Any) -> None:
    """Run COMMAND behind a proxy of its own, and print a summary of its calls and tasks on standard error.

    Base URLs that are set in the environment lead through the proxy to the same servers. The command's input,
    output, signals and exit status are left alone. Unlike `serve`, this takes free ports and writes no
    request log, unless flags ask for them.
    """
    options |= {key: options[key] or _FREE_PORT for key in ("listen", "admin_listen")}
    config = config_from_options(**options)
    if config.settings.request_log == "-" and options["request_log"] is None:
        config = replace(config, settings=msgspec.structs.replace(config.settings, request_log="off"))
    urls = BaseUrls(config, os.environ, providers)
    for note in (*urls.notes, *config.otlp.warnings):
        click.echo(f"tokentach: {note}", err=True)

    max_files = descriptor_limit()

    async def main() -> None:
        log.setLevel(logging.WARNING)
        service = Service(urls.config, load_counter() if config.settings.tokenizer else None)
        records: list[Record] = []
        service.telemetry.sinks.append(lambda finished: records.append(finished.record))
        settle_memory()
        await service.start()
        proxy_url = config.traffic_url(service.address)
        try:
            status = await run_to_end(command, urls.environment(proxy_url), max_files)
        except OSError as error:
            click.echo(f"tokentach: cannot run {command[0]}: {error.strerror}", err=True)
            exit_as(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE)
        try:
            await service.stop()
            with suppress(OSError):  # as when nobody reads standard error any more
                _print_summary([record for record in records if record.operation != "other"])
        except Exception as error:
            click.echo(f"tokentach: no summary: {error}", err=True)
        finally:
            exit_as(status)

    run_event_loop(main)


def _print_summary(calls: list[Record]) -> None:
    if not calls:
        click.echo("tokentach: no call to a model came through. Is a base URL set in the code?", err=True)
        return
    with needing_libraries("run"):
        from tokentach.run.summary import write_summary

    write_summary(calls, sys.stderr)
    sys.stderr.flush()
