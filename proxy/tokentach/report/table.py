"""Requests as columns, so that a million of them fit in memory and are quick to count."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Final, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Key = TypeVar("Key", bound=Hashable)

NUMBERS: Final = (
    "input_tokens",
    "cached_input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "ttft_s",
    "first_answer_s",
    "duration_s",
    "output_tps",
    "e2e_tps",
    "chars_per_s",
    "in_flight",
    "cost",
)


class Kind(NamedTuple):
    """The fields of a record that take few values. Requests that agree on all of them share one Kind."""

    instance: str | None = None
    route: str | None = None
    provider: str | None = None
    region: str | None = None
    operation: str | None = None
    request_model: str | None = None
    response_model: str | None = None
    service_tier: str | None = None
    stream: bool | None = None
    tools: bool | None = None
    retry: bool | None = None
    reasoning: str | None = None
    status: int | None = None
    outcome: str | None = None
    input_estimated: bool | None = None
    output_estimated: bool | None = None
    speed_estimated: bool | None = None
    speed_skipped: str | None = None
    objective_met: bool | None = None
    conditions: tuple[tuple[str, str], ...] = ()

    @property
    def model(self) -> str:
        return self.request_model or self.response_model or "unknown"

    @property
    def route_name(self) -> str:
        return self.route or "unknown"

    @property
    def succeeded(self) -> bool:
        """A record that names no outcome is taken at its status, or else at its word."""
        return self.outcome == "ok" if self.outcome else (self.status or 200) < 400

    @property
    def failed(self) -> bool | None:
        """A caller that hangs up is no error. None when the record does not say."""
        if self.outcome is None and self.status is None:
            return None
        return not self.succeeded and self.outcome != "client_closed"


@dataclass
class Requests:
    """`columns` holds `time`, in seconds since 1970, and NUMBERS. `kind` holds positions in `kinds`."""

    columns: dict[str, Floats]
    kind: Ints
    kinds: list[Kind]

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, name: str) -> Floats:
        return self.columns[name]

    def rows(self, rows: slice) -> Self:
        """A view of these rows that lists only their own kinds."""
        kind = self.kind[rows]
        present = np.bincount(kind, minlength=len(self.kinds)) > 0
        columns = {name: column[rows] for name, column in self.columns.items()}
        kinds = [self.kinds[position] for position in np.flatnonzero(present)]
        return type(self)(columns, (np.cumsum(present) - 1)[kind], kinds)

    def keep(self, rows: Ints | Mask) -> None:
        """Selects or reorders rows in place, a column at a time, so that the table never exists twice."""
        self.kind = self.kind[rows]
        for name in self.columns:
            self.columns[name] = self.columns[name][rows]

    def where(self, test: Callable[[Kind], object]) -> Mask:
        return np.array([bool(test(kind)) for kind in self.kinds], dtype=bool)[self.kind]

    def flags(self, flag: Callable[[Kind], bool | None]) -> Floats:
        """1, 0 or NaN for each request."""
        return np.array([flag(kind) for kind in self.kinds], dtype=float)[self.kind]

    def if_succeeded(self, name: str) -> Floats:
        return np.where(self.where(lambda kind: kind.succeeded), self[name], np.nan)

    def encode(self, key: Callable[[Kind], Key]) -> tuple[list[Key], Ints]:
        """The values that `key` takes, and each request's position among them."""
        positions: dict[Key, int] = {}
        by_kind = [positions.setdefault(key(kind), len(positions)) for kind in self.kinds]
        return list(positions), np.array(by_kind, dtype=np.int64)[self.kind]

    def runs(self, key: Callable[[Kind], Key]) -> Iterator[tuple[Key, Self]]:
        """Each run of neighbouring requests that share a key."""
        keys, codes = self.encode(key)
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(self)], strict=True):
            yield keys[codes[start]], self.rows(slice(start, end))


def known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def quantile_by_bin(values: Floats, bins: Ints, size: int, quantile: float) -> Floats:
    """A quantile of the known values in each of `size` bins, or NaN. One sort serves all bins."""
    present = ~np.isnan(values)
    values, bins = values[present], bins[present]
    result = np.full(size, np.nan)
    if not len(values):
        return result
    counts = np.bincount(bins, minlength=size)
    filled = np.flatnonzero(counts)
    # Each bin is moved to a stretch of the number line of its own; arcsinh keeps those stretches short.
    squeezed = np.arcsinh(values)
    stride = np.ptp(squeezed) + 1
    ordered = np.sort(squeezed + bins * stride)
    position = (np.cumsum(counts) - counts)[filled] + (counts[filled] - 1) * quantile
    low, high = (
        np.sinh(ordered[side(position).astype(int)] - filled * stride) for side in (np.floor, np.ceil)
    )
    result[filled] = low + (high - low) * (position % 1)
    return result
