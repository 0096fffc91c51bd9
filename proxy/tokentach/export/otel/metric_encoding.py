"""The store's series as OTLP's `Metric` messages."""

import time
from collections import Counter as Counts
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from operator import sub
from struct import pack
from typing import Final, NamedTuple

from tokentach.config.otlp import MetricsPush
from tokentach.export.metrics.declaration import Counter, Gauge, Metric
from tokentach.export.metrics.store import (
    EXPONENTIAL_SCALE,
    Distribution,
    Labels,
    Number,
    Series,
    Store,
    Trace,
)
from tokentach.export.otel import protobuf as pb

_DELTA, _CUMULATIVE = 1, 2
_NO_RECORDED_VALUE: Final = pb.integer(8, 1)  # NumberDataPoint.flags; Prometheus then ends the series
_MAX_EXPONENTIAL_BUCKETS: Final = 160
_MAX_EXEMPLARS: Final = 4
_MAX_METRIC_BYTES: Final = 64 * 1024


class _Counted(NamedTuple):
    """What a histogram's series holds, or has gained."""

    counts: Sequence[int]
    total: float
    exponential_counts: Mapping[int, int] | None


class MetricEncoder:
    """It remembers what the last push held, for deltas and for gauges that have since gone stale."""

    def __init__(self, options: MetricsPush, target_labels: Labels) -> None:
        self._options = options
        self._target_labels = target_labels
        self._temporality = pb.integer(2, _DELTA if options.delta else _CUMULATIVE)
        self._attributes: dict[Series, bytes] = {}
        self._previous_push_ns = self._push_ns = time.time_ns()
        self._start_ns: dict[Series, int] = {}
        self._values: dict[Number, float] = {}
        self._counted: dict[Distribution, _Counted] = {}
        self._gauges: dict[Gauge, list[Number]] = {}

    def encode(self, stores: Sequence[Store]) -> Iterator[bytes | None]:
        """Yields messages, and None after each series so that the caller can let the event loop run.

        A metric with many series is divided over several messages. All points have the same time: Prometheus
        writes `target_info` at the times of each request, and would refuse a request that another overtook.
        """
        for store in stores:
            store.refresh()
        self._previous_push_ns, self._push_ns = self._push_ns, time.time_ns()
        for store in stores:
            yield from self._messages(store)

    def _messages(self, store: Store) -> Iterator[bytes | None]:
        for metric in store.metrics:
            points = bytearray()
            for point in self._points(store, metric):
                if point:
                    points += pb.nested(1, point)  # data_points
                if len(points) > _MAX_METRIC_BYTES:
                    yield self._metric(metric, bytes(points))
                    points.clear()
                yield None
            if points:
                yield self._metric(metric, bytes(points))

    def _metric(self, metric: Metric, points: bytes) -> bytes:
        if isinstance(metric, Gauge):
            data = pb.nested(5, points)
        elif isinstance(metric, Counter):
            data = pb.nested(7, points + self._temporality + pb.integer(3, True))  # sum, is_monotonic
        else:
            exponential = self._options.exponential and not getattr(metric, "prebucketed", False)
            data = pb.nested(10 if exponential else 9, points + self._temporality)
        return pb.string(1, metric.name) + pb.string(2, metric.help) + pb.string(3, metric.unit) + data

    def _points(self, store: Store, metric: Metric) -> Iterator[bytes | None]:
        if isinstance(metric, Gauge):
            yield from self._gauge_points(metric, store.read(metric))
            return
        for series in store.read(metric):
            yield self._sum_point(series) if isinstance(series, Number) else self._histogram_point(series)

    def _gauge_points(self, metric: Gauge, current: list[Number]) -> Iterator[bytes]:
        gone = set(self._gauges.get(metric, ())).difference(current)
        self._gauges[metric] = current
        for series in (*current, *gone):
            point = self._labels(7, series) + pb.fixed64(3, self._push_ns) + pb.double(4, series.value)
            yield point + _NO_RECORDED_VALUE if series in gone else point

    def _sum_point(self, series: Number) -> bytes | None:
        is_new, times, value = series not in self._start_ns, self._times(series), series.value
        if self._options.delta:
            value, self._values[series] = value - self._values.get(series, 0), value
            if not (value or is_new):
                return None
        return self._labels(7, series) + times + pb.double(4, value)

    def _histogram_point(self, series: Distribution) -> bytes | None:
        is_new, times = series not in self._start_ns, self._times(series)
        counted = _Counted(series.counts, series.total, series.exponential_counts)
        if self._options.delta:
            counted = self._gained(series)
        count = sum(counted.counts)
        if self._options.delta and not (count or is_new):
            return None
        shared = times + pb.fixed64(4, count) + pb.double(5, counted.total)
        if counted.exponential_counts is not None:
            buckets = _exponential_buckets(count, counted.exponential_counts)
            return self._labels(1, series) + shared + buckets + self._exemplars(11, series)
        buckets = pb.nested(6, pack(f"<{len(counted.counts)}Q", *counted.counts)) + _bounds(series.bounds)
        return self._labels(9, series) + shared + buckets + self._exemplars(8, series)

    def _gained(self, series: Distribution) -> _Counted:
        exponential = None if series.exponential_counts is None else Counts(series.exponential_counts)
        now = _Counted(list(series.counts), series.total, exponential)
        before, self._counted[series] = self._counted.get(series), now
        if before is None:
            return now
        return _Counted(
            list(map(sub, now.counts, before.counts)),
            now.total - before.total,
            None if exponential is None else exponential - Counts(before.exponential_counts),
        )

    def _times(self, series: Series) -> bytes:
        """start_time_unix_nano and time_unix_nano. A new series, like a delta, starts at the previous push.

        Its own age would be wrong: records are counted late, often just before the push that reads them.
        """
        first_start_ns = self._start_ns.setdefault(series, self._previous_push_ns)
        start_ns = self._previous_push_ns if self._options.delta else first_start_ns
        return pb.fixed64(2, start_ns) + pb.fixed64(3, self._push_ns)

    def _labels(self, field: int, series: Series) -> bytes:
        if series not in self._attributes:
            labels: dict[str, str | int] = {**series.labels, **self._target_labels}
            if "server.port" in labels:  # the store holds text, and the conventions say that this is a number
                labels["server.port"] = int(labels["server.port"])
            self._attributes[series] = pb.attributes(field, labels)
        return self._attributes[series]

    def _exemplars(self, field: int, series: Distribution) -> bytes:
        """The lowest and highest that are new, since either end can be the bad one."""
        if not (series.exemplars and self._options.exemplars):
            return b""
        since = self._previous_push_ns / 1e9
        new = sorted(bucket for bucket, (_, (_, at)) in series.exemplars.items() if at > since)
        if len(new) > _MAX_EXEMPLARS:
            del new[_MAX_EXEMPLARS // 2 : -_MAX_EXEMPLARS // 2]
        return b"".join(pb.nested(field, _exemplar(*series.exemplars[bucket])) for bucket in new)


def _exemplar(value: float, trace: Trace) -> bytes:
    trace_id, at = trace
    return pb.fixed64(2, int(at * 1e9)) + pb.double(3, value) + pb.nested(5, bytes.fromhex(trace_id))


@cache
def _bounds(bounds: Sequence[float]) -> bytes:
    return pb.nested(7, pack(f"<{len(bounds)}d", *bounds))  # explicit_bounds


def _exponential_buckets(count: int, by_index: Mapping[int, int]) -> bytes:
    """The scale, zero_count and positive buckets. Each step down in scale merges pairs of buckets."""
    lowest, highest = min(by_index, default=0), max(by_index, default=-1)
    steps = 0
    while (highest >> steps) - (lowest >> steps) >= _MAX_EXPONENTIAL_BUCKETS:
        steps += 1
    offset = lowest >> steps
    counts = [0] * ((highest >> steps) - offset + 1)
    for index, in_bucket in by_index.items():
        counts[(index >> steps) - offset] += in_bucket
    positive = pb.signed(1, offset) + pb.nested(2, b"".join(map(pb.varint, counts)))
    return (
        pb.signed(6, EXPONENTIAL_SCALE - steps) + pb.fixed64(7, count - sum(counts)) + pb.nested(8, positive)
    )
