"""Many large requests at once, and replies that are made to be costly, through a running proxy."""

import asyncio
import gzip
import threading

import brotli
import psutil
import pytest

from tests.support.streams import CHAT, RESPONSES, as_json, chat, chat_end, chat_request, typed
from tests.support.upstream import SSE, TIMEOUT_S, Client, call
from tokentach.wire.encodings import zstd

LIMITS = {"memory_bytes": 512 << 20}


def all_at_once(port, path, body, count):
    async def ask():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = (
            f"POST /up{path} HTTP/1.1\r\nHost: p\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        writer.write(head.encode() + body)
        while await reader.read(1 << 20):
            pass
        writer.close()

    async def ask_all():
        await asyncio.gather(*(ask() for _ in range(count)))

    asyncio.run(ask_all())


@pytest.mark.parametrize(("count", "prompt", "echo"), [(200, 400_000, 60_000), (600, 200_000, 30_000)])
def test_a_burst_of_large_prompts_loses_nothing(start_proxy, upstream, count, prompt, echo):
    proxy = start_proxy(limits=LIMITS).proxy
    response = {"instructions": "i" * echo, "model": "m-1"}
    usage = {"input_tokens": 9, "output_tokens": 1}
    events = [typed(f"response.{name}", response=response) for name in ("created", "in_progress")]
    events.append(typed("response.output_text.delta", delta="a"))
    events.append(typed("response.completed", response=response | {"usage": usage}))
    reply, all_have_begun = b"".join(events), threading.Barrier(count)

    def answer_together(served):
        served.begin()
        served.send_chunk(reply[:echo])  # which stops inside the first event
        all_have_begun.wait(TIMEOUT_S)
        served.send_chunk(reply[echo:])
        served.send_chunk(b"")

    upstream.script = answer_together
    all_at_once(proxy.port, RESPONSES, as_json({"input": "p" * prompt, "stream": True, "model": "m"}), count)
    found = {(r["request_model"], r["ttft_s"] is None, r["output_tokens"]) for r in proxy.records(count)}
    assert found == {("m", False, 1)}
    assert not psutil.LINUX or proxy.peak_mib() < 384


def test_a_burst_without_usage_keeps_its_input_counts_beside_stalled_uploads(start_proxy, upstream):
    proxy = start_proxy(limits={"memory_bytes": 512 << 20, "inspect_total_bytes": 100 << 20}).proxy
    upstream.script = lambda served: served.stream([chat("word"), chat_end()])
    stalled = [Client(proxy.port) for _ in range(7)]
    for client in stalled:
        client.request(f"/up{CHAT}", b'{"a":"' + b"x" * 15_000_000, headers={"Content-Length": 16 << 20})
    all_at_once(proxy.port, CHAT, as_json(chat_request(prompt="word" * 100_000)), 200)
    assert {(r["input_tokens"], r["output_tokens"]) for r in proxy.records(200)} == {(100_000, 1)}
    for client in stalled:
        client.close()


@pytest.mark.parametrize(("batches", "inputs"), [(1, 2048), (16, 512)])
def test_large_batches_of_embeddings_keep_their_usage(start_proxy, upstream, batches, inputs):
    proxy = start_proxy(limits={"inspect_total_bytes": 32 << 20}).proxy
    body = as_json({"data": [{"embedding": "A" * 8192}] * inputs, "usage": {"prompt_tokens": 77}})
    upstream.script = lambda served: served.reply(body)
    all_at_once(proxy.port, "/v1/embeddings", as_json({"model": "e", "input": ["a"] * inputs}), batches)
    assert {(r["input_tokens"], r["input_estimated"]) for r in proxy.records(batches)} == {(77, False)}


@pytest.mark.parametrize("event", [b"\n", b":\n\n", b"data: {\n\n"])
def test_the_work_on_a_compressed_flood_of_events_is_bounded(start_proxy, upstream, event):
    caller = start_proxy(limits={"inspect_bytes": 1 << 40})  # so that only the bound on work can end it
    flood = brotli.compress(chat("a") + event * (1 << 24) + b"\n\n", quality=2) if event != b"\n" else None
    body = flood or gzip.compress(chat("a")) + gzip.compress(event * (1 << 24)) * 16
    headers = SSE | {"Content-Encoding": "br" if flood else "gzip"}
    upstream.script = lambda served: served.reply(body, headers=headers)
    assert caller.call().body == body
    assert caller.record()["ttft_s"] > 0
    assert caller.proxy.metric("dropped_total", what="inspection") == 1


def test_a_request_of_empty_gzip_members_is_relayed_and_not_read(start_proxy, upstream):
    proxy = start_proxy().proxy
    body = gzip.compress(b"") * 150_000 + gzip.compress(as_json(chat_request()))
    assert call(proxy.port, f"/up{CHAT}", body, headers={"Content-Encoding": "gzip"}).status == 200
    assert (upstream.last.body, proxy.record()["request_model"]) == (body, None)


@pytest.mark.parametrize("coding", ["br", "zstd"])
def test_the_windows_of_compressed_replies_count_as_memory(start_proxy, upstream, coding):
    proxy = start_proxy(limits={"inspect_total_bytes": 20 << 20}).proxy
    plain, count = chat("a") + b":%b\n\n" % (b"x" * 30_000) * 270, 16
    if coding == "br":
        body = brotli.compress(plain, quality=4, lgwin=23)
    else:
        compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 23})
        body = compressor.compress(plain, compressor.FLUSH_BLOCK)

    def stay_open(served):
        served.begin(headers=SSE | {"Content-Encoding": coding})
        served.send_chunk(body)
        served.wait_until_closed()

    upstream.script, before = stay_open, proxy.resident_mib()
    clients = [Client(proxy.port).request(f"/up{CHAT}", chat_request()) for _ in range(count)]
    assert all(client.status() == 200 and next(client.body_parts()) for client in clients)
    for client in clients:
        client.close()
    assert all(record["ttft_s"] for record in proxy.records(count))
    assert not psutil.LINUX or proxy.peak_mib() - before < 70
