"""The kernel's account of the time in which the event loop could not have answered a socket at once."""

import os
import signal
from contextlib import suppress
from time import perf_counter, process_time


class PauseAccount:
    """Adds up computing, waiting for a core or for a CPU limit's next period, and being stopped.

    The computing is that of all threads, as any of them may hold the interpreter's lock.
    """

    def __init__(self) -> None:
        self._schedstat: int | None = None
        self._counted_at_start = self._started_at = self._continued_at = 0.0

    def open(self) -> None:
        """Called on the event loop's thread. Only Linux keeps this account."""
        with suppress(OSError):
            self._schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            signal.signal(signal.SIGCONT, self._on_continued)
            signal.siginterrupt(signal.SIGCONT, False)

    def close(self) -> None:
        if self._schedstat is not None:
            os.close(self._schedstat)
            self._schedstat = None

    def so_far(self, now: float) -> float:
        """An upper bound, since the last `restart`."""
        return self._bound(now, self._counted_s())

    def restart(self, now: float) -> float:
        """Returns what `so_far` would have."""
        bound = self._bound(now, counted := self._counted_s())
        self._started_at, self._counted_at_start = now, counted or 0
        return bound

    def _bound(self, now: float, counted: float | None) -> float:
        elapsed = now - self._started_at
        if counted is None:
            return elapsed
        # A stop is known only by its end.
        stopped = max(self._continued_at - self._started_at, 0)
        return min(counted - self._counted_at_start + stopped, elapsed)

    def _counted_s(self) -> float | None:
        if self._schedstat is None:
            return None
        _, waiting_ns, turns = os.pread(self._schedstat, 64, 0).split()
        return None if turns == b"0" else process_time() + int(waiting_ns) / 1e9  # all zeros if it is off

    def _on_continued(self, number: int, frame: object) -> None:
        self._continued_at = perf_counter()
