"""Server-sent events."""

import re
from typing import Final

from tokentach.wire.framings import Buffered, Payload

# An event named `error` is a failure whatever its data says. This payload, which every dialect reads as a
# failure, is added after it.
_FAILURE: Final = b'{"error":"error"}'
_MAX_LINES: Final = 50_000  # of one event. Each takes far more memory than its bytes
_NEWLINE: Final = ord("\n")
_RETURN: Final = ord("\r")
_LONE_RETURN: Final = re.compile(rb"\r(?!\n)")
# What nearly every event is: one line of data, which some dialects put after a name.
_PLAIN_EVENT: Final = re.compile(rb"(?:event: (?!\s*error).*+\n)?data: (.*+)\n\n")
_EVENT_END: Final = re.compile(rb"\n\n+")


class ServerSentEvents(Buffered):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._pending_ending = b""  # a last line ending, whose meaning depends on the next byte
        self._in_event = False
        self._ends_lines_with_return = False
        self._took_return = False  # the last read ended in a CR; an LF that follows is the same ending

    def feed(self, data: bytes) -> list[Payload]:
        if self._took_return:
            data, self._took_return = data.removeprefix(b"\n"), False
        if self._pending_ending:
            data, self._pending_ending = self._pending_ending + data, b""
        if _RETURN in data:
            data = self._with_newlines(data)
        payloads: list[Payload] = []
        start, size = 0, len(data)
        while start < size:
            if not self._in_event and (match := _PLAIN_EVENT.match(data, start, start + self._max_bytes)):
                payloads.append(match[1])
            elif match := _EVENT_END.search(data, start):
                payloads += self._complete_event(data[start : match.start()])
            else:
                self._begin_event(data[start:])
                break
            start = match.end()
        return payloads

    def finish(self) -> list[Payload]:
        """Some servers leave out the last blank line."""
        return self._complete_event(b"")

    def _begin_event(self, data: bytes) -> None:
        if data[-1] == _NEWLINE:
            data, self._pending_ending = data[:-1], b"\n" + self._pending_ending
        self._buffer(data)
        self._in_event = True

    def _complete_event(self, data: bytes) -> list[Payload]:
        self._in_event = False
        return [payload for event in self._complete(data) for payload in _payloads(event)]

    def _with_newlines(self, data: bytes) -> bytes:
        if lone := _LONE_RETURN.search(data):
            self._ends_lines_with_return |= lone.end() < len(data)
            if data[-1] == _RETURN and self._ends_lines_with_return:
                self._took_return = True
            elif data[-1] == _RETURN:
                data, self._pending_ending = data[:-1], b"\r"
            data = _LONE_RETURN.sub(b"\n", data)
        return data.replace(b"\r", b"")


def _payloads(event: Payload) -> list[Payload]:
    if event is None or event.count(_NEWLINE) > _MAX_LINES:
        return [None]
    data = []
    failed = False
    for line in event.splitlines():
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif name == b"event":
            failed = value.strip() == b"error"
    payloads: list[Payload] = [b"\n".join(data)] if data else _outside_data(event.strip())
    return [*payloads, _FAILURE] if failed else payloads


def _outside_data(event: bytes) -> list[Payload]:
    """Gemini writes an error into a stream as bare JSON, and older llama.cpp as a field of its own."""
    if event.startswith(b"{"):
        return [event]
    if event.startswith(b"error:"):
        error = event.removeprefix(b"error:").lstrip()
        return [b'{"error":%b}' % error, _FAILURE] if error.startswith(b"{") else [_FAILURE]
    return []
