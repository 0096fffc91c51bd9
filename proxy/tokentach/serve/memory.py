"""Keeps the process under its memory limit: first by inspecting less, and then by taking no new requests."""

import asyncio
import ctypes
import mmap
import os
import re
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Final

from tokentach.diagnostics import log

_CGROUP: Final = Path("/sys/fs/cgroup")  # a container sees its own control group here
_LIMIT_FILES: Final = ("memory.max", "memory/memory.limit_in_bytes")  # in versions 2 and 1
_NO_LIMIT_FROM: Final = 2**60
_SOCKET_BYTES: Final = re.compile(rb"^sock (\d+)$", re.MULTILINE)
_FILE_BYTES: Final = 8192

# Shares of the room between the memory in use at the start and the limit
_STOP_INSPECTING_AT: Final = 0.6
_REFUSE_AT: Final = 0.8
_CHECK_EVERY_S: Final = 0.25
# A request takes its memory only after it is admitted, so a burst is counted in advance.
_BYTES_PER_REQUEST: Final = 192 * 1024


class Pressure(IntEnum):
    NONE = 0
    NOT_INSPECTING = 1
    REFUSING = 2


def container_limit(cgroup: Path = _CGROUP) -> int | None:
    for name in _LIMIT_FILES:
        with suppress(OSError, ValueError):  # the file says "max" where there is none
            if (limit := int((cgroup / name).read_text())) < _NO_LIMIT_FROM:
                return limit
    return None


def used_bytes(cgroup: Path = _CGROUP) -> int | None:
    """Resident memory and, in a container, its sockets' buffers. None on systems other than Linux."""
    process, container = _open_statistics(cgroup)
    if process is None:
        return None
    resident = int(os.pread(process, _FILE_BYTES, 0).split()[1]) * mmap.PAGESIZE
    sockets = [] if container is None else _SOCKET_BYTES.findall(os.pread(container, _FILE_BYTES, 0))
    return resident + sum(map(int, sockets))


@cache
def _open_statistics(cgroup: Path) -> tuple[int | None, int | None]:
    """They stay open, as opening them for each check would be half of an idle proxy's work."""
    process = container = None
    with suppress(OSError):
        process = os.open("/proc/self/statm", os.O_RDONLY)
        if (cgroup / "memory.max").exists():  # the host's root group has none, and counts every program
            container = os.open(cgroup / "memory.stat", os.O_RDONLY)
    return process, container


def return_free_memory() -> None:
    """glibc keeps what has been freed, and the kernel goes on counting it."""
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


class MemoryGuard:
    """Does nothing without a limit, or where memory cannot be read."""

    def __init__(self, limit_bytes: int | None, on_change: Callable[[Pressure], None]) -> None:
        self.pressure = Pressure.NONE
        self._limit = limit_bytes
        self._on_change = on_change
        self._used = self._in_flight = self._in_flight_when_read = 0
        self._stop_inspecting_at = self._refuse_at = float("inf")
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        """Called once all is loaded."""
        if self._limit and (used := used_bytes()):
            room = self._limit - used
            self._stop_inspecting_at = min(used + room * _STOP_INSPECTING_AT, self._limit)
            self._refuse_at = min(used + room * _REFUSE_AT, self._limit)
            self._check()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def admit(self, in_flight: int) -> bool:
        # We hear of the count only here, so requests may have ended long before memory was last read.
        self._in_flight, self._in_flight_when_read = in_flight, min(self._in_flight_when_read, in_flight)
        expected = self._used + (in_flight - self._in_flight_when_read) * _BYTES_PER_REQUEST
        if expected < self._refuse_at:
            return True
        # With nothing in flight no memory will come free, and refusing would never end.
        return not in_flight and self._limit is not None and self._used < self._limit

    def _check(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_CHECK_EVERY_S, self._check)
        if self.pressure:
            return_free_memory()
        self._used, self._in_flight_when_read = used_bytes() or self._used, self._in_flight
        pressure = Pressure((self._used >= self._stop_inspecting_at) + (self._used >= self._refuse_at))
        if pressure > self.pressure:
            action = "get 503" if pressure is Pressure.REFUSING else "are relayed without being measured"
            log.warning(
                "Memory is near its limit (%d MiB in use), so new requests %s.", self._used >> 20, action
            )
        if pressure != self.pressure:
            self.pressure = pressure
            self._on_change(pressure)
