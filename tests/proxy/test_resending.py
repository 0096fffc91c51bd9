"""A request is sent again if its reused connection turns out dead, and only where that is safe."""

import json
import random
import time

import pytest

from tests.support.streams import CHAT, chat, chat_end, chat_request
from tests.support.upstream import SSE, Client, Served, call

CONFIG = {"metrics": {"max_models": 100}}
TEXT = [chat(" tok") for _ in range(10)]
WHOLE = [*TEXT, chat_end(10)]


def test_an_upstream_that_closes_every_connection_while_advertising_keep_alive(caller, upstream):
    def script(served):
        served.stream(WHOLE, headers=SSE | {"Keep-Alive": "timeout=5"})
        time.sleep(0.001)
        served.close()

    upstream.script = script
    assert all(caller.call().body == b"".join(WHOLE) for _ in range(200))
    assert len(upstream.request_lines) == 200
    assert {record["outcome"] for record in caller.records(200)} == {"ok"}


def then_on_the_same_connection(fail):
    """Answers the first request on each connection, and fails the second."""
    return lambda served: served.reply() if served.body is None else (served.read_body(), fail(served))


@pytest.mark.parametrize("prompt", ["small", "large " * 50_000], ids=["small", "streamed upload"])
def test_a_request_is_resent_once_if_a_reused_connection_is_dead(caller, upstream, prompt):
    upstream.script = then_on_the_same_connection(Served.reset)
    resent_before = caller.proxy.metric("requests_resent_total")
    assert [caller.call(prompt=prompt).status for _ in range(2)] == [200, 200]
    assert len(upstream.request_lines) == 3
    assert upstream.last.body == upstream.connections[0].body
    assert [record["resent"] for record in caller.records(2)] == [False, True]
    assert caller.proxy.metric("requests_resent_total") == resent_before + 1


@pytest.mark.parametrize(
    ("path", "size", "limits"),
    [
        ("/v1/messages/count_tokens", 400_000, {}),
        (CHAT, 400_000, {"inspect_total_bytes": 1000}),
        (CHAT, 5_000_000, {}),
    ],
    ids=["unmeasured", "no budget for inspection", "too large to keep"],
)
def test_a_dead_connection_fails_no_request_whatever_measuring_holds(
    start_proxy, upstream, path, size, limits
):
    port, body = start_proxy(limits=limits).proxy.port, random.Random(0).randbytes(size)
    upstream.script = then_on_the_same_connection(Served.reset)
    assert [call(port, f"/up{path}", body).status for _ in range(3)] == [200] * 3
    assert upstream.last.body == body


def upload_in_chunks(caller, size):
    """Returns the status. The head goes first and alone, so the proxy cannot know the body's size."""
    body = json.dumps(chat_request(caller.model, "x" * size)).encode()
    with Client(caller.proxy.port) as client:
        client.request(f"/up{CHAT}", headers={"Transfer-Encoding": "chunked"})
        time.sleep(0.01)
        for part in (body, b""):
            client.send_chunk(part)
        status = client.status()
        client.read_body()  # leaving before it has come would close the upstream's connection
        return status


def test_chunked_uploads_share_a_connection(caller, upstream):
    assert [upload_in_chunks(caller, size) for size in (10, 200_000, 5_000_000)] == [200] * 3
    assert len(upstream.connections) == 1
    assert sum(record["connect_s"] is not None for record in caller.records(3)) == 1


@pytest.mark.parametrize(("size", "status"), [(100_000, 200), (5_000_000, 502)])
def test_a_chunked_upload_is_resent_only_if_its_copy_is_whole(caller, upstream, size, status):
    upstream.script = then_on_the_same_connection(Served.reset)
    assert [upload_in_chunks(caller, size) for _ in range(2)] == [200, status]
    assert upstream.last.body == upstream.connections[0].body


@pytest.mark.parametrize(
    ("method", "path", "resent"),
    [
        ("POST", "/v1/fine_tuning/jobs", False),
        ("POST", "/v1/messages/batches", False),
        ("POST", "/v1/files?next=/chat/completions", False),
        ("PATCH", CHAT, False),
        ("PATCH", "/tokenize", False),
        ("GET", "/v1/models", True),
        ("DELETE", "/v1/files/1", True),
        ("POST", "/v1/messages?beta=true", True),
        ("POST", "/v1/responses/input_tokens", True),
        ("POST", "/v1beta/models/gemini:countTokens", True),
        ("POST", "/publishers/anthropic/models/count-tokens:rawPredict", True),
        ("POST", "/model/m/count-tokens", True),
        ("POST", "/tokenize", True),
    ],
)
def test_only_what_is_safe_to_repeat_is_resent(shared_proxy, upstream, method, path, resent):
    upstream.script = then_on_the_same_connection(Served.reset)
    statuses = [call(shared_proxy.port, f"/up{path}", method=method).status for _ in range(2)]
    assert (statuses, len(upstream.request_lines)) == (([200, 200], 3) if resent else ([200, 502], 2))


def test_the_proxys_own_pause_does_not_use_up_the_time_for_a_resend(caller, upstream):
    def reset_during_a_pause(served):
        with caller.proxy.paused():
            served.reset()
            time.sleep(0.6)

    upstream.script = then_on_the_same_connection(reset_during_a_pause)
    assert [caller.call().status for _ in range(2)] == [200, 200]


@pytest.mark.parametrize(
    ("route", "fail"),
    [
        ("up", lambda served: (served.send(b"H"), time.sleep(0.02), served.reset())),
        ("up", lambda served: (time.sleep(0.3), served.reset())),
        ("once", Served.reset),
    ],
    ids=["after a reply byte", "after 250 ms", "turned off"],
)
@pytest.mark.parametrize("method", ["POST", "DELETE"])
def test_a_request_that_may_have_been_served_is_not_resent(shared_proxy, upstream, route, fail, method):
    upstream.script = then_on_the_same_connection(fail)
    statuses = [call(shared_proxy.port, f"/{route}{CHAT}", method=method).status for _ in range(2)]
    assert (statuses, len(upstream.request_lines)) == ([200, 502], 2)


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_a_request_on_a_new_connection_is_not_resent(shared_proxy, upstream, method):
    upstream.script = Served.reset
    reply = call(shared_proxy.port, f"/up{CHAT}", method=method)
    assert (reply.status, reply.error["type"], len(upstream.request_lines)) == (502, "disconnected", 1)
