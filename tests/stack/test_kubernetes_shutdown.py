"""SIGTERM, as the kubelet sends it, loses nothing."""

import asyncio
import hashlib
import re
import signal
import socket
from contextlib import contextmanager

import aiohttp
import pytest
import yaml

from tests.support.cluster import Cluster
from tests.support.gated import TOKENS, chat_request, gated_provider, stream_events
from tests.support.otlp import running_collector
from tests.support.pods import CHART, IMAGE, pod_of
from tests.support.process import running_proxy, wait_for
from tokentach.kubernetes.sidecar import SHUTDOWN_SECONDS

STREAMS = 50


@pytest.fixture
async def provider():
    async with gated_provider() as provider:
        yield provider


@pytest.fixture
async def client():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


@contextmanager
def collector_that_is(state, folder):
    """Its endpoint, and the collector itself if there is one."""
    if state == "up":
        with running_collector(folder) as collector:
            yield collector.http_endpoint, collector
    elif state == "down":
        with socket.socket() as refusing:
            refusing.bind(("127.0.0.1", 0))
            yield f"http://127.0.0.1:{refusing.getsockname()[1]}", None
    else:
        with socket.create_server(("127.0.0.1", 0)) as never_answering:
            yield f"http://127.0.0.1:{never_answering.getsockname()[1]}", None


def proxy_to(provider, folder, **env):
    return running_proxy(folder, "--route", f"mock={provider.url}", env=env)


async def open_stream(client, proxy, name):
    return await client.post(f"{proxy.url}/mock/v1/chat/completions", json=chat_request(name))


async def status_of(client, url):
    async with client.get(url) as reply:
        return reply.status


async def terminate(client, proxy):
    """Returns once the proxy has begun to stop."""
    assert await status_of(client, f"{proxy.admin_url}/readyz") == 200
    proxy.process.send_signal(signal.SIGTERM)
    async with asyncio.timeout(20):
        while await status_of(client, f"{proxy.admin_url}/readyz") != 503:
            await asyncio.sleep(0.02)


def exit_status(proxy, seconds):
    return asyncio.to_thread(proxy.process.wait, seconds)


@pytest.mark.parametrize("state", ["up", "down", "silent"])
async def test_sigterm_during_50_streams_loses_no_byte_and_no_record(state, provider, client, tmp_path):
    halves = [bytes([half]) * 500_000 for half in (1, 2)]

    async def slow_upload():
        yield halves[0]
        await provider.gate.wait()
        yield halves[1]

    with (
        collector_that_is(state, tmp_path / "collector") as (endpoint, collector),
        # With this delay, only the flush at exit can deliver the spans.
        proxy_to(
            provider, tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_BSP_SCHEDULE_DELAY=600_000
        ) as proxy,
    ):
        names = [f"stream{number}" for number in range(STREAMS)]
        replies = await asyncio.gather(*(open_stream(client, proxy, name) for name in names))
        upload = asyncio.ensure_future(client.post(f"{proxy.url}/mock/v1/files", data=slow_upload()))
        await provider.uploading.wait()

        await terminate(client, proxy)
        assert await status_of(client, f"{proxy.admin_url}/healthz") == 200
        assert proxy.metric("requests_in_flight") == STREAMS + 1
        provider.gate.set()

        assert [await reply.read() for reply in replies] == [b"".join(stream_events(name)) for name in names]
        assert await (await upload).json() == {"sha256": hashlib.sha256(b"".join(halves)).hexdigest()}
        assert await exit_status(proxy, SHUTDOWN_SECONDS) == 0
        assert [record["outcome"] for record in proxy.records()] == ["ok"] * (STREAMS + 1)
        assert len(proxy.records(operation="chat", output_tokens=TOKENS)) == STREAMS
        assert "Traceback" not in proxy.stderr()
        if collector:
            traces = {record["trace_id"] for record in proxy.records()}
            assert len(traces) == STREAMS + 1
            wait_for(lambda: traces <= set(re.findall("[0-9a-f]{32}", collector.output())), what="every span")


async def test_a_stream_that_outlasts_the_drain_is_cut_visibly_and_recorded(provider, client, tmp_path):
    with proxy_to(provider, tmp_path, TOKENTACH_LIMITS_DRAIN_SECONDS=0.5) as proxy:
        reply = await open_stream(client, proxy, "endless")
        proxy.process.send_signal(signal.SIGTERM)
        with pytest.raises(aiohttp.ClientError):
            await reply.read()
        assert await exit_status(proxy, 20) == 0
        assert proxy.record()["outcome"] == "shutdown"


async def test_a_second_signal_does_not_wait_for_the_drain(provider, client, tmp_path):
    with proxy_to(provider, tmp_path, TOKENTACH_LIMITS_DRAIN_SECONDS=600) as proxy:
        async with await open_stream(client, proxy, "endless"):
            await terminate(client, proxy)
            proxy.process.send_signal(signal.SIGTERM)
            assert await exit_status(proxy, 20) == 128 + signal.SIGTERM


async def test_the_shared_proxy_goes_on_accepting_after_the_signal(provider, client, tmp_path):
    values = {"proxy": {"enabled": True, "image": IMAGE}}
    rendered = Cluster(tmp_path).helm(
        "template", CHART, "-s", "templates/proxy/deployment.yaml", values=values
    )
    spec = pod_of(yaml.safe_load(rendered))["spec"]
    limits = {e["name"]: e["value"] for e in spec["containers"][0]["env"] if "_LIMITS_" in e["name"]}
    assert limits["TOKENTACH_LIMITS_ACCEPT_AFTER_SIGNAL_SECONDS"] == "5"
    assert limits["TOKENTACH_LIMITS_DRAIN_SECONDS"] == "600"
    assert spec["terminationGracePeriodSeconds"] > sum(map(int, limits.values()))

    with proxy_to(provider, tmp_path, **limits) as proxy:
        await terminate(client, proxy)
        reply = await open_stream(client, proxy, "late")
        provider.gate.set()
        assert await reply.read() == b"".join(stream_events("late"))
        assert await exit_status(proxy, 30) == 0
        assert proxy.record()["outcome"] == "ok"
