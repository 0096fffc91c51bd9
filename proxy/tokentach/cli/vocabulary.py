"""`tokentach vocabulary`"""

from typing import BinaryIO

import click

from tokentach.observe.vocabulary import URL, cache_path, download, is_cached, store


@click.command()
@click.option(
    "--from", "source", type=click.File("rb"), help="Take it from this file instead of downloading it."
)
def vocabulary(source: BinaryIO | None) -> None:
    """Cache the vocabulary for estimating token counts.

    This is tiktoken's o200k_base. It is kept in $TIKTOKEN_CACHE_DIR, or else in ~/.cache/tokentach.
    """
    if source:
        store(source.read(), source.name)
    elif not is_cached():
        store(download(), URL)
    click.echo(f"The vocabulary is cached at {cache_path()}", err=True)
