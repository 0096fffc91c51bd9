"""Cuts a route's traffic into clock hours, measures the load in each, and picks the two to compare."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask, Requests
from tokentach.report.options import Options

# Silence at a window's edge is chance up to this many mean gaps between requests (one time in a thousand),
# or up to this share of the window. Anything longer means that the log began or ended there.
_CHANCE_GAPS: Final = 7
_CHANCE_SHARE: Final = 0.05


@dataclass(frozen=True)
class Windows:
    """The windows in which a route saw requests, in order."""

    seconds: float
    start: Floats
    covered_seconds: Floats
    started: Ints  # the load: generation requests of every model, retries left out

    def __len__(self) -> int:
        return len(self.start)

    @property
    def whole(self) -> Mask:
        return self.covered_seconds >= self.seconds

    @property
    def mostly_covered(self) -> Mask:
        return self.covered_seconds >= self.seconds / 2

    def of(self, requests: Requests) -> Ints:
        """The window in which each request started."""
        return np.searchsorted(self.start, requests["time"], side="right") - 1

    def count(self, requests: Requests, chosen: Mask) -> Ints:
        return np.bincount(self.of(requests)[chosen], minlength=len(self))

    def at_full_length(self, counts: Ints | Floats) -> Floats:
        """What a count would have come to had the log covered all of each window."""
        return counts * self.seconds / self.covered_seconds

    def rate(self, amount: Floats, begin: Floats, end: Floats) -> Floats:
        """Per second in each window, with each amount spread evenly from its `begin` to its `end`."""
        present = ~np.isnan(amount)
        begin = begin[present] - self.start[0]
        end = np.maximum(end[present] - self.start[0], begin + 0.01)
        pace = amount[present] / (end - begin)

        def total_before(edges: Floats) -> Floats:
            total = np.zeros(len(edges))
            for moment, change in ((begin, pace), (end, -pace)):
                edge = np.searchsorted(edges, moment)
                slope = np.bincount(edge, change, len(edges) + 1)[:-1].cumsum()
                total += slope * edges - np.bincount(edge, change * moment, len(edges) + 1)[:-1].cumsum()
            return total

        opens = self.start - self.start[0]
        inside = total_before(opens + self.seconds) - total_before(opens)
        return np.maximum(inside.round(3), 0) / self.covered_seconds


def first_attempts(requests: Requests) -> Mask:
    return requests.where(lambda kind: not kind.retry)


def cut_into_windows(route: Requests, options: Options) -> Windows:
    seconds = options.window_seconds
    time = np.sort(route["time"])
    offset = (datetime.fromtimestamp(time[-1], options.timezone).utcoffset() or timedelta()).total_seconds()
    number = np.floor((time + offset) / seconds)
    first = np.flatnonzero(np.diff(number, prepend=-np.inf))
    count = np.diff(first, append=len(time))
    start = number[first] * seconds - offset
    end = start + seconds
    earliest, latest = time[first], time[first + count - 1]

    # A log also stops and starts in the middle, as when files from two days are read together.
    # A lone window between empty ones is a burst of traffic, though, and no edge of a log.
    apart = np.diff(number[first]) > 1
    empty_before, empty_after = np.append(True, apart), np.append(apart, True)
    opens_log, closes_log = empty_before & ~empty_after, empty_after & ~empty_before
    lone = empty_before & empty_after
    in_bursts = lone.sum() >= 2  # as with a nightly job, whose first and last runs are as whole as the others
    opens_log[0], closes_log[-1] = ~(in_bursts & lone[0]), ~(in_bursts & lone[-1])

    mean_gap = (latest - earliest) / np.maximum(count - 1, 1)
    by_chance = np.clip(_CHANCE_GAPS * mean_gap, _CHANCE_SHARE * seconds, seconds / 3)
    since = np.where(opens_log & (earliest - start > by_chance), earliest, start).clip(min=options.since)
    until = np.where(closes_log & (end - latest > by_chance), latest, end).clip(max=options.until)
    covered = np.maximum(until - since, min(1, seconds / 10))

    if route.load is None:
        attempted = np.searchsorted(start, route["time"][first_attempts(route)], side="right") - 1
        return Windows(seconds, start, covered, np.bincount(attempted, minlength=len(start)))
    bins = route.bins()
    opened, closed = np.append(0, bins["requests"].cumsum())[np.searchsorted(bins["second"], [start, end])]
    return Windows(seconds, start, covered, (closed - opened).astype(np.int64))


def busiest(windows: Windows, among: Mask) -> int | None:
    return _lowest(-windows.started, among)


def quietest(windows: Windows, among: Mask) -> int | None:
    return _lowest(windows.started, among & windows.whole)


def highest(values: Floats, among: Mask) -> int | None:
    return _lowest(-values, among & ~np.isnan(values))


def _lowest(values: Ints | Floats, among: Mask) -> int | None:
    """A tie goes to the latest window, as on the dashboards."""
    latest_first = np.flatnonzero(among)[::-1]
    return int(latest_first[values[latest_first].argmin()]) if len(latest_first) else None


def throughput(requests: Requests, windows: Windows) -> Floats:
    """Output tokens a second, counted when they were generated: in overload, that is long after the start."""
    begin = requests["time"] + np.nan_to_num(requests["ttft_s"])
    end = requests["time"] + np.nan_to_num(requests["duration_s"])
    rate = windows.rate(requests["output_tokens"] * requests.weights, begin, end)
    return np.where(windows.count(requests, ~np.isnan(requests["output_tokens"])) > 0, rate, np.nan)


def concurrency(requests: Requests, windows: Windows) -> Floats:
    """The mean number of requests under way, over all pods."""
    duration = requests["duration_s"]
    rate = windows.rate(duration * requests.weights, requests["time"], requests["time"] + duration)
    return np.where(windows.count(requests, ~np.isnan(duration)) > 0, rate, np.nan)
