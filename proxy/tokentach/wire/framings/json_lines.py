"""One JSON value a line."""

from tokentach.wire.framings import Buffered, Payload


class JsonLines(Buffered):
    def feed(self, data: bytes) -> list[Payload]:
        *ends, rest = data.split(b"\n")
        lines = [line for end in ends for line in self._complete(end)]
        self._buffer(rest)
        return [line for line in lines if line is None or line.strip()]

    def finish(self) -> list[Payload]:
        return self.feed(b"\n")
