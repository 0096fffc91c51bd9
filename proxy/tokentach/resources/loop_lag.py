"""Measures how late the event loop runs, which is how late any timestamp can be.

A timer is set again and again. Bytes that arrive between two of its runs are read before the second run, or
just after it. So no timestamp is later than two intervals' lateness plus one interval.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Final

_BUSY_INTERVAL_S: Final = 0.004
_IDLE_INTERVAL_S: Final = 0.1
_TIMER_ERROR_S: Final = 0.002  # the loop's timers count in whole milliseconds
_LONG_PAUSE_S: Final = 0.02
_MAX_PEAKS: Final = 256
_MAX_DELAYS: Final = 256


class LagMonitor:
    """`on_probe` is given each run's lateness, and the time for which the timer was set."""

    resolution_s: Final = _BUSY_INTERVAL_S + _TIMER_ERROR_S

    def __init__(self, on_probe: Callable[[float, float], None]) -> None:
        self._on_probe = on_probe
        self._loop = asyncio.get_running_loop()
        self._busy = False
        self._lost_s = self._last_lateness = 0.0
        # Each run's bound, for as long as no later one is higher. So times rise and bounds fall.
        self._peak_times: list[float] = []
        self._peaks: list[float] = []
        self._delays: deque[tuple[float, float, float]] = deque(maxlen=_MAX_DELAYS)  # from, until, bound
        self._interval = _IDLE_INTERVAL_S

    def start(self) -> None:
        self._probed_at = perf_counter()
        self._due = self._probed_at + self._interval
        self._timer = self._loop.call_later(self._interval, self._probe)

    def watch_closely(self, since: float) -> None:
        """`since` is a request's first timestamp. The process may already have been paused after it."""
        self._busy = True
        if self._interval == _IDLE_INTERVAL_S:
            self._timer.cancel()
            self._due = min(self._due, max(since, self._probed_at))
            self._probe()

    def relax(self) -> None:
        """With no request in flight there is nothing to timestamp, and the process may sleep."""
        self._busy = False

    def lost_s(self) -> float:
        """The most time that the loop can have lost so far, a delay that is going on now included."""
        lateness = perf_counter() - self._due
        return self._lost_s + lateness if lateness > _TIMER_ERROR_S else self._lost_s

    def earliest_now(self) -> float:
        """The earliest time at which an event that the loop is handling now can have happened.

        The loop reports a closed connection one turn after it reads that, and the timer may run in between.
        """
        return perf_counter() - self.worst_since(self._probed_at)

    def worst_since(self, since: float) -> float:
        """An upper bound on how late any one timestamp was taken, between then and now."""
        ongoing = _BUSY_INTERVAL_S + self._last_lateness + max(perf_counter() - self._due, 0)
        index = bisect_left(self._peak_times, since)
        return max(self._peaks[index], ongoing) if index < len(self._peaks) else ongoing

    def worst_between(self, since: float, until: float) -> float:
        """The same for a span that has passed, where the delays since then are still remembered."""
        delays = self._delays
        if until > self._probed_at or (len(delays) == _MAX_DELAYS and delays[0][1] >= since):
            return self.worst_since(since)
        touching = (bound for began, ended, bound in delays if began <= until and ended >= since)
        return min(max(touching, default=self.resolution_s), self.worst_since(since))

    def stop(self) -> None:
        self._timer.cancel()

    def _probe(self) -> None:
        now = perf_counter()
        lateness, waited = max(now - self._due, 0), min(now, self._due) - self._probed_at
        was_late = lateness > _TIMER_ERROR_S
        if was_late:
            self._lost_s += lateness + _BUSY_INTERVAL_S  # it may have begun as soon as the timer was set
        # A pause of an idle proxy may have begun at any time since the last run.
        delay = lateness + (waited - _BUSY_INTERVAL_S if lateness > _LONG_PAUSE_S else 0)
        bound = _BUSY_INTERVAL_S + self._last_lateness + delay
        self._add_peak(now, bound)
        if bound > self.resolution_s:
            self._delays.append((self._probed_at, now, bound))
        self._last_lateness, self._probed_at = delay, now
        self._interval = _BUSY_INTERVAL_S if self._busy or was_late else _IDLE_INTERVAL_S
        self._due = now + self._interval
        self._timer = self._loop.call_later(self._interval, self._probe)
        self._on_probe(lateness, waited)

    def _add_peak(self, at: float, bound: float) -> None:
        times, peaks = self._peak_times, self._peaks
        while peaks and peaks[-1] <= bound:
            del peaks[-1], times[-1]
        if len(peaks) == _MAX_PEAKS:
            times[-1] = at  # the higher peak before it stands for this one too
        else:
            peaks.append(bound)
            times.append(at)
