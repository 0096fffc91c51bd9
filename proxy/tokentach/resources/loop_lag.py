"""Measures how late the event loop runs, which is how late any timestamp can be.

A timer is set again and again. Bytes that arrive between two of its runs are read before the second run, or
just after it. So no timestamp is later than the time that the loop was held up in two intervals.

The shorter an interval, the less can hide in it, but waking a sleeping process costs as much as relaying a
chunk. So the timer runs often only while the process has work or is being disturbed. In a longer interval,
the kernel's account says for how much of it the loop can have been held up.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Final

from tokentach.resources.pauses import PauseAccount

_SHORTEST_INTERVAL_S: Final = 0.004  # a hold-up of this length is always assumed
_CALM_INTERVAL_S: Final = 0.05
_IDLE_INTERVAL_S: Final = 0.1
_HELD_PER_INTERVAL_S: Final = 0.002  # the interval is chosen so that about this much adds up in it
_WARY_FOR_S: Final = 5  # after a long pause, as the next one is then measured exactly
_TIMER_ERROR_S: Final = 0.002  # the loop's timers count in whole milliseconds
_LONG_PAUSE_S: Final = 0.02
_MAX_PEAKS: Final = 256
_MAX_DELAYS: Final = 256


class LagMonitor:
    """`on_probe` is given each run's lateness, and the time for which the timer was set."""

    resolution_s: Final = _SHORTEST_INTERVAL_S + _TIMER_ERROR_S

    def __init__(self, on_probe: Callable[[float, float], None]) -> None:
        self._on_probe = on_probe
        self._loop = asyncio.get_running_loop()
        self._account = PauseAccount()
        self._busy = self._began_busy = False  # now, and when the timer was set
        self._lost_s = self._last_delay = self._wary_until = 0.0
        # Each run's bound, for as long as no later one is higher. So times rise and bounds fall.
        self._peak_times: list[float] = []
        self._peaks: list[float] = []
        self._delays: deque[tuple[float, float, float]] = deque(maxlen=_MAX_DELAYS)  # from, until, bound
        self._interval = _IDLE_INTERVAL_S

    def start(self) -> None:
        self._account.open()
        self._probed_at = perf_counter()
        self._account.restart(self._probed_at)
        self._due = self._probed_at + self._interval
        self._timer = self._loop.call_later(self._interval, self._probe)

    def watch_closely(self, since: float) -> None:
        """`since` is a request's first timestamp. The process may already have been paused after it."""
        self._busy = True
        if self._interval > self.resolution_s or not self._began_busy:
            self._timer.cancel()
            self._due = min(self._due, max(since, self._probed_at))
            self._probe()

    def relax(self) -> None:
        """With no request in flight there is nothing to timestamp, and the process may sleep."""
        self._busy = False

    def lost_s(self) -> float:
        """The most time that the loop can have lost so far, a delay that is going on now included."""
        delay = self._ongoing_delay()
        return self._lost_s + delay if delay > _TIMER_ERROR_S else self._lost_s

    def earliest_now(self) -> float:
        """The earliest time at which an event that the loop is handling now can have happened.

        The loop reports a close one iteration after it reads it, and the timer may run in between.
        """
        return perf_counter() - self.worst_since(self._probed_at)

    def worst_since(self, since: float) -> float:
        """An upper bound on how late any one timestamp was taken, between then and now."""
        ongoing = _SHORTEST_INTERVAL_S + self._last_delay + self._ongoing_delay()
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
        self._account.close()

    def _ongoing_delay(self) -> float:
        now = perf_counter()
        is_short = min(now, self._due) - self._probed_at < self.resolution_s  # the account can add nothing
        return self._delay(now, now - self._probed_at if is_short else self._account.so_far(now))

    def _delay(self, now: float, held_s: float) -> float:
        """For how long the loop can have been held up since the last run, beyond what is always assumed."""
        lateness = max(now - self._due, 0)
        if not self._began_busy:
            held_s = 0  # the work of an idle proxy delays no timestamp
        if lateness > held_s + _LONG_PAUSE_S:
            # A pause that is in no account, as of a whole machine, may have begun when the timer was set.
            held_s = now - self._probed_at
        return max(lateness, held_s - _SHORTEST_INTERVAL_S)

    def _probe(self) -> None:
        now = perf_counter()
        lateness, waited = max(now - self._due, 0), min(now, self._due) - self._probed_at
        held_s = self._account.restart(now)
        delay = self._delay(now, held_s)
        if delay > _TIMER_ERROR_S:
            self._lost_s += delay + _SHORTEST_INTERVAL_S
        if delay > _LONG_PAUSE_S:
            self._wary_until = now + _WARY_FOR_S
        bound = _SHORTEST_INTERVAL_S + self._last_delay + delay
        self._add_peak(now, bound)
        if bound > self.resolution_s:
            self._delays.append((self._probed_at, now, bound))
        self._interval = self._next_interval(now, held_s, was_late=lateness > _TIMER_ERROR_S)
        self._last_delay, self._began_busy = delay, self._busy
        self._probed_at, self._due = now, now + self._interval
        self._timer = self._loop.call_later(self._interval, self._probe)
        self._on_probe(lateness, waited)

    def _next_interval(self, now: float, held_s: float, *, was_late: bool) -> float:
        if not self._busy:
            return _SHORTEST_INTERVAL_S if was_late else _IDLE_INTERVAL_S
        if now < self._wary_until:
            return _SHORTEST_INTERVAL_S
        fitting = (now - self._probed_at) * _HELD_PER_INTERVAL_S / held_s if held_s > 0 else _CALM_INTERVAL_S
        return max(min(fitting, 2 * self._interval, _CALM_INTERVAL_S), _SHORTEST_INTERVAL_S)

    def _add_peak(self, at: float, bound: float) -> None:
        times, peaks = self._peak_times, self._peaks
        while peaks and peaks[-1] <= bound:
            del peaks[-1], times[-1]
        if len(peaks) == _MAX_PEAKS:
            times[-1] = at  # the higher peak before it stands for this one too
        else:
            peaks.append(bound)
            times.append(at)
