"""Metrics, records and spans pushed to a real store and a real collector, and to collectors that fail."""

import random
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from urllib.parse import quote

import pytest

from tests.support.otlp import running_collector, running_metrics_receiver
from tests.support.process import free_port, running_proxy, wait_for
from tests.support.prometheus import prometheus_bin, running_prometheus
from tests.support.streams import CHAT, chat, chat_end, chat_request
from tests.support.upstream import SSE, Client, Upstream, call

ALL_SIGNALS = {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_LOGS_EXPORTER": "otlp"}
POD = {"workload": "chat", "namespace": "shop", "instance": "chat-1"}
TARGET_LABELS = {"workload": "chat", "namespace": "shop", "pod": "chat-1"}
LIMITS = {"x-ratelimit-limit-tokens": "100", "x-ratelimit-remaining-tokens": "5"}
# These move between a scrape and a push.
MOVING = "tokentach_(process|event_loop)_.*"


@pytest.fixture
def upstream():
    rng = random.Random(1)

    def script(served):
        served.begin(headers=SSE | LIMITS)
        time.sleep(rng.uniform(0.01, 0.08))
        for _ in range(6):
            served.send_chunk(chat(" tok"))
            time.sleep(0.012)
        served.send_chunk(chat_end(6))
        served.send_chunk(b"")

    with Upstream() as server:
        server.script = script
        yield server


def ask(proxy, model="m", **headers):
    return call(proxy.port, CHAT, chat_request(model), headers=headers).status


def pushing_to(endpoint):
    return {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": endpoint, "OTEL_METRIC_EXPORT_INTERVAL": 250}


def by_labels(prometheus, promql):
    """Without the labels that name the way in. A scrape spells a bound as 1.0, and a push as 1."""
    return {
        frozenset(
            (name, float(text) if name == "le" else text)
            for name, text in labels.items()
            if name not in ("job", "instance")
        ): value
        for labels, value in prometheus.query(promql)
    }


def test_a_scrape_and_a_push_give_the_same_series(upstream, tmp_path):
    config = POD | {
        "labels": {"feature": {"header": "x-feature"}},
        "prices": {"a": {"input": 1, "output": 2}},
    }
    with ExitStack() as stack:
        pushed, endpoint = stack.enter_context(running_metrics_receiver(tmp_path / "pushed"))
        running = running_proxy(tmp_path, "--upstream", upstream.url, config=config, env=pushing_to(endpoint))
        proxy = stack.enter_context(running)
        target = {"targets": [proxy.admin_url.removeprefix("http://")], "labels": TARGET_LABELS}
        job = {"job_name": "tokentach", "scrape_interval": "500ms", "static_configs": [target]}
        scraped = stack.enter_context(running_prometheus(tmp_path / "scraped", {"scrape_configs": [job]}))

        for number in range(24):
            assert ask(proxy, "ab"[number % 2], **{"x-feature": f'say "{number % 3}"'}) == 200
        upstream.script = lambda served: served.reply(status=503)
        assert ask(proxy, "a") == 503
        for prometheus in (pushed, scraped):
            wait_for(
                lambda p=prometheus: p.query("sum(tokentach_requests_total) == 25"), 60, "all 25 requests"
            )

        everything = f'{{__name__=~"tokentach_.*", __name__!~"{MOVING}"}}'
        # A scrape or a push that ran as the last request ended has only part of it.
        with suppress(AssertionError):
            wait_for(lambda: by_labels(pushed, everything) == pytest.approx(by_labels(scraped, everything)))
        assert by_labels(pushed, everything) == pytest.approx(by_labels(scraped, everything), rel=1e-9)
        assert len(by_labels(pushed, everything)) > 2000
        for histogram in ("time_to_first_token_seconds", "request_duration_seconds"):
            p95 = f"histogram_quantile(0.95, sum by (le, model, pod) (tokentach_{histogram}_bucket))"
            assert by_labels(pushed, p95) == pytest.approx(by_labels(scraped, p95), rel=1e-9)
            assert len(by_labels(pushed, p95)) == 2
        names = 'count by (__name__) ({__name__=~"tokentach_.*|process_.*"})'
        assert by_labels(pushed, names) == by_labels(scraped, names)
        assert pushed.query("sum(gen_ai_client_inference_duration_seconds_count)") == [({}, 25)]
        assert "Cannot send" not in proxy.stderr()


def test_exponential_histograms_arrive_from_a_job_that_ends_before_any_interval(upstream, tmp_path):
    with running_metrics_receiver(tmp_path / "pushed") as (store, endpoint):
        env = pushing_to(endpoint) | {
            "OTEL_METRIC_EXPORT_INTERVAL": 60_000,
            "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": "base2_exponential_bucket_histogram",
        }
        with running_proxy(tmp_path, "--upstream", upstream.url, env=env) as proxy:
            assert [ask(proxy) for _ in range(5)] == [200] * 5
            assert proxy.stop() == 0
        ttfts = sorted(record["ttft_s"] for record in proxy.records(5))
        ttft = '{__name__=~"tokentach_time_to_first_token_seconds(_bucket)?", le=""}'
        [(_, median)] = wait_for(lambda: store.query(f"histogram_quantile(0.5, {ttft})"), 60, "the push")
        assert median == pytest.approx(ttfts[2], rel=0.1)
        assert store.query("sum(tokentach_requests_total)") == [({}, 5)]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("signal", ["metrics", "logs"])
def test_a_collector_gets_all_of_a_short_job(upstream, tmp_path, protocol, signal):
    with running_collector(tmp_path, signal) as collector:
        endpoint = collector.grpc_endpoint if protocol == "grpc" else collector.http_endpoint
        env = ALL_SIGNALS | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        with running_proxy(tmp_path, "--upstream", upstream.url, config=POD, env=env) as proxy:
            assert [ask(proxy) for _ in range(5)] == [200] * 5
            assert proxy.stop() == 0
        assert "Cannot send" not in proxy.stderr()
        if signal == "logs":
            expected = [record["trace_id"] for record in proxy.records(5)]
        else:
            expected = [
                "tokentach_time_to_first_token_seconds",
                "gen_ai.client.inference.duration",
                "Count: 5",
            ]
        wait_for(lambda: all(text in collector.output() for text in (*expected, "chat-tokentach")))


def drip(served):
    served.read_body()
    for byte in b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nX-Padding: " + b"x" * 1000:
        served.send(bytes([byte]))
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("fault", "protocol"),
    [
        *((fault, protocol) for fault in ("down", "silent") for protocol in ("http/protobuf", "grpc")),
        ("slow", "http/protobuf"),
    ],
)
def test_a_failing_collector_costs_no_traffic_and_its_losses_are_counted(upstream, tmp_path, fault, protocol):
    with socket.create_server(("127.0.0.1", 0)) as silent, Upstream() as slow:
        slow.script = drip
        port = {"down": free_port(), "silent": silent.getsockname()[1], "slow": slow.port}[fault]
        env = ALL_SIGNALS | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_TIMEOUT": 300,
            "OTEL_METRIC_EXPORT_INTERVAL": 100,
        }
        for prefix in ("OTEL_BSP", "OTEL_BLRP"):
            env |= {f"{prefix}_MAX_QUEUE_SIZE": 4, f"{prefix}_SCHEDULE_DELAY": 50}
        config = {"limits": {"flush_seconds": 0.2}}
        upstream.script = lambda served: served.stream([chat("Hello"), chat_end(1)])
        with running_proxy(tmp_path, "--upstream", upstream.url, config=config, env=env) as proxy:
            assert [ask(proxy) for _ in range(20)] == [200] * 20
            # A dripping answer never times out, so one batch stays under way, with a full queue behind it.
            lost = 20 - 2 * 4 if fault == "slow" else 20
            for what in ("span", "log_record"):
                wait_for(lambda what=what: lost <= proxy.metric("dropped_total", what=what) <= 20, what=what)
            wait_for(lambda: proxy.metric("dropped_total", what="metric_push") >= 2)
            assert (proxy.stop(10), len(proxy.records(20, outcome="ok"))) == (0, 20)


def test_ten_thousand_label_values_leave_the_series_capped_and_the_scrape_valid(upstream, tmp_path):
    odd = ['a "quoted" \\ value', "two\nlines\r", "\x00\x1b", "ü" * 20_000, "x" * 100_000, "} 1\n# EOF"]
    values = [*odd, *map(str, range(10_000 - len(odd)))]
    labels = {"team": {"baggage": "team"}, "feature": {"header": "x-feature"}}
    config = {"labels": labels, "limits": {"header_bytes": 256 * 1024}}
    upstream.script = lambda served: served.reply(b'{"usage":{"prompt_tokens":1,"completion_tokens":1}}')
    with running_proxy(tmp_path, "--upstream", upstream.url, config=config) as proxy:
        with Client(proxy.port) as client:
            for number, value in enumerate(values):
                headers = {"baggage": f"team={quote(value)}", "x-feature": f'"{number % 23}\xff'}
                assert client.request(CHAT, {"model": "m"}, headers=headers).status() == 200
                client.read_body()
        wait_for(lambda: proxy.metric("requests_total") == len(values))
        scrape = proxy.scrape()
        target = {"targets": [proxy.admin_url.removeprefix("http://")]}
        job = {"job_name": "tokentach", "scrape_interval": "1s", "static_configs": [target]}
        with running_prometheus(tmp_path / "prometheus", {"scrape_configs": [job]}) as prometheus:
            series = wait_for(lambda: prometheus.query("tokentach_requests_total"), 60, "a scrape")

    assert sum(value for _, value in series) == len(values)
    teams = {labels["team"] for labels, _ in series}
    assert {odd[0], "two\ufffdlines", "x" * 128, "other"} <= teams
    assert (len(teams), len({labels["feature"] for labels, _ in series})) == (17, 17)
    assert len(series) <= 65
    promtool = [prometheus_bin(3) / "promtool", "check", "metrics"]
    result = subprocess.run(promtool, input=scrape, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
