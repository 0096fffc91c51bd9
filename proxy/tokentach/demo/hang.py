"""When the simulated provider hangs."""

import asyncio
from time import perf_counter
from typing import Final

# Long enough to show in several scrapes.
LASTS_S: Final = 100
_EVERY_S: Final = 30 * 60


class Hang:
    def __init__(self, first_after_s: float) -> None:
        self._first_at = perf_counter() + first_after_s
        # Set when the demo stops, so that it need not wait for the requests that hang.
        self.released = asyncio.Event()

    @property
    def active(self) -> bool:
        since_first = perf_counter() - self._first_at
        return since_first >= 0 and since_first % _EVERY_S < LASTS_S
