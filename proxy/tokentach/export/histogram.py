"""A Prometheus histogram that is cheap to fill and to scrape.

prometheus_client's own takes one value at a time, under a lock, and at the series cap needs a third of a
second to write them out. Streams would wait for that, on any thread, so this one writes its own lines.
"""

import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

Labels = tuple[str, ...]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class _Series:
    __slots__ = ("counts", "exemplars", "total")

    def __init__(self, buckets: int) -> None:
        self.counts = [0] * buckets
        self.exemplars = [""] * buckets  # the latest in each bucket, as it is written
        self.total = 0.0


class Histogram(Collector):
    """For use from one thread."""

    def __init__(
        self, name: str, documentation: str, label_names: Sequence[str], bounds: Sequence[float]
    ) -> None:
        self._name = name
        self._documentation = documentation
        self._label_names = label_names
        self._bounds = bounds
        self._bound_texts: list[str] = [*map(floatToGoString, bounds), "+Inf"]
        self._series: dict[Labels, _Series] = {}
        if not label_names:
            self._find(())

    def observe(self, labels: Labels, value: float, trace_id: str | None = None) -> None:
        series, bucket = self._find(labels), bisect_left(self._bounds, value)
        series.counts[bucket] += 1
        series.total += value
        if trace_id:
            series.exemplars[bucket] = f' # {{trace_id="{trace_id}"}} {value} {time.time():.3f}'

    def add(self, labels: Labels, counts: Sequence[int], total: float) -> None:
        """`counts` has one entry for each bound and a last one for the values above them all."""
        series = self._find(labels)
        series.counts = [old + new for old, new in zip(series.counts, counts, strict=True)]
        series.total += total

    def exposition(self, *, with_exemplars: bool) -> Iterator[bytes]:
        """The heading and then each series, in the syntax that both text formats share."""
        name = self._name
        yield f"# HELP {name} {self._documentation}\n# TYPE {name} histogram\n".encode()
        no_exemplars = [""] * len(self._bound_texts)
        for labels, series in list(self._series.items()):
            pairs = [
                f'{key}="{value.translate(_ESCAPES)}"'
                for key, value in zip(self._label_names, labels, strict=True)
            ]
            opening = f"{name}_bucket{{{','.join([*pairs, 'le='])}"
            selector = f"{{{','.join(pairs)}}}" if pairs else ""
            exemplars = series.exemplars if with_exemplars else no_exemplars
            buckets = zip(self._bound_texts, accumulate(series.counts), exemplars, strict=True)
            lines = [f'{opening}"{bound}"}} {count}{exemplar}\n' for bound, count, exemplar in buckets]
            lines.append(
                f"{name}_count{selector} {sum(series.counts)}\n{name}_sum{selector} {series.total}\n"
            )
            yield "".join(lines).encode()

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._documentation, labels=self._label_names)
        for labels, series in self._series.items():
            buckets = list(zip(self._bound_texts, accumulate(series.counts), strict=True))
            family.add_metric(labels, buckets, series.total)
        yield family

    def _find(self, labels: Labels) -> _Series:
        if labels not in self._series:
            self._series[labels] = _Series(len(self._bound_texts))
        return self._series[labels]
