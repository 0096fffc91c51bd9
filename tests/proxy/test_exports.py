"""The log line, the metrics and the span of a request agree."""

import itertools
import re
import threading
import time

import pytest

from tests.support.process import wait_for
from tests.support.spans import SpanReceiver, attributes
from tests.support.streams import CHAT, chat, chat_end, chat_request, chat_usage
from tests.support.upstream import SSE, TIMEOUT_S, Client, call

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
OPENMETRICS = {"Accept": "application/openmetrics-text; version=1.0.0"}


@pytest.fixture
def collector():
    with SpanReceiver() as receiver:
        yield receiver


def paced_answer(ending):
    def script(served):
        served.begin(headers=SSE | {"x-request-id": "req-1"})
        served.send_chunk(chat(role="assistant"))
        for _ in range(20):
            time.sleep(0.04)
            served.send_chunk(chat(" tok"))
        served.send_chunk(ending)
        served.send_chunk(b"")

    return script


def test_the_record_the_metrics_and_the_span_agree(start_proxy, upstream, collector):
    usage = chat_usage(25, input=2000, reasoning=5) | {"prompt_tokens_details": {"cached_tokens": 1500}}
    upstream.script = paced_answer(chat(finish="stop", usage=usage))
    route = {"upstream": upstream.url, "provider": "acme", "region": "north", "conditions": {"gpu": "H100"}}
    proxy = start_proxy(
        routes={"up": route},
        instance="pod-1",
        prices={"m": {"input": 2, "output": 10, "cache_read": 1}},
        objectives={"ttft_seconds": 60, "output_tps": 0.1},
        env=collector.env,
    ).proxy
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "x-stainless-retry-count": "1"}
    call(proxy.port, f"/up{CHAT}", chat_request("m"), headers=headers)

    record = proxy.record()
    expected = {
        "v": 1,
        "instance": "pod-1",
        "route": "up",
        "provider": "acme",
        "region": "north",
        "conditions": {"gpu": "H100"},
        "operation": "chat",
        "dialect": "openai-chat",
        "retry": True,
        "request_model": "m",
        "response_model": "m-2026",
        "stream": True,
        "reasoning": "hidden",
        "status": 200,
        "outcome": "ok",
        "finish_reasons": ["stop"],
        "answer_chars": 80,
        "chunks": 20,
        "in_flight": 1,
        "cost": 0.00275,
        "request_id": "req-1",
        "response_id": "c1",
        "trace_id": TRACE,
    }
    assert {key: record[key] for key in expected} == expected
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", record["time"])
    assert (
        0
        < record["connect_s"]
        < record["first_byte_s"]
        <= record["first_chunk_s"]
        <= record["ttft_s"]
        < record["duration_s"]
    )

    model = {"provider": "acme", "route": "up", "model": "m"}
    for metric, labels, field in (
        ("time_to_first_token_seconds_sum", {"prompt_size": "1k-8k"}, "ttft_s"),
        ("time_to_first_answer_token_seconds_sum", {}, "first_answer_s"),
        ("request_duration_seconds_sum", {"stream": "true"}, "duration_s"),
        ("output_tokens_per_second_sum", {}, "output_tps"),
        ("end_to_end_tokens_per_second_sum", {}, "e2e_tps"),
        ("output_characters_per_second_sum", {}, "chars_per_s"),
        ("longest_stall_seconds_sum", {}, "longest_stall_s"),
        ("input_tokens_total", {}, "input_tokens"),
        ("cached_input_tokens_total", {}, "cached_input_tokens"),
        ("output_tokens_total", {}, "output_tokens"),
        ("reasoning_tokens_total", {}, "reasoning_tokens"),
        ("cost_total", {}, "cost"),
        ("objective_requests_total", {"met": "true"}, "objective_met"),
    ):
        assert proxy.metric(metric, **model, **labels) == record[field] > 0, metric
    assert (
        proxy.metric("requests_total", outcome="ok", status="200", response_model="m-2026", estimated="false")
        == 1
    )
    assert proxy.metric("requests_started_total", route="up", operation="chat", retry="true") == 1
    assert proxy.metric("upstream_connect_seconds_sum", route="up") == record["connect_s"]
    assert 2 <= proxy.metric("inter_chunk_seconds_count", **model) <= 19
    assert proxy.metric("event_loop_lag_seconds_count") > 0
    assert re.search(
        rf'time_to_first_token_seconds_bucket.* # \{{trace_id="{TRACE}"\}}', proxy.scrape(OPENMETRICS)
    )

    [span] = collector.spans(1)
    assert (span.name, span.kind, span.trace_id.hex(), span.parent_span_id.hex()) == (
        "chat m",
        span.SPAN_KIND_CLIENT,
        TRACE,
        PARENT,
    )
    assert (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9 == pytest.approx(record["duration_s"])
    events = {event.name: (event.time_unix_nano - span.start_time_unix_nano) / 1e9 for event in span.events}
    moments = {
        "first_token": "ttft_s",
        "first_answer_token": "first_answer_s",
        "longest_stall": "longest_stall_at_s",
    }
    assert events == pytest.approx({name: record[field] for name, field in moments.items()})
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "acme",
        "gen_ai.request.model": "m",
        "gen_ai.request.stream": True,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.response.time_to_first_chunk": record["first_output_s"],
        "gen_ai.usage.input_tokens": 2000,
        "gen_ai.usage.output_tokens": 25,
        "gen_ai.usage.reasoning.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 1500,
        "server.address": "127.0.0.1",
        "tokentach.output_tps": record["output_tps"],
        "tokentach.conditions.gpu": "H100",
    }.items() <= attributes(span).items()


def test_estimates_stay_out_of_gen_ai_attributes_and_sampling_out_of_metrics(
    start_proxy, upstream, collector
):
    upstream.script = lambda served: served.stream([chat("Hello there!"), chat_end()])
    proxy = start_proxy(env=collector.env).proxy
    for flags in ("00", "01"):
        call(
            proxy.port, f"/up{CHAT}", chat_request(), headers={"traceparent": f"00-{TRACE}-{PARENT}-{flags}"}
        )
    assert [record["trace_id"] for record in proxy.records(2)] == [None, TRACE]
    assert proxy.metric("requests_total", estimated="true") == 2
    [span] = collector.spans(1)
    assert attributes(span)["tokentach.output_tokens"] == 3
    assert not [name for name in attributes(span) if name.startswith("gen_ai.usage")]


def test_the_token_counter_rises_while_a_stream_runs_and_is_settled_at_the_end(caller, upstream):
    go_on = threading.Semaphore(0)

    def script(served):
        served.begin()
        for events in (chat(" tok") * 50, chat(" tok") * 50, chat_end(130)):
            served.send_chunk(events)
            go_on.acquire(timeout=TIMEOUT_S)
        served.send_chunk(b"")

    upstream.script = script
    with caller.start() as client:
        for so_far in (50, 100):
            wait_for(
                lambda so_far=so_far: caller.proxy.metric("output_tokens_total", model=caller.model) == so_far
            )
            go_on.release()
        go_on.release()
        client.status(), client.read_body()
    assert (
        caller.record()["output_tokens"]
        == caller.proxy.metric("output_tokens_total", model=caller.model)
        == 130
    )


def test_odd_model_names_break_no_scrape_and_no_span_batch(start_proxy, upstream, collector):
    proxy = start_proxy(env=collector.env).proxy
    names = [b'"%b"' % (b"n" * 100_000), rb'"a\ud800"', b"7", rb'"\u001b[2J\n\"\\"', b'"fine"']
    for name in names:
        upstream.script = lambda served, name=name: served.reply(b'{"model":%b,"id":%b}' % (name, name))
        assert call(proxy.port, f"/up{CHAT}", b'{"model":%b}' % name).status == 200
    cleaned = ["n" * 256, "a\ufffd", None, '\ufffd[2J\ufffd"\\', "fine"]
    assert [(record["request_model"], record["response_model"]) for record in proxy.records(5)] == [
        (name, name) for name in cleaned
    ]
    assert proxy.metric("requests_total") == len(collector.spans(5)) == 5
    assert max(map(len, proxy.scrape(OPENMETRICS).splitlines())) < 500


def test_a_thousand_model_names_leave_the_series_capped(start_proxy, upstream):
    versions = itertools.count()
    upstream.script = lambda served: served.reply(b'{"model":"v%d"}' % next(versions))
    proxy = start_proxy().proxy
    with Client(proxy.port) as client:
        for number in range(1_000):
            assert client.request(f"/up{CHAT}", {"model": f"m{number}"}).status() == 200
            client.read_body()
    wait_for(lambda: proxy.metric("requests_total") == 1_000)
    scrape = proxy.scrape()
    assert set(re.findall(r'[{,]model="(\w+)"', scrape)) == {"other", *(f"m{number}" for number in range(32))}
    # The model `other` has four response models, and `other` for the rest.
    assert scrape.count("\ntokentach_requests_total{") == 32 + 5


def test_impossible_usage_is_replaced_by_a_marked_estimate(start_proxy, upstream, collector):
    proxy = start_proxy(env=collector.env).proxy
    counts = (-5, 10**30, 1e308, 2.5, "many")
    for count in counts:
        upstream.script = lambda served, count=count: served.stream(
            [chat("Hello there!"), chat_end(count, input=count)]
        )
        assert call(proxy.port, f"/up{CHAT}", chat_request()).status == 200
    records = proxy.records(len(counts))
    assert {(record["output_tokens"], record["output_estimated"]) for record in records} == {(3, True)}
    assert proxy.metric("output_tokens_total") == 3 * len(counts)
    assert len(collector.spans(len(counts))) == len(counts)
