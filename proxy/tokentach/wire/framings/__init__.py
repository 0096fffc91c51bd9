"""Framings cut a body into payloads, each of them JSON in every dialect."""

from typing import Final, Protocol

from tokentach.wire.encodings import SLICE_BYTES
from tokentach.wire.skimming import Skimmer

# None stands for an event that was over the size limit.
Payload = bytes | None

_MAX_SKIMMED_BYTES: Final = 1024 * 1024


class Framing(Protocol):
    def feed(self, data: bytes) -> list[Payload]:
        """The payloads that `data` completes."""

    def finish(self) -> list[Payload]:
        """What is left when the body has ended."""

    @property
    def buffered_bytes(self) -> int: ...


class Buffered:
    """Buffers the unfinished event of a framing.

    An event past the limit is skimmed from there on. Its content is lost, but it may still tell how the reply
    ended, and its usage. If even that is too large, nothing is kept.
    """

    _may_skim = True

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._partial = bytearray()
        self._skimmer: Skimmer | None = None
        self._is_lost = False

    @property
    def buffered_bytes(self) -> int:
        return len(self._partial)

    def _buffer(self, data: bytes) -> None:
        if self._is_lost:
            return
        if self._skimmer is None:
            self._partial += data
            if len(self._partial) <= self._max_bytes:
                return
            self._skimmer, data, self._partial = Skimmer(), bytes(self._partial), bytearray()
        for start in range(0, len(data), SLICE_BYTES):
            self._partial += self._skimmer.feed(data[start : start + SLICE_BYTES])
            if len(self._partial) > min(self._max_bytes, _MAX_SKIMMED_BYTES) or not self._may_skim:
                self._is_lost = True
                self._partial.clear()
                return

    def _complete(self, data: bytes) -> list[Payload]:
        """The event that ends with `data`. One over the limit is None, and then what is left of it."""
        if not (self._partial or self._skimmer) and len(data) <= self._max_bytes:
            return [data]
        self._buffer(data)
        event, skimmer, is_lost = bytes(self._partial), self._skimmer, self._is_lost
        self._partial.clear()
        self._skimmer, self._is_lost = None, False
        return [None] if is_lost else [None, event + skimmer.undecided] if skimmer else [event]
