"""python -m benchmarks.accuracy [speed] [estimator]"""

import sys

import click

from benchmarks.accuracy import estimator, speed
from tests.support.programs import Unavailable

PARTS = {"speed": speed.main, "estimator": estimator.main}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    """Prints Markdown tables, and exits with 1 if a target is missed."""
    try:
        misses = [miss for part in parts or PARTS for miss in PARTS[part]()]
    except Unavailable as error:
        raise click.ClickException(str(error)) from None
    for miss in misses:
        print(f"Missed: {miss}")
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
