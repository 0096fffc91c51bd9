"""Writes lines from a thread, so that a full disk or a blocked pipe costs lines and never time."""

import os
import select
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

_MAX_WAITING_BYTES: Final = 4 * 1024 * 1024
# Waking the thread costs as much as writing dozens of lines, so it pauses between writes. The pause is longer
# while lines come steadily but few at a time.
_PAUSE_S: Final = 0.1
_LONGER_PAUSE_S: Final = 0.3
_FEW_LINES: Final = range(2, 32)


class LineWriter:
    """`render` turns an item into its line, on the writer's thread."""

    def __init__(
        self, descriptor: int, on_lost: Callable[[int], None], render: Callable[[Any], bytes] = bytes
    ) -> None:
        self._descriptor = descriptor
        self._on_lost = on_lost
        self._render = render
        self._waiting: deque[Any] = deque()
        self._max_waiting = _MAX_WAITING_BYTES // 1024  # follows the length of the latest lines
        self._flushes: deque[threading.Event] = deque()
        self._openers: deque[Callable[[], int | None]] = deque(maxlen=1)
        self._idle = False
        self._wake = threading.Event()
        self._mid_line = False
        threading.Thread(target=self._run, name="line-writer", daemon=True).start()

    def write(self, item: Any) -> None:
        if len(self._waiting) >= self._max_waiting:
            self._on_lost(1)
            return
        self._waiting.append(item)
        if self._idle:
            self._wake.set()

    def reopen(self, open_next: Callable[[], int | None]) -> None:
        """Goes on with the descriptor that `open_next` returns on the writer's thread, if it returns one."""
        self._openers.append(open_next)
        self._wake.set()

    def flush(self, seconds: float) -> None:
        done = threading.Event()
        self._flushes.append(done)
        self._wake.set()
        done.wait(seconds)

    def _run(self) -> None:
        while True:
            self._wake.clear()
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            # Taken before the opener is looked for, so that no line after a `reopen` goes to the old file.
            items = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if self._openers and (descriptor := self._openers.pop()()) is not None:
                with suppress(OSError):
                    os.close(self._descriptor)
                self._descriptor = descriptor
            if items:
                self._write_out(self._lines(items))
            for done in flushes:
                done.set()
            self._wait(len(items))

    def _wait(self, written: int) -> None:
        if written:
            self._wake.wait(_LONGER_PAUSE_S if written in _FEW_LINES else _PAUSE_S)
            return
        self._idle = True  # before the look below, so that a line that the look misses wakes the thread
        if not self._waiting:
            self._wake.wait()
        self._idle = False

    def _lines(self, items: list[Any]) -> bytearray:
        lines = bytearray()
        for item in items:
            try:
                lines += self._render(item) + b"\n"
            except Exception:
                self._on_lost(1)
        self._max_waiting = _MAX_WAITING_BYTES * len(items) // (len(lines) or 1024) + 1
        return lines

    def _write_out(self, lines: bytearray) -> None:
        try:
            if self._mid_line:
                # A write that failed halfway must not spoil the next line too.
                os.write(self._descriptor, b"\n")
                self._mid_line = False
            while lines:
                try:
                    written = os.write(self._descriptor, lines)
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
                    continue
                self._mid_line = lines[written - 1] != ord("\n")
                del lines[:written]
        except OSError:
            self._on_lost(lines.count(b"\n"))
