"""Requests as columns, so that a million of them fit in memory and are quick to count."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Final, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokentach.record import is_failure
from tokentach.records.lines import Amount, Line

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Key = TypeVar("Key", bound=Hashable)
Pairs = tuple[tuple[str, str], ...]

# `rate_limit_remaining` is the least share left of any limit; `Kind.tightest_limit` names that limit.
NUMBERS: Final = (
    *(name for name, hint in Line.__annotations__.items() if hint is Amount),
    "rate_limit_remaining",
)


class Kind(NamedTuple):
    """A record's categorical fields. Requests that agree on all of them share one Kind."""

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
    conditions: Pairs = ()
    labels: Pairs = ()
    workload: str | None = None
    namespace: str | None = None
    upstream: str | None = None
    transport: str | None = None
    speed_mode: str | None = None
    request_stream: bool | None = None
    unanswered: bool | None = None
    tightest_limit: str | None = None
    backend: str | None = None
    stalled: bool | None = None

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
        """None when the record does not say."""
        if self.outcome:
            return is_failure(self.outcome)
        return None if self.status is None else not self.succeeded

    @property
    def failed_upstream(self) -> bool:
        """A failure of the kind that overload causes: neither the caller's mistake nor the proxy's doing."""
        callers_mistake = 300 <= (self.status or 0) < 500 and self.status not in (408, 429)
        return bool(self.failed) and not callers_mistake and self.outcome not in ("refused", "shutdown")

    @property
    def server(self) -> str:
        """Routes with the same one share their load. Older logs name only the provider and region."""
        return self.upstream or (f"{self.provider} {self.region}" if self.provider else self.route_name)

    def value_of(self, field: str) -> str | None:
        """`field` is one of `options.FIELDS`, `label:NAME` or `condition:NAME`."""
        family, _, name = field.partition(":")
        if name:
            return dict(self.labels if family == "label" else self.conditions).get(name)
        value: str | None = getattr(self, field)
        return value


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

    def rows(self, rows: slice | Mask | Ints) -> Self:
        """These rows, with only their own kinds listed. A slice gives a view, and anything else a copy."""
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


def mean_by_bin(values: Floats, bins: Ints, size: int) -> Floats:
    """The mean of the known values in each of `size` bins, or NaN."""
    present = ~np.isnan(values)
    counts = np.bincount(bins[present], minlength=size)
    return np.bincount(bins[present], values[present], size) / np.where(counts, counts, np.nan)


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
