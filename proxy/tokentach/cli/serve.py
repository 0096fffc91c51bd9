"""`tokentach serve`"""

import asyncio
from functools import partial
from typing import Any

import click

from tokentach import __version__
from tokentach.cli.banner import NO_VOCABULARY, describe_addresses, describe_routes
from tokentach.cli.options import config_from_options, config_options
from tokentach.config.load import Config
from tokentach.diagnostics import log
from tokentach.observe.tokenizer import load_counter
from tokentach.serve.reload import Reloader, read_file
from tokentach.serve.runtime import on_hangup, run_until_signalled, settle_memory
from tokentach.serve.service import Service


@click.command()
@config_options
def serve(**options: Any) -> None:
    """Run the proxy.

    Flags beat TOKENTACH_* variables, which beat the configuration file. Routes, objectives and prices follow
    the file as it changes. SIGHUP reloads it at once, and reopens the request log.
    """
    file, load = options["file"], partial(config_from_options, **options)
    # A pipe, as in `--config <(...)`, can be read only once.
    content = read_file(file) if file and file.is_file() else None
    config = load()

    async def main(stop: asyncio.Event) -> None:
        # Loading stalls every thread, so it is done before there is traffic.
        count_tokens = load_counter() if config.settings.tokenizer else None
        service = Service(config, count_tokens)
        reloader = Reloader(config, file, load, service.reconfigure, service.telemetry.metrics.note_reload)

        def hang_up() -> None:
            service.telemetry.reopen_log()
            reloader.reload_now()

        on_hangup(hang_up)
        settle_memory()
        await service.start()
        following = asyncio.create_task(reloader.run(content)) if content is not None else None
        _announce(config, service, has_vocabulary=count_tokens is not None)
        await stop.wait()
        if following:
            following.cancel()
        await service.stop()

    run_until_signalled(main)


def _announce(config: Config, service: Service, *, has_vocabulary: bool) -> None:
    limits = f"{service.capacity.requests} requests in flight"
    if service.capacity.requests < config.settings.limits.max_in_flight:
        limits += f", to fit the limit of {service.descriptor_limit} file descriptors (`ulimit -n`)"
    if service.memory_limit:
        limits += f"; {service.memory_limit >> 20} MiB of memory"
    log.info(
        "tokentach %s\n%s\n  Limits   %s\n\n%s\n%s",
        __version__,
        describe_addresses(config, service.address, service.admin_address),
        limits,
        describe_routes(config, service.address),
        f"\n{NO_VOCABULARY}\n" if config.settings.tokenizer and not has_vocabulary else "",
    )
