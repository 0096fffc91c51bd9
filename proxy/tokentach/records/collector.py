"""Gathers lines into columns. A million records pass through here, so it works a batch at a time."""

import math
import zlib
from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, Final

import msgspec
import numpy as np
from msgspec.structs import astuple

from tokentach.record import FORMAT_VERSION
from tokentach.records.columns import Columns
from tokentach.records.fields import FIELDS, ONLY_FOR_CONVERSATIONS
from tokentach.records.identifiers import ANONYMOUS, conversation_keys, encode_identifiers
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
from tokentach.records.retries import request_keys
from tokentach.records.table import NUMBERS, Floats, Ints, Requests, Traits, unknown

_LEFT_AS_JSON: Final = {name for name, field in FIELDS.items() if field.role == "trait" and field.items}

_Fields = dict[str, Sequence[Any]]


class Collector:
    """Line numbers count from the first line that this collector was given."""

    def __init__(self, source: int = 0, *, conversations: bool) -> None:
        self.source, self.conversations = source, conversations
        self.lines = 0
        self.skipped = 0
        self.first_skipped: tuple[int, str] | None = None
        self.first_newer: tuple[int, str] | None = None
        self._numbers = [name for name in NUMBERS if conversations or name not in ONLY_FOR_CONVERSATIONS]
        self._columns = Columns()
        self._identifiers: list[bytes] = []

    def __len__(self) -> int:
        return len(self._identifiers)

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
        fields["tightest_limit"], fields["rate_limit_remaining"] = _tightest(fields["rate_limit_remaining"])
        if True in (unmarked := fields["unmarked_retry"]):  # no reader cares who found a retry
            fields["retry"] = [found or said for found, said in zip(unmarked, fields["retry"], strict=True)]
        identifiers = encode_identifiers(fields, conversations=self.conversations)
        columns = {name: _column(fields[name]) for name in self._numbers} | {
            "time": np.fromiter(map(datetime.timestamp, fields["time"]), float, count),
            "id": np.fromiter(map(zlib.crc32, identifiers), float, count),
            "source": np.full(count, float(self.source)),
            # With conversations, the linker finds the retries.
            "request": unknown(count) if self.conversations else request_keys(fields["fingerprint"]),
        }
        columns["id"][columns["id"] == zlib.crc32(ANONYMOUS)] = np.nan
        if self.conversations:
            keys = conversation_keys(fields)
            columns["conversation"] = _column([zlib.crc32(key) if key else None for key in keys])
        self._columns.append(columns, *_kinds(fields, count))
        self._identifiers += identifiers

    def extend(self, later: "Collector") -> None:
        """Takes in what another collector made of the lines that follow this one's."""

        def renumbered(found: tuple[int, str] | None) -> tuple[int, str] | None:
            return found and (self.lines + found[0], found[1])

        self.first_skipped = self.first_skipped or renumbered(later.first_skipped)
        self.first_newer = self.first_newer or renumbered(later.first_newer)
        self.lines += later.lines
        self.skipped += later.skipped
        self._columns.append(*later._columns.take())
        self._identifiers += later._identifiers

    def take(self) -> tuple[Requests, list[bytes]]:
        """Hands over the records so far, and their identifiers. The column `id` is a checksum of those."""
        columns, kind, kinds = self._columns.take()
        identifiers, self._identifiers = self._identifiers, []
        traits = [Traits._make(map(_parsed, key)) for key in kinds]
        return Requests(columns, kind, traits), identifiers


def _tightest(limits: Sequence[dict[str, float] | None]) -> tuple[list[str | None], list[float | None]]:
    """Of each record, the limit that has the least left, and how much that is."""
    names: list[str | None] = [None] * len(limits)
    shares: list[float | None] = [None] * len(limits)
    for row, each in enumerate(limits):
        least = math.inf
        for name, share in each.items() if each else ():
            if share < least:
                names[row], shares[row], least = name, share, share
    return names, shares


def _column(values: Sequence[float | None]) -> Floats:
    if values[0] is None and values.count(None) == len(values):
        return unknown(len(values))  # converting None is slow, and many fields are seldom set
    return np.fromiter(values, float, len(values))


def _kinds(fields: _Fields, count: int) -> tuple[Ints, list[tuple[Any, ...]]]:
    """The distinct combinations of traits, after each row's position among them."""
    shared, varying = {}, {}
    for name in Traits._fields:
        column, as_json = fields[name], name in _LEFT_AS_JSON
        # Most of these are the same throughout a batch, and comparing is quicker than hashing.
        if column.count(column[0]) == count:
            shared[name] = bytes(column[0]) if as_json else column[0]
        else:
            shared[name], varying[name] = None, list(map(bytes, column)) if as_json else column
    first_rows: dict[tuple[Any, ...], int] = {}
    keys = zip(*varying.values(), strict=True) if varying else [()] * count
    first_alike = np.fromiter(map(first_rows.setdefault, keys, range(count)), np.int64, count)
    kind = np.zeros(count, np.int64)
    kind[list(first_rows.values())] = range(len(first_rows))
    kinds = [tuple((shared | dict(zip(varying, key, strict=True))).values()) for key in first_rows]
    return kind[first_alike], kinds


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


def _parsed(trait: Any) -> Any:
    """A list or mapping that was left as JSON becomes a tuple, of texts or of pairs of them."""
    if not isinstance(trait, bytes):
        return trait
    try:
        value = msgspec.json.decode(trait.decode(errors="replace"))
    except (msgspec.DecodeError, RecursionError):
        return ()
    if isinstance(value, dict):
        return tuple((name, _text(value[name])) for name in sorted(value))
    return tuple(map(_text, value)) if isinstance(value, list) else ()


def _text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
