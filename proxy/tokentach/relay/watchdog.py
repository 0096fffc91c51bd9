"""A limit on silence that costs nothing per read."""

import asyncio
from collections.abc import Callable
from time import perf_counter


class Watchdog:
    """Looks at the time of the last progress only when the limit could have been reached."""

    def __init__(
        self, seconds: float, last_progress: Callable[[], float], on_silence: Callable[[], None]
    ) -> None:
        self._seconds = seconds
        # Only the timer holds the callbacks, so a stopped watchdog keeps nothing alive.
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check, last_progress, on_silence)

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self, last_progress: Callable[[], float], on_silence: Callable[[], None]) -> None:
        left = last_progress() + self._seconds - perf_counter()
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(
                left + 0.001, self._check, last_progress, on_silence
            )
        else:
            on_silence()
