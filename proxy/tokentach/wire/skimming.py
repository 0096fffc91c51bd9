"""Shortens JSON as it passes, so that a reply's ending and usage can be read without keeping its bulk."""

import re
from typing import Final

# Stops at a string or a list of numbers that is long, or that does not end in this part.
_SHORT_VALUES: Final = re.compile(
    rb'(?:[^"\[]++|"(?:[^"\\]|\\.){0,256}+"|\[(?![-+.,\deE\s]{256}|[-+.,\deE\s]*+\Z))*+', re.DOTALL
)
_ENOUGH_TO_TELL: Final = 2 * 256 + 2
_REST_OF_STRING: Final = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_STAND_INS: Final = {
    b'"': (b'"-"', b'"'),
    b"[": (b"[0.0]", b"]"),
}  # by opening: what is kept, and the closing


class Skimmer:
    """Long strings become `"-"`, and long lists of numbers `[0.0]`. All else is kept."""

    def __init__(self) -> None:
        self.undecided = b""  # the end of what was fed. After the last part, it is to be kept as it is
        self._closing = b""  # of the value that is being skipped

    def feed(self, data: bytes) -> bytes:
        data, self.undecided = self.undecided + data, b""
        kept, position = [], 0
        while position < len(data):
            if self._closing:
                position = self._skip(data, position)
                continue
            short = _SHORT_VALUES.match(data, position)
            assert short is not None  # the pattern matches the empty string
            kept.append(short[0])
            position = short.end()
            if len(data) - position < _ENOUGH_TO_TELL:
                self.undecided = data[position:]
                break
            stand_in, self._closing = _STAND_INS[data[position : position + 1]]
            kept.append(stand_in)
            position += 1
        return b"".join(kept)

    def _skip(self, data: bytes, start: int) -> int:
        end = data.find(self._closing, start)
        end = len(data) if end < 0 else end
        # The search above is many times faster than the pattern, and vectors have no escapes.
        if self._closing == b'"' and data.find(b"\\", start, end) >= 0:
            rest = _REST_OF_STRING.match(data, start)
            assert rest is not None
            end = rest.end()
        if data[end : end + 1] == self._closing:
            self._closing = b""
        else:
            self.undecided = data[end:]  # a backslash whose escaped character has not come yet
        return end + 1
