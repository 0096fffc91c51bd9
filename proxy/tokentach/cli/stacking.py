"""Lets several commands take the same flags."""

from collections.abc import Callable
from functools import reduce

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def stacked(*flags: Decorator) -> Decorator:
    """One decorator that does what these do when they are written above each other."""
    return lambda command: reduce(lambda decorated, flag: flag(decorated), reversed(flags), command)
