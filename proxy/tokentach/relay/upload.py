"""A request on its way to the upstream: its head, and then its body as that arrives."""

from collections import deque
from typing import Final

from tokentach.relay.bodies import as_chunk
from tokentach.relay.upstream import UpstreamConnection
from tokentach.resources.budget import Budget, Reservation

_MAX_COPY_BYTES: Final = 4 * 1024 * 1024


class Upload:
    """Writes only while the upstream takes it, so at most one read of the body waits here."""

    __slots__ = ("_chunked", "_copy", "_reservation", "_unsent", "done", "parts_written")

    def __init__(self, head: bytes, body: list[bytes], done: bool, *, chunked: bool) -> None:
        self.done = done  # the client has sent it all
        self.parts_written = 0
        self._chunked = chunked
        if chunked:
            body = [as_chunk(part, last=done and number == len(body)) for number, part in enumerate(body, 1)]
        self._unsent = deque(body)
        self._unsent[0] = head + body[0]  # in one packet
        self._copy: list[bytes] | None = None
        self._reservation: Reservation | None = None

    @property
    def is_sent(self) -> bool:
        return self.done and not self._unsent

    @property
    def is_backed_up(self) -> bool:
        return bool(self._unsent)

    def add(self, data: bytes, done: bool) -> None:
        self.done = done
        if framed := (as_chunk(data, last=done) if self._chunked else data):
            self._unsent.append(framed)

    def write_to(self, upstream: UpstreamConnection) -> None:
        while self._unsent and not upstream.write_blocked:
            part = self._unsent.popleft()
            if self._copy is not None:
                self._copy.append(part)
            self.parts_written += 1
            upstream.write(part)

    def keep_copy(self, length: int | None, budget: Budget) -> bool:
        """Prepares for sending the request twice. False if it could turn out too large for that."""
        if not self.done:  # or else it is all in memory anyway
            self._reservation = Reservation(budget)
            if length is None or length > _MAX_COPY_BYTES or not self._reservation.resize(length):
                return False
        self._copy = []
        return True

    def rewind(self) -> bool:
        """Starts again from the head. False if no copy is kept."""
        if self._copy is None:
            return False
        self._unsent.extendleft(reversed(self._copy))
        self._copy = None
        return True

    def drop_copy(self) -> None:
        self._copy = None
        if self._reservation:
            self._reservation.resize(0)
