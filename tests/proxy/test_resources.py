"""Memory and descriptors stay bounded. The bounds here are loose: `benchmarks.memory` has the figures."""

import asyncio
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.process import wait_for
from tests.support.streams import CHAT, as_json, chat, chat_end
from tests.support.upstream import TIMEOUT_S, Client, Upstream, call
from tests.support.variants import with_patch
from tokentach.serve import memory

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")


def stream_until(finish):
    def script(served):
        served.begin()
        served.body = None
        served.send_chunk(chat("a"))
        finish.wait(TIMEOUT_S)
        served.send_chunk(chat_end(1))
        served.send_chunk(b"")

    return script


def test_streams_over_tls_do_not_keep_their_prompts_and_all_keep_their_model(start_proxy, tls_upstream):
    caller = start_proxy(routes={"up": tls_upstream.route}, limits={"inspect_total_bytes": 4_000_000})
    finish, before = threading.Event(), caller.proxy.resident_mib()
    tls_upstream.script = stream_until(finish)
    with ThreadPoolExecutor(20) as senders:
        clients = list(senders.map(lambda _: caller.start(prompt="x" * 800_000), range(80)))
    assert {client.status() for client in clients} == {200}
    assert caller.proxy.resident_mib() - before < 45  # the prompts alone are 61 MiB
    finish.set()
    assert len(caller.records(80)) == 80
    for client in clients:
        client.close()


@pytest.mark.parametrize("encoding", ["identity", "zstd"])
def test_the_model_of_a_body_that_is_not_kept(start_proxy, upstream, encoding):
    caller = start_proxy(limits={"inspect_bytes": 10_000})
    upstream.script = lambda served: served.stream([chat("a"), chat_end(1)])
    decoy = {"role": "user", "content": '"model": "quoted" ' * 9000, "model": "nested"}
    body = as_json({"messages": [decoy], "model": "asked", "metadata": {"model": "nested"}})
    call(caller.proxy.port, f"/up{CHAT}", body, headers={"Content-Encoding": encoding})
    assert caller.proxy.record()["request_model"] == ("asked" if encoding == "identity" else "m-2026")


def test_unfinished_heads_are_bounded_each_and_together(start_proxy):
    proxy = start_proxy().proxy
    line, before = b"X: %b\r\n" % (b"x" * 60_000), proxy.resident_mib()
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(proxy.port)) for _ in range(120)]
        for client in clients[:4]:
            client.send(b"GET /up/x HTTP/1.1\r\n" + line * 200)
            assert client.status() == 400
        for client in clients[4:]:
            client.send(b"GET /up/x HTTP/1.1\r\n" + line * 4)
        assert proxy.records(1, status=503)[0]["error_type"] == "overloaded"
        assert call(proxy.port, "/up/x").status == 200
        assert proxy.resident_mib() - before < 40


def kernel_queues(proxy):
    """The bytes that wait in the proxy's sockets."""
    inodes = {str(path.readlink()) for path in Path(f"/proc/{proxy.process.pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queues = (row[4].split(":") for row in rows if f"socket:[{row[9]}]" in inodes)
    return sum(int(size, 16) for pair in queues for size in pair)


def test_clients_that_do_not_read_fill_little_of_the_kernel(start_proxy, upstream):
    caller, stuck = start_proxy(), []

    def script(served):
        served.begin()
        served.socket.settimeout(0.5)
        with suppress(TimeoutError):
            for _ in range(1000):
                served.send_chunk(b": %b\n\n" % bytes(100_000))
        stuck.append(served)
        time.sleep(3)

    upstream.script = script
    with ExitStack() as stack:
        for _ in range(10):
            stack.enter_context(caller.start())
        wait_for(lambda: len(stuck) == 10)
        assert 0 < kernel_queues(caller.proxy) < 10 * 2**20


def test_requests_that_waited_in_vain_for_aws_credentials_are_freed(start_proxy, upstream):
    hang = (
        "import time, botocore.session; botocore.session.Session.get_credentials = lambda _: time.sleep(999)"
    )
    route = upstream.route | {"aws_sign": True, "region": "us-east-1"}
    options = {"command": with_patch(hang)}
    proxy = start_proxy(routes={"up": route}, limits={"connect_seconds": 0.1}, options=options).proxy
    before = proxy.resident_mib()
    with ThreadPoolExecutor(4) as callers:
        replies = callers.map(lambda _: call(proxy.port, "/up/model/m/converse", bytes(4_000_000)), range(40))
        assert {(reply.status, reply.error["type"]) for reply in replies} == {(504, "aws_credentials")}
    assert proxy.resident_mib() - before < 80  # the bodies are 153 MiB


# The process takes as many MiB more as a file says.
BALLAST = """
import os, pathlib, threading, time
def follow(path=pathlib.Path(os.environ["BALLAST"])):
    ballast = b""
    while not time.sleep(0.02):
        if len(ballast) != (size := int(path.read_text() or 0) << 20):
            ballast = None
            ballast = b"x" * size
threading.Thread(target=follow, daemon=True).start()
"""


def test_near_the_memory_limit_inspection_stops_and_then_admission(start_proxy, upstream, tmp_path):
    ballast, finish = tmp_path / "ballast", threading.Event()
    ballast.write_text("0")
    caller = start_proxy(
        limits={"memory_bytes": 256 << 20}, env={"BALLAST": ballast}, options={"command": with_patch(BALLAST)}
    )
    proxy = caller.proxy
    room = 256 - proxy.resident_mib()

    def fill(share, pressure):
        ballast.write_text(str(round(room * share)))
        wait_for(lambda: proxy.metric("memory_pressure") == pressure)

    upstream.script = stream_until(finish)
    with caller.start() as in_flight:
        assert in_flight.status() == 200
        upstream.script = lambda served: served.stream([chat("a"), chat_end(1)])
        fill(0.7, 1)
        assert caller.call().body == chat("a") + chat_end(1)
        record = caller.record()
        assert (record["outcome"], record["ttft_s"], record["speed_skipped"]) == (
            "unknown",
            None,
            "unreadable",
        )
        fill(0.9, 2)
        reply = caller.call()
        assert (reply.status, reply.error["type"], proxy.record(status=503)["outcome"]) == (
            503,
            "overloaded",
            "refused",
        )
        finish.set()
        assert in_flight.read_body() == chat("a") + chat_end(1)
    assert caller.records(2)[1]["output_tokens"] == 1
    fill(0, 0)
    caller.call()
    assert caller.records(3)[2]["ttft_s"] > 0


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("memory.max", "536870912\n", 536870912),
        ("memory.max", "max\n", None),
        ("memory/memory.limit_in_bytes", "268435456\n", 268435456),
        ("memory/memory.limit_in_bytes", "9223372036854771712\n", None),
    ],
)
def test_the_containers_limit_is_read_from_either_version_of_cgroups(tmp_path, name, text, limit):
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text(text)
    assert memory.container_limit(tmp_path) == limit


@pytest.mark.parametrize("is_container", [True, False])
def test_memory_in_use_follows_the_socket_buffers_of_a_container_but_not_of_the_host(tmp_path, is_container):
    if is_container:
        (tmp_path / "memory.max").write_text("max\n")
    for terabytes in (2, 1):
        (tmp_path / "memory.stat").write_text(f"anon 4096\nsock {terabytes << 40}\nvmalloc 0\n")
        sockets, resident = divmod(memory.used_bytes(tmp_path), 1 << 40)
        assert sockets == terabytes * is_container and resident > 10 << 20


def test_admission_fits_the_limit_on_descriptors(start_proxy):
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))}
    finish = threading.Event()
    with Upstream() as upstream, ExitStack() as stack:
        upstream.script = stream_until(finish)
        caller = start_proxy(routes={"up": upstream.route}, options=options)
        assert "61 requests in flight, to fit the limit of 200 file descriptors" in caller.proxy.stderr()
        with caller.proxy.paused():
            clients = [stack.enter_context(caller.start()) for _ in range(260)]
        statuses = [client.status() for client in clients]
        finish.set()
        assert (statuses.count(200), statuses.count(503)) == (61, 199)
        outcomes = [record["outcome"] for record in caller.proxy.records(260)]
        assert (outcomes.count("ok"), outcomes.count("refused")) == (61, 199)


def test_idle_connections_give_way_when_descriptors_run_out(start_proxy):
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))}
    caller = start_proxy(options=options)
    with ExitStack() as stack:
        for _ in range(25):
            stack.enter_context(socket.create_connection(("127.0.0.1", caller.proxy.port)))
        assert caller.call().status == 200


def test_a_connection_is_idle_only_from_the_end_of_its_reply(start_proxy, upstream):
    """Or else it would be closed just as its client sends the next request."""
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (72, 72))}
    caller, finish = start_proxy(options=options), threading.Event()
    upstream.script = stream_until(finish)
    with caller.start() as client, ExitStack() as stack:
        assert client.status() == 200
        for _ in range(8):
            stack.enter_context(Client(caller.proxy.port)).send(b"GET /")
        time.sleep(1.1)
        finish.set()
        client.read_body()
        time.sleep(0.05)
        assert client.request("/up/x").status() == 200


def test_a_burst_is_counted_in_advance_also_after_an_earlier_one(monkeypatch):
    monkeypatch.setattr(memory, "used_bytes", lambda: 50 << 20)

    async def two_bursts():
        guard, admitted = memory.MemoryGuard(100 << 20, print), []
        guard.start()
        for _ in range(2):
            admitted.append(next(count for count in range(10_000) if not guard.admit(count)))
            await asyncio.sleep(0.3)
        return admitted

    assert asyncio.run(two_bursts()) == [214, 214]  # 80% of 50 MiB, at 192 KiB each
