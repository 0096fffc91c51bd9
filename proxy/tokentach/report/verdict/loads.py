"""The measures of load that slowness is tested against."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Requests, known
from tokentach.report.analysis.load import Arrivals, Unit
from tokentach.report.analysis.windows import Windows, concurrency

_UNITS: Final = ("requests", "tokens")
_LEAST_RANGE: Final = 1.2
_SAME_PATTERN: Final = 0.05  # the standard deviation of the log of two loads' ratio
_LASTS_INTO_NEXT: Final = 0.2  # of a window
_LONGEST_HANDOVER_S: Final = 0.1
_STEADY: Final = 0.2  # variance over mean of the number under way; callers who come at random make it 1


@dataclass(frozen=True)
class Load:
    name: str  # such as `route_tokens`, `model_requests` or `backlog`
    by_window: Floats
    count: Floats  # of the requests behind each value

    def varies(self, windows: Ints) -> bool:
        values = self.by_window[windows]
        return len(values) >= 2 and bool(values.max() >= _LEAST_RANGE * values.min())

    def varies_beyond_chance(self, windows: Ints) -> bool:
        """Fisher's dispersion test. Counts differ even at a constant rate, and their highest is no peak."""
        values = self.by_window[windows]
        dispersion = values.var(ddof=1) / values.mean() ** 2 * self.count[windows].mean()
        return self.name == "workers" or bool(dispersion > 1 + 4 * math.sqrt(2 / (len(values) - 1)))


def loads_of(
    scope: str, arrivals: Arrivals, windows: Windows, earlier: list[Load], units: Sequence[Unit] = _UNITS
) -> list[Load]:
    """`earlier`, followed by the load in each unit, unless it follows an earlier load closely."""
    loads = list(earlier)
    for unit in units:
        total = np.maximum(windows.at_full_length(arrivals.by_window(unit, windows)), 1)
        if not any(np.std(np.log(total / load.by_window)) < _SAME_PATTERN for load in loads):
            loads.append(Load(f"{scope}_{unit}", total, total / arrivals.effective_size(unit)))
    return loads


def route_loads(route: Requests, arrivals: Arrivals, windows: Windows) -> list[Load]:
    loads = loads_of("route", arrivals, windows, [])
    started = loads[0].by_window
    if np.mean(route["duration_s"] > _LASTS_INTO_NEXT * windows.seconds) > 0.1:
        loads.append(Load("recent_requests", _with_window_before(started, windows), started))
    if _sent_by_workers(route, windows):
        loads.append(Load("workers", np.fmax(concurrency(route, windows), 1), started))
    return loads


def backlogs_of(arrivals: Arrivals, windows: Windows) -> Iterator[Load]:
    """The mean token load that a request finds queued."""
    first, last = np.searchsorted(arrivals.time, [windows.start, windows.start + windows.seconds])
    count, size = np.maximum(last - first, 1.0), arrivals.effective_size("tokens")
    for backlog in arrivals.backlogs("tokens", windows.seconds):
        queued = np.append(0, backlog.cumsum())
        yield Load("backlog", (queued[last] - queued[first]) / count + size, count)


def _with_window_before(load: Floats, windows: Windows) -> Floats:
    """In short windows, requests meet the backlog of the window before, so slowness trails the peak."""
    before = np.where(np.diff(windows.start) < 1.5 * windows.seconds, load[:-1], 0)
    mean: Floats = (load + np.append(load[0], before)) / 2
    return mean


def _sent_by_workers(route: Requests, windows: Windows) -> bool:
    """Whether requests start the moment others end, as a load tester's do.

    Elsewhere the number in flight rises by itself when a provider slows, so it is no evidence. Here the
    caller sets it, and it is the only sign of load: a saturated server lets no more requests start.
    An agent's calls follow each other too, but agents come and go, and pile up when the provider is slow.
    """
    ends = np.sort(known(route["time"] + route["duration_s"]))
    if not len(ends):
        return False
    window = windows.of(route)
    counts = np.bincount(window)
    # So short that one start in five, at most, falls inside it by chance.
    handover = np.minimum(0.15 * windows.covered_seconds / counts, _LONGEST_HANDOVER_S)[window]
    ended_before = np.searchsorted(ends, route["time"] - handover)
    ended = np.searchsorted(ends, route["time"] + handover / 4)
    following = np.bincount(window, ended > ended_before)
    if np.mean(following / counts > 0.6) <= 0.7:
        return False

    starts = np.sort(route["time"][~np.isnan(route["duration_s"])])
    others = np.maximum(np.searchsorted(starts, route["time"]) - ended, 0)
    mean, most = np.bincount(window, others) / counts, np.zeros(len(counts), np.int64)
    np.maximum.at(most, window, others)
    steady = np.bincount(window, (others - mean[window]) ** 2) / counts <= _STEADY * mean
    # While a tester adds workers, hardly more requests start afresh than there are workers.
    few_join = counts - following <= most + 1
    return bool(np.mean(steady | few_join) > 0.5)
