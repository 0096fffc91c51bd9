"""WebSockets through a running proxy: metrics, broken connections and unreadable frames."""

import json
import socket
import threading
import time
from contextlib import contextmanager

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.process import running_proxy, wait_for
from tests.support.websocket_provider import WORDS, answer_each, running_websocket_provider
from tests.support.websocket_scripts import LIVE, event, live_audio, response_end

SECRET = "a private sentence"
CREATED = json.dumps(event("response.created", response={"id": "r"}))
WORD = json.dumps(event("response.output_text.delta", delta=SECRET))
_ROUTES = [f"r{number}" for number in range(20)]
_UNUSED_ROUTES = iter(_ROUTES)


@pytest.fixture(scope="module")
def provider():
    with running_websocket_provider(compression=False) as provider:
        yield provider


def settings(provider, **more):
    return {"routes": {name: {"upstream": provider.url} for name in _ROUTES}, **more}


@pytest.fixture(scope="module")
def proxy(provider, tmp_path_factory):
    config = settings(
        provider, objectives={"ttft_seconds": 0.2, "stall_seconds": 0.4}, limits={"inspect_bytes": 100_000}
    )
    config["prices"] = {"m": {"input": 1000, "output": 2000}}
    with running_proxy(tmp_path_factory.mktemp("proxy"), config=config) as proxy:
        yield proxy
        assert proxy.metric("observer_errors_total") == 0
        assert SECRET not in proxy.log_path.read_text() + proxy.scrape() + proxy.stderr()


@pytest.fixture
def route(provider):
    """A route of this test's own, by which it finds its records."""
    provider.handler = answer_each
    return next(_UNUSED_ROUTES)


@contextmanager
def ask(proxy, route):
    with connect(
        f"ws://127.0.0.1:{proxy.port}/{route}/v1/responses", proxy=None, max_size=None
    ) as connection:
        connection.send(json.dumps(event("response.create", model="m", input=SECRET)))
        yield connection


def outcomes(proxy, route):
    return {record["operation"]: record["outcome"] for record in proxy.records(2, route=route)}


def test_a_response_is_recorded_and_counted_while_its_connection_stays_open(proxy, provider, route):
    with ask(proxy, route):
        record = proxy.record(route=route)
        assert (record["cost"], record["in_flight"]) == (0.019, 1)
        assert record["upstream"] == provider.url.removeprefix("http://")
        labels = {"route": route, "model": "m"}
        assert proxy.metric("time_to_first_token_seconds_sum", **labels) == record["ttft_s"]
        assert proxy.metric("output_tokens_total", **labels) == len(WORDS)
        assert proxy.metric("requests_started_total", route=route, operation="chat") == 1
        assert proxy.metric("requests_in_flight", route=route) == 0
    assert outcomes(proxy, route) == {"chat": "ok", "other": "ok"}


def test_the_time_to_first_audio_reaches_the_metrics(proxy, provider, route):
    with connect(f"ws://127.0.0.1:{proxy.port}/{route}/v1/realtime", proxy=None) as connection:
        connection.recv()
        connection.send(json.dumps(event("response.create")))
        first_audio_s = proxy.record(route=route)["first_audio_s"]
    assert proxy.metric("time_to_first_audio_seconds_sum", route=route, model="m") == first_audio_s


@pytest.mark.parametrize(
    ("die", "outcome"),
    [
        (lambda connection: connection.socket.shutdown(socket.SHUT_RDWR), "truncated"),
        (lambda connection: connection.close(1011, SECRET), "provider_error"),
    ],
    ids=["drops", "closes with an error"],
)
def test_an_upstream_that_dies_fails_the_response_and_the_connection(proxy, provider, route, die, outcome):
    def handler(connection):
        connection.recv()
        connection.send(CREATED)
        connection.send(WORD)
        die(connection)

    provider.handler = handler
    with ask(proxy, route) as connection, pytest.raises(ConnectionClosed):
        assert [connection.recv(), connection.recv()] == [CREATED, WORD]
        connection.recv()
    assert outcomes(proxy, route) == {"chat": "truncated", "other": outcome}
    assert proxy.record(route=route, operation="chat")["objective_met"] is False


def test_a_request_without_an_answer_is_overdue_and_then_unanswered(proxy, provider, route):
    provider.handler = list
    with ask(proxy, route):
        wait_for(lambda: proxy.metric("requests_overdue", route=route, model="m") == 1)
        assert proxy.metric("requests_in_flight", route=route) == 1
    record = proxy.record(route=route, operation="chat")
    assert (record["outcome"], record["unanswered"]) == ("client_closed", True)
    assert proxy.metric("requests_overdue", route=route) == 0


def test_a_response_that_freezes_is_stalled_while_it_lasts_and_then_one_failure(proxy, provider, route):
    provider.handler = lambda connection: (
        connection.recv(),
        *map(connection.send, (CREATED, WORD)),
        list(connection),
    )
    with ask(proxy, route):
        wait_for(lambda: proxy.metric("requests_stalled", route=route, model="m") == 1)
    record = proxy.record(route=route, operation="chat")
    assert (record["stalled"], record["objective_met"], record["longest_stall_s"] > 0.4) == (
        True,
        False,
        True,
    )
    assert proxy.metric("requests_stalled", route=route) == 0
    assert proxy.metric("requests_failed_total", route=route, reason="stalled") == 1
    assert proxy.metric("requests_failed_total", route=route) == 1


def test_waiting_for_the_clients_tool_is_no_stall_but_silence_after_its_result_is(proxy, provider, route):
    call = json.dumps({"toolCall": {"functionCalls": [{"name": "look", "args": {}}]}})
    provider.handler = lambda connection: [connection.send(call) for sent in connection if "turns" in sent]
    for number, answers in enumerate((False, True), 1):
        with connect(f"ws://127.0.0.1:{proxy.port}/{route}{LIVE}", proxy=None) as connection:
            connection.send(json.dumps({"clientContent": {"turns": [], "turnComplete": True}}))
            connection.recv()
            if answers:
                connection.send(json.dumps({"toolResponse": {}}))
            time.sleep(1.5)
        assert proxy.records(number, route=route, operation="generate_content")[-1]["stalled"] is answers


def test_a_client_that_holds_a_response_up_gets_no_speed_and_no_stall(proxy, provider, route):
    filler = json.dumps(event("keepalive", pad="x" * 90_000))

    def handler(connection):
        connection.recv()
        for message in (CREATED, *[WORD, filler] * 200, json.dumps(response_end("r", 200))):
            connection.send(message)
        connection.recv()

    provider.handler = handler
    with ask(proxy, route) as connection:
        time.sleep(1.5)
        assert proxy.metric("requests_stalled", route=route) == 0
        for _ in range(402):
            connection.recv()
    record = proxy.record(route=route, operation="chat")
    assert (record["outcome"], record["speed_skipped"], record["longest_stall_s"]) == (
        "ok",
        "slow_client",
        None,
    )


@pytest.mark.parametrize("compression", [False, True])
def test_a_failure_after_a_message_of_17_mib_is_recorded(tmp_path, compression):
    failed = json.dumps(response_end("r", type="response.failed", status="failed"))
    messages = [CREATED, WORD, json.dumps(event("response.other", pad="x" * (17 << 20))), failed]
    with (
        running_websocket_provider(compression=compression) as provider,
        running_proxy(tmp_path, config=settings(provider)) as proxy,
    ):
        provider.handler = lambda connection: (
            connection.recv(),
            *map(connection.send, messages),
            list(connection),
        )
        with ask(proxy, "r0") as connection:
            assert [connection.recv() for _ in messages] == messages
        assert proxy.record(operation="chat")["outcome"] == "provider_error"


def test_a_message_past_the_inspection_limit_passes_and_is_counted_as_lost(proxy, provider, route):
    messages = [CREATED, WORD, json.dumps(live_audio(5)), json.dumps(response_end("r"))]

    def handler(connection):
        connection.recv()
        for message in messages:
            connection.send(message)
        connection.recv()

    provider.handler = handler
    lost = proxy.metric("dropped_total", what="inspection")
    with ask(proxy, route) as connection:
        assert [connection.recv() for _ in messages] == messages
    assert outcomes(proxy, route)["other"] == "ok"
    assert proxy.metric("dropped_total", what="inspection") > lost


def test_a_response_that_is_open_at_shutdown_has_its_record(provider, route, tmp_path):
    asked = threading.Event()

    def handler(connection):
        for _ in connection:
            asked.set()

    provider.handler = handler
    with (
        running_proxy(tmp_path, config=settings(provider, limits={"drain_seconds": 0.1})) as proxy,
        ask(proxy, route),
    ):
        assert asked.wait(20)
        assert proxy.stop() == 0
        assert outcomes(proxy, route) == {"chat": "shutdown", "other": "shutdown"}
