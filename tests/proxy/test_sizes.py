"""Very large and very many things are relayed whole, in bounded memory."""

import hashlib
import threading
import zlib
from pathlib import Path

import pytest

from tests.support.process import run_tokentach, wait_for
from tests.support.programs import vocabulary_file
from tests.support.streams import CHAT, as_json, chat, chat_end, chat_request
from tests.support.upstream import SSE, TIMEOUT_S, Client, call

MEGABYTE = b"x" * 1_000_000


def peak_mib(proxy):
    if not Path("/proc/self/status").exists():
        pytest.skip("the peak of a process's memory is read from /proc")
    return proxy.peak_mib()


def test_huge_bodies_pass_within_the_memory_cap(start_proxy, upstream):
    caller = start_proxy()
    port = caller.proxy.port

    def echo_digest(served):
        digest = hashlib.sha256()
        for part in served.body_parts():
            digest.update(part)
        served.send_head("HTTP/1.1 200 OK", {"Content-Length": 32})
        served.send(digest.digest())

    upstream.script = echo_digest
    with Client(port) as client:
        client.request(f"/up{CHAT}", headers={"Transfer-Encoding": "chunked"})
        for part in (*[MEGABYTE] * 100, b""):
            client.send_chunk(part)
        assert (client.status(), client.read_body()) == (200, hashlib.sha256(MEGABYTE * 100).digest())

    events = [chat("a"), chat("x" * 50_000_000), chat_end(7)]
    upstream.script = lambda served: served.stream(events)
    assert caller.call().body == b"".join(events)

    compressor = zlib.compressobj(wbits=31)
    bomb = (compressor.compress(b"data: " + MEGABYTE) + compressor.flush()) * 1000
    for content_type in ("text/event-stream", "application/json"):
        headers = {"Content-Type": content_type, "Content-Encoding": "gzip"}
        upstream.script = lambda served, headers=headers: served.reply(bomb, headers=headers)
        assert call(port, f"/up{CHAT}", bomb, headers=headers).body == bomb == upstream.last.body

    deep, wide = b"[" * 100_000 + b"]" * 100_000, b"[%b{}]" % (b"{}," * 5_000_000)
    for value in (deep, wide):
        body = b'{"choices":%b,"messages":%b}' % (value, value if value is deep else b"[]")
        upstream.script = lambda served, body=body: served.reply(body)
        assert call(port, f"/up{CHAT}", body).body == body == upstream.last.body

    records = caller.proxy.records(6)
    assert sorted(record["outcome"] for record in records) == ["ok"] * 4 + ["unknown"] * 2  # the bombs
    assert {record["answer_chars"] for record in records} == {None}
    assert caller.record()["ttft_s"] > 0
    assert caller.proxy.metric("dropped_total", what="inspection") >= 6
    assert caller.proxy.metric("observer_errors_total") == 0
    assert peak_mib(caller.proxy) < 256


def test_an_unfinished_upload_gives_way_when_the_budget_for_inspection_is_short(start_proxy, upstream):
    caller = start_proxy(limits={"inspect_total_bytes": 1_500_000})
    body = as_json(chat_request(caller.model, MEGABYTE.decode()))
    received = threading.Event()

    def script(served):
        served.file.read(len(body) - 1)
        received.set()
        served.file.read(1)
        served.headers["content-length"] = 0
        served.stream([chat("a"), chat_end(1)])

    upstream.script = script
    with Client(caller.proxy.port) as first:
        first.request(f"/up{CHAT}", body[:-1], headers={"Content-Length": len(body)})
        assert received.wait(TIMEOUT_S)
        assert call(caller.proxy.port, f"/up{CHAT}", body).status == 200
        assert caller.record()["tools"] is False
        first.send(body[-1:])
        assert first.status() == 200
    assert caller.records(2)[1]["tools"] is None
    call(caller.proxy.port, f"/up{CHAT}", body)
    assert caller.records(3)[2]["tools"] is False


def test_past_the_limit_of_requests_in_flight_comes_a_503_and_no_queue(start_proxy, upstream):
    caller = start_proxy(limits={"max_in_flight": 120})
    finish = threading.Event()
    upstream.script = lambda served: (finish.wait(TIMEOUT_S), served.reply())
    clients = [caller.start() for _ in range(120)]
    wait_for(lambda: len(upstream.request_lines) == 120)
    reply = caller.call()
    assert (reply.status, reply.error["type"], reply.headers["retry-after"]) == (503, "overloaded", "1")
    assert caller.proxy.metric("requests_in_flight", route="up") == 120
    finish.set()
    for client in clients:
        with client:
            assert client.status() == 200
    assert sorted(record["in_flight"] for record in caller.records(120)) == list(range(1, 121))
    assert caller.proxy.record(outcome="refused")["status"] == 503
    assert caller.proxy.metric("requests_in_flight") == 0


def test_the_tokenizer_counts_what_the_provider_did_not_and_takes_any_text(start_proxy, upstream, tmp_path):
    cache = tmp_path / "vocabulary"
    assert run_tokentach("vocabulary", "--from", vocabulary_file(), TIKTOKEN_CACHE_DIR=cache).returncode == 0
    caller = start_proxy(env={"TIKTOKEN_CACHE_DIR": cache})
    assert "vocabulary" not in caller.proxy.stderr().replace(str(tmp_path), "")

    words = " international communication"  # two tokens, where its characters would make seven
    for number, text in enumerate((words, words * 2000, "<|endoftext|>", " " * 1_000_000 + "x"), 1):
        upstream.script = lambda served, text=text: served.stream(
            [chat(text[:9]), chat(text[9:]), chat_end()], headers=SSE
        )
        assert caller.call(prompt=text).status == 200
        records = caller.records(number)
    short, long, special, spaces = records
    assert (short["input_tokens"], short["output_tokens"], short["output_estimated"]) == (2, 2, True)
    assert (long["input_tokens"], long["output_tokens"]) == (
        pytest.approx(4000, rel=0.02),
        pytest.approx(4000, abs=8),
    )
    assert special["output_tokens"] == 7
    assert spaces["output_tokens"] < 20_000
    assert caller.proxy.metric("observer_errors_total") == 0
