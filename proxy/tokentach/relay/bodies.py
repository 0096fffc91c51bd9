"""Finds where a message's body ends, in each of HTTP/1.1's three framings.

Every reader has the same attributes. `ended` says that it takes no more bytes: either the body is `done`, and
`rest` holds the bytes that followed it, or it is `malformed`.
"""

import re
from functools import lru_cache
from typing import Final

_SIZE_LINE: Final = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r\n\0]*)?\r?\n")
_TRAILERS: Final = re.compile(rb"(?:[^\s:]+:[^\r\n]*\r?\n)*")
_BLANK_LINE: Final = re.compile(rb"\n(\r?\n)")
_MAX_LINE_BYTES: Final = 4096
_MAX_TRAILER_BYTES: Final = 64 * 1024


class SizedBody:
    __slots__ = ("_left", "done", "ended", "length", "rest")

    malformed = False

    def __init__(self, length: int) -> None:
        self.length = self._left = length
        self.done = self.ended = not length
        self.rest = b""

    def feed(self, data: bytes) -> bytes:
        """Returns the part of `data` that belongs to the body."""
        if len(data) > self._left:
            data, self.rest = data[: self._left], data[self._left :]
        self._left -= len(data)
        self.done = self.ended = not self._left
        return data


class CloseDelimitedBody:
    """A reply that ends when its connection does."""

    length = None
    done = ended = malformed = False
    rest = b""

    def feed(self, data: bytes) -> bytes:
        return data


class ChunkedBody:
    """Follows RFC 9112, section 7.1. Extensions and trailers are dropped.

    aiohttp's decoder does not say where a body ended, and costs more than all the rest of relaying a chunk.
    `strict` is for requests: if we took a bare LF for a line's end and a proxy in front of us did not, the
    two would disagree on where the next request starts.
    """

    __slots__ = ("_left", "_strict", "_unfinished", "done", "ended", "malformed", "rest")

    length = None

    def __init__(self, *, strict: bool) -> None:
        self.done = self.ended = self.malformed = False
        self.rest = b""
        self._strict = strict
        self._left: int | None = None  # of the current chunk's content; None between chunks
        self._unfinished = b""  # framing whose end has not arrived

    def feed(self, data: bytes) -> bytes:
        """Returns the bytes that the chunks carry, up to the end or to the first error."""
        data = self._unfinished + data
        parts, at, left, size = [], 0, self._left, len(data)
        try:
            while at < size:
                if left is None:
                    start = data.find(b"\n", at) + 1
                    if not start:
                        _chunk_size(data[at:].removesuffix(b"\r") + b"\r\n", False)  # refuses garbage at once
                        break
                    if not (announced := _chunk_size(data[at:start], self._strict)):
                        self._read_trailers(data, start)
                        break
                    at, left = start, announced
                end = at + left
                parts.append(data[at:end])
                line_break = data[end : end + 2]
                if line_break == b"\r\n":
                    at, left = end + 2, None
                elif line_break in (b"", b"\r"):
                    at, left = min(end, size), max(end - size, 0)
                    break
                elif line_break.startswith(b"\n") and not self._strict:
                    at, left = end + 1, None
                else:
                    raise ValueError("a chunk is longer than it said")
        except ValueError:
            self.malformed = self.ended = True
        self._left, self._unfinished = left, data[at:]
        return b"".join(parts)

    def _read_trailers(self, data: bytes, start: int) -> None:
        if blank := _BLANK_LINE.search(data, start - 1, start + _MAX_TRAILER_BYTES):
            has_bare_lf = data.count(b"\n", start, blank.end()) != data.count(b"\r\n", start, blank.end())
            if not _TRAILERS.fullmatch(data, start, blank.start(1)) or (has_bare_lf and self._strict):
                raise ValueError("the trailers are not header fields")
            self.done = self.ended = True
            self.rest = data[blank.end() :]
        elif len(data) - start > _MAX_TRAILER_BYTES:
            raise ValueError("the trailers are too large")


Body = SizedBody | CloseDelimitedBody | ChunkedBody


@lru_cache(maxsize=1024)  # the chunks of streams have few sizes
def _chunk_size(line: bytes, strict: bool) -> int:
    valid = len(line) <= _MAX_LINE_BYTES and _SIZE_LINE.fullmatch(line)
    if not valid or (strict and not line.endswith(b"\r\n")):
        raise ValueError("not a chunk's size")
    return int(valid[1], 16)


def as_chunk(data: bytes, last: bool) -> bytes:
    chunk = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
    return chunk + b"0\r\n\r\n" if last else chunk
