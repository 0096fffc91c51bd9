"""What a push holds, read back with OpenTelemetry's generated classes."""

import os
import random
import re
import socket
import time

import pytest
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    AGGREGATION_TEMPORALITY_CUMULATIVE,
    AGGREGATION_TEMPORALITY_DELTA,
)
from opentelemetry.sdk.resources import Resource
from yarl import URL

from tests.support.spans import attributes, points
from tokentach.config.load import load_config
from tokentach.export.metrics import Metrics, catalogue
from tokentach.export.metrics.process import PROCESS_METRICS
from tokentach.export.otel.gen_ai_metrics import GenAiMetrics
from tokentach.export.otel.metric_points import MetricPoints
from tokentach.export.otel.resource import describe_proxy
from tokentach.export.sink import Finished
from tokentach.record import Record

TTFT = "tokentach_time_to_first_token_seconds"
DELTA = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "Delta"}
EXPONENTIAL = {
    "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": "base2_exponential_bucket_histogram"
}


class Pushing:
    def __init__(self, **variables):
        config = load_config(None, {"OTEL_METRICS_EXPORTER": "otlp"} | variables)
        options = config.otlp.metrics
        self.metrics = Metrics(config.settings.metrics, exponential=options.exponential)
        self.gen_ai = GenAiMetrics(
            self.metrics.series_of,
            exponential=options.exponential,
            earlier_names=options.earlier_gen_ai_names,
        )
        self.points = MetricPoints(options, Resource({"k8s.pod.name": "pod-1"}))

    def add(self, **fields):
        usual = {"provider": "p", "route": "r", "operation": "chat", "request_model": "m", "outcome": "ok"}
        record = Record(time="", **usual | {"status": 200, "first_byte_s": 0.1, "stream": True} | fields)
        for sink in (self.gen_ai, self.metrics):
            sink.export(
                Finished(
                    record, time.time_ns() - round((record.duration_s or 0) * 1e9), URL("https://llm.example")
                )
            )

    def push(self):
        stores = (self.metrics.store, self.gen_ai.store)
        found = [(metric, point) for metric, point in self.points.read(stores) if point]
        return encode_metrics(self.points.request(found)).resource_metrics[0].scope_metrics[0].metrics


def test_cumulative_points_keep_their_start_and_carry_the_target_labels():
    proxy = Pushing()
    proxy.add(ttft_s=0.1, input_tokens=7, trace_id="ab" * 16)
    [first] = points(proxy.push(), TTFT)
    proxy.add(ttft_s=5000, input_tokens=7)
    pushed = proxy.push()
    [second] = points(pushed, TTFT)
    assert attributes(second) == {
        "provider": "p",
        "route": "r",
        "model": "m",
        "prompt_size": "0-1k",
        "pod": "pod-1",
    }
    assert (
        first.start_time_unix_nano
        == second.start_time_unix_nano
        < first.time_unix_nano
        < second.time_unix_nano
    )
    filled = {
        bound
        for bound, count in zip([*second.explicit_bounds, None], second.bucket_counts, strict=True)
        if count
    }
    assert (second.count, second.sum, filled) == (2, 5000.1, {0.1, None})
    assert [[each.trace_id.hex() for each in point.exemplars] for point in (first, second)] == [
        ["ab" * 16],
        [],
    ]
    [tokens] = (metric.sum for metric in pushed if metric.name == "tokentach_input_tokens_total")
    assert (tokens.is_monotonic, tokens.aggregation_temporality) == (True, AGGREGATION_TEMPORALITY_CUMULATIVE)
    assert tokens.data_points[0].as_double == 14


@pytest.mark.parametrize("aggregation", [{}, EXPONENTIAL])
def test_deltas_add_up_to_the_totals_and_leave_no_gap(aggregation):
    proxy, pushes = Pushing(**DELTA | aggregation), []
    for requests in (2, 0, 3):
        for _ in range(requests):
            proxy.add(ttft_s=0.5, input_tokens=7)
        proxy.metrics.set_in_flight("p", "r", 4)
        pushes.append(proxy.push())
    tokens = [[point.as_double for point in points(push, "tokentach_input_tokens_total")] for push in pushes]
    assert tokens == [[14], [], [21]]
    [first], [], [last] = (points(push, TTFT) for push in pushes)
    assert (first.count, first.sum, last.count, last.sum) == (2, 1, 3, 1.5)
    assert sum((last.positive if aggregation else last).bucket_counts) == 3
    assert first.time_unix_nano < last.start_time_unix_nano < last.time_unix_nano
    assert [points(push, "tokentach_requests_in_flight")[0].as_double for push in pushes] == [4, 4, 4]
    data = (
        getattr(metric, metric.WhichOneof("data")) for metric in pushes[0] if not metric.HasField("gauge")
    )
    assert {each.aggregation_temporality for each in data} == {AGGREGATION_TEMPORALITY_DELTA}


@pytest.mark.parametrize("temporality", [{}, DELTA])
def test_a_push_has_one_time_and_a_new_series_starts_at_the_push_before(temporality):
    proxy = Pushing(**temporality)
    [before] = points(proxy.push(), "tokentach_build_info")
    proxy.metrics.store.before_reading.append(lambda: proxy.add(ttft_s=0.5, duration_s=1))
    pushed = proxy.push()
    [counter], [histogram] = points(pushed, "tokentach_requests_total"), points(pushed, TTFT)
    assert counter.start_time_unix_nano == histogram.start_time_unix_nano == before.time_unix_nano
    assert len({point.time_unix_nano for metric in pushed for point in points([metric], metric.name)}) == 1


def test_prometheus_would_rename_nothing_that_is_pushed():
    """Its OTLP receiver appends a unit, merges underscores, and moves a counter's `total` to the end."""
    for metric in (*catalogue.METRICS, *PROCESS_METRICS.values()):
        assert metric.unit == ""
        assert all(re.fullmatch("[a-z]+(_[a-z]+)*", name) for name in (metric.name, *metric.labels))
        if metric.type == "counter":
            words = metric.name.split("_")
            assert words.index("total") == len(words) - 1


@pytest.mark.parametrize(("decades", "scale"), [(1, 3), (5, 1)])
def test_each_value_is_in_its_exponential_bucket(decades, scale):
    rng = random.Random(1)
    values = [0.0, 0.5, 1.0, 2.0, *(10 ** rng.uniform(-decades * 1.5, decades * 1.5) for _ in range(500))]
    proxy = Pushing(**EXPONENTIAL)
    for value in values:
        proxy.add(ttft_s=value)
    [point] = points(proxy.push(), TTFT)
    assert (point.scale, point.count, point.zero_count) == (scale, len(values), 1)
    assert len(point.positive.bucket_counts) <= 160
    for index, count in enumerate(point.positive.bucket_counts, point.positive.offset):
        low, high = (2 ** (each / 2**scale) for each in (index, index + 1))
        assert count == sum(low < value <= high for value in values)


def test_a_stale_gauge_is_no_longer_pushed(monkeypatch):
    proxy, later = Pushing(), time.time() + 200
    proxy.add(rate_limit_remaining={"tokens": 0.25})
    assert [each.as_double for each in points(proxy.push(), "tokentach_rate_limit_remaining_ratio")] == [0.25]
    monkeypatch.setattr(time, "time", lambda: later)
    assert points(proxy.push(), "tokentach_rate_limit_remaining_ratio") == []


@pytest.mark.parametrize(
    ("variables", "pattern"),
    [
        ({"TOKENTACH_LISTEN": "127.0.0.1:9001"}, "host:9001"),
        ({"TOKENTACH_LISTEN": "127.0.0.1:0"}, "[-0-9a-f]{36}"),
        ({"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, "host"),
        ({"TOKENTACH_INSTANCE": "mine"}, "mine"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=own"}, "own"),
    ],
)
def test_two_proxies_on_one_host_have_different_instance_ids(variables, pattern, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "host")
    monkeypatch.setattr(os, "environ", variables)
    resource = describe_proxy(load_config(None, {"OTEL_METRICS_EXPORTER": "otlp"} | variables))
    assert re.fullmatch(pattern, resource.attributes["service.instance.id"])


def test_the_standard_gen_ai_metrics():
    proxy = Pushing()
    times = {"duration_s": 3, "first_chunk_s": 0.013, "first_output_s": 1.01}
    proxy.add(provider="mistral_ai", response_model="m-1", input_tokens=7, output_tokens=20, **times)
    proxy.add(provider="mistral_ai", response_model="m-1", output_tokens=99, output_estimated=True)
    proxy.add(outcome="http_error", status=429, duration_s=0.2, stream=False)
    proxy.add(operation="embeddings", input_tokens=5, duration_s=0.4, stream=False)
    proxy.add(operation="other", duration_s=9)
    pushed = proxy.push()

    def sums(name, **labels):
        found = points(pushed, f"gen_ai.client.{name}", **labels)
        return [point.sum if hasattr(point, "sum") else point.as_double for point in found]

    assert attributes(points(pushed, "gen_ai.client.inference.duration")[0]) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "mistral",
        "gen_ai.request.model": "m",
        "gen_ai.response.model": "m-1",
        "server.address": "llm.example",
        "server.port": 443,
        "pod": "pod-1",
    }
    assert (sums("inference.duration"), sums("embeddings.duration")) == ([3, 0.2], [0.4])
    assert sums("operation.duration") == [3, 0.2, 0.4]
    assert sums("inference.duration", **{"error.type": "429"}) == [0.2]
    assert sums("inference.time_to_first_chunk") == sums("operation.time_to_first_chunk") == [1.01]
    assert (
        sums("inference.usage.output_tokens")
        == sums("token.usage", **{"gen_ai.token.type": "output"})
        == [20]
    )
    assert sums("embeddings.operation.input_tokens") == [5]


def test_the_earlier_gen_ai_names_can_be_turned_off():
    proxy = Pushing(OTEL_SEMCONV_STABILITY_OPT_IN="http,gen_ai_latest_experimental")
    proxy.add(duration_s=1, input_tokens=1)
    assert {metric.name.split(".")[2] for metric in proxy.push() if "gen_ai" in metric.name} == {"inference"}


def test_the_gen_ai_series_are_capped_too():
    proxy = Pushing()
    for number in range(5000):
        names = {
            "request_model": f"m{number % 50}",
            "response_model": f"v{number}",
            "error_type": f"e{number % 23}",
        }
        proxy.add(outcome="provider_error", duration_s=1, **names)
    found = points(proxy.push(), "gen_ai.client.inference.duration")
    assert (len(found), sum(point.count for point in found)) == (257, 5000)
