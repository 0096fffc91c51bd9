"""The work that was asked of a server: who arrived when, and with how many tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final, Literal

import numpy as np

from tokentach.busy_hour import OUTPUT_TOKEN_WEIGHT
from tokentach.records.table import Floats, Ints, Mask, Requests
from tokentach.report.analysis.windows import Windows, first_attempts

Unit = Literal["requests", "tokens", "prompt", "output", "cached"]  # `tokens` is the token load

_BLOCK_S: Final = 600
_ALMOST_A_SECOND: Final = 0.9995  # after every time in that second, since a log has whole milliseconds
_SERVER_SPEEDS: Final = (0.6, 0.9, 1.3)  # as shares of the heaviest window's load
_FEWEST_HOURS_FOR_SCHEDULE: Final = 4


def block_seconds(window_seconds: float) -> float:
    """A block is ten minutes, or a whole window if that is shorter. Blocks never straddle windows."""
    return window_seconds / max(round(window_seconds / _BLOCK_S), 1)


@dataclass(frozen=True)
class Arrivals:
    """First attempts, in order of time. Retries are left out, because slowness causes them.

    An entry is one request. For a log that was sampled it is all the requests of `bin_s`, and stands at the
    end of that time. The sample then says how large single requests are.
    """

    time: Floats
    count: Floats
    prompt: Floats  # tokens that were not cached
    output: Floats
    cached: Floats
    bin_s: int = 0
    sample: "Arrivals | None" = None
    _running: dict[Unit, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, requests: Requests) -> "Arrivals":
        if requests.load is None:
            rows = np.flatnonzero(first_attempts(requests))
            rows = rows[np.argsort(requests["time"][rows], kind="stable")]
            time, count = requests["time"][rows], np.broadcast_to(1.0, len(rows))
            sizes = (each[rows] for each in requests.sizes())
            prompt, cached, output = (_filled(each, ~np.isnan(each), count, time) for each in sizes)
            return cls(time, count, prompt, output, cached)
        bins = requests.bins()
        time, count = bins["second"] + _ALMOST_A_SECOND, bins["requests"].copy()
        prompt, output, cached = (
            _filled(bins[name], bins[known], count, time)
            for name, known in (("prompt", "sized"), ("output", "answered"), ("cached", "sized"))
        )
        sample = cls.of(replace(requests.evenly(), load=None))
        return cls(time, count, prompt, output, cached, requests.load.width_s, sample)

    @classmethod
    def merged(cls, parts: Sequence["Arrivals"]) -> "Arrivals":
        order = np.argsort(np.concatenate([part.time for part in parts]), kind="stable")
        columns = zip(
            *((each.time, each.count, each.prompt, each.output, each.cached) for each in parts), strict=True
        )
        time, count, prompt, output, cached = (np.concatenate(column)[order] for column in columns)
        largest = max(parts, key=lambda part: part.count.sum())
        return cls(time, count, prompt, output, cached, largest.bin_s, largest.sample)

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def has_sizes(self) -> bool:
        return bool(self.prompt.any() or self.output.any())

    @cached_property
    def median_gap_s(self) -> float:
        return max(float(np.median(np.diff(self.time))) if len(self) > 1 else 0, self.bin_s)

    def effective_size(self, unit: Unit) -> float:
        """A sum of these amounts varies as much as a count of requests of this size would (Kish)."""
        load = (self.sample or self).amounts(unit)
        return float(load @ load / load.sum()) if load.any() else 1

    def amounts(self, unit: Unit) -> Floats:
        """Of each entry. In a log without sizes, every request has a token load of 1."""
        if unit == "requests" or not self.has_sizes:
            return self.count
        if unit == "tokens":
            return self.prompt + OUTPUT_TOKEN_WEIGHT * self.output
        return {"prompt": self.prompt, "output": self.output, "cached": self.cached}[unit]

    def running_total(self, unit: Unit) -> Floats:
        """Before each request, and after the last. It is kept, because every model on a route asks for it."""
        if unit not in self._running:
            self._running[unit] = np.append(0, self.amounts(unit).cumsum())
        return self._running[unit]

    def total(self, unit: Unit, start: Floats, seconds: float) -> Floats:
        """Of what arrived in the `seconds` after each start."""
        if not self.bin_s:
            first, last = np.searchsorted(self.time, [start, start + seconds])
            return np.asarray(self.running_total(unit)[last] - self.running_total(unit)[first])
        first, last = self.position(start + seconds, seconds), self.position(start + seconds)
        amount = self.running_total(unit)[last] - self.running_total(unit)[first]
        return np.asarray(amount * seconds / self._in_whole_bins(seconds))

    def position(self, time: Floats, back_s: float = 0) -> Ints:
        """Of the first entry from `back_s` before each time. Each such stretch has as many bins."""
        if self.bin_s:
            time, back_s = (time + 1e-4) // self.bin_s * self.bin_s, back_s and self._in_whole_bins(back_s)
        return np.searchsorted(self.time, time - back_s)

    def _in_whole_bins(self, seconds: float) -> int:
        return max(round(seconds / self.bin_s), 1) * self.bin_s

    def by_window(self, unit: Unit, windows: Windows) -> Floats:
        return self.total(unit, windows.start, windows.seconds)

    def scheduled_minute(self) -> int | None:
        """The minute of the hour that is busier than chance allows in most hours, as a cron job makes it."""
        hours, hour = np.unique(self.time // 3_600, return_inverse=True)
        if len(hours) < _FEWEST_HOURS_FOR_SCHEDULE:
            return None
        minute = (self.time % 3_600 // 60).astype(int)
        counts = np.bincount(hour * 60 + minute, self.count, len(hours) * 60).reshape(-1, 60)
        mean = counts.mean(axis=1, keepdims=True)
        excess = np.median((counts - mean) / np.sqrt(mean + 1), axis=0)  # in Poisson standard deviations
        return int(excess.argmax()) if excess.max() > 3 else None

    def backlogs(
        self, unit: Unit, window_s: float, speeds: Sequence[float] = _SERVER_SPEEDS
    ) -> Iterator[Floats]:
        """What each request would find queued, by Lindley's recursion, at each of several server speeds."""
        elapsed = self.time - self.time[0]
        window = np.unique(self.time // window_s, return_inverse=True)[1]
        peak = np.bincount(window, self.amounts(unit)).max() / window_s
        for speed in speeds:
            surplus = self.running_total(unit)[:-1] - speed * peak * elapsed
            yield surplus - np.minimum.accumulate(surplus)


def _filled(tokens: Floats, sized: Floats | Mask, count: Floats, time: Floats) -> Floats:
    """`tokens` are those of `sized` requests in `count`. The rest get their hour's mean, or the log's."""
    tokens = np.nan_to_num(tokens)
    if not sized.any() or (sized == count).all():
        return tokens
    hour = np.cumsum(np.diff(time // 3_600, prepend=time[0] // 3_600) > 0, dtype=np.int64)
    sums, counts = np.bincount(hour, tokens), np.bincount(hour, sized)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), sums.sum() / counts.sum())
    return np.asarray(tokens + (count - sized) * means[hour])
