"""Recorded times lie between what the upstream and the client saw, and a paused proxy says so."""

import threading
import time
from time import perf_counter

import pytest

from tests.support.process import wait_for
from tests.support.streams import CHAT, chat, chat_end, chat_request
from tests.support.upstream import TIMEOUT_S, Client
from tests.support.variants import with_patch
from tokentach.record import format_time

CONFIG = {"objectives": {"ttft_seconds": 0.5, "output_tps": 10, "reply_seconds": 0.8}}
PAUSE_S = 1.0
ROUNDING_S = 1e-5
LAG_METRICS = ("event_loop_blocked_seconds_total", "event_loop_lag_seconds_count")


def send_tokens(served, count, gap=0.01):
    for _ in range(count):
        served.send_chunk(chat(" tok"))
        time.sleep(gap)


def send_end(served, tokens):
    served.send_chunk(chat_end(tokens))
    served.send_chunk(b"")


def test_every_time_is_bounded_from_both_sides(caller, upstream):
    steps = {
        "first_byte_s": None,
        "first_chunk_s": chat(role="assistant"),
        "ttft_s": chat(reasoning_content="Hm"),
        "first_answer_s": chat("Yes"),
        "duration_s": b"",
    }
    upstream_waited, client_waited = {}, {}

    def script(served):
        asked_at = perf_counter()
        for field, event in steps.items():
            time.sleep(0.06)
            if event == b"":
                served.send_chunk(chat_end(2))
            upstream_waited[field] = perf_counter() - asked_at
            served.begin() if event is None else served.send_chunk(event)

    upstream.script = script
    with Client(caller.proxy.port) as client:
        for count in (1, 2):  # on new connections, and then on ones that have been idle
            time.sleep(0.1)
            clock_before, asked_at = time.time(), perf_counter()
            client.request(f"/up{CHAT}", chat_request(caller.model)).status()
            clock_after, parts = time.time(), client.body_parts()
            for field, event in steps.items():
                list(parts) if event == b"" else event and next(parts)
                client_waited[field] = perf_counter() - asked_at
            record = caller.records(count)[-1]
            assert format_time(clock_before - 0.001) <= record["time"] <= format_time(clock_after)
            for field in steps:
                assert upstream_waited[field] - ROUNDING_S <= record[field] <= client_waited[field], field
    first = caller.records(2)[0]
    assert 0 < first["connect_s"] < first["first_byte_s"]


def test_the_speed_is_bounded_by_what_both_sides_saw(caller, upstream):
    sent, received, client_has_it = [], [], threading.Semaphore(0)

    def script(served):
        served.begin()
        for _ in range(21):
            time.sleep(0.04)
            sent.append(perf_counter())
            served.send_chunk(chat(" tok"))
            client_has_it.acquire(timeout=TIMEOUT_S)
        send_end(served, 21)

    upstream.script = script
    with caller.start() as client:
        client.status()
        for _ in client.body_parts():
            received.append(perf_counter())
            client_has_it.release()
    record = caller.record()
    if record["speed_skipped"] == "proxy_lag":  # on a machine that is busy with other things
        assert record["lag_s"] > 0.07
    else:
        assert (
            20 / (received[20] - sent[0]) - 0.01
            <= record["output_tps"]
            <= 20 / (sent[20] - received[0]) + 0.01
        )


def test_a_pause_before_the_first_token_is_not_a_miss(caller, upstream):
    def script(served):
        served.begin()
        with caller.proxy.paused():
            send_tokens(served, 10)
            time.sleep(PAUSE_S)
        send_tokens(served, 10)
        send_end(served, 20)

    upstream.script = script
    asked_at = perf_counter()
    assert caller.call().status == 200
    client_waited, record = perf_counter() - asked_at, caller.record()
    assert PAUSE_S <= record["lag_s"] <= client_waited + 0.2
    assert record["ttft_s"] > PAUSE_S and record["objective_met"] is None
    assert (record["speed_skipped"], record["output_tps"], record["e2e_tps"]) == ("proxy_lag", None, None)


def test_a_pause_at_the_end_is_neither_a_slow_speed_nor_a_stall(caller, upstream):
    def script(served):
        served.begin()
        send_tokens(served, 10)
        with caller.proxy.paused():
            send_tokens(served, 10)
            send_end(served, 20)
            time.sleep(PAUSE_S)

    upstream.script = script
    blocked, samples = (caller.proxy.metric(name) for name in LAG_METRICS)
    caller.call()
    record = caller.record()
    assert (record["speed_skipped"], record["longest_stall_s"], record["objective_met"]) == (
        "proxy_lag",
        None,
        None,
    )
    assert caller.proxy.metric("speed_skipped_total", model=caller.model, reason="proxy_lag") == 1
    assert caller.proxy.metric("inter_chunk_seconds_count", model=caller.model) == 0
    assert caller.proxy.metric(LAG_METRICS[0]) - blocked >= PAUSE_S
    assert caller.proxy.metric(LAG_METRICS[1]) - samples >= 10


def test_a_pause_is_charged_to_the_requests_that_met_it_and_no_others(caller, upstream):
    upstream.script = lambda served: served.stream([chat("a"), chat_end(1)])
    with Client(caller.proxy.port) as client:
        # On a connection that has yet to be accepted, the request's clock may start well after the pause.
        assert client.request("/up/x").status() == 200 and client.read_body()
        with caller.proxy.paused():
            client.request(f"/up{CHAT}", chat_request(caller.model))
            time.sleep(PAUSE_S)
        assert client.status() == 200
        client.read_body()
    time.sleep(0.2)
    caller.call()
    met, later = caller.records(2)
    assert later["lag_s"] < PAUSE_S <= met["lag_s"]


def test_a_miss_that_the_pause_cannot_explain_stands(caller, upstream):
    def script(served):
        with caller.proxy.paused():
            time.sleep(0.2)
        time.sleep(1.3)
        served.stream([chat("a"), chat_end(1)])

    upstream.script = script
    caller.call()
    assert caller.record()["objective_met"] is False


@pytest.mark.parametrize(
    ("stream", "first_bytes"),
    [(True, None), (True, chat(role="assistant") + b": ping\n\n"), (False, None)],
    ids=["no reply", "only keep-alives", "unstreamed"],
)
def test_a_hang_is_overdue_and_then_unanswered(caller, upstream, stream, first_bytes):
    def script(served):
        if first_bytes:
            served.begin()
            served.send_chunk(first_bytes)
        served.wait_until_closed()

    upstream.script = script
    with caller.start(stream=stream):
        wait_for(lambda: caller.proxy.metric("requests_overdue", model=caller.model) == 1)
    record = caller.record()
    assert (record["outcome"], record["unanswered"]) == ("client_closed", True)
    assert record["duration_s"] > (0.5 if stream else 0.8)
    assert caller.proxy.metric("requests_overdue") == 0
    assert caller.proxy.metric("unanswered_wait_seconds_sum", model=caller.model) == record["duration_s"]


@pytest.mark.parametrize("case", ["left early", "had content", "had an error", "the proxy was paused"])
def test_a_caller_that_leaves_is_not_always_unanswered(caller, upstream, case):
    def script(served):
        if case.startswith("had"):
            served.begin(200 if case == "had content" else 500)
            served.send_chunk(chat("a"))
        served.wait_until_closed()

    upstream.script = script
    with caller.start():
        wait_for(lambda: upstream.request_lines)
        if case == "the proxy was paused":
            with caller.proxy.paused():
                time.sleep(PAUSE_S)
        elif case != "left early":
            time.sleep(1.1)
            assert caller.proxy.metric("requests_overdue") == 0
    assert caller.record()["unanswered"] is False


def test_a_pause_just_after_an_idle_proxy_stamped_the_start_is_in_the_lag(start_proxy):
    pause_while_routing = with_patch("""
import time
from tokentach.relay import relay
find = relay.upstream_target
relay.upstream_target = lambda *arguments: time.sleep(0.03) or find(*arguments)
""")
    caller = start_proxy(options={"command": pause_while_routing})
    for _ in range(4):
        time.sleep(0.03)
        caller.call()
    assert min(record["lag_s"] for record in caller.records(4)) >= 0.03
