"""Either side fails or leaves partway."""

import json
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.process import wait_for
from tests.support.streams import CHAT, DONE, chat, chat_end, chat_request, chat_usage, sse
from tests.support.upstream import SSE, TIMEOUT_S, Client, Served, call

CONFIG = {"metrics": {"max_models": 100}}
TEXT = [chat(" tok") for _ in range(10)]
WHOLE = [*TEXT, chat_end(10)]


def send_apart(served, events):
    for event in events:
        served.send_chunk(event)
        time.sleep(0.002)


def ending(record):
    return record["outcome"], record["status"], record["speed_skipped"]


@pytest.mark.parametrize(
    "fail",
    [Served.reset, Served.close, lambda served: served.send(b"not a chunk\r\n")],
    ids=["reset", "closed", "garbage"],
)
def test_an_upstream_that_fails_mid_stream(caller, upstream, fail):
    last_words = sse({"note": "the last thing sent"})

    def script(served):
        served.begin()
        send_apart(served, TEXT)
        served.send_chunk(last_words)
        fail(served)

    upstream.script = script
    with caller.start() as client:
        assert (client.status(), client.read_until_cut()) == (200, b"".join(TEXT) + last_words)
    record = caller.record()
    assert (ending(record), record["output_tokens"]) == (("truncated", 200, "incomplete"), 10)
    assert record["ttft_s"] > 0


@pytest.mark.parametrize(
    "framing", [{"Content-Length": 9999}, {}], ids=["short of its length", "with no length"]
)
def test_a_reset_is_never_passed_on_as_a_clean_end(caller, upstream, framing):
    client_has_it = threading.Event()

    def script(served):
        served.read_body()
        served.send_head("HTTP/1.1 200 OK", SSE | framing)
        served.send(TEXT[0])
        client_has_it.wait(TIMEOUT_S)
        served.reset()

    upstream.script = script
    with caller.start() as client:
        assert client.status() == 200
        client_has_it.set()
        assert client.read_until_cut() == TEXT[0]
    assert caller.record()["outcome"] == "truncated"


def test_a_cut_reply_does_not_look_whole_to_an_http_1_0_client(shared_proxy, upstream):
    upstream.script = lambda served: (served.begin(), served.send_chunk(TEXT[0]), served.close())
    with Client(shared_proxy.port) as client:
        client.send(b"GET /up/x HTTP/1.0\r\n\r\n")
        assert (client.status(), client.file.read(len(TEXT[0]))) == (200, TEXT[0])
        with pytest.raises(ConnectionResetError):
            client.file.read()


def test_bytes_that_wait_for_a_slow_client_outlive_the_upstream(caller, upstream):
    body = b": padding\n\n" * 1_000_000

    def script(served):
        served.begin()
        served.send_chunk(body)
        served.close()

    upstream.script = script
    with caller.start() as client:
        time.sleep(0.5)
        assert client.status() == 200
        assert client.read_until_cut() == body


@pytest.mark.parametrize(
    ("events", "outcome", "error_type"),
    [
        (TEXT, "truncated", None),
        ([*TEXT, chat(finish="stop")], "ok", None),
        ([*TEXT, sse({"error": {"type": "overloaded_error"}})], "provider_error", "overloaded_error"),
    ],
    ids=["no ending", "no DONE", "error event"],
)
def test_a_clean_http_end_is_relayed_as_it_is(caller, upstream, events, outcome, error_type):
    upstream.script = lambda served: served.stream(events)
    assert caller.call().body == b"".join(events)
    assert (caller.record()["outcome"], caller.record()["error_type"]) == (outcome, error_type)


@pytest.mark.parametrize(
    ("stream", "events", "tokens"),
    [(True, None, None), (True, [chat(role="assistant")], None), (True, TEXT, 10), (False, None, None)],
    ids=["before headers", "before the first token", "mid-stream", "unstreamed"],
)
def test_a_client_that_leaves_closes_the_upstream(caller, upstream, stream, events, tokens):
    waiting, closed = threading.Event(), threading.Event()

    def script(served):
        if events:
            served.begin()
            send_apart(served, events)
        else:
            served.read_body()
        waiting.set()
        served.wait_until_closed()  # and sends nothing, so no failed write can be what tells the proxy
        closed.set()

    upstream.script = script
    with caller.start(stream=stream) as client:
        assert waiting.wait(TIMEOUT_S)
        if events:
            client.status()
            received, parts = b"", client.body_parts()
            while received != b"".join(events):
                received += next(parts)
    assert closed.wait(TIMEOUT_S)
    record = caller.record()
    assert (ending(record), record["output_tokens"]) == (
        ("client_closed", 200 if events else None, "incomplete"),
        tokens,
    )
    assert caller.proxy.metric("output_tokens_total", model=caller.model) == (tokens or 0)


@pytest.mark.parametrize("last_seen", ["terminal event", "finish reason"])
def test_a_client_that_hangs_up_on_the_last_event_is_ok_and_the_connection_is_reused(
    caller, upstream, last_seen
):
    tail = [sse({"choices": [], "usage": chat_usage(12)}), DONE]
    seen = [*TEXT, chat(finish="stop"), *(tail if last_seen == "terminal event" else [])]
    left = threading.Event()

    def script(served):
        served.begin()
        send_apart(served, seen)
        left.wait(TIMEOUT_S)
        time.sleep(0.1)
        send_apart(served, [*(event for event in tail if event not in seen), b""])

    upstream.script = script
    with caller.start() as client:
        client.status()
        assert any(part.endswith(seen[-1]) for part in client.body_parts())
    left.set()
    record = caller.record()
    assert (record["outcome"], record["output_tokens"], record["output_estimated"]) == ("ok", 12, False)
    upstream.script = Served.reply
    caller.call()
    assert (caller.records(2)[1]["connect_s"], len(upstream.connections)) == (None, 1)


def test_reading_on_for_a_client_that_has_left_has_an_end(caller, upstream):
    closed = threading.Event()

    def script(served):
        served.begin()
        served.send_chunk(b"".join(WHOLE))
        served.wait_until_closed()
        closed.set()

    upstream.script = script
    with caller.start() as client:
        client.status()
        next(client.body_parts())
    assert closed.wait(10)
    assert (caller.record()["outcome"], caller.proxy.metric("requests_in_flight")) == ("ok", 0)


def test_both_sides_fail_while_the_client_is_not_being_read(caller, upstream):
    """The proxy learns of the client's reset only when it hangs up on that client."""
    client_is_gone = threading.Event()

    def script(served):
        served.send_head("HTTP/1.1 200 OK", {"Transfer-Encoding": "chunked"})
        client_is_gone.wait(TIMEOUT_S)
        served.reset()

    upstream.script = script
    client = Client(caller.proxy.port).request("/based/x", headers={"Content-Length": 2**30})
    assert client.status() == 200
    client.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):
        client.send(bytes(50_000_000))
    client.reset()
    client_is_gone.set()
    assert caller.proxy.record(route="based")["outcome"] in ("truncated", "client_closed")


def test_an_upload_that_is_abandoned_does_not_reach_the_upstream_as_whole(shared_proxy, upstream):
    cut = []
    upstream.script = lambda served: cut.append(served.read_until_cut())
    with Client(shared_proxy.port) as client:
        client.request("/up/v1/files", headers={"Transfer-Encoding": "chunked"}).send_chunk(b"half")
        wait_for(lambda: upstream.request_lines)
    assert wait_for(lambda: cut) == [b"half"]


def test_a_client_that_resets_during_a_blocked_upload_is_noticed(shared_proxy, upstream):
    noticed = threading.Event()
    upstream.script = lambda served: noticed.wait(TIMEOUT_S)
    client = Client(shared_proxy.port).request(f"/once{CHAT}", headers={"Content-Length": 2**30})
    client.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):
        client.send(bytes(50_000_000))
    client.reset()
    record = shared_proxy.record(route="once", outcome="client_closed")
    noticed.set()
    assert (record["unanswered"], record["objective_met"]) == (False, None)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a close behind unread bytes")
def test_a_client_that_closes_while_its_upload_waits_for_a_connection_is_noticed(start_proxy):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        route = {"upstream": f"https://127.0.0.1:{mute.getsockname()[1]}"}
        proxy = start_proxy(routes={"up": route}).proxy
        Client(proxy.port).request(f"/up{CHAT}", b"{", headers={"Content-Length": 50}).close()
        assert proxy.record(route="up")["outcome"] == "client_closed"


def test_an_abandoned_upload_is_not_blamed_on_the_provider(start_proxy, upstream):
    upstream.script = Served.wait_until_closed
    proxy = start_proxy(objectives={"ttft_seconds": 0.01, "reply_seconds": 0.01}).proxy
    for unsent, blamed in ((1, False), (0, True)):
        body = json.dumps(chat_request(f"unsent-{unsent}")).encode()
        with Client(proxy.port).request(f"/up{CHAT}", body, headers={"Content-Length": len(body) + unsent}):
            wait_for(lambda: proxy.metric("requests_in_flight"))
            time.sleep(0.3)
        record = proxy.record(request_model=f"unsent-{unsent}")
        assert (record["outcome"], record["unanswered"]) == ("client_closed", blamed)
        assert proxy.metric("requests_failed_total") == blamed


@pytest.mark.parametrize(("status", "length", "outcome"), [(413, 0, "http_error"), (202, 9, "client_closed")])
def test_a_reply_that_comes_before_the_upload_is_done(shared_proxy, upstream, status, length, outcome):
    def script(served):
        served.send_head(f"HTTP/1.1 {status} Early", {"Content-Length": length})
        served.wait_until_closed()

    upstream.script = script
    with Client(shared_proxy.port) as client:
        client.request("/up/v1/files", b"x" * 1000, headers={"Content-Length": 10_000_000})
        assert client.status() == status
    assert shared_proxy.record(status=status)["outcome"] == outcome


def refuse_unread(served):
    served.send(b"HTTP/1.1 413 Too Large\r\nContent-Length: 9\r\n\r\ntoo large")
    served.close()


def test_a_refusal_that_cuts_the_upload_short_reaches_every_caller(shared_proxy, either_upstream):
    either_upstream.script = refuse_unread

    def upload(_):
        reply = call(shared_proxy.port, f"/{either_upstream.name}{CHAT}", bytes(3_000_000))
        return reply.status, reply.body

    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(upload, range(40))) == [(413, b"too large")] * 40


@pytest.mark.parametrize(
    "reply",
    [
        b"SSH-2.0-OpenSSH\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX: %b\r\n\r\n" % (b"x" * 70_000),
        b"HTTP/1.1 200 OK\r\n%b\r\n" % (b"X: 1\r\n" * 300),
    ],
    ids=["garbage", "a long header", "many headers"],
)
def test_a_reply_that_is_not_acceptable_http(caller, upstream, reply):
    upstream.script = lambda served: (served.read_body(), served.send(reply))
    answer = caller.call()
    assert (answer.status, answer.error["type"]) == (502, "bad_response")
    assert "route 'up'" in answer.error["message"]
    assert ending(caller.record()) == ("unreachable", 502, "incomplete")
