"""Two dumps of one pod overlap, and counting those requests twice would invent a busy hour."""

import hashlib
from typing import Final

import numpy as np
from numpy.typing import NDArray

from tokentach.records.table import NUMBERS, Floats, Mask, Requests, is_unknown

Hashes = NDArray[np.uint64]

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
        if not is_unknown(column := requests[name]):
            hashes += mixed((column.view(np.uint64) - _NAN) * np.uint64(_hash_of(name) | 1))
    return hashes


def as_draws(hashes: Hashes) -> Floats:
    """Spread evenly from 0 to 1."""
    return np.asarray((hashes >> np.uint64(11)) / 2**53)


class Duplicates:
    """It remembers every record so far, in eight to twelve bytes."""

    def __init__(self) -> None:
        # For each part of the log: its first and last time, its hashes in order, and the source of each.
        self._seen: list[tuple[float, float, Hashes, NDArray[np.int32]]] = []
        self._ids_repeat = False

    def among(self, requests: Requests, hashes: Hashes) -> Mask:
        source, time = requests["source"].astype(np.int32), requests["time"]
        first, last = time.min(), time.max()
        distinct, firsts, twin = np.unique(hashes, return_index=True, return_inverse=True)
        origin, new = source[firsts], np.ones(len(distinct), bool)
        for since, until, earlier, its_sources in self._seen:
            if since <= last and first <= until:
                at = np.searchsorted(earlier, distinct).clip(max=len(earlier) - 1)
                found = earlier[at] == distinct
                origin[found], new[found] = its_sources[at[found]], False
        if new.any():
            origins = origin[new] if np.ptp(origin) else np.broadcast_to(origin[0], new.sum())
            self._seen.append((first, last, distinct[new], origins))
        repeated: Mask = ~new[twin] | (firsts[twin] != np.arange(len(hashes)))
        # Sparse records can be alike by chance. Within one source it takes a repeated id to show an overlap.
        self._ids_repeat |= bool((repeated & ~np.isnan(requests["id"])).any())
        return repeated if self._ids_repeat else repeated & (source != origin[twin])
