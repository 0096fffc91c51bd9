"""A client only ever gets the reply to its own request."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.process import wait_for
from tests.support.streams import CHAT
from tests.support.upstream import TIMEOUT_S, Client, call

SURPLUS = b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nsurplus"
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def echo_target(served):
    served.reply(served.first_line.split()[1].encode())


def later_callers_get_their_own(proxy, server):
    server.script = echo_target
    names = ["/second", "/third", "/fourth"]
    return [call(proxy.port, f"/{server.name}{name}", b"{}").body.decode() for name in names] == names


@pytest.mark.parametrize("surplus", [SURPLUS, SURPLUS[:20], b"\r\n"], ids=["whole", "part", "blank line"])
def test_bytes_on_an_idle_connection(shared_proxy, either_upstream, surplus):
    call(shared_proxy.port, f"/{either_upstream.name}/first", b"{}")
    either_upstream.last.send(surplus)
    time.sleep(0.05)
    assert later_callers_get_their_own(shared_proxy, either_upstream)
    assert len(either_upstream.connections) == 2


def test_a_surplus_reply_that_the_proxy_has_not_read_yet(shared_proxy, either_upstream):
    either_upstream.script = echo_target
    with Client(shared_proxy.port) as client:
        client.request(f"/{either_upstream.name}/first", b"{}").status()
        client.read_body()
        with shared_proxy.paused():
            client.request(f"/{either_upstream.name}/second", b"{}")
            either_upstream.last.send(SURPLUS)
        assert (client.status(), client.read_body()) == (200, b"/second")


@pytest.mark.parametrize("surplus", [SURPLUS, SURPLUS[:1]], ids=["whole", "one byte"])
@pytest.mark.parametrize(
    ("method", "reply", "body"),
    [
        ("POST", b"200 OK\r\nContent-Length: 3\r\n\r\nown", b"own"),
        ("POST", b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nown\r\n0\r\n\r\n", b"own"),
        ("POST", b"204 No Content\r\n\r\n", b""),
        ("HEAD", b"200 OK\r\n\r\n", b""),
    ],
    ids=["sized", "chunked", "204", "HEAD"],
)
def test_bytes_right_after_a_reply(shared_proxy, either_upstream, method, reply, body, surplus):
    either_upstream.script = lambda served: served.send(b"HTTP/1.1 " + reply + surplus)
    with Client(shared_proxy.port) as client:
        client.request(f"/{either_upstream.name}/first", method=method).status()
        assert client.read_body() == body
        either_upstream.script = echo_target
        client.request(f"/{either_upstream.name}/next", b"{}").status()
        assert client.read_body() == b"/next"
    assert len(either_upstream.connections) == 2


@pytest.mark.parametrize(
    ("request_options", "head"),
    [
        (
            {"method": "GET", "body": b"GET /inner HTTP/1.1\r\nHost: a\r\n\r\n"},
            b"200 OK\r\nContent-Length: 0",
        ),
        ({"body": b"part", "headers": {"Content-Length": 99}}, b"401 No\r\nContent-Length: 0"),
        ({}, b"204 No Content\r\nContent-Length: %d" % len(SURPLUS)),
    ],
    ids=["the body of a GET", "an unfinished upload", "a 204 with a length"],
)
def test_a_connection_that_may_still_owe_bytes_is_not_reused(
    shared_proxy, either_upstream, request_options, head
):
    next_request_came = threading.Event()

    def script(served):
        served.send(b"HTTP/1.1 %b\r\n\r\n" % head)
        next_request_came.wait(TIMEOUT_S)
        served.send(SURPLUS)
        served.close()  # or else the unread body would be served as a request, by a later script

    either_upstream.script = script
    with Client(shared_proxy.port) as client:
        client.request(f"/{either_upstream.name}/first", **request_options).status()
        threading.Timer(0.1, next_request_came.set).start()
        assert later_callers_get_their_own(shared_proxy, either_upstream)


def test_the_rest_of_an_answered_upload_is_not_taken_for_a_request(shared_proxy, upstream):
    inner = b"GET /up/inner HTTP/1.1\r\nHost: proxy\r\n\r\n"
    upstream.script = lambda served: served.send(b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n")
    with Client(shared_proxy.port) as client:
        assert client.request("/up/outer", headers={"Content-Length": len(inner)}).status() == 401
        upstream.script = echo_target
        client.send(inner)
        assert (client.request("/up/next", b"{}").status(), client.read_body()) == (200, b"/next")
    assert upstream.request_lines == ["POST /outer HTTP/1.1", "POST /next HTTP/1.1"]


def test_a_request_that_comes_with_the_end_of_an_answered_chunked_upload_is_served(shared_proxy, upstream):
    def answer_early(served):
        served.send(b"HTTP/1.1 401 No\r\nContent-Length: 2\r\n\r\nno")
        served.read_body()

    upstream.script = answer_early
    request = b"POST /up/first HTTP/1.1\r\nHost: proxy\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"
    with Client(shared_proxy.port) as client:
        client.send(request)
        assert (client.status(), client.read_body()) == (401, b"no")
        upstream.script = echo_target
        client.send(b"0\r\n\r\nGET /up/next HTTP/1.1\r\nHost: proxy\r\n\r\n")
        assert (client.status(), client.read_body()) == (200, b"/next")


def test_pipelined_requests_are_answered_in_order(shared_proxy, upstream):
    upstream.script = echo_target
    request = b"POST /%b/%d HTTP/1.1\r\nHost: proxy\r\nContent-Length: 2\r\n\r\n{}"
    routes = [b"up", b"up", b"none", b"up"] * 5
    with Client(shared_proxy.port) as client:
        client.send(b"".join(request % (route, number) for number, route in enumerate(routes)))
        for number, route in enumerate(routes):
            status, body = client.status(), client.read_body()
            assert (status, body) == (200, b"/%d" % number) if route == b"up" else status == 404


def in_random_writes(peer, data, chance):
    while data:
        size = chance.choice([1, 7, 100, 5_000, 100_000])
        peer.send(data[:size])
        data = data[size:]
        if chance.random() < 0.1:
            time.sleep(0.001)


def framed(body, chance):
    """The end of a head, and the body in either framing."""
    if chance.random() < 0.5:
        return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    cuts = sorted(chance.randrange(len(body) + 1) for _ in range(chance.randrange(6)))
    parts = filter(None, (body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)))
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in parts)
    return b"Transfer-Encoding: chunked\r\n\r\n%b0\r\n\r\n" % chunks


def bytes_for(name):
    chance = random.Random(name)
    return name.encode() + chance.randbytes(chance.choice([0, 300, 20_000, 200_000]))


def misbehaving_server(served):
    name, manner = served.headers["x-name"], served.headers["x-manner"]
    chance = random.Random(name)
    whole = manner == "early" or served.read_body() == bytes_for(f"request {name}")
    reply = b"HTTP/1.1 %d X\r\n%b" % (200 if whole else 500, framed(bytes_for(name), chance))
    if manner == "cut":
        served.send(reply[:-1])
    elif manner == "surplus":
        in_random_writes(served, reply[:-1], chance)
        served.send(reply[-1:] + SURPLUS[: chance.randrange(1, 99)])
    else:
        in_random_writes(served, reply, chance)
    if manner == "early":
        served.read_body()
    if manner in ("cut", "close"):
        served.close()


def test_many_clients_amid_aborts_early_replies_and_random_splits(shared_proxy, either_upstream):
    either_upstream.script = misbehaving_server
    manners = ["plain", "plain", "plain", "early", "surplus", "close", "cut", "abort upload", "abort reply"]

    def run_client(seed):
        chance, client, checked = random.Random(seed), None, 0
        for number in range(12):
            name, manner = f"{seed}-{number}", chance.choice(manners)
            client = client or Client(shared_proxy.port)
            head = f"POST /{either_upstream.name}{CHAT} HTTP/1.1\r\nHost: proxy\r\nX-Name: {name}\r\n"
            request = f"{head}X-Manner: {manner}\r\n".encode() + framed(bytes_for(f"request {name}"), chance)
            in_random_writes(client, request[:-1] if manner == "abort upload" else request, chance)
            if manner != "abort upload":
                assert client.status() == 200, name
            if manner == "cut":
                assert bytes_for(name).startswith(client.read_until_cut()), name
            elif not manner.startswith("abort"):
                assert client.read_body() == bytes_for(name), name
                checked += 1
                continue
            client = client.reset()
        if client:
            client.close()
        return checked

    with ThreadPoolExecutor(16) as clients:
        assert sum(clients.map(run_client, range(16))) > 100
    wait_for(lambda: shared_proxy.metric("requests_in_flight") == 0)
    assert shared_proxy.metric("observer_errors_total") == 0
