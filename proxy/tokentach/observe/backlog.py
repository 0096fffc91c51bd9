"""The reads of one reply, or of one WebSocket, that have been forwarded and not yet parsed.

Every read has its timestamp, so parsing can wait. In batches it runs with warm caches and costs far less.
"""

from collections.abc import Iterator
from time import perf_counter
from typing import Final, Generic, Protocol, TypeVar

from tokentach.resources.budget import Budget, Reservation

BATCH_BYTES: Final = 32 * 1024
_TURN_S: Final = 0.001  # how long one reply may keep the event loop

_Read = TypeVar("_Read")


class Parser(Protocol[_Read]):
    @property
    def reading(self) -> bool: ...

    @property
    def buffered_bytes(self) -> int: ...

    def feed_in_steps(self, reads: list[_Read]) -> Iterator[None]: ...

    def stop_reading(self) -> None: ...


class Backlog(Generic[_Read]):
    __slots__ = (
        "_bytes_in_steps",
        "_max_bytes",
        "_parser",
        "_reservation",
        "_steps",
        "reads",
        "waiting_bytes",
    )

    def __init__(self, parser: Parser[_Read], budget: Budget, max_bytes: int) -> None:
        # Added to directly, and always the same list, as the relay may hold it as its inbox. The few small
        # reads that come that way are not counted in `waiting_bytes`.
        self.reads: list[_Read] = []
        self.waiting_bytes = 0
        self._parser = parser
        self._reservation = Reservation(budget)
        self._max_bytes = max_bytes
        self._steps: Iterator[None] | None = None
        self._bytes_in_steps = 0

    def work(self) -> bool:
        """Parses for one turn. True if that caught up."""
        caught_up = self._parse_until(perf_counter() + _TURN_S)
        self.charge_to_budget()
        return caught_up

    def charge_to_budget(self) -> None:
        """If the budget cannot cover what waits, the rest of the reply is not read."""
        unparsed = self.waiting_bytes + self._bytes_in_steps
        wanted = unparsed + self._parser.buffered_bytes
        if not (self._parser.reading and unparsed <= self._max_bytes and self._reservation.resize(wanted)):
            self.abandon()

    def abandon(self) -> None:
        self._parser.stop_reading()
        self.release()

    def release(self) -> None:
        self.reads.clear()
        self._steps = None
        self.waiting_bytes = self._bytes_in_steps = 0
        self._reservation.resize(0)

    def _parse_until(self, deadline: float) -> bool:
        while self._steps or self.reads:
            if self._steps is None:
                self._steps = self._parser.feed_in_steps(self.reads.copy())
                self.reads.clear()
                self._bytes_in_steps, self.waiting_bytes = self.waiting_bytes, 0
            for _ in self._steps:
                if perf_counter() > deadline:
                    return False
            self._steps, self._bytes_in_steps = None, 0
        return True
