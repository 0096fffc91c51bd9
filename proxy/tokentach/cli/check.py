"""`tokentach check`"""

from typing import Any

import click

from tokentach.cli.banner import NO_VOCABULARY, describe_addresses, describe_routes
from tokentach.cli.options import config_from_options, config_options
from tokentach.observe import vocabulary


@click.command()
@config_options
def check(**options: Any) -> None:
    """Validate the configuration and list the routes. Connects to nothing."""
    config = config_from_options(**options)
    addresses = describe_addresses(config, config.listen, config.admin_listen)
    click.echo(f"The configuration is valid.\n{addresses}\n\n{describe_routes(config, config.listen)}")
    for route in config.routes.values():
        if route.settings.request_usage:
            click.echo(
                f"\nThe route {route.name} changes requests: `request_usage` adds "
                "stream_options.include_usage to each chat stream that does not set it."
            )
        if route.problem:
            click.echo(f"\n{route.problem} Here, its requests would get 502.", err=True)
    if config.settings.tokenizer and not vocabulary.is_cached():
        click.echo(f"\n{NO_VOCABULARY}", err=True)
