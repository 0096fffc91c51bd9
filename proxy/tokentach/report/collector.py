"""Gathers lines into columns. A million records pass through here, so it works a batch at a time."""

import zlib
from array import array
from datetime import datetime
from typing import Any, Final

import msgspec
import numpy as np
from msgspec.structs import astuple

from tokentach.report.lines import Line, NewerFormat, NotARecord, decode, is_record, pod_in_prefix, recover
from tokentach.report.table import NUMBERS, Kind, Requests

_PLAIN_KIND_FIELDS: Final = Kind._fields[:-1]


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
        records = []
        for number, text in enumerate(batch, self.lines + 1):
            # Whatever precedes the brace is a prefix: kubectl's, a timestamp, Compose's, a byte-order mark.
            start = text.find(b"{")
            try:
                record = decode(text[start:] if start > 0 else text)
            except (ValueError, msgspec.DecodeError, RecursionError):
                record = None
            if (record is None or not is_record(record)) and not (record := self._recover(text, number)):
                continue
            if start and record.instance is None:
                record.instance = pod_in_prefix(text)
            records.append(record)
        self.lines += len(batch)
        if records:
            self._store(records)

    def _recover(self, text: bytes, number: int) -> Line | None:
        try:
            return None if text.isspace() or not text else recover(text)
        except NotARecord as reason:
            self.skipped += 1
            self.first_skipped = self.first_skipped or (number, str(reason))
        except NewerFormat as version:
            self.first_newer = self.first_newer or (number, str(version))
        return None

    def _store(self, records: list[Line]) -> None:
        fields = dict(zip(Line.__struct_fields__, zip(*map(astuple, records), strict=True), strict=True))
        keys = zip(
            *(fields[name] for name in _PLAIN_KIND_FIELDS), map(bytes, fields["conditions"]), strict=True
        )
        kinds = self._kinds
        self._kind.extend([kinds.setdefault(key, len(kinds)) for key in keys])
        self._columns["time"].extend(map(datetime.timestamp, fields["time"]))
        self._columns["id"].extend(map(zlib.crc32, fields["response_id"]))
        for name in NUMBERS:
            self._columns[name].frombytes(np.fromiter(fields[name], float, len(records)).tobytes())

    def absorb(self, later: "Collector") -> None:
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
        """Hands the columns over without copying them, and is spent. `id` is the response id's checksum."""
        kinds = [Kind._make((*fields, _conditions(conditions))) for *fields, conditions in self._kinds]
        columns = {name: np.frombuffer(self._columns.pop(name)) for name in list(self._columns)}
        requests = Requests(columns, np.frombuffer(self._kind, np.int64), kinds)
        # Conditions that were only spelled differently have just become one kind.
        requests.kinds, requests.kind = requests.encode(lambda kind: kind)
        del self._kind
        return requests


def _conditions(text: bytes) -> tuple[tuple[str, str], ...]:
    try:
        conditions = msgspec.json.decode(text.decode(errors="replace"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return ()
    return tuple(
        (name, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for name, value in sorted(conditions.items())
    )
