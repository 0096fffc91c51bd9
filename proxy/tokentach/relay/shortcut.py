"""Lets whole HTTP chunks pass from socket to socket without going through aiohttp's parser.

A parser that stands between two chunks is in the same state after any number of further whole chunks, so it
need not see them. Everything else still goes through it: a split chunk, the last chunk, garbage.
That holds for the aiohttp releases named here, on which the tests ran. On any other the shortcut is off.
"""

import re
from typing import Final

import aiohttp

AVAILABLE: Final = aiohttp.__version__.startswith("3.14.")

_SIZE_LINE: Final = re.compile(rb"([0-9a-fA-F]{1,7})\r\n")
# How a read starts if it is exactly one small chunk, by the read's length.
_SIZE_LINES: Final = {len(line := b"%x\r\n" % size) + size + 2: line for size in range(1, 2048)}


def whole_chunks(read: bytes) -> bytes | None:
    """The body bytes in a read that holds nothing but whole chunks."""
    size_line = _SIZE_LINES.get(len(read))
    if size_line and read.startswith(size_line) and read.endswith(b"\r\n"):
        return read[len(size_line) : -2]
    bodies = []
    position = 0
    while position < len(read):
        if not (line := _SIZE_LINE.match(read, position)):
            return None
        end = line.end() + int(line[1], 16)
        if end == line.end() or not read.startswith(b"\r\n", end):
            return None
        bodies.append(read[line.end() : end])
        position = end + 2
    return b"".join(bodies)


def ends_between_chunks(read: bytes, parsed_body: bytes) -> bool:
    """Whether aiohttp, having made `parsed_body` of `read`, is known to stand between two chunks.

    It is if it took the same bytes for framing as we do. In the middle of a chunk it would have kept them.
    """
    return AVAILABLE and bool(parsed_body) and whole_chunks(read) == parsed_body
