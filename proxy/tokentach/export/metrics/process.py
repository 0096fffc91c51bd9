"""Prometheus's standard `process_*` metrics, which come from /proc and so exist on Linux alone."""

import time
from typing import Final

from prometheus_client import PROCESS_COLLECTOR

from tokentach.export.metrics import catalogue
from tokentach.export.metrics.declaration import Counter, Gauge
from tokentach.export.metrics.store import Scope

PROCESS_METRICS: Final[dict[str, Counter | Gauge]] = {
    sample.name: (Counter if family.type == "counter" else Gauge)(sample.name, family.documentation)
    for family in PROCESS_COLLECTOR.collect()
    for sample in family.samples
}


def sample_process(scope: Scope) -> None:
    """With no descriptor to spare, nothing is collected and the last values stand."""
    for family in PROCESS_COLLECTOR.collect():
        for sample in family.samples:
            scope.series(PROCESS_METRICS[sample.name]).value = sample.value


def sample_own_usage(scope: Scope) -> None:
    """The two metrics that also stand under our prefix. It runs after `sample_process`."""
    scope.series(catalogue.CPU).value = time.process_time()
    if resident := PROCESS_METRICS.get("process_resident_memory_bytes"):
        scope.series(catalogue.RESIDENT_MEMORY).value = scope.series(resident).value
