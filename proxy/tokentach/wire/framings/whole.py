"""A body that is not a stream."""

from tokentach.wire.decoding import Unreadable
from tokentach.wire.framings import Buffered, Payload


class WholeBody(Buffered):
    def feed(self, data: bytes) -> list[Payload]:
        self._hold(data)
        if self._overflowed:
            raise Unreadable
        return []

    def finish(self) -> list[Payload]:
        return [self._complete(b"")]
