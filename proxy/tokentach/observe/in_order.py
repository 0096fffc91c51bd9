"""Keeps a call's record from overtaking that of the call which it may continue or repeat.

A long reply takes several steps to read and may wait for the tokenizer, while the quick call after it does
neither. The linker needs the two in the order that they happened.
"""

from bisect import insort
from collections.abc import Callable, Hashable
from time import perf_counter
from typing import Final, Generic, NamedTuple, TypeVar

from tokentach.observe.scheduler import Scheduler

_T = TypeVar("_T", bound=Hashable)

_OVERLAP_S: Final = 0.25  # a client may act on a reply's last event before the stream closes
_LONGEST_WAIT_S: Final = 5  # a record that a fault has lost must not hold up the others


class _Place(NamedTuple):
    ended_at: float
    taken_at: float  # can be seconds later: a spoken turn is finished only once it has played


class InOrder(Generic[_T]):
    """A call keeps a place from `note_end` until it is sent or dropped."""

    def __init__(self, send: Callable[[_T], None], scheduler: Scheduler) -> None:
        self._send = send
        self._scheduler = scheduler
        self._places: dict[_T, _Place] = {}
        self._by_end: list[_T] = []
        self._ready: set[_T] = set()

    def note_end(self, call: _T, at: float) -> None:
        """`at` may be in the past. A call that has a place keeps it."""
        if call not in self._places:
            self._places[call] = _Place(at, perf_counter())
            insort(self._by_end, call, key=self._places.__getitem__)

    def move(self, call: _T, later: float) -> None:
        """For a call that turns out to have ended later than was noted."""
        if call in self._places and self._places[call].ended_at < later:
            self._leave(call)
            self.note_end(call, later)
            self._send_ready()

    def send(self, call: _T, started_at: float) -> None:
        """At once, unless a call that ended before this one began is still to come."""
        if call in self._places and self._places[self._by_end[0]].ended_at <= started_at + _OVERLAP_S:
            self._ready.add(call)
            self._send_ready()
        else:
            self._send(call)
            self.drop(call)

    def send_last(self, call: _T) -> None:
        """After every call that has ended so far."""
        self.note_end(call, now := perf_counter())
        self.send(call, started_at=now)

    def drop(self, call: _T) -> None:
        if call in self._places and call not in self._ready:
            self._leave(call)
            self._send_ready()

    def stop_waiting(self) -> None:
        while self._by_end:
            self._leave(self._by_end[0])

    def _send_ready(self) -> None:
        """In steps, as hundreds may have waited for one."""
        deadline = self._scheduler.deadline()
        while self._ready:
            first = self._by_end[0]
            if first not in self._ready and perf_counter() - self._places[first].taken_at < _LONGEST_WAIT_S:
                self._scheduler.next_slow_tick.add(self._send_ready)  # no other call may come to end the wait
                return
            self._leave(first)
            if self._ready and perf_counter() > deadline:
                self._scheduler.next_step.add(self._send_ready)
                return

    def _leave(self, call: _T) -> None:
        """Frees the call's place, and sends the call if it is ready."""
        self._by_end.remove(call)
        del self._places[call]
        if call in self._ready:
            self._ready.remove(call)
            self._send(call)
