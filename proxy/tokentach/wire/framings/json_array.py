"""A JSON array of objects that is written one element at a time."""

import re
from typing import Final

from tokentach.wire.framings import Buffered, Payload

_STRING_BODY: Final = rb'(?:[^"\\]++|\\.)*+'
_REST_OF_STRING: Final = re.compile(_STRING_BODY, re.DOTALL)
# Stops at a brace, or at the quote of a string that does not end in this read.
_UP_TO_BRACE: Final = re.compile(rb'(?:[^"{}]++|"' + _STRING_BODY + rb'")*+', re.DOTALL)


class JsonArray(Buffered):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._depth = 0
        self._in_string = False
        self._after_backslash = False

    def feed(self, data: bytes) -> list[Payload]:
        payloads: list[Payload] = []
        start = position = 0
        if self._after_backslash and data:
            position, self._after_backslash = 1, False
        while position < len(data):
            skipped = (_REST_OF_STRING if self._in_string else _UP_TO_BRACE).match(data, position)
            assert skipped is not None  # both patterns match the empty string
            position = skipped.end() + 1
            stop = data[position - 1 : position]
            if stop == b'"':
                self._in_string = not self._in_string
            elif stop == b"\\":
                self._after_backslash = True
            elif stop == b"{":
                if not self._depth:
                    start = position - 1
                self._depth += 1
            elif stop == b"}" and self._depth:
                self._depth -= 1
                if not self._depth:
                    payloads += self._complete(data[start:position])
        if self._depth:
            self._buffer(data[start:])
        return payloads

    def finish(self) -> list[Payload]:
        return []
