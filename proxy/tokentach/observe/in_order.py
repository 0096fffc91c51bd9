"""Keeps a call's record from overtaking that of the call which it may continue or repeat.

A long reply takes several steps to read and may wait for the tokenizer, while the quick call after it does
neither. The linker needs the two in the order that they happened.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from time import perf_counter
from typing import Final, Generic, TypeVar

from tokentach.observe.scheduler import Job

_T = TypeVar("_T", bound=Hashable)

_OVERLAP_S: Final = 0.25  # a client may act on a reply's last event before the stream closes
_LONGEST_WAIT_S: Final = 5  # a record that a fault has lost must not hold up the others


class InOrder(Generic[_T]):
    """`call_again` runs a job a little later, as no other call may come to end a wait."""

    def __init__(self, send: Callable[[_T], None], call_again: Callable[[Job], None]) -> None:
        self._send = send
        self._call_again = call_again
        self._ended_at: OrderedDict[_T, float] = OrderedDict()
        self._ready: set[_T] = set()

    def note_end(self, call: _T) -> None:
        self._ended_at[call] = perf_counter()

    def send(self, call: _T, started_at: float) -> None:
        """At once, unless a call that ended before this one began is still to come."""
        if call in self._ended_at and next(iter(self._ended_at.values())) <= started_at + _OVERLAP_S:
            self._ready.add(call)
            self._send_ready()
        else:
            self._send(call)
            self.drop(call)

    def drop(self, call: _T) -> None:
        if call not in self._ready:
            self._ended_at.pop(call, None)
            self._send_ready()

    def stop_waiting(self) -> None:
        self._send_ready(longest_wait_s=0)

    def _send_ready(self, longest_wait_s: float = _LONGEST_WAIT_S) -> None:
        while self._ended_at:
            call, ended_at = next(iter(self._ended_at.items()))
            if call not in self._ready and perf_counter() - ended_at < longest_wait_s:
                if self._ready:
                    self._call_again(self._send_ready)
                return
            del self._ended_at[call]
            if call in self._ready:
                self._ready.remove(call)
                self._send(call)
