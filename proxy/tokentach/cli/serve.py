"""`tokentach serve`"""

import asyncio
from typing import Any

import click

from tokentach import __version__
from tokentach.cli.banner import NO_VOCABULARY, describe_addresses, describe_routes
from tokentach.cli.options import config_from_options, config_options
from tokentach.diagnostics import log
from tokentach.observe.tokenizer import load_counter
from tokentach.runtime import run_until_signalled, settle_memory
from tokentach.service import Service


@click.command()
@config_options
def serve(**options: Any) -> None:
    """Run the proxy.

    Flags beat TOKENTACH_* variables, which beat the configuration file.
    """
    config = config_from_options(**options)

    async def main(stop: asyncio.Event) -> None:
        # Loading stalls every thread, so it is done before there is traffic.
        count_tokens = load_counter() if config.settings.tokenizer else None
        service = Service(config, count_tokens)
        settle_memory()
        await service.start()
        addresses = describe_addresses(config, service.address, service.admin_address)
        advice = f"\n{NO_VOCABULARY}\n" if config.settings.tokenizer and not count_tokens else ""
        log.info(
            "tokentach %s\n%s\n\n%s\n%s",
            __version__,
            addresses,
            describe_routes(config, service.address),
            advice,
        )
        await stop.wait()
        await service.stop()

    run_until_signalled(main)
