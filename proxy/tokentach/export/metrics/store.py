"""The current value of every series. The scrape and the OTLP push both read it.

Series are added and changed on the event loop. A reader may pause between two series, so it gets a copy
of the list, and sees each series whole.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, inf, log2
from operator import add
from typing import Any, Final, overload

from tokentach.config.schema import MetricsSettings
from tokentach.export.metrics.declaration import Counter, Gauge, Histogram, Metric

Labels = Mapping[str, str]
Trace = tuple[str, float]  # a trace id, and the Unix time at which its request ended

# An exponential histogram of this scale has 2**3 buckets for each doubling, so its bounds are 9% apart.
EXPONENTIAL_SCALE: Final = 3


@dataclass(slots=True, eq=False)
class Number:
    """A series of a counter or a gauge."""

    labels: Labels
    value: float = 0.0
    read_at: float = -inf  # a Unix time; kept only for gauges that go stale


class Distribution:
    """A series of a histogram. `counts` has an entry for each bound, and a last one for all above them."""

    __slots__ = ("bounds", "counts", "exemplars", "exponential_counts", "labels", "total")

    def __init__(self, labels: Labels, bounds: Sequence[float], *, exponential: bool) -> None:
        self.labels = labels
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0
        self.exemplars: dict[int, tuple[float, Trace]] = {}  # the latest value in each bucket that had one
        self.exponential_counts: dict[int, int] | None = {} if exponential else None  # zeros are left out

    def observe(self, value: float, trace: Trace | None = None, count: int = 1) -> None:
        bucket = bisect_left(self.bounds, value)
        self.counts[bucket] += count
        self.total += value * count
        if trace:
            self.exemplars[bucket] = (value, trace)
        if self.exponential_counts is not None and value > 0:
            index = ceil(log2(value) * 2**EXPONENTIAL_SCALE) - 1
            self.exponential_counts[index] = self.exponential_counts.get(index, 0) + count

    def add(self, counts: Sequence[int], total: float) -> None:
        self.counts = list(map(add, self.counts, counts))
        self.total += total


Series = Number | Distribution


class Store:
    def __init__(
        self, metrics: Iterable[Metric], settings: MetricsSettings, *, exponential: bool = False
    ) -> None:
        self._series: dict[Metric, dict[frozenset[tuple[str, str]], Series]] = {each: {} for each in metrics}
        self._bounds = {
            each: tuple(each.bounds(settings)) for each in self._series if isinstance(each, Histogram)
        }
        self._exponential = exponential
        self.metrics = tuple(self._series)
        self.before_reading: list[Callable[[], None]] = []  # these bring the series up to date

    def find(self, metric: Metric, labels: Labels) -> Series:
        """The series with these labels, which starts at zero if it is new."""
        known, key = self._series[metric], frozenset(labels.items())
        if key not in known:
            if isinstance(metric, Histogram):
                exponential = self._exponential and not metric.prebucketed
                known[key] = Distribution(labels, self._bounds[metric], exponential=exponential)
            else:
                known[key] = Number(labels)
        return known[key]

    def refresh(self) -> None:
        for update in self.before_reading:
            update()

    @overload
    def read(self, metric: Histogram) -> list[Distribution]: ...
    @overload
    def read(self, metric: Counter | Gauge) -> list[Number]: ...
    @overload
    def read(self, metric: Metric) -> list[Series]: ...
    def read(self, metric: Metric) -> list[Any]:
        """The metric's series, without those that are stale."""
        found: list[Any] = list(self._series[metric].values())
        if isinstance(metric, Gauge) and metric.stale_after_s is not None:
            oldest = time.time() - metric.stale_after_s
            return [series for series in found if series.read_at >= oldest]
        return found

    def total(self, metric: Counter | Gauge) -> float:
        self.refresh()
        return sum(series.value for series in self.read(metric))


class Scope:
    """The series that share some labels, such as a route's. It finds one that it has seen before quickly."""

    __slots__ = ("_found", "_store", "labels")

    def __init__(self, store: Store, labels: Labels) -> None:
        self.labels = labels
        self._store = store
        self._found: dict[object, Any] = {}

    @overload
    def series(self, metric: Histogram, /, **own_labels: str) -> Distribution: ...
    @overload
    def series(self, metric: Counter | Gauge, /, **own_labels: str) -> Number: ...
    def series(self, metric: Metric, /, **own_labels: str) -> Any:
        key = (metric, *own_labels.values()) if own_labels else metric
        series = self._found.get(key)
        if series is None:
            if tuple(own_labels) != metric.labels:
                raise ValueError(f"{metric.name} is declared with the labels {metric.labels}")
            series = self._found[key] = self._store.find(metric, {**self.labels, **own_labels})
        return series
