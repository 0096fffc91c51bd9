"""The ids of requests. A million of them would outweigh the table, so they wait in a temporary file."""

import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, repeat
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any, Final

import msgspec

from tokentach.errors import UserError
from tokentach.record import Record
from tokentach.records.fields import ONLY_FOR_CONVERSATIONS, named

_NAMES: Final = named("identifier")
_MOST_BYTES_IN_MEMORY: Final = 8 << 20
_BLOCK_BYTES: Final = 4096
_LINE: Final = b"[" + b",".join([b"%b"] * len(_NAMES)) + b"]\n"

ANONYMOUS: Final = _LINE % ((b"null",) * len(_NAMES))
# A call to this API may hold only its new messages, and then shares nothing with the first of its
# conversation. Such calls are sampled by slices of time.
CHAINED_DIALECT: Final = "openai-responses"
SLICE_S: Final = 900

if TYPE_CHECKING:
    Identifiers = Any
else:
    _TYPES = Record.__annotations__
    Identifiers = msgspec.defstruct(
        "Identifiers", [(name, _TYPES[name], None) for name in _NAMES], array_like=True, gc=False
    )

_decode: Final = msgspec.json.Decoder(Identifiers, strict=False).decode
_OPENING: Final = re.compile(rb'"opening" *: *"([^"]*)')


def encode_identifiers(fields: Mapping[str, Sequence[Any]], *, conversations: bool) -> list[bytes]:
    """A line for each record, from the fields' undecoded JSON."""
    columns = (
        fields[name] if conversations or name not in ONLY_FOR_CONVERSATIONS else repeat(b"null")
        for name in _NAMES
    )
    return list(map(_LINE.__mod__, zip(*columns, strict=False)))


def conversation_keys(fields: Mapping[str, Sequence[Any]]) -> Iterator[bytes]:
    """Something that all calls of a conversation have in common, and others may have too. Empty if none."""
    names = ("session_id", "dialect", "time", "fingerprint")
    for session, dialect, time, fingerprint in zip(*(fields[name] for name in names), strict=True):
        if (key := bytes(session)) != b"null":
            yield key
        elif dialect == CHAINED_DIALECT:
            yield b"%d" % (time.timestamp() // SLICE_S)
        else:
            yield found[1] if (found := _OPENING.search(fingerprint)) else b""


class IdentifierStore:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self._size = 0
        weakref.finalize(self, self._file.close)

    def add(self, lines: Sequence[bytes]) -> list[int]:
        """Returns the position of each."""
        self._file.seek(self._size)
        *positions, self._size = accumulate(map(len, lines), initial=self._size)
        try:
            self._file.write(b"".join(lines))
            self._file.flush()
        except OSError as error:
            raise UserError(
                f"A log this long needs a temporary file: {error.strerror}. Set TMPDIR to a folder with room."
            ) from None
        return positions

    def decoded(self, positions: Sequence[int]) -> list[Identifiers]:
        lines = self._lines(positions)
        try:
            return list(map(_decode, lines))
        except (ValueError, msgspec.DecodeError):
            return list(map(_well_formed, lines))

    def _lines(self, positions: Sequence[int]) -> list[bytes]:
        """Requests that are close in time are close in the file, so one read serves many of them."""
        lines: dict[int, bytes] = {}
        block, block_at = b"", 0
        for position in sorted(positions):
            if (end := block.find(b"\n", position - block_at)) < 0:
                self._file.seek(block_at := position)
                block = self._file.read(_BLOCK_BYTES) + self._file.readline()
                end = block.find(b"\n")
            lines[position] = block[position - block_at : end]
        return [lines[position] for position in positions]


def _well_formed(line: bytes) -> Identifiers:
    """Those of the identifiers that have the right type."""
    found = Identifiers()
    for name, text in zip(_NAMES, msgspec.json.decode(line, type=list[msgspec.Raw]), strict=True):
        with suppress(ValueError, msgspec.DecodeError):
            setattr(found, name, msgspec.json.decode(text, type=Record.__annotations__[name], strict=False))
    return found
