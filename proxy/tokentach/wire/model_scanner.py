"""Finds the top-level `model` and `stream` of a JSON request that is too large to keep.

Quotes inside a string are escaped, so a plain search finds every key of these names, and nothing else.
What remains is to tell whether a key belongs to the outermost object. Counting braces is the slow part,
so it is done only where it is needed:

- near the start of the body, where the outermost object is known to be open;
- from any later key until its object closes. That object was the outermost if nothing follows it.
"""

import re
from contextlib import suppress
from itertools import accumulate
from typing import Final

import msgspec

_KEYS: Final = (b'"model"', b'"stream"')
_MEMBER: Final = re.compile(rb'(?<!\\)"\w+"\s*+:\s*+(true|false|"(?:[^"\\]++|\\.)*+")')
_MAX_MEMBER_BYTES: Final = 2048
_COUNTED_PREFIX_BYTES: Final = 16 * 1024

_NOT_BRACES: Final = bytes(set(range(256)) - set(b"{}"))
_BRACE_STEPS: Final = bytes.maketrans(b"{}", b"\x01\xff")  # +1 and -1 as signed bytes


class _OpenObject:
    """Follows a JSON object from a point between its members to its closing brace."""

    def __init__(self, members: dict[bytes, bytes]) -> None:
        self.members = members
        self.depth = 0  # of the objects inside it; -1 once it has closed
        self.is_nested = False  # something followed its closing brace
        self._in_string = False
        self._escape = b""  # a backslash whose escaped character has not come yet

    def advance(self, text: bytes) -> None:
        if self.depth < 0:
            self.is_nested |= bool(text.strip())
            return
        text = (self._escape + text).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if text.endswith(b"\\") else b""
        parts = text.split(b'"')
        outside_strings = b"".join(parts[self._in_string :: 2])
        self._in_string ^= len(parts) % 2 == 0
        steps = memoryview(outside_strings.translate(_BRACE_STEPS, _NOT_BRACES)).cast("b")
        depths = list(accumulate(steps, initial=self.depth))
        self.depth = depths[-1]
        if -1 in depths:
            self.depth = -1
            is_last = depths.index(-1) == len(steps) and outside_strings.rstrip().endswith(b"}")
            self.is_nested = not is_last


class ModelScanner:
    """Keeps a few kilobytes at most. Feed it the whole body, without a content coding, and then `finish`."""

    def __init__(self) -> None:
        self.size = 0
        self._found: dict[bytes, bytes] = {}  # members known to be top-level, with their values as JSON
        self._object: _OpenObject | None = None
        self._is_object: bool | None = None  # whether the body is one; None until its first byte
        self._prefix_left = _COUNTED_PREFIX_BYTES
        # The end of what was fed, where a member may be incomplete. Its first byte has been scanned.
        self._tail = b""

    def feed(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self._is_object is None:
            chunk = chunk.lstrip(b" \t\r\n\xef\xbb\xbf")
            if not chunk:
                return
            self._is_object = chunk.startswith(b"{")
            self._object = _OpenObject(self._found)
        if not self._is_object or len(self._found) == len(_KEYS):
            return
        self._tail += chunk
        if len(self._tail) > 2 * _MAX_MEMBER_BYTES:
            self._scan(len(self._tail) - _MAX_MEMBER_BYTES)

    def finish(self) -> tuple[str | None, bool | None]:
        """The model and `stream`, each None if the request has none."""
        if self._tail:
            self._scan(len(self._tail))
        if self._object and self._object.depth < 0:
            self._found |= self._object.members
        model, stream = (self._found.get(key, b"") for key in _KEYS)
        name = None
        with suppress(msgspec.DecodeError, UnicodeError):
            name = msgspec.json.decode(model, type=str)
        return name, {b"true": True, b"false": False}.get(stream)

    def _scan(self, end: int) -> None:
        text, position = self._tail, 1
        for start, key in sorted(self._keys_before(end)):
            if member := _MEMBER.match(text, start, start + _MAX_MEMBER_BYTES):
                self._advance(text, position, start)
                position = start
                self._object = self._object or _OpenObject({})
                if self._object.depth == 0:
                    self._object.members[key] = member[1]
        self._advance(text, position, end)
        self._tail = text[end - 1 :]

    def _keys_before(self, end: int) -> list[tuple[int, bytes]]:
        found = []
        for key in _KEYS:
            start = 0
            while (
                key not in self._found and (start := self._tail.find(key, start + 1, end + len(key) - 1)) > 0
            ):
                found.append((start, key))
        return found

    def _advance(self, text: bytes, start: int, end: int) -> None:
        if self._object is None:
            return
        if self._object.members is self._found:
            self._prefix_left -= end - start
            if self._prefix_left < 0:
                self._object = None
                return
        self._object.advance(text[start:end])
        if self._object.is_nested:
            self._object = None
