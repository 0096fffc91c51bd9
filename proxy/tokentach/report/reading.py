"""Reads request logs into a table, and keeps account of every line that is not in it."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC
from operator import attrgetter
from typing import Any, Final

import msgspec
import numpy as np

from tokentach import __version__
from tokentach.errors import UserError
from tokentach.record import FORMAT_VERSION
from tokentach.report.lines import Line, NewerFormat, NotARecord, decode, is_record, pod_in_prefix, recover
from tokentach.report.model import Input, SkippedLine
from tokentach.report.sources import Source
from tokentach.report.table import NUMBERS, Kind, Requests
from tokentach.report.text_safety import printable

_kind_fields: Final = attrgetter(*Kind._fields[:-1])


@dataclass
class Log:
    requests: Requests
    input: Input


def read_logs(paths: Sequence[str], on_bytes: Callable[[int], object] = lambda _: None) -> Log:
    reader = _Reader()
    for path in paths:
        reader.read(Source(path, on_bytes))
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self._input = Input()
        # These grow in place, where joining a list of numpy arrays would need the memory twice.
        self._columns = {name: array("d") for name in ("time", *NUMBERS)}
        self._kind = array("q")
        self._fingerprints = array("q")
        self._kinds: dict[tuple[Any, ...], int] = {}

    def read(self, source: Source) -> None:
        self._input.sources.append(source.name)
        lines_before = 0
        for batch in source.batches():
            self._store(self._parse(batch, source, lines_before))
            lines_before += len(batch)
        if source.damage:
            self._input.warnings.append(f"{source.name} {source.damage}; what came before that was read.")

    def _parse(self, batch: list[bytes], source: Source, lines_before: int) -> list[Line]:
        lines = []
        for number, text in enumerate(batch, lines_before + 1):
            # Whatever precedes the brace is a prefix: kubectl's, a timestamp, Compose's, a byte-order mark.
            start = text.find(b"{")
            body = (text[start:] if start > 0 else text).rstrip()
            if not body:
                continue
            try:
                line = decode(body)
            except (ValueError, msgspec.DecodeError, RecursionError):
                line = None
            if (line is None or not is_record(line)) and not (line := self._recover(text, source, number)):
                continue
            if line.instance is None:
                line.instance = pod_in_prefix(text)
            if line.time.tzinfo is None:
                line.time = line.time.replace(tzinfo=UTC)
            self._fingerprints.append(hash((body, line.instance)))
            lines.append(line)
        return lines

    def _recover(self, text: bytes, source: Source, number: int) -> Line | None:
        try:
            return recover(text)
        except NotARecord as reason:
            self._input.skipped_lines += 1
            self._input.first_skipped = self._input.first_skipped or SkippedLine(
                source.name, number, str(reason)
            )
            return None
        except NewerFormat as version:
            raise UserError(
                f"Line {number} of {source.name} has log format version {version}, which is newer than "
                f"tokentach {__version__} can read (version {FORMAT_VERSION}). "
                "Upgrade tokentach to the release that wrote the log."
            ) from None

    def _store(self, lines: list[Line]) -> None:
        kinds = self._kinds
        keys = [(_kind_fields(line), *(line.conditions or {}).items()) for line in lines]
        self._kind.extend([kinds.setdefault(key, len(kinds)) for key in keys])
        self._columns["time"].extend([line.time.timestamp() for line in lines])
        for name in NUMBERS:
            self._columns[name].frombytes(np.array(list(map(attrgetter(name), lines)), dtype=float).tobytes())

    def finish(self) -> Log:
        if not self._kind:
            raise UserError(printable(_why_empty(self._input)))
        kinds = [Kind._make((*fields, _as_text(conditions))) for fields, *conditions in self._kinds]
        columns = {name: np.frombuffer(self._columns.pop(name)) for name in list(self._columns)}
        requests = Requests(columns, np.frombuffer(self._kind, dtype=np.int64), kinds)
        # Two dumps of one pod overlap, and counting those requests twice would invent a busy hour.
        fingerprints = np.frombuffer(self._fingerprints, dtype=np.int64)
        if (np.diff(np.sort(fingerprints)) == 0).any():
            requests.keep(np.sort(np.unique(fingerprints, return_index=True)[1]))
        self._input.records = len(requests)
        self._input.duplicates = len(fingerprints) - len(requests)
        return Log(requests, self._input)


def _as_text(conditions: list[tuple[str, object]]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (name, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for name, value in conditions
    )


def _why_empty(found: Input) -> str:
    where = found.sources[0] if len(found.sources) == 1 else f"any of the {len(found.sources)} files"
    if skipped := found.first_skipped:
        what = (
            f"Line {skipped.line} of {skipped.source} {skipped.reason} "
            f"({found.skipped_lines:,} skipped in all)."
        )
    else:
        what = " ".join(found.warnings) or "There was nothing to read."
    return (
        f"No request records in {where}. {what} A request log has one JSON object a line, as "
        "`tokentach serve --request-log FILE` writes it; from Kubernetes, use "
        "`kubectl logs -l app=NAME -c tokentach --tail=-1`."
    )
