"""Server-sent events."""

from typing import Final

from tokentach.wire.framings import Buffered, Payload

# An event named `error` is a failure whatever its data says. This payload, which every dialect reads as a
# failure, is added after it.
_FAILURE: Final = b'{"error":"error"}'
_MAX_LINES: Final = 50_000  # of one event. Each takes far more memory than its bytes
_NEWLINE: Final = ord("\n")
_RETURN: Final = ord("\r")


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
        # Nearly every read is one whole event: a line of data, which some dialects put after a name.
        start, end = 0, data.find(_NEWLINE)
        if data[:7] == b"event: " and data[7:end].strip() != b"error":
            start = end + 1
            end = data.find(_NEWLINE, start)
        is_one_event = data[end:] == b"\n\n" and data[start : start + 6] == b"data: "
        if is_one_event and not self._in_event and len(data) <= self._max_bytes:
            return [data[start + 6 : end]]
        events = data.split(b"\n\n")
        rest = events.pop()
        payloads: list[Payload] = []
        for part in events:
            if not self._in_event and len(part) <= self._max_bytes:
                if _NEWLINE not in part and part[:6] == b"data: ":
                    payloads.append(part[6:])
                elif part:
                    payloads += _payloads(part)
            else:
                payloads += self._complete_event(part)
        if rest:
            if rest[-1] == _NEWLINE:
                rest, self._pending_ending = rest[:-1], b"\n" + self._pending_ending
            self._buffer(rest)
            self._in_event = True
        return payloads

    def finish(self) -> list[Payload]:
        """Some servers leave out the last blank line."""
        return self._complete_event(b"")

    def _complete_event(self, data: bytes) -> list[Payload]:
        self._in_event = False
        return [payload for event in self._complete(data) for payload in _payloads(event)]

    def _with_newlines(self, data: bytes) -> bytes:
        data = data.replace(b"\r\n", b"\n")
        if _RETURN in data[:-1]:
            self._ends_lines_with_return = True
        if data[-1] == _RETURN and self._ends_lines_with_return:
            self._took_return = True
        elif data[-1] == _RETURN:
            data, self._pending_ending = data[:-1], b"\r"
        return data.replace(b"\r", b"\n")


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
