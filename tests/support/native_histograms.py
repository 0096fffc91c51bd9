"""Loads simulated history into Prometheus 3 as native histograms, which promtool cannot backfill.

It goes in by remote write, with its own time stamps, in either of the two forms that Prometheus stores:
exponential buckets, as from OTLP, or custom buckets, as from a scrape that converts classic histograms.
The field numbers are those of Prometheus's `prompb/types.proto`.
"""

import struct
import urllib.request
from collections import defaultdict
from itertools import pairwise

from deploy.compose.history.scrapes import replay
from tokentach.export.metrics.store import EXPONENTIAL_SCALE, Number

FLAGS = ("--web.enable-remote-write-receiver", "--enable-feature=native-histograms")

_CUSTOM_BUCKETS_SCHEMA = -53
# Prometheus refuses a sample that is an hour older than its newest.
_SECONDS_PER_REQUEST = 1800


def write_history(prometheus, histories, *, exponential):
    """`histories` holds (proxy, seconds between samples)."""
    batches = defaultdict(lambda: defaultdict(list))
    for proxy, seconds_apart in histories:
        exported, names = proxy.metrics, {}
        for now, store in replay(proxy, seconds_apart, exponential=exponential):
            for metric in exported:
                for series in store.read(metric):
                    if series not in names:
                        names[series] = _labels({"__name__": metric.name, **series.labels, **proxy.labels})
                    batches[now // _SECONDS_PER_REQUEST][names[series]].append(_sample(series, now * 1000))
    for _, batch in sorted(batches.items()):
        _post(
            prometheus, b"".join(nested(1, labels + b"".join(samples)) for labels, samples in batch.items())
        )


def _labels(labels):
    return b"".join(nested(1, string(1, name) + string(2, value)) for name, value in sorted(labels.items()))


def _sample(series, milliseconds):
    if isinstance(series, Number):
        return nested(2, double(1, series.value) + integer(2, milliseconds))
    if (sparse := series.exponential_counts) is None:
        schema, first, counts = _CUSTOM_BUCKETS_SCHEMA, 0, series.counts
        bounds = struct.pack(f"<{len(series.bounds)}d", *series.bounds)
        rest = nested(16, bounds)
    else:
        # Prometheus numbers a bucket by its upper bound, and OpenTelemetry by its lower.
        schema, first = EXPONENTIAL_SCALE, min(sparse, default=0) + 1
        counts = [sparse.get(index, 0) for index in range(first - 1, max(sparse, default=0) + 1)]
        rest = integer(6, sum(series.counts) - sum(counts))
    deltas = (after - before for before, after in pairwise([0, *counts]))
    return nested(
        4,
        integer(1, sum(series.counts))
        + double(3, series.total)
        + signed(4, schema)
        + nested(11, signed(1, first) + integer(2, len(counts)))
        + nested(12, b"".join(varint(delta << 1 ^ delta >> 63) for delta in deltas))
        + integer(15, milliseconds)
        + rest,
    )


def varint(value):
    return (value & 0x7F | 0x80).to_bytes() + varint(value >> 7) if value > 0x7F else value.to_bytes()


def integer(field, value):
    return varint(field << 3) + varint(value)


def signed(field, value):
    return integer(field, value << 1 ^ value >> 31)


def double(field, value):
    return varint(field << 3 | 1) + struct.pack("<d", value)


def nested(field, content):
    return varint(field << 3 | 2) + varint(len(content)) + content


def string(field, value):
    return nested(field, value.encode())


def _post(prometheus, message):
    # Valid Snappy that compresses nothing: the length, then one literal with a four-byte size.
    body = varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(f"{prometheus.url}/api/v1/write", body, headers), timeout=120).close()
