"""The exact load of a log that is too long to keep: each model's first attempts, added up by the second.

Load is never taken from a sample. A sample hides the bunches of arrivals that show whose load it is.
"""

from collections.abc import Iterable
from typing import Final

import numpy as np
from numpy.typing import NDArray

# `sized` requests had a known prompt, and `answered` ones a known output. The token sums are over those.
SUMS: Final = ("requests", "sized", "prompt", "cached", "answered", "output")
BIN: Final = np.dtype([("second", "<i8"), *((name, "<f8") for name in SUMS)])
Bins = NDArray[np.void]

_MOST_BINS: Final = 2_500_000  # a week of four models that are never idle for a second
# Past that, the bins widen. Each width is a multiple of the one before, and fits into any time zone's hours.
_WIDTHS_S: Final = (1, 2, 4, 12, 60, 300, 900)


def one_each(
    time: NDArray[np.float64],
    prompt: NDArray[np.float64],
    cached: NDArray[np.float64],
    output: NDArray[np.float64],
) -> Bins:
    """A bin for each request."""
    bins = np.empty(len(time), BIN)
    bins["second"], bins["requests"] = time // 1, 1
    bins["sized"], bins["answered"] = ~np.isnan(prompt), ~np.isnan(output)
    bins["prompt"], bins["cached"], bins["output"] = np.nan_to_num([prompt, cached, output])
    return bins


class Load:
    def __init__(self) -> None:
        self.width_s = 1
        self._parts: dict[tuple[str, str], list[Bins]] = {}
        self._count, self._merge_at = 0, _MOST_BINS // 4

    def add(self, model: tuple[str, str], bins: Bins) -> None:
        if len(bins):
            self._parts.setdefault(model, []).append(merged := self._merged([bins]))
            self._count += len(merged)
        if self._count > self._merge_at:
            self.merge()

    def of(self, models: Iterable[tuple[str, str]]) -> Bins:
        """Those of these routes and models together, in order of time."""
        parts = [part for model in sorted(models) for part in self._parts.get(model, [])]
        return parts[0] if len(parts) == 1 else self._merged([np.empty(0, BIN), *parts])

    def merge(self) -> None:
        """Leaves each model one bin for each second, or each wider period."""
        while True:
            for parts in self._parts.values():
                parts[:] = [self._merged(parts)]
            self._count = sum(len(bins) for [bins] in self._parts.values())
            if self._count <= _MOST_BINS or self.width_s == _WIDTHS_S[-1]:
                break
            self.width_s = _WIDTHS_S[_WIDTHS_S.index(self.width_s) + 1]
        self._merge_at = self._count + _MOST_BINS // 4

    def _merged(self, parts: list[Bins]) -> Bins:
        """A bin goes by its last second, so that nothing seems to arrive before it did."""
        first = np.concatenate([part["second"] for part in parts]) // self.width_s * self.width_s
        seconds, position = np.unique(first + self.width_s - 1, return_inverse=True)
        merged = np.empty(len(seconds), BIN)
        merged["second"] = seconds
        for name in SUMS:
            merged[name] = np.bincount(position, np.concatenate([part[name] for part in parts]))
        return merged
