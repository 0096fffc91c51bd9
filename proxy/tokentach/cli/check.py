"""`tokentach check`"""

from typing import Any

import click

from tokentach import vocabulary
from tokentach.cli.banner import NO_VOCABULARY, describe_addresses, describe_routes
from tokentach.cli.options import config_from_options, config_options


@click.command()
@config_options
def check(**options: Any) -> None:
    """Validate the configuration and list the routes. Connects to nothing."""
    config = config_from_options(**options)
    addresses = describe_addresses(config, config.listen, config.admin_listen)
    click.echo(f"The configuration is valid.\n{addresses}\n\n{describe_routes(config, config.listen)}")
    if config.settings.tokenizer and not vocabulary.is_cached():
        click.echo(f"\n{NO_VOCABULARY}", err=True)
