"""The reads of one reply, or of one WebSocket, that have been forwarded and not yet parsed.

Every read has its timestamp, so parsing can wait. In batches it runs with warm caches and costs far less.
Both the memory and the work that a reply can take are bounded. Past either, the rest of it is not read.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from time import perf_counter, thread_time
from typing import Final, Generic, Protocol, TypeVar

from tokentach.observe.parts import MeasuringParts
from tokentach.resources.budget import Reservation

BYTES_PER_READ: Final = 128  # what keeping a read takes, apart from its data
_BATCH_BYTES: Final = 32 * 1024
# A fast download outruns the steps that the scheduler gives it, so past this each read pays for one.
_URGENT_BYTES: Final = 1024 * 1024

# A few bytes can be made to cost seconds, by compressing a flood of tiny events. Real replies take about a
# tenth of this for each byte received.
_CPU_S_PER_BYTE: Final = 0.25e-6
_CPU_S_TO_BEGIN_WITH: Final = 0.3
_CPU_SHARE_REGAINED: Final = 0.01  # of the time that passes, as one WebSocket may carry turns for hours
# Catching up in less than this is free. It is mostly the cost of cold caches, and harms no one.
_CHARGE_EVERY_S: Final = 0.001

_Read = TypeVar("_Read")


class Parser(Protocol[_Read]):
    @property
    def reading(self) -> bool: ...

    @property
    def buffered_bytes(self) -> int: ...

    def feed_in_steps(self, reads: list[_Read]) -> Iterator[None]: ...

    def stop_reading(self) -> None: ...


class Backlog(Generic[_Read]):
    """The owner appends to `reads` and takes their size off `room`, which spares a call for every chunk."""

    __slots__ = (
        "_bytes_in_steps",
        "_cpu_left_s",
        "_max_bytes",
        "_parser",
        "_parts",
        "_regained_until",
        "_reservation",
        "_steps",
        "_uncharged_s",
        "reads",
        "room",
    )

    def __init__(self, parser: Parser[_Read], parts: MeasuringParts, max_bytes: int) -> None:
        self.reads: list[_Read] = []
        self.room = _BATCH_BYTES  # below 0, the owner calls `parse_soon`
        self._parser = parser
        self._parts = parts
        self._reservation = Reservation(parts.budget)
        self._max_bytes = max_bytes
        self._steps: Iterator[None] | None = None
        self._bytes_in_steps = 0
        self._cpu_left_s = _CPU_S_TO_BEGIN_WITH
        self._uncharged_s = 0.0
        self._regained_until = perf_counter()

    def parse_soon(self) -> None:
        if self._unparsed_bytes > _URGENT_BYTES:
            self.parse()
        else:
            self._charge_memory()
            self._parts.scheduler.next_step.add(self.parse)

    def parse(self) -> bool:
        """Parses for one step, and asks for another if that did not catch up. True if it did."""
        if not (self.reads or self._steps):
            return True
        if not (self._max_bytes and self._parser.reading):
            self._stop()
            return True
        self.contained(self._step)
        if self._steps:
            self._parts.scheduler.next_step.add(self.parse)
        return self._steps is None

    def contained(self, reading: Callable[[], None]) -> None:
        """A fault in reading the reply costs the rest of it."""
        try:
            reading()
        except Exception as error:
            self._parts.report("reply", error)
            with suppress(Exception):  # stopping finishes a WebSocket's turns, which may be what failed
                self._stop()

    def release(self) -> None:
        self.reads.clear()
        self._steps, self._bytes_in_steps, self.room = None, 0, _BATCH_BYTES
        self._reservation.resize(0)

    @property
    def _unparsed_bytes(self) -> int:
        return _BATCH_BYTES - self.room + self._bytes_in_steps

    def _step(self) -> None:
        deadline, cpu_before = self._parts.scheduler.deadline(), thread_time()
        while self._steps or self.reads:
            if self._steps is None:
                self._steps = self._parser.feed_in_steps(self.reads)
                self.reads, self._bytes_in_steps, self.room = [], _BATCH_BYTES - self.room, _BATCH_BYTES
                self._cpu_left_s += self._bytes_in_steps * _CPU_S_PER_BYTE
            for _ in self._steps:
                if perf_counter() > deadline:
                    self._uncharged_s += thread_time() - cpu_before
                    if self._uncharged_s > _CHARGE_EVERY_S:
                        self._charge_work()
                    self._charge_memory()
                    return
            self._steps, self._bytes_in_steps = None, 0
        self._uncharged_s = 0
        self._charge_memory()

    def _charge_work(self) -> None:
        since, self._regained_until = self._regained_until, perf_counter()
        regained = (self._regained_until - since) * _CPU_SHARE_REGAINED
        self._cpu_left_s = max(self._cpu_left_s, min(self._cpu_left_s + regained, _CPU_S_TO_BEGIN_WITH))
        self._cpu_left_s -= self._uncharged_s
        self._uncharged_s = 0

    def _charge_memory(self) -> None:
        unparsed = self._unparsed_bytes
        wanted = unparsed + self._parser.buffered_bytes
        self._parts.budget.make_room(wanted - self._reservation.size)
        is_within_limits = self._cpu_left_s > 0 and unparsed <= max(self._max_bytes, 2 * _URGENT_BYTES)
        if not (self._parser.reading and is_within_limits and self._reservation.resize(wanted)):
            self._stop()

    def _stop(self) -> None:
        self.release()
        self._parser.stop_reading()
