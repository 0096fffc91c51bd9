"""A WebSocket's bytes are parsed late and in steps, which must not let records overtake each other."""

import json
import socket
import threading
import time
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.process import free_port, running_proxy
from tests.support.upstream import call
from tests.support.variants import with_patch
from tests.support.websocket_provider import running_websocket_provider
from tests.support.websocket_scripts import CLOSE, event, frame, response_end

CREATED = event("response.created", response={"id": "r"})
WORD = event("response.output_text.delta", delta=" word")
FAILED = response_end("r", type="response.failed", status="failed")
HANDSHAKE = (
    b"GET /idle/v1/responses HTTP/1.1\r\nHost: proxy\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
# As under load: reads wait the longest to be parsed, and text waits to be counted.
BUSY = """
import time
from tokentach.observe import scheduler, tokenizer
scheduler._SHORTEST_GATHERING_S = scheduler._LONGEST_GATHERING_S
tokenizer.load_counter = lambda: lambda text: time.sleep(0.05) or 1
"""


@pytest.fixture(scope="module")
def provider():
    with running_websocket_provider(compression=False) as provider:
        yield provider


@pytest.fixture(scope="module")
def proxy(provider, tmp_path_factory):
    names = ("whole", "cut", "dropped", "failed", "before", "left", "lost", "idle")
    routes = {name: {"upstream": provider.url} for name in names}
    config = {"routes": routes | {"down": {"upstream": f"http://127.0.0.1:{free_port()}"}}}
    folder = tmp_path_factory.mktemp("proxy")
    with running_proxy(folder, config=config, command=with_patch(BUSY)) as proxy:
        yield proxy


def frames(events):
    payloads = (each if isinstance(each, bytes) else json.dumps(each).encode() for each in events)
    return b"".join(frame(payload, masked=False) for payload in payloads)


def dial(proxy, route):
    return connect(f"ws://127.0.0.1:{proxy.port}/{route}/v1/responses", proxy=None)


def ask(connection, text):
    connection.send(json.dumps(event("response.create", model="m", input=text)))


def converse(proxy, provider, route, events):
    """The provider sends the events at once. It drops the connection unless the last one ends a response."""

    def handler(connection):
        connection.recv()
        connection.socket.sendall(frames(events))
        if events[-1] is WORD:
            connection.socket.shutdown(socket.SHUT_RDWR)

    provider.handler = handler
    with dial(proxy, route) as connection:
        ask(connection, route)
        with suppress(ConnectionClosed):
            list(connection)


@pytest.mark.parametrize(("route", "last"), [("whole", response_end("r", 1)), ("cut", WORD)])
def test_a_connections_record_follows_that_of_its_last_response(proxy, provider, route, last):
    converse(proxy, provider, route, [CREATED, WORD, last])

    assert [record["operation"] for record in proxy.records(2, route=route)] == ["chat", "other"]


@pytest.mark.parametrize(("route", "last"), [("dropped", WORD), ("failed", FAILED)])
def test_a_quick_retry_on_a_new_connection_is_seen_as_one(proxy, provider, route, last):
    converse(proxy, provider, route, [CREATED, *[WORD] * 200, last])
    converse(proxy, provider, route, [CREATED, WORD, response_end("r", 1)])

    records = proxy.records(2, route=route, operation="chat")
    assert [(each["outcome"] == "ok", each["unmarked_retry"]) for each in records] == [
        (False, False),
        (True, True),
    ]


def test_a_retry_is_seen_as_one_while_the_provider_leaves_a_close_frame_unanswered(proxy, provider):
    may_answer = threading.Event()

    def freeze(connection):
        connection.recv()
        with connection.protocol_mutex:  # which the library needs to answer a close frame
            connection.socket.sendall(frames([CREATED, WORD]))
            may_answer.wait(30)

    provider.handler = freeze
    with dial(proxy, "left") as connection:
        ask(connection, "left")
        connection.recv(), connection.recv()
        connection.socket.sendall(frame((1000).to_bytes(2), masked=True, opcode=CLOSE))
        try:
            converse(proxy, provider, "left", [CREATED, WORD, response_end("r", 1)])
            records = proxy.records(2, route="left", operation="chat")
        finally:
            may_answer.set()

    assert [(each["outcome"], each["unmarked_retry"]) for each in records] == [
        ("client_closed", False),
        ("ok", True),
    ]


def test_a_request_long_after_the_providers_close_frame_still_gets_its_record(proxy, provider):
    def close_while_idle(connection):
        connection.socket.sendall(frame((1001).to_bytes(2), masked=False, opcode=CLOSE))
        connection.recv()

    provider.handler = close_while_idle
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:  # a library would answer the frame
        client.sendall(HANDSHAKE)
        time.sleep(1)
        client.sendall(frame(json.dumps(event("response.create", model="m")).encode(), masked=True))
        assert proxy.record(route="idle", operation="chat")["outcome"] == "truncated"


def test_a_response_whose_end_was_lost_comes_before_the_next(proxy, provider):
    def lose_the_first_end(connection):
        connection.recv(), connection.recv()
        second = [event("response.created", response={"id": "s"}), WORD, response_end("s", 1)]
        connection.socket.sendall(frames([CREATED, WORD, b'{"type": "response.compl', *second]))

    provider.handler = lose_the_first_end
    with dial(proxy, "lost") as connection:
        ask(connection, "first"), ask(connection, "second")
        list(connection)

    assert [each["response_id"] for each in proxy.records(2, route="lost", operation="chat")] == ["r", "s"]


def test_a_quick_call_over_http_follows_the_response_before_it(proxy, provider):
    converse(proxy, provider, "before", [CREATED, *[WORD] * 200, FAILED])
    call(proxy.port, "/down/v1/responses", {"model": "m", "input": "again"})

    proxy.record(route="before", operation="chat"), proxy.record(route="down")
    assert [record["route"] for record in proxy.records(operation="chat")[-2:]] == ["before", "down"]
