"""Two dumps of one pod overlap, and counting those requests twice would invent a busy hour."""

import hashlib
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokentach.records.table import NUMBERS, Floats, Mask, Requests, is_unknown

Hashes = NDArray[np.uint64]

_LONGEST_RUN: Final = 2_000_000  # merging needs a few times a run's memory
_NAN: Final = np.float64("nan").view(np.uint64)


def mixed(values: Hashes) -> Hashes:
    """SplitMix64's finaliser. It leaves zero as it is."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)


def _hash_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def content_hashes(requests: Requests) -> Hashes:
    """A record has the same one wherever it was read, and beside whichever others."""
    hashes = np.array([_hash_of(repr(kind)) for kind in requests.kinds], np.uint64)[requests.kind]
    for name in ("time", "id", *NUMBERS):
        if name in requests.columns and not is_unknown(column := requests[name]):
            hashes += mixed((column.view(np.uint64) - _NAN) * np.uint64(_hash_of(name) | 1))
    return hashes


def as_draws(hashes: Hashes) -> Floats:
    """Spread evenly from 0 to 1."""
    return np.asarray((hashes >> np.uint64(11)) / 2**53)


class _Run(NamedTuple):
    """The hashes of a part of the log, in order, with the source that each was first seen in."""

    first: float
    last: float
    hashes: Hashes
    sources: NDArray[np.int32]


class Duplicates:
    """It remembers every record so far, in twelve bytes."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._ids_repeat = False

    def among(self, requests: Requests, hashes: Hashes) -> Mask:
        source, first, last = (
            requests["source"].astype(np.int32),
            requests["time"].min(),
            requests["time"].max(),
        )
        distinct, firsts, twin = np.unique(hashes, return_index=True, return_inverse=True)
        origin, new = source[firsts], np.ones(len(distinct), bool)
        for run in self._runs:
            if run.first <= last and first <= run.last:
                at = np.searchsorted(run.hashes, distinct).clip(max=len(run.hashes) - 1)
                found = run.hashes[at] == distinct
                origin[found], new[found] = run.sources[at[found]], False
        if new.any():
            self._remember(_Run(first, last, distinct[new], origin[new]))
        repeated: Mask = ~new[twin] | (firsts[twin] != np.arange(len(hashes)))
        # Sparse records can be alike by chance. Within one source it takes a repeated id to show an overlap.
        self._ids_repeat |= bool((repeated & ~np.isnan(requests["id"])).any())
        return repeated if self._ids_repeat else repeated & (source != origin[twin])

    def _remember(self, run: _Run) -> None:
        """Runs of like size are merged, as in a log-structured merge tree, so that few need searching."""
        while self._runs and len(self._runs[-1].hashes) <= min(2 * len(run.hashes), _LONGEST_RUN // 2):
            earlier = self._runs.pop()
            at = np.searchsorted(earlier.hashes, run.hashes)
            merged = np.insert(earlier.hashes, at, run.hashes), np.insert(earlier.sources, at, run.sources)
            run = _Run(min(earlier.first, run.first), max(earlier.last, run.last), *merged)
        self._runs.append(run)
