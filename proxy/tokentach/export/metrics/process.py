"""Prometheus's standard `process_*` metrics, which come from /proc and so exist on Linux alone."""

import os
import time
from pathlib import Path
from typing import Final

from tokentach.export.metrics import catalogue
from tokentach.export.metrics.declaration import Counter, Gauge
from tokentach.export.metrics.store import Scope

_VIRTUAL: Final = Gauge("process_virtual_memory_bytes", "Virtual memory size in bytes.")
_RESIDENT: Final = Gauge("process_resident_memory_bytes", "Resident memory size in bytes.")
_START: Final = Gauge("process_start_time_seconds", "Start time of the process since unix epoch in seconds.")
_CPU: Final = Counter("process_cpu_seconds_total", "Total user and system CPU time spent in seconds.")
_OPEN_FDS: Final = Gauge("process_open_fds", "Number of open file descriptors.")
_MAX_FDS: Final = Gauge("process_max_fds", "Maximum number of open file descriptors.")

_SELF: Final = Path("/proc/self")

PROCESS_METRICS: Final = (
    (_VIRTUAL, _RESIDENT, _START, _CPU, _OPEN_FDS, _MAX_FDS) if (_SELF / "stat").exists() else ()
)


def sample_process(scope: Scope) -> None:
    try:
        # The fields of proc_pid_stat(5) from the third on. The second, the program's name, can hold spaces.
        stat = (_SELF / "stat").read_bytes().rpartition(b")")[2].split()
        booted = int(Path("/proc/stat").read_bytes().partition(b"\nbtime ")[2].split()[0])
        open_fds = len(os.listdir(_SELF / "fd"))  # noqa: PTH208 (thousands of Path objects would be slow)
    except OSError:  # there is no /proc, or no descriptor to spare: the last values stand
        return
    ticks = os.sysconf("SC_CLK_TCK")
    scope.series(_VIRTUAL).value = int(stat[20])
    scope.series(_RESIDENT).value = int(stat[21]) * os.sysconf("SC_PAGESIZE")
    scope.series(_START).value = booted + int(stat[19]) / ticks
    scope.series(_CPU).value = (int(stat[11]) + int(stat[12])) / ticks
    scope.series(_OPEN_FDS).value = open_fds
    scope.series(_MAX_FDS).value = os.sysconf("SC_OPEN_MAX")


def sample_own_usage(scope: Scope) -> None:
    """The two metrics that also stand under our prefix. It runs after `sample_process`."""
    scope.series(catalogue.CPU).value = time.process_time()
    if PROCESS_METRICS:
        scope.series(catalogue.RESIDENT_MEMORY).value = scope.series(_RESIDENT).value
