"""Whose load is it? A natural experiment: within ten minutes, our arrivals bunch by chance.

Only a server that we are filling slows down after those bunches. Each request's slowness is regressed on the
load that arrived just before it, with a level and a linear trend for each block. Later arrivals are left out,
because an agent sends its next call sooner when this one is fast. The standard error comes from a
circular-shift permutation test within blocks, which allows for autocorrelation.

A failure can end a task, and with it the arrivals that would have followed. That lowers the block's level,
so the load before a failure looks high. Failures are therefore also tested with a trend of past arrivals
alone, which has less power but no such bias.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Requests, known
from tokentach.report.analysis.load import Arrivals, block_seconds
from tokentach.report.analysis.windows import Windows, first_attempts
from tokentach.report.verdict.levels import Measure, Series

_FEWEST_IN_BLOCK: Final = 5
_HORIZONS: Final = (1, 4)  # in median durations
_CONFIRMING_Z: Final = 3
_SHIFTS: Final = np.linspace(0.15, 0.85, 8)  # as shares of a block's requests


@dataclass(frozen=True)
class Response:
    """The rise in log slowness when the load of the last `horizon_s` rises by the heaviest window's rate.

    A queue that never empties remembers everything, and a bunch adds little to the logarithm of its long
    wait. So one response has no horizon. Its slope is in seconds of wait for each second's worth of that
    rate, which at a full server is its utilisation, and elsewhere is near 0.
    """

    measure: Measure
    arrivals: Arrivals
    horizon_s: float | None
    slope: float
    error: float
    bunch_size: float  # from the 10th percentile of that load to the 90th, as a multiplier of the slope

    @property
    def z(self) -> float:
        return self.slope / self.error


class _Blocks:
    """Requests in order of time, and the arithmetic within their blocks."""

    def __init__(self, time: Floats, block: Ints) -> None:
        _, self._firsts, self._block, counts = np.unique(block, True, True, True)
        self.first, self._size = self._firsts[self._block], counts[self._block]
        self._time, self._elapsed = time, time - time[0] - self.mean(time - time[0])
        position = np.arange(len(time)) - self.first
        shifts = (np.ceil(shift * (self._size - 1)).astype(int) for shift in _SHIFTS)
        self._shifted = [self.first + (position + shift) % self._size for shift in shifts]

    def mean(self, values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values, self._firsts)[self._block] / self._size)

    def detrended(self, values: Floats) -> Floats:
        trend = self.mean(values * self._elapsed) / (self.mean(self._elapsed**2) + 1e-9)
        return np.asarray(values - self.mean(values) - trend * self._elapsed)

    def previous(self, values: Floats) -> Floats:
        return values[np.maximum(np.arange(len(values)) - 1, self.first)]

    def less_later(self, values: Floats, seconds: float) -> Floats:
        """Forward deviations: each value less the mean from it onward, which no earlier event can reach."""
        running, first = np.append(0, values.cumsum()), np.arange(len(values))
        end = np.searchsorted(self._time, self._time + seconds)
        return np.asarray(values - (running[end] - running[first]) / (end - first))

    def regress(self, outcome: Floats, load: Floats) -> tuple[float, float] | None:
        """The slope and its standard error."""
        sums = (np.add.reduceat(load * outcome[rows], self._firsts) for rows in self._shifted)
        by_chance = np.sqrt(np.mean([each @ each for each in sums]))
        spread = float(load @ load)
        return (float(load @ outcome) / spread, float(by_chance) / spread) if by_chance > 1e-9 else None


def responses(series: Series, model: Requests, arrivals: Arrivals, windows: Windows) -> Iterator[Response]:
    block_s, time = block_seconds(windows.seconds), model["time"][series.rows]
    block = np.unique((time - windows.start[0]) // block_s, return_inverse=True)[1]
    # A retry follows its own failed attempt, which would look like a bunch.
    kept = first_attempts(model)[series.rows]
    kept &= np.bincount(block, kept)[block] >= _FEWEST_IN_BLOCK
    if not kept.any() or len(arrivals) < 2:
        return
    time, blocks = time[kept], _Blocks(time[kept], block[kept])
    slowness, until = blocks.detrended(series.by_request[kept]), np.searchsorted(arrivals.time, time)
    durations = known(model["reply_s"])
    usual_s = max(float(np.median(durations)) if len(durations) else 0, arrivals.median_gap_s, 0.01)

    for unit in ("tokens", "requests"):
        # Load is counted in the seconds that it takes to arrive in the heaviest window.
        scale = windows.seconds / max(arrivals.by_window(unit, windows).max(), 1)
        for horizon_s in sorted({min(times * usual_s, block_s / 4) for times in _HORIZONS}):
            recent = arrivals.total(unit, time - horizon_s, horizon_s) * scale / horizon_s
            load = blocks.detrended(recent)
            # Evenly spaced arrivals make no experiment.
            if (size := _spread(load)) <= 0.01 or not (fit := blocks.regress(slowness, load)):
                continue
            if series.measure == "unserved":
                starts = (time - horizon_s - back * block_s for back in (1, 2))
                last, before = (arrivals.total(unit, each, block_s) * scale / block_s for each in starts)
                surprise = (recent - 1.5 * last + 0.5 * before) * (time > arrivals.time[0] + 2 * block_s)
                again = blocks.regress(blocks.less_later(series.by_request[kept], block_s), surprise)
                if again and again[0] / again[1] < _CONFIRMING_Z:
                    fit = min(fit, again, key=lambda each: abs(each[0]) / each[1])
            yield Response(series.measure, arrivals, horizon_s, *fit, size)
        if column := {"ttft": "ttft_s", "duration": "reply_s"}.get(series.measure):
            wait = blocks.mean(model[column][series.rows[kept]])
            running, long_wait = arrivals.running_total(unit), wait >= np.median(wait)
            load = blocks.detrended((running[until] - running[until[blocks.first]]) * scale) * long_wait
            # Cochrane and Orcutt's transformation: a queue's wait is close to a random walk.
            shared = blocks.mean(slowness * blocks.previous(slowness))
            memory = np.clip(shared / (blocks.mean(slowness**2) + 1e-9), 0, 1)
            outcome, news = (each - memory * blocks.previous(each) for each in (slowness * wait, load))
            if _spread(load) > 0.1 * arrivals.median_gap_s and (fit := blocks.regress(outcome, news)):
                size = _spread(load) / float(np.quantile(wait, 0.75))
                yield Response(series.measure, arrivals, None, *fit, size)


def _spread(values: Floats) -> float:
    return float(np.ptp(np.quantile(values, [0.1, 0.9])))
