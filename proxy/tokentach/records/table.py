"""Requests as columns, so that a million of them fit in memory and are quick to count."""

import math
from collections import namedtuple
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Final, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokentach.record import (
    FAILURE_REASONS,
    GENERATION_OPERATIONS,
    PROVIDER_FAULTS,
    failure_reason,
    is_failure,
)
from tokentach.records.bins import Bins, Load
from tokentach.records.fields import FIELDS, named
from tokentach.records.identifiers import Identifiers, IdentifierStore

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Key = TypeVar("Key", bound=Hashable)

# `rate_limit_remaining` is the least share left of any limit; `Traits.tightest_limit` names that limit.
NUMBERS: Final = named("number")

_DEFAULTS: Final = {name: () if FIELDS[name].items else None for name in named("trait")}
if TYPE_CHECKING:
    _Traits = Any
else:
    _Traits = namedtuple("_Traits", [*_DEFAULTS, "tightest_limit"], defaults=[*_DEFAULTS.values(), None])


class Traits(_Traits):  # type: ignore[misc]
    """A record's categorical fields, such as its route and outcome. Requests of one *kind* share them all.

    A list is held as a tuple, and a mapping as a tuple of pairs.
    """

    __slots__ = ()

    @property
    def model(self) -> str:
        return self.request_model or self.response_model or "unknown"

    @property
    def route_name(self) -> str:
        return self.route or "unknown"

    @property
    def generates(self) -> bool:
        return self.operation is None or self.operation in GENERATION_OPERATIONS

    @property
    def succeeded(self) -> bool:
        """A record that names no outcome is taken at its status, or else at its word."""
        return bool(self.outcome == "ok") if self.outcome else (self.status or 200) < 400

    @property
    def failed(self) -> bool | None:
        """None when the record does not say."""
        if self.outcome == "unknown":
            return None
        if self.outcome:
            return is_failure(self.outcome) or bool(self.stalled)
        return None if self.status is None else not self.succeeded

    @property
    def failed_upstream(self) -> bool:
        """A failure of the kind that overload causes: neither the caller's mistake nor the proxy's doing."""
        outcome = self.outcome or ("ok" if self.succeeded else "http_error")
        reason = failure_reason(outcome, self.status, unanswered=False, stalled=bool(self.stalled))
        # An outcome that this release does not know counts too.
        return reason is not None and (reason in PROVIDER_FAULTS or reason not in FAILURE_REASONS)

    @property
    def server(self) -> str:
        """Routes with the same one share their load. Older logs name only the provider and region."""
        return self.upstream or (f"{self.provider} {self.region}" if self.provider else self.route_name)

    def value_of(self, field: str) -> str | None:
        """`field` is one of `selection.BY_FIELDS`, `label:NAME` or `condition:NAME`."""
        family, _, name = field.partition(":")
        if name:
            return dict(self.labels if family == "label" else self.conditions).get(name)
        value: str | None = getattr(self, field)
        return value


@dataclass
class Requests:
    """`columns` holds `time`, in seconds since 1970, and NUMBERS. `kind` holds positions in `kinds`.

    The numbers in `fields.ONLY_FOR_CONVERSATIONS` may be absent.
    If the rows are a sample, `columns` has a `weight` too, and `load` is that of the whole log.
    """

    columns: dict[str, Floats]
    kind: Ints
    kinds: list[Traits]
    store: IdentifierStore | None = None  # the column `stored_at` points into it
    load: Load | None = None

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, name: str) -> Floats:
        return self.columns[name]

    def rows(self, rows: slice | Mask | Ints) -> Self:
        """These rows, with only their own kinds listed. A slice gives a view, and anything else a copy."""
        kind = self.kind[rows]
        present = np.bincount(kind, minlength=len(self.kinds)) > 0
        columns = {name: _take(column, rows, len(kind)) for name, column in self.columns.items()}
        kinds = [self.kinds[position] for position in np.flatnonzero(present)]
        return replace(self, columns=columns, kind=(np.cumsum(present) - 1)[kind], kinds=kinds)

    def keep(self, rows: Ints | Mask) -> None:
        """Selects or reorders rows in place, a column at a time, so that the table never exists twice."""
        self.kind = self.kind[rows]
        for name in self.columns:
            self.columns[name] = _take(self.columns[name], rows, len(self))

    @property
    def weights(self) -> Floats:
        """How many of the log's records each row stands for. Sums and counts must be multiplied by it."""
        return self.columns.get("weight", np.broadcast_to(1.0, len(self)))

    def evenly(self) -> Self:
        """Rows that each stand for as many records, as a share or a percentile over many hours needs.

        A sample keeps more of a quiet hour than of a busy one.
        """
        if "weight" not in self.columns or not len(self) or not np.ptp(self.weights):
            return self
        even = self.rows(self["draw"] <= max(1 / self.weights.max(), self["draw"].min()))
        even.columns["weight"] = np.full(len(even), self.weights.sum() / len(even))
        return even

    def count(self, chosen: Mask | slice = slice(None)) -> int:
        """The number of records that these rows stand for."""
        return round(float(self.weights[chosen].sum()))

    def bins(self) -> Bins:
        """The exact load of the routes and models in a sample."""
        assert self.load is not None
        return self.load.of({(kind.route_name, kind.model) for kind in self.kinds})

    def sizes(self) -> tuple[Floats, Floats, Floats]:
        """Each request's prompt tokens that were not cached, its cached ones, and its output."""
        cached = np.minimum(np.nan_to_num(self["cached_input_tokens"]), self["input_tokens"])
        # A reply that failed or was given up says too little about the work that was asked for.
        return self["input_tokens"] - cached, cached, self.if_succeeded("output_tokens")

    def identifiers(self, rows: Ints) -> list[Identifiers]:
        if self.store is None:
            return [Identifiers() for _ in rows]
        return self.store.decoded(self["stored_at"][rows].astype(int).tolist())

    def where(self, test: Callable[[Traits], object]) -> Mask:
        return np.array([bool(test(kind)) for kind in self.kinds], dtype=bool)[self.kind]

    def flags(self, flag: Callable[[Traits], bool | None]) -> Floats:
        """1, 0 or NaN for each request."""
        return np.array([flag(kind) for kind in self.kinds], dtype=float)[self.kind]

    def if_succeeded(self, name: str) -> Floats:
        return np.where(self.where(lambda kind: kind.succeeded), self[name], np.nan)

    def encode(self, key: Callable[[Traits], Key]) -> tuple[list[Key], Ints]:
        """The values that `key` takes, and each request's position among them."""
        positions: dict[Key, int] = {}
        by_kind = [positions.setdefault(key(kind), len(positions)) for kind in self.kinds]
        return list(positions), np.array(by_kind, dtype=np.int64)[self.kind]

    def runs(self, key: Callable[[Traits], Key]) -> Iterator[tuple[Key, Self]]:
        """Each run of neighbouring requests that share a key."""
        keys, codes = self.encode(key)
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(self)], strict=True):
            yield keys[codes[start]], self.rows(slice(start, end))


@lru_cache(maxsize=256)
def unknown(count: int) -> Floats:
    """A column that no record has. It takes no memory, and cannot be written to."""
    return np.broadcast_to(np.nan, count)


def is_unknown(column: Floats) -> bool:
    """Whether `unknown` made it."""
    return column.strides == (0,) and all(map(math.isnan, column[:1]))


def _take(column: Floats, rows: slice | Mask | Ints, count: int) -> Floats:
    return unknown(count) if is_unknown(column) else column[rows]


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
