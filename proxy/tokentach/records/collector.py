"""Gathers lines into columns. A million records pass through here, so it works a batch at a time."""

import zlib
from array import array
from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, Final

import msgspec
import numpy as np
from msgspec.structs import astuple

from tokentach.record import FORMAT_VERSION
from tokentach.records.lines import (
    POSSIBLE_YEARS,
    Line,
    NewerFormat,
    NotARecord,
    decode,
    is_record,
    pod_in_prefix,
    recover,
)
from tokentach.records.table import NUMBERS, Ints, Kind, Pairs, Requests

_MAPPINGS: Final = ("conditions", "labels")

_UNKNOWN: Final = np.float64("nan").tobytes()

_Fields = dict[str, Sequence[Any]]


class Collector:
    """Line numbers count from the first line that this collector was given."""

    def __init__(self) -> None:
        self.lines = 0
        self.skipped = 0
        self.first_skipped: tuple[int, str] | None = None
        self.first_newer: tuple[int, str] | None = None
        # These grow in place, where joining a list of numpy arrays would need the memory twice.
        self._columns = {name: array("d") for name in ("time", "id", *NUMBERS)}
        self._kind = array("q")
        self._kinds: dict[tuple[Any, ...], int] = {}

    def __len__(self) -> int:
        return len(self._kind)

    def add(self, batch: list[bytes]) -> None:
        records, numbers = self._decode(batch)
        fields = _by_field(records)
        if records and not _plainly_records(fields):
            checked = (
                (record if is_record(record) else self._recover(batch, number), number)
                for record, number in zip(records, numbers, strict=True)
            )
            kept = [(record, number) for record, number in checked if record]
            fields, numbers = _by_field([record for record, _ in kept]), [number for _, number in kept]
        if numbers:
            if None in fields["instance"]:
                named = zip(fields["instance"], numbers, strict=True)
                fields["instance"] = [name or pod_in_prefix(batch[number]) for name, number in named]
            self._store(fields)
        self.lines += len(batch)

    def _decode(self, batch: list[bytes]) -> tuple[list[Line], list[int]]:
        """The lines that have the shape of a record, and where in the batch each was."""
        # Whatever precedes the brace is a prefix: kubectl's, a timestamp, Compose's, a byte-order mark.
        bare = not batch or batch[0].startswith(b"{")
        decoded = map(decode, batch if bare else [text[text.find(b"{") :] for text in batch])
        records: list[Line] = []
        dropped: set[int] = set()
        while True:
            try:
                # This loops in C. If a line raises, those before it are kept and `decoded` moves on.
                records.extend(decoded)
                return records, [number for number in range(len(batch)) if number not in dropped]
            except (ValueError, msgspec.DecodeError, RecursionError):
                number = len(records) + len(dropped)
            if record := self._recover(batch, number):
                records.append(record)
            else:
                dropped.add(number)

    def _recover(self, batch: list[bytes], position: int) -> Line | None:
        text, number = batch[position], self.lines + position + 1
        try:
            return recover(text) if text.strip() else None
        except NotARecord as reason:
            self.skipped += 1
            self.first_skipped = _earlier(self.first_skipped, (number, str(reason)))
        except NewerFormat as version:
            self.first_newer = _earlier(self.first_newer, (number, str(version)))
        return None

    def _store(self, fields: _Fields) -> None:
        count = len(fields["time"])
        limits = fields["rate_limit_remaining"]
        fields["tightest_limit"] = names = [min(each, key=each.get) if each else None for each in limits]
        fields["rate_limit_remaining"] = [
            each[name] if each else None for each, name in zip(limits, names, strict=True)
        ]
        self._kind.frombytes(self._kind_of_each(fields, count).tobytes())
        numbers: dict[str, Iterable[Any]] = {
            "time": map(datetime.timestamp, fields["time"]),
            "id": map(zlib.crc32, fields["response_id"]),
        }
        for name, column in self._columns.items():
            if name not in numbers and fields[name][0] is None and fields[name].count(None) == count:
                column.frombytes(_UNKNOWN * count)  # converting None is slow, and many fields are seldom set
            else:
                column.frombytes(np.fromiter(numbers.get(name) or fields[name], float, count).tobytes())

    def _kind_of_each(self, fields: _Fields, count: int) -> Ints:
        columns = [
            list(map(bytes, fields[name])) if name in _MAPPINGS else fields[name] for name in Kind._fields
        ]
        # Most of these are the same throughout a batch, and comparing is quicker than hashing.
        varying = [column for column in columns if column.count(column[0]) < count] or columns[:1]
        first_rows: dict[tuple[Any, ...], int] = {}
        first_alike = np.fromiter(
            map(first_rows.setdefault, zip(*varying, strict=True), range(count)), np.int64, count
        )
        kind = np.zeros(count, np.int64)
        for row in first_rows.values():
            kind[row] = self._kinds.setdefault(tuple([column[row] for column in columns]), len(self._kinds))
        return kind[first_alike]

    def extend(self, later: "Collector") -> None:
        """Takes in what another collector made of the lines that follow this one's."""

        def renumbered(found: tuple[int, str] | None) -> tuple[int, str] | None:
            return found and (self.lines + found[0], found[1])

        self.first_skipped = self.first_skipped or renumbered(later.first_skipped)
        self.first_newer = self.first_newer or renumbered(later.first_newer)
        self.lines += later.lines
        self.skipped += later.skipped
        positions = np.array(
            [self._kinds.setdefault(key, len(self._kinds)) for key in later._kinds], np.int64
        )
        self._kind.frombytes(positions[np.frombuffer(later._kind, np.int64)].tobytes())
        for name, column in self._columns.items():
            column.extend(later._columns[name])

    def take_requests(self) -> Requests:
        """Hands the columns over with no copy, so it works once. `id` is the response id's checksum."""
        kinds = [
            Kind._make(_pairs(value) if isinstance(value, bytes) else value for value in key)
            for key in self._kinds
        ]
        columns = {name: np.frombuffer(self._columns.pop(name)) for name in list(self._columns)}
        requests = Requests(columns, np.frombuffer(self._kind, np.int64), kinds)
        # Mappings that were only spelled differently have just become one kind.
        requests.kinds, requests.kind = requests.encode(lambda kind: kind)
        del self._kind
        return requests


def _earlier(one: tuple[int, str] | None, other: tuple[int, str]) -> tuple[int, str]:
    return min(one or other, other)


def _by_field(records: list[Line]) -> _Fields:
    return dict(zip(Line.__struct_fields__, zip(*map(astuple, records), strict=True), strict=False))


def _plainly_records(fields: _Fields) -> bool:
    """A quick way to see that `is_record` holds for a whole batch, as it nearly always does."""
    return (
        set(fields["v"]) == {FORMAT_VERSION}
        and any(all(fields[name]) for name in ("route", "outcome", "request_model"))
        and all(year in POSSIBLE_YEARS for year in set(map(attrgetter("year"), fields["time"])))
    )


def _pairs(text: bytes) -> Pairs:
    try:
        mapping = msgspec.json.decode(text.decode(errors="replace"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return ()
    return tuple(
        (name, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for name, value in sorted(mapping.items())
    )
