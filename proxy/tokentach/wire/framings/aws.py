"""The AWS binary event stream. A frame becomes `{"<event type>": <payload>}`, a failure `{"error": ...}`."""

import struct
import zlib
from typing import Final

import msgspec

from tokentach.wire.framings import Buffered, Payload

_PRELUDE: Final = struct.Struct(">III")  # total length, length of the headers, CRC of those two
_PRELUDE_BYTES: Final = _PRELUDE.size
_CRC_BYTES: Final = 4
_OVERHEAD: Final = _PRELUDE_BYTES + _CRC_BYTES
_MAX_HEADER_BYTES: Final = 128 * 1024
# By the type of a header's value. The other types state their length.
_FIXED_VALUE_BYTES: Final = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class AwsEventStream(Buffered):
    _may_skim = False  # a frame is not all JSON

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._prelude = b""  # while it is incomplete
        self._header_bytes = 0
        self._missing = 0  # of the current frame, after its prelude
        self._out_of_step = False  # the next frame cannot be found
        # Nearly every frame repeats the headers of the one before, so their meaning is kept.
        self._header_block = b""
        self._opening, self._failure = _meaning(b"")

    @property
    def buffered_bytes(self) -> int:
        return super().buffered_bytes + len(self._header_block) + len(self._failure or self._opening)

    def feed(self, data: bytes) -> list[Payload]:
        payloads: list[Payload] = []
        data, self._prelude, start = self._prelude + data, b"", 0
        size = 0 if self._out_of_step else len(data)
        while start < size:
            if self._missing:
                end = start + self._missing
            elif size - start < _PRELUDE_BYTES:
                self._prelude = data[start:]
                break
            else:
                frame_bytes, self._header_bytes, crc = _PRELUDE.unpack_from(data, start)
                fits = (
                    self._header_bytes <= _MAX_HEADER_BYTES and self._header_bytes + _OVERHEAD <= frame_bytes
                )
                if not fits or crc != zlib.crc32(data[start : start + 8]):
                    self._out_of_step = True
                    return [*payloads, None]
                start, end = start + _PRELUDE_BYTES, start + frame_bytes
            if end > size:
                self._missing = end - size
                self._buffer(data[start:])
            else:
                self._missing = 0
                [frame] = self._complete(data[start:end])
                payloads.append(frame and self._as_json(frame))
            start = end
        return payloads

    def finish(self) -> list[Payload]:
        return []

    def _as_json(self, frame: bytes) -> bytes:
        if (block := frame[: self._header_bytes]) != self._header_block:
            self._header_block, (self._opening, self._failure) = block, _meaning(block)
        return self._failure or self._opening + (frame[self._header_bytes : -_CRC_BYTES] or b"null") + b"}"


def _meaning(header_block: bytes) -> tuple[bytes, bytes | None]:
    """The JSON that goes before the frame's payload and, for a failure, the JSON that replaces it."""
    headers = _headers(header_block)
    if headers.get(b":message-type") in ("exception", "error"):
        name = headers.get(b":exception-type") or headers.get(b":error-code")
        return b"", msgspec.json.encode({"error": {"type": name, "message": ""}})
    return b"{%b:" % msgspec.json.encode(headers.get(b":event-type", "")), None


def _headers(block: bytes) -> dict[bytes, str]:
    headers = {}
    position = 0
    while position < len(block):
        type_at = position + 1 + block[position]
        if type_at >= len(block):
            break
        name = block[position + 1 : type_at]
        position = type_at + 1
        size = _FIXED_VALUE_BYTES.get(block[type_at])
        if size is None:
            size = int.from_bytes(block[position : position + 2])
            position += 2
            headers[name] = block[position : position + size].decode(errors="replace")
        position += size
    return headers
