"""The work that was asked of a server: who arrived when, and with how many tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, Literal, Self

import numpy as np

from tokentach.busy_hour import OUTPUT_TOKEN_WEIGHT
from tokentach.records.table import Floats, Requests, mean_by_bin
from tokentach.report.analysis.windows import Windows, first_attempts

Unit = Literal["requests", "tokens", "prompt", "output", "cached"]  # `tokens` is the token load

_BLOCK_S: Final = 600
_SERVER_SPEEDS: Final = (0.6, 0.9, 1.3)  # as shares of the heaviest window's load
_FEWEST_HOURS_FOR_SCHEDULE: Final = 4


def block_seconds(window_seconds: float) -> float:
    """A block is ten minutes, or a whole window if that is shorter. Blocks never straddle windows."""
    return window_seconds / max(round(window_seconds / _BLOCK_S), 1)


@dataclass(frozen=True)
class Arrivals:
    """First attempts, in order of time. Retries are left out, because slowness causes them."""

    time: Floats
    prompt: Floats  # tokens that were not cached
    output: Floats
    cached: Floats
    _running: dict[Unit, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, requests: Requests) -> Self:
        rows = np.flatnonzero(first_attempts(requests))
        rows = rows[np.argsort(requests["time"][rows], kind="stable")]
        time, prompt = requests["time"][rows], requests["input_tokens"][rows]
        cached = np.minimum(np.nan_to_num(requests["cached_input_tokens"][rows]), prompt)
        # A reply that failed or was given up says too little about the work that was asked for.
        output = requests.if_succeeded("output_tokens")[rows]
        return cls(time, _filled(prompt - cached, time), _filled(output, time), _filled(cached, time))

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        order = np.argsort(np.concatenate([part.time for part in parts]), kind="stable")
        columns = zip(*((part.time, part.prompt, part.output, part.cached) for part in parts), strict=True)
        time, prompt, output, cached = (np.concatenate(column)[order] for column in columns)
        return cls(time, prompt, output, cached)

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def has_sizes(self) -> bool:
        return bool(self.prompt.any() or self.output.any())

    @cached_property
    def median_gap_s(self) -> float:
        return float(np.median(np.diff(self.time))) if len(self) > 1 else 0

    def effective_size(self, unit: Unit) -> float:
        """A sum of these amounts varies as much as a count of requests of this size would (Kish)."""
        load = self.amounts(unit)
        return float(load @ load / load.sum()) if load.any() else 1

    def amounts(self, unit: Unit) -> Floats:
        """Of each request. In a log without sizes, every request has a token load of 1."""
        if unit == "requests" or not self.has_sizes:
            return np.ones(len(self))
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
        first, last = np.searchsorted(self.time, [start, start + seconds])
        return np.asarray(self.running_total(unit)[last] - self.running_total(unit)[first])

    def by_window(self, unit: Unit, windows: Windows) -> Floats:
        return self.total(unit, windows.start, windows.seconds)

    def scheduled_minute(self) -> int | None:
        """The minute of the hour that is busier than chance allows in most hours, as a cron job makes it."""
        hours, hour = np.unique(self.time // 3_600, return_inverse=True)
        if len(hours) < _FEWEST_HOURS_FOR_SCHEDULE:
            return None
        minute = (self.time % 3_600 // 60).astype(int)
        counts = np.bincount(hour * 60 + minute, minlength=len(hours) * 60).reshape(-1, 60)
        mean = counts.mean(axis=1, keepdims=True)
        excess = np.median((counts - mean) / np.sqrt(mean + 1), axis=0)  # in Poisson standard deviations
        return int(excess.argmax()) if excess.max() > 3 else None

    def backlogs(self, unit: Unit, window_s: float) -> Iterator[Floats]:
        """What each request would find queued, by Lindley's recursion, at each of several server speeds."""
        elapsed = self.time - self.time[0]
        window = np.unique(self.time // window_s, return_inverse=True)[1]
        peak = np.bincount(window, self.amounts(unit)).max() / window_s
        for speed in _SERVER_SPEEDS:
            surplus = self.running_total(unit)[:-1] - speed * peak * elapsed
            yield surplus - np.minimum.accumulate(surplus)


def _filled(tokens: Floats, time: Floats) -> Floats:
    """A request of unknown size gets the mean of its hour, or else of the log."""
    missing = np.isnan(tokens)
    if missing.all() or not missing.any():
        return np.nan_to_num(tokens, copy=False)
    hour = np.cumsum(np.diff(time // 3_600, prepend=time[0] // 3_600) > 0, dtype=np.int64)
    means = np.nan_to_num(mean_by_bin(tokens, hour, hour[-1] + 1), nan=float(np.nanmean(tokens)))
    return np.where(missing, means[hour], tokens)
