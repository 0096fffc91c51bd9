"""`tokentach demo`"""

import asyncio
import os
from contextlib import suppress

import click
from aiohttp import web

from tokentach.cli.banner import describe_addresses
from tokentach.cli.options import as_flags, listen_options
from tokentach.config.load import Config, load_config
from tokentach.demo.display import show
from tokentach.demo.hang import LASTS_S, Hang
from tokentach.demo.provider import SimulatedProvider
from tokentach.demo.traffic import FEATURE_HEADER, Traffic
from tokentach.serve.runtime import run_until_signalled
from tokentach.serve.service import Service

_SECONDS = click.FloatRange(min=0, min_open=True)
# Not the variables for routes or an egress proxy: the demo's traffic must never leave the machine.
_FOLLOWED = ("OTEL_", "TOKENTACH_LISTEN", "TOKENTACH_ADMIN_LISTEN", "TOKENTACH_INSTANCE")


@click.command()
@listen_options
@click.option(
    "--request-log", metavar="PATH|-|off", default="off", show_default=True, help="Where records go."
)
@click.option(
    "--duration", type=_SECONDS, metavar="SECONDS", help="Stop after this long.  [default: at Ctrl-C]"
)
@click.option(
    "--cycle",
    type=_SECONDS,
    metavar="SECONDS",
    default=60,
    show_default=True,
    help="From quiet to busy and back.",
)
@click.option(
    "--hang-after",
    type=_SECONDS,
    metavar="SECONDS",
    default=90,
    show_default=True,
    help=f"When the provider first hangs. It does so for {LASTS_S} s every half hour.",
)
def demo(duration: float | None, cycle: float, hang_after: float, **options: str | None) -> None:
    """Watch the proxy measure a simulated provider. Needs no key or network."""

    async def main(stop: asyncio.Event) -> None:
        hang = Hang(hang_after)
        simulated = web.Server(SimulatedProvider(hang).handle, handler_cancellation=True, access_log=None)
        provider = await asyncio.get_running_loop().create_server(simulated, "127.0.0.1", 0)
        config = _config(provider.sockets[0].getsockname()[1], options)
        service = Service(config, count_tokens=None)
        await service.start()
        records_on_stdout = config.settings.request_log == "-"
        click.echo(
            "tokentach demo: the proxy is real; the provider and the traffic are simulated.\n"
            f"{describe_addresses(config, service.address, service.admin_address)}\n"
            "As the load rises, each request slows down while the total throughput grows.\n"
            "One caller is an agent whose cache breaks. `tokentach tasks` shows that from a --request-log.\n"
            f"After {hang_after:g} s the provider hangs for a while. Ctrl-C stops.",
            err=records_on_stdout,
        )
        traffic = Traffic(f"{service.address.url()}/demo", cycle, hang)
        tasks = [
            asyncio.create_task(job)
            for job in (traffic.run(), show(service, traffic, to_stderr=records_on_stdout))
        ]
        for task in tasks:
            task.add_done_callback(lambda _: stop.set())  # as when the table's reader has gone
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), duration)
        for task in tasks:
            task.cancel()
        hang.released.set()
        await service.stop()
        await asyncio.gather(*tasks, return_exceptions=True)
        provider.close()

    run_until_signalled(main)


def _config(provider_port: int, options: dict[str, str | None]) -> Config:
    route = {
        "upstream": f"http://127.0.0.1:{provider_port}",
        "provider": "simulated",
        "conditions": {"simulated": "true"},
    }
    prices = {
        "sim-small": {"input": "0.15", "output": "0.6", "cache_read": "0.015"},
        "sim-large": {"input": "2", "output": "8", "cache_read": "0.2"},
    }
    fixed = {
        "builtin_routes": "false",
        "routes": {"demo": route},
        "prices": prices,
        "labels": {"feature": {"header": FEATURE_HEADER}},
    }
    environment = {name: value for name, value in os.environ.items() if name.startswith(_FOLLOWED)}
    return load_config(
        None, environment, [*(((key,), value, "demo") for key, value in fixed.items()), *as_flags(options)]
    )
