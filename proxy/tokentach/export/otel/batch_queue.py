"""Hands items to a thread in batches, so that a collector that is slow or down costs items and never time."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from tokentach.config.otlp import Batching
from tokentach.diagnostics import describe, log

_Item = TypeVar("_Item")


class BatchQueue(Generic[_Item]):
    """`send` runs on the queue's own thread, and returns how many items of the batch were lost."""

    def __init__(
        self, batching: Batching, send: Callable[[list[_Item]], int], on_lost: Callable[[int], None]
    ) -> None:
        self._batching = batching
        self._send = send
        self._on_lost = on_lost
        self._waiting: deque[_Item] = deque()
        self._due = threading.Event()
        self._flushes: deque[threading.Event] = deque()
        self._is_ending = False
        threading.Thread(target=self._run, name="otlp", daemon=True).start()

    def put(self, item: _Item) -> None:
        waiting = len(self._waiting)
        if waiting >= self._batching.max_queue:
            self._on_lost(1)
            return
        self._waiting.append(item)
        if waiting + 1 >= self._batching.max_batch and not self._due.is_set():
            self._due.set()

    def is_urgent(self) -> bool:
        """Another whole batch is waiting already, or the process is ending."""
        return self._is_ending or len(self._waiting) >= self._batching.max_batch

    def flush(self, seconds: float) -> None:
        """For when the process ends."""
        self._is_ending, done = True, threading.Event()
        self._flushes.append(done)
        self._due.set()
        if not done.wait(seconds):
            log.warning(
                "The collector has not taken everything within limits.flush_seconds. The rest is lost."
            )

    def _run(self) -> None:
        while True:
            self._due.wait(self._batching.delay_s)
            self._due.clear()
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            # Items that arrive meanwhile wait for the next round, or a slow collector would get them singly.
            left = len(self._waiting)
            while left:
                batch = [self._waiting.popleft() for _ in range(min(left, self._batching.max_batch))]
                left -= len(batch)
                self._send_batch(batch)
            for done in flushes:
                done.set()

    def _send_batch(self, batch: list[_Item]) -> None:
        try:
            lost = self._send(batch)
        except Exception as error:
            lost = len(batch)
            log.warning("Exporting failed (%s). Traffic is not affected.", describe(error))
        if lost:
            self._on_lost(lost)
