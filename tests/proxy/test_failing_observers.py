"""Whatever goes wrong in measuring or exporting, traffic is unaffected and the loss is counted."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.process import free_port, wait_for
from tests.support.streams import CHAT, chat, chat_end, chat_request
from tests.support.upstream import Client, call
from tests.support.variants import with_patch
from tokentach.observe.guard import GuardedObservation

EVENTS = [chat("Hello"), chat(" there"), chat_end()]


@pytest.fixture(autouse=True)
def answering(upstream):
    upstream.script = lambda served: served.stream(EVENTS)


def relays(caller, count=3):
    return all(caller.call().body == b"".join(EVENTS) for _ in range(count))


@pytest.mark.parametrize(
    ("stage", "patch"),
    [
        ("reply", "from tokentach.wire.dialects import openai_chat; openai_chat._decode_chunk = fail"),
        ("reply", "from tokentach.measure import meter; meter.select_counted = fail"),
        ("request", "from tokentach.wire import request; request._decode = fail"),
        ("tokenizer", "from tokentach.observe import tokenizer; tokenizer.load_counter = lambda: fail"),
        ("tokenizer", "from tokentach.observe import tokenizer; tokenizer.load_counter = lambda: hang"),
        ("export", "from tokentach.export.metrics import Metrics; Metrics.add_record = fail"),
    ],
)
def test_a_part_that_raises_or_hangs(start_proxy, stage, patch):
    faults = "import time\ndef fail(*text): raise ValueError(text)\ndef hang(text): time.sleep(999)\n"
    caller = start_proxy(options={"command": with_patch(faults + patch)})
    assert relays(caller)
    outcome = "unknown" if "_decode_chunk" in patch else "ok"
    assert [record["outcome"] for record in caller.proxy.records(3)] == [outcome] * 3
    assert caller.proxy.metric("observer_errors_total", stage=stage) == 3
    assert caller.proxy.stop() == 0
    assert "Hello" not in caller.proxy.stderr() and "something" not in caller.proxy.stderr()


BOUNDARY = [name for name in vars(GuardedObservation) if not name.startswith("_")]


def test_every_call_on_the_boundary_may_raise(start_proxy, upstream):
    """A header names the call that raises for that request."""
    patch = """
from tokentach.observe import guard
def fail(*arguments): raise ValueError(arguments)
follow_request = guard.follow_request
def faulty(parts, route, method, target, headers, *rest):
    if headers["x-fail"] == "begin": fail(headers)
    request = follow_request(parts, route, method, target, headers, *rest)
    setattr(request, headers["x-fail"], fail)
    return request
guard.follow_request = faulty
"""
    proxy = start_proxy(options={"command": with_patch(patch)}).proxy
    flood = bytes(20_000_000)

    def script(served):
        if "upgrade" in served.headers:
            served.send_head("HTTP/1.1 101 Switching", {"Connection": "Upgrade", "Upgrade": "websocket"})
            served.send(served.file.read(2) + flood)
        elif served.headers["x-fail"] == "note_resent" and served.body is not None:
            served.reset()
        elif served.headers["x-fail"] == "answer_is_whole":
            served.begin()
            served.wait_until_closed()
        else:
            served.stream(EVENTS)

    upstream.script = script
    for count, name in enumerate(["connected", "begin", *(set(BOUNDARY) - {"connected"})], 1):
        with Client(proxy.port) as client:
            if name == "note_resent":
                call(proxy.port, f"/up{CHAT}", chat_request(), headers={"X-Fail": "nothing"})
            if name in ("add_client_frames", "note_client_blocked"):
                upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "X-Fail": name}
                assert client.request("/up/x", method="GET", headers=upgrade).status() == 101
                client.send(b"hi")
                wait_for(lambda count=count: proxy.metric("observer_errors_total", stage="observer") == count)
                assert client.file.read(len(flood) + 2) == b"hi" + flood
            else:
                assert client.request(f"/up{CHAT}", chat_request(), headers={"X-Fail": name}).status() == 200
                assert name == "answer_is_whole" or client.read_body() == b"".join(EVENTS)
        wait_for(
            lambda count=count: proxy.metric("observer_errors_total", stage="observer") == count, what=name
        )
    assert proxy.metric("requests_in_flight") == 0
    assert proxy.stop() == 0 and "something" not in proxy.stderr()


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("collector", ["down", "silent"])
def test_a_collector_that_is_down_or_silent(start_proxy, collector, protocol):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if collector == "silent" else free_port()
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_TIMEOUT": 1 if collector == "down" else 600,
            "OTEL_BSP_MAX_QUEUE_SIZE": 4,
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": 4,
            "OTEL_BSP_SCHEDULE_DELAY": 50,
        }
        caller = start_proxy(env=env, limits={"flush_seconds": 0.2})
        assert relays(caller, 20)
        still_held = 8 if collector == "silent" else 0
        wait_for(lambda: caller.proxy.metric("dropped_total", what="span") >= 20 - still_held)
        assert (caller.proxy.stop(), len(caller.records(20))) == (0, 20)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk(start_proxy):
    caller = start_proxy(request_log="/dev/full")
    assert relays(caller)
    wait_for(lambda: caller.proxy.metric("dropped_total", what="log_line") == 3)


@pytest.mark.parametrize("closed", ["from the start", "by its reader"])
def test_a_closed_standard_output(start_proxy, closed):
    options = (
        {"preexec_fn": lambda: os.close(1)} if closed == "from the start" else {"stdout": subprocess.PIPE}
    )
    caller = start_proxy(request_log="-", options=options)
    if caller.proxy.process.stdout:
        caller.proxy.process.stdout.close()
    assert relays(caller)
    wait_for(lambda: caller.proxy.metric("dropped_total", what="log_line") == 3)
    assert caller.proxy.stop() == 0


def test_a_blocked_standard_output(start_proxy, upstream):
    long_records = {"up": {"upstream": upstream.url, "conditions": {"note": "n" * 200_000}}}
    caller = start_proxy(
        request_log="-",
        routes=long_records,
        limits={"flush_seconds": 0.2},
        options={"stdout": subprocess.PIPE},
    )
    # The writer's first batch can be of any size, and only the lines after it fill the queue.
    wait_for(lambda: relays(caller, 30) and caller.proxy.metric("dropped_total", what="log_line") > 0)
    assert relays(caller)
    assert caller.proxy.stop() == 0
