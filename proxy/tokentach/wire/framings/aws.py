"""The AWS binary event stream. A frame becomes `{"<event type>": <payload>}`, a failure `{"error": ...}`."""

import struct
import zlib
from typing import Final

import msgspec

from tokentach.wire.framings import Buffered, Payload

_PRELUDE: Final = struct.Struct(">III")  # total length, length of the headers, CRC of those two
_CRC_BYTES: Final = 4
_MAX_HEADER_BYTES: Final = 128 * 1024
_FIXED_VALUE_BYTES: Final = {
    0: 0,
    1: 0,
    2: 1,
    3: 2,
    4: 4,
    5: 8,
    8: 8,
    9: 16,
}  # other types state their length


class AwsEventStream(Buffered):
    _may_skim = False  # a frame is not all JSON

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._prelude = b""
        self._header_bytes = 0
        self._missing = 0  # of the current frame, after its prelude
        self._out_of_step = False  # the next frame cannot be found

    def feed(self, data: bytes) -> list[Payload]:
        payloads: list[Payload] = []
        position = 0
        while position < len(data) and not self._out_of_step:
            wanted = self._missing or _PRELUDE.size - len(self._prelude)
            part = data[position : position + wanted]
            position += len(part)
            if not self._missing:
                self._read_prelude(part)
                if self._out_of_step:
                    payloads.append(None)
                continue
            self._missing -= len(part)
            if self._missing:
                self._buffer(part)
            else:
                [frame] = self._complete(part)
                payloads.append(frame and _as_json(frame, self._header_bytes))
        return payloads

    def finish(self) -> list[Payload]:
        return []

    def _read_prelude(self, part: bytes) -> None:
        self._prelude += part
        if len(self._prelude) < _PRELUDE.size:
            return
        total, self._header_bytes, crc = _PRELUDE.unpack(self._prelude)
        self._missing = total - _PRELUDE.size
        room = min(self._missing - _CRC_BYTES, _MAX_HEADER_BYTES)
        # After a damaged prelude there is no finding the next frame.
        self._out_of_step = crc != zlib.crc32(self._prelude[:8]) or self._header_bytes > room
        self._prelude = b""


def _as_json(frame: bytes, header_bytes: int) -> bytes:
    headers = _headers(frame[:header_bytes])
    if headers.get(b":message-type") in ("exception", "error"):
        name = headers.get(b":exception-type") or headers.get(b":error-code")
        return msgspec.json.encode({"error": {"type": name, "message": ""}})
    body = frame[header_bytes:-_CRC_BYTES] or b"null"
    return b"{%b:%b}" % (msgspec.json.encode(headers.get(b":event-type", "")), body)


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
