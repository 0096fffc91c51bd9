"""The store's series as the SDK's data points."""

import time
from collections import Counter as Counts
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter, sub
from typing import Any, Final, NamedTuple

from opentelemetry.sdk.metrics import Exemplar
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource

from tokentach.config.otlp import MetricsPush
from tokentach.export.metrics.declaration import Counter, Gauge, Metric
from tokentach.export.metrics.store import EXPONENTIAL_SCALE, Distribution, Number, Series, Store
from tokentach.export.otel.resource import SCOPE, target_labels

_MAX_EXPONENTIAL_BUCKETS: Final = 160
_MAX_EXEMPLARS: Final = 4


class _Counted(NamedTuple):
    """What a histogram's series holds, or has gained."""

    counts: Sequence[int]
    total: float
    exponential_counts: Counts[int]


class MetricPoints:
    """It remembers what the last push held, for deltas."""

    def __init__(self, options: MetricsPush, resource: Resource) -> None:
        self._options = options
        self._resource = resource
        self._target_labels = target_labels(resource)
        self._previous_push_ns = self._push_ns = time.time_ns()
        self._start_ns: dict[Series, int] = {}
        self._values: dict[Number, float] = {}
        self._counted: dict[Distribution, _Counted] = {}

    def read(self, stores: Sequence[Store]) -> Iterator[tuple[Metric, sdk.DataPointT | None]]:
        """A point for each series, or None for a delta of nothing. Points share no state with the store.

        All have the same time: Prometheus writes `target_info` at the times of each request, and would
        refuse a request that another overtook.
        """
        for store in stores:
            store.refresh()
        self._previous_push_ns, self._push_ns = self._push_ns, time.time_ns()
        for store in stores:
            for metric in store.metrics:
                for series in store.read(metric):
                    yield metric, self._point(metric, series)

    def request(self, points: Sequence[tuple[Metric, sdk.DataPointT]]) -> sdk.MetricsData:
        """May be called on any thread."""
        groups = groupby(points, itemgetter(0))
        metrics = [self._metric(metric, [point for _, point in group]) for metric, group in groups]
        scope = sdk.ScopeMetrics(SCOPE, metrics, schema_url="")
        return sdk.MetricsData([sdk.ResourceMetrics(self._resource, [scope], self._resource.schema_url)])

    def _metric(self, metric: Metric, points: Sequence[Any]) -> sdk.Metric:
        temporality = sdk.AggregationTemporality["DELTA" if self._options.delta else "CUMULATIVE"]
        data: sdk.DataT
        if isinstance(metric, Gauge):
            data = sdk.Gauge(points)
        elif isinstance(metric, Counter):
            data = sdk.Sum(points, temporality, is_monotonic=True)
        elif isinstance(points[0], sdk.HistogramDataPoint):
            data = sdk.Histogram(points, temporality)
        else:
            data = sdk.ExponentialHistogram(points, temporality)
        return sdk.Metric(metric.name, metric.help, metric.unit, data)

    def _point(self, metric: Metric, series: Series) -> sdk.DataPointT | None:
        labels: dict[str, str | int] = {**series.labels, **self._target_labels}
        if "server.port" in labels:  # the store holds text, and the conventions say that this is a number
            labels["server.port"] = int(labels["server.port"])
        delta = self._options.delta and not isinstance(metric, Gauge)
        is_new = series not in self._start_ns
        # A new series, like a delta, starts at the previous push. Its own age would be wrong: records are
        # counted late, often just before the push that reads them.
        first_start_ns = self._start_ns.setdefault(series, self._previous_push_ns)
        head = (labels, self._previous_push_ns if delta else first_start_ns, self._push_ns)
        if isinstance(series, Number):
            value = float(series.value)
            if delta:
                value, self._values[series] = value - self._values.get(series, 0), value
            return sdk.NumberDataPoint(*head, value) if value or is_new or not delta else None
        counts, total, exponential_counts = self._counts(series)
        count = sum(counts)
        if delta and not (count or is_new):
            return None
        exemplars = self._exemplars(series)
        if series.exponential_counts is None:
            return sdk.HistogramDataPoint(*head, count, total, counts, series.bounds, None, None, exemplars)
        scale, positive = _exponential_buckets(exponential_counts)
        zeros, negative = count - exponential_counts.total(), sdk.Buckets(0, ())
        return sdk.ExponentialHistogramDataPoint(
            *head, count, total, scale, zeros, positive, negative, 0, None, None, exemplars
        )

    def _counts(self, series: Distribution) -> _Counted:
        now = _Counted(list(series.counts), series.total, Counts(series.exponential_counts))
        before = self._counted.get(series)
        if self._options.delta:
            self._counted[series] = now
        if before is None:
            return now
        counts = list(map(sub, now.counts, before.counts))
        return _Counted(counts, now.total - before.total, now.exponential_counts - before.exponential_counts)

    def _exemplars(self, series: Distribution) -> list[Exemplar]:
        """The lowest and highest that are new, since either end can be the bad one."""
        known = sorted(series.exemplars.values()) if self._options.exemplars else ()
        new = [(value, trace_id, at) for value, (trace_id, at) in known if at * 1e9 > self._previous_push_ns]
        del new[_MAX_EXEMPLARS // 2 : -_MAX_EXEMPLARS // 2]
        # The exporter sends a trace id only beside a span id, and 0 stands for none.
        return [Exemplar(None, float(value), int(at * 1e9), 0, int(trace, 16)) for value, trace, at in new]


def _exponential_buckets(by_index: Mapping[int, int]) -> tuple[int, sdk.Buckets]:
    """The scale and the buckets. Each step down in scale merges pairs of buckets."""
    lowest, highest = min(by_index, default=0), max(by_index, default=-1)
    steps = 0
    while (highest >> steps) - (lowest >> steps) >= _MAX_EXPONENTIAL_BUCKETS:
        steps += 1
    offset = lowest >> steps
    counts = [0] * ((highest >> steps) - offset + 1)
    for index, in_bucket in by_index.items():
        counts[(index >> steps) - offset] += in_bucket
    return EXPONENTIAL_SCALE - steps, sdk.Buckets(offset, counts)
