"""A request on its way to the upstream: its head, and then its body as that arrives."""

from collections import deque
from typing import Final

from tokentach.relay.bodies import as_chunk
from tokentach.relay.upstream import UpstreamConnection
from tokentach.resources.budget import Budget, Reservation

_MAX_COPY_BYTES: Final = 4 * 1024 * 1024


class Upload:
    """Writes only while the upstream takes it, so at most one read of the body waits here."""

    __slots__ = ("_chunked", "_copy", "_reservation", "_size", "_unsent", "done", "parts_written")

    def __init__(self, resend_budget: Budget) -> None:
        self.done = False  # the client has sent it all
        self.parts_written = self._size = 0
        self._chunked = False
        self._unsent: deque[bytes] = deque()
        self._copy: list[bytes] | None = None  # of what was written, while the request may be resent
        self._reservation = Reservation(resend_budget)

    @property
    def is_sent(self) -> bool:
        return self.done and not self._unsent

    @property
    def is_backed_up(self) -> bool:
        return bool(self._unsent)

    def begin(self, head: bytes, body: list[bytes], done: bool, *, chunked: bool) -> None:
        self._chunked = chunked
        for number, part in enumerate(body, 1):
            self.add(part, done and number == len(body))
        self._unsent.appendleft(head + self._unsent.popleft() if self._unsent else head)  # in one packet

    def add(self, data: bytes, done: bool) -> None:
        self.done = done
        if framed := (as_chunk(data, done) if self._chunked else data):
            self._unsent.append(framed)
            self._size += len(framed)
        if self._chunked and self._copy is not None and not self._reserve(self._size):
            self.drop_copy()

    def write_to(self, upstream: UpstreamConnection) -> None:
        while self._unsent and not upstream.write_blocked:
            part = self._unsent.popleft()
            if self._copy is not None:
                self._copy.append(part)
            self.parts_written += 1
            upstream.write(part)

    def keep_copy(self, length: int | None) -> bool:
        """Prepares for sending the request twice. False if it is known to be too large for that.

        A chunked body is copied for as long as it fits. A dead connection fails long before then.
        """
        if self.done or self._reserve(length or self._size):  # one that is done is all in memory anyway
            self._copy = []
        return self._copy is not None

    def rewind(self) -> bool:
        """Starts again from the head. False if no copy is kept."""
        if self._copy is None:
            return False
        self._unsent.extendleft(reversed(self._copy))
        self.drop_copy()
        return True

    def drop_copy(self) -> None:
        self._copy = None
        self._reservation.resize(0)

    def release(self) -> None:
        self._unsent.clear()
        self.drop_copy()

    def _reserve(self, size: int) -> bool:
        return size <= _MAX_COPY_BYTES and self._reservation.resize(size)
