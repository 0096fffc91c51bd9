"""A body that is not a stream."""

from collections.abc import Callable

from tokentach.wire.decoding import Unreadable
from tokentach.wire.framings import Buffered, Framing, Payload
from tokentach.wire.skimming import Skimmer


class WholeBody(Buffered):
    def feed(self, data: bytes) -> list[Payload]:
        self._buffer(data)
        if self._is_lost:
            raise Unreadable
        return []

    def finish(self) -> list[Payload]:
        return self._complete(b"")


class Vectors(WholeBody):
    """A body of embeddings. Only its usage matters, so the vectors are dropped as they pass."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._vector_skimmer = Skimmer()

    def feed(self, data: bytes) -> list[Payload]:
        return super().feed(self._vector_skimmer.feed(data))

    def finish(self) -> list[Payload]:
        return self._complete(self._vector_skimmer.undecided)


class UntilFirstLine(WholeBody):
    """A whole body unless its first line says otherwise. `choose` names the framing that then takes over."""

    def __init__(self, max_bytes: int, choose: Callable[[bytes], Framing]) -> None:
        super().__init__(max_bytes)
        self._choose = choose

    def feed(self, data: bytes) -> list[Payload]:
        end, newline, rest = data.partition(b"\n")
        super().feed(end)
        if not newline:
            return []
        line = bytes(self._partial)
        return self._choose(line).feed(line + newline + rest)
