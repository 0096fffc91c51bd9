"""A histogram that takes a request's bucket counts at once.

prometheus_client observes one value at a time, under a lock, which is too dear to pay for each chunk.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString


class BulkHistogram(Collector):
    def __init__(self, name: str, documentation: str, labels: Sequence[str], bounds: Sequence[float]) -> None:
        self._name = name
        self._documentation = documentation
        self._labels = labels
        self._bounds = [floatToGoString(bound) for bound in (*bounds, float("inf"))]  # type: ignore[no-untyped-call]
        self._series: dict[tuple[str, ...], tuple[Sequence[int], float]] = {}

    def add(self, labels: tuple[str, ...], counts: Sequence[int], total: float) -> None:
        """`counts` has one entry for each bound and a last one for the values above them all."""
        if labels in self._series:
            old_counts, old_total = self._series[labels]
            counts = [old + new for old, new in zip(old_counts, counts, strict=True)]
            total += old_total
        # Replaced whole, so the scraping thread never sees half an update.
        self._series[labels] = (tuple(counts), total)

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._documentation, labels=self._labels)
        for labels, (counts, total) in self._series.copy().items():
            family.add_metric(labels, list(zip(self._bounds, accumulate(counts), strict=True)), total)
        yield family
