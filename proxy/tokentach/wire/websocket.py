"""Cuts a copy of one direction of a WebSocket into messages (RFC 6455, with RFC 7692's compression).

WebSocket libraries hold a whole frame before they unmask or inflate it. Here a frame passes in slices, so one
of any size costs bounded memory, and the messages after it can still be inflated.
"""

import zlib
from collections.abc import Iterator
from typing import Final

from tokentach.wire.encodings import SLICE_BYTES
from tokentach.wire.framings import Buffered, Payload

_CONTINUATION, _TEXT, _BINARY, _CLOSE, _PING, _PONG = 0, 1, 2, 8, 9, 10
_FINAL, _COMPRESSED, _RESERVED, _MASKED = 0x80, 0x40, 0x30, 0x80
_LENGTH_BYTES: Final = {126: 2, 127: 8}
_MASK_BYTES: Final = 4
_MAX_CONTROL_BYTES: Final = 125
_NO_CLOSE_CODE: Final = 1005
_DEFLATE_TAIL: Final = b"\x00\x00\xff\xff"  # which the sender takes off each message


class _NotFrames(Exception):
    pass


class MessageReader(Buffered):
    """Text and binary messages are alike here.

    `extensions` is the Sec-WebSocket-Extensions header with which the server accepted the connection.
    """

    def __init__(self, extensions: str, max_bytes: int, *, from_client: bool) -> None:
        super().__init__(max_bytes)
        self.close_code: int | None = None  # set once this side has sent its close frame
        self.lost = False  # no more can be read, a close frame included
        self._may_skim = not from_client  # what is left of a prompt would pass for a short one
        self._is_masked = from_client
        self._may_compress = "permessage-deflate" in extensions.lower()
        self._inflater: zlib._Decompress | None = None
        self._in_message = self._is_compressed = False
        self._head = b""  # of a frame, or all of a control frame, while it is incomplete
        # Of the data frame that is passing
        self._bytes_left = 0
        self._is_final = False
        self._mask = b""

    def feed(self, data: bytes) -> Iterator[Payload]:
        """Yields each message that `data` completes, and empty bytes after any other piece of work.

        Nothing is done before it is asked for, so the caller can pause between any two.
        """
        data, self._head, position = self._head + data, b"", 0
        try:
            while position < len(data) and not self.lost:
                if not self._bytes_left:
                    start, (position, is_data) = position, self._read_head(data, position)
                    if position > len(data):
                        self._head = data[start:]
                        return
                    if not is_data:
                        yield b""
                        continue
                part = data[position : position + min(self._bytes_left, SLICE_BYTES)]
                position += len(part)
                self._bytes_left -= len(part)
                yield from self._read_part(self._unmasked(part) if self._mask else part)
        except (_NotFrames, zlib.error):
            self.release()
            yield None

    def release(self) -> None:
        self.lost, self._inflater = True, None
        self._partial.clear()

    def _read_head(self, data: bytes, start: int) -> tuple[int, bool]:
        """Where it ends, which is past `data` if it is incomplete, and whether a message's bytes follow."""
        if start + 2 > len(data):
            return start + 2, False
        flags, opcode, size = data[start] & 0xF0, data[start] & 0x0F, data[start + 1] & 0x7F
        opens_message = opcode in (_TEXT, _BINARY) and not self._in_message
        is_control = opcode in (_CLOSE, _PING, _PONG) and flags == _FINAL and size <= _MAX_CONTROL_BYTES
        forbidden = _RESERVED if opens_message and self._may_compress else _RESERVED | _COMPRESSED
        is_known = opens_message or is_control or (opcode == _CONTINUATION and self._in_message)
        if not is_known or flags & forbidden or bool(data[start + 1] & _MASKED) != self._is_masked:
            raise _NotFrames
        mask_at = start + 2 + _LENGTH_BYTES.get(size, 0)
        end = mask_at + _MASK_BYTES * self._is_masked
        self._mask = data[mask_at:end]
        if is_control:
            if opcode == _CLOSE and end + size <= len(data):
                code = data[end : end + min(size, 2)]
                self.close_code = (
                    int.from_bytes(self._unmasked(code) if self._mask else code) or _NO_CLOSE_CODE
                )
            return end + size, False
        if end <= len(data):
            self._bytes_left = int.from_bytes(data[start + 2 : mask_at]) if size in _LENGTH_BYTES else size
            self._is_final, self._in_message = bool(flags & _FINAL), True
            self._is_compressed = bool(flags & _COMPRESSED) if opens_message else self._is_compressed
        return end, True

    def _unmasked(self, part: bytes) -> bytes:
        mask, size = self._mask, len(part)
        self._mask = mask[size % _MASK_BYTES :] + mask[: size % _MASK_BYTES]
        repeated = (mask * (size // _MASK_BYTES + 1))[:size]
        return (int.from_bytes(part) ^ int.from_bytes(repeated)).to_bytes(size)

    def _read_part(self, part: bytes) -> Iterator[Payload]:
        ends_message = self._is_final and not self._bytes_left
        if self._is_compressed:
            inflater = self._inflater = self._inflater or zlib.decompressobj(-zlib.MAX_WBITS)
            part = inflater.decompress(part + _DEFLATE_TAIL * ends_message, SLICE_BYTES)
            while len(part) == SLICE_BYTES:
                self._buffer(part)
                yield b""
                part = inflater.decompress(inflater.unconsumed_tail, SLICE_BYTES)
            if inflater.eof:
                if len(inflater.unused_data) > SLICE_BYTES:
                    raise _NotFrames
                self._inflater = None if ends_message else inflater
        if ends_message:
            self._in_message = False
            yield from self._complete(part)
        else:
            self._buffer(part)
            yield b""
