"""Which records are kept of a log that is too long to keep whole.

A record's *draw* is its hash, as a number from 0 to 1. It is kept if that is under a threshold, so the sample
is the same in every run, and for files in any order. There are two samples. Figures come from one that is
drawn request by request within each hour, since a few huge conversations must not stand for an hour. Tasks
come from one of whole conversations, at one rate throughout, since a conversation can run into the next hour.
"""

from collections import Counter
from collections.abc import Collection
from typing import Final, NamedTuple

import numpy as np

from tokentach.records.selection import Selection
from tokentach.records.table import Floats, Ints, Requests, Traits


class Stratum(NamedTuple):
    """Each is sampled by itself, so that a rare model keeps all its requests."""

    values: tuple[str, ...]  # of `Selection.fields`
    named: bool  # by --workload
    generates: bool
    period: int


_LEAST_QUOTA: Final = 50  # so that chance leaves no hour of a sample with too few requests to be judged


def quota_for(counts: Collection[int], size: int) -> float:
    """How many to keep of each stratum, so that about `size` are kept in all. Smaller strata stay whole."""
    ordered = np.sort(np.fromiter(counts, float, len(counts)))
    if ordered.sum() <= size:
        return float(size)
    shares = (size - (ordered.cumsum() - ordered)) / np.arange(len(ordered), 0, -1)
    return max(float(shares.max()), _LEAST_QUOTA)


class Strata:
    """The exact number of requests in each."""

    def __init__(self, selection: Selection) -> None:
        self.counts: Counter[Stratum] = Counter()
        self._selection = selection

    def count(self, requests: Requests) -> None:
        strata, position = self._of(requests)
        self.counts.update(dict(zip(strata, np.bincount(position).tolist(), strict=True)))

    @property
    def generating(self) -> int:
        return sum(count for stratum, count in self.counts.items() if stratum.generates)

    def thresholds(self, requests: Requests, size: int) -> Floats:
        """They only ever fall as more is counted, so no record that was dropped is wanted later."""
        strata, position = self._of(requests)
        counts = np.array([self.counts[each] or 1 for each in strata])
        return np.asarray(quota_for(self.counts.values(), size) / counts[position])

    def weights(self, sample: Requests) -> Floats:
        """They add up to each stratum's exact count."""
        strata, position = self._of(sample)
        kept = np.bincount(position)
        return np.asarray((np.maximum([self.counts[each] for each in strata], kept) / kept)[position])

    def _of(self, requests: Requests) -> tuple[list[Stratum], Ints]:
        fields, workloads = self._selection.fields, self._selection.workloads

        def group_of(kind: Traits) -> Stratum:
            values = tuple(kind.value_of(each) or "" for each in fields)
            return Stratum(values, kind.workload in workloads, kind.generates, period=0)

        groups, group = requests.encode(group_of)
        period = (requests["time"] // self._selection.period_seconds).astype(np.int64)
        codes, position = np.unique(period * len(groups) + group, return_inverse=True)
        pairs = (divmod(code, len(groups)) for code in codes.tolist())
        return [groups[group]._replace(period=period) for period, group in pairs], position
