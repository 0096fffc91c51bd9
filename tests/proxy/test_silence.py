"""The time limits, scaled down."""

import socket
import threading
import time

import psutil
import pytest

from tests.support.process import wait_for
from tests.support.streams import CHAT, chat, chat_end
from tests.support.upstream import TIMEOUT_S, Client

CONFIG = {"limits": {"upstream_silence_seconds": 1.2, "client_silence_seconds": 1.5, "connect_seconds": 0.5}}


def test_only_silence_is_limited_and_not_the_total_time(caller, upstream):
    def script(served):
        time.sleep(0.6)
        served.begin()
        for event in (chat("a"), chat("b"), chat_end(2)):
            time.sleep(0.6)
            served.send_chunk(event)
        served.send_chunk(b"")

    upstream.script = script
    assert caller.call().body == chat("a") + chat("b") + chat_end(2)
    assert caller.record()["outcome"] == "ok"


def test_silence_before_the_reply_is_a_504(caller, upstream):
    upstream.script = lambda served: served.wait_until_closed()
    reply = caller.call()
    assert (reply.status, reply.error["type"], caller.record()["outcome"]) == (
        504,
        "upstream_silent",
        "timeout",
    )
    assert "route 'up'" in reply.error["message"]


def test_silence_mid_stream_cuts_it_visibly(caller, upstream):
    upstream.script = lambda served: (
        served.begin(),
        served.send_chunk(chat("a")),
        served.wait_until_closed(),
    )
    with caller.start() as client:
        assert (client.status(), client.read_until_cut()) == (200, chat("a"))
    assert caller.record()["outcome"] == "timeout"


def test_a_frozen_stream_is_stalled_while_it_lasts_and_then_one_failure(start_proxy, upstream):
    caller = start_proxy(objectives={"stall_seconds": 0.5})
    upstream.script = lambda served: (
        served.begin(),
        served.send_chunk(chat("a")),
        served.wait_until_closed(),
    )
    metric = caller.proxy.metric
    with caller.start():
        wait_for(lambda: metric("requests_stalled", model=caller.model) == 1)
    record = caller.record()
    assert (record["outcome"], record["stalled"], record["objective_met"]) == ("client_closed", True, False)
    assert record["longest_stall_s"] == pytest.approx(record["duration_s"] - record["ttft_s"], abs=1e-5)
    assert (metric("requests_stalled"), metric("requests_overdue")) == (0, 0)
    assert metric("requests_failed_total") == metric("requests_failed_total", reason="stalled") == 1


def test_an_upstream_that_stops_taking_an_upload_is_a_504(shared_proxy, upstream):
    done = threading.Event()
    upstream.script = lambda served: done.wait(TIMEOUT_S)
    with Client(shared_proxy.port) as client:
        client.request("/up/v1/files", headers={"Content-Length": 50_000_000})
        sender = threading.Thread(target=client.send, args=[bytes(50_000_000)])
        sender.start()
        assert client.status() == 504
        sender.join()
    done.set()


def test_a_client_that_stops_sending(shared_proxy, upstream):
    with (
        Client(shared_proxy.port) as no_head,
        Client(shared_proxy.port) as no_body,
        Client(shared_proxy.port) as no_second_head,
    ):
        no_head.send(b"POST /up")
        assert (no_second_head.request("/up/x").status(), no_second_head.read_body()) == (200, b"{}")
        no_second_head.send(b"POST /up")
        assert no_body.request(f"/up{CHAT}", b"{", headers={"Content-Length": 50}).status() == 408
        no_head.wait_until_closed()
        no_second_head.wait_until_closed()
    assert shared_proxy.record(status=408)["outcome"] == "client_closed"


def test_a_client_that_stops_sending_after_the_reply_has_begun(shared_proxy, upstream):
    upstream.script = lambda served: (
        served.send_head("HTTP/1.1 202 OK", {"Content-Length": 9}),
        served.wait_until_closed(),
    )
    with Client(shared_proxy.port) as client:
        assert client.request("/up/v1/files", b"{", headers={"Content-Length": 50}).status() == 202
        assert client.read_until_cut() == b""
    assert shared_proxy.record(status=202)["error_type"] == "client_not_sending"


def flood(sent, megabytes):
    def script(served):
        served.begin()
        for _ in range(megabytes * 10):
            served.send_chunk(chat("a") + b": %b\n\n" % (b"." * 100_000))
            sent.append(0.1)
        served.send_chunk(chat_end(megabytes * 10))
        served.send_chunk(b"")

    return script


def test_a_client_that_stops_reading_holds_up_only_its_own_upstream_and_is_cut_off(caller, upstream):
    sent = []
    upstream.script = flood(sent, megabytes=500)
    with caller.start():
        wait_for(lambda: sent)
        upstream.script = lambda served: served.stream([chat("b"), chat_end(1)])
        assert caller.call().body == chat("b") + chat_end(1)
        record = caller.proxy.record(request_model=caller.model, outcome="client_closed")
    assert (record["error_type"], record["speed_skipped"]) == ("client_not_reading", "slow_client")
    assert sum(sent) < 50  # what the sockets' buffers hold


def test_a_client_that_pauses_gets_everything_and_no_speed_is_claimed(caller, upstream):
    upstream.script = flood([], megabytes=30)
    with caller.start() as client:
        client.status()
        time.sleep(0.7)
        assert client.read_body().count(chat("a")) == 300
    record = caller.record()
    assert (record["outcome"], record["speed_skipped"], record["output_tps"]) == ("ok", "slow_client", None)


@pytest.mark.skipif(not psutil.LINUX, reason="reads the kernel's table of sockets")
def test_tcp_keepalive_is_on_towards_both_sides(caller, upstream):
    def keepalive_timer_runs(peer):
        ports = [f"{end[1]:04X}" for end in (peer.socket.getpeername(), peer.socket.getsockname())]
        with open("/proc/net/tcp") as table:  # noqa: PTH123
            rows = [line.split() for line in table]
        return any([row[1][-4:], row[2][-4:]] == ports and row[5].startswith("02:") for row in rows)

    with caller.start() as client:
        assert client.status() == 200
        assert wait_for(lambda: keepalive_timer_runs(upstream.last) and keepalive_timer_runs(client), 5)


def test_a_connection_that_never_completes_is_a_504(start_proxy):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        route = {"upstream": f"https://127.0.0.1:{mute.getsockname()[1]}"}
        caller = start_proxy(routes={"up": route}, **CONFIG)
        reply = caller.call()
    assert (reply.status, reply.error["type"], caller.record()["outcome"]) == (
        504,
        "connect_timeout",
        "timeout",
    )
