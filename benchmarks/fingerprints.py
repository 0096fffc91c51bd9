"""What a request's fingerprint costs by size and shape, and how late large prompts make another stream.

python -m benchmarks.fingerprints
"""

import json
import random
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import quantiles

from tests.support.process import running_proxy
from tests.support.streams import CHAT, chat, chat_end, chat_request
from tests.support.upstream import Client, Upstream, call
from tokentach.wire.fingerprint import fingerprint_request
from tokentach.wire.steps import at_once

SIZES = (2_000, 200_000, 1_000_000, 4_000_000)
LIMIT_MS_AT_200_KB = 0.5
SENTENCE = 'the parser returns a list of tokens for each line, and total = sum(items) \n "name":'
WORDS = SENTENCE.split(" ")


def text(size, rng):
    return " ".join(rng.choices(WORDS, k=size // 5))[:size]


def tools(rng):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    return [{"name": f"tool_{n}", "description": text(60, rng), "input_schema": schema} for n in range(5)]


def one_message(size, rng):
    return {"model": "m", "messages": [{"role": "user", "content": text(size, rng)}]}


def chat_agent(size, rng, result_size=2_000):
    messages = [{"role": "system", "content": text(size // 10, rng)}, {"role": "user", "content": "Fix it."}]
    while len(messages) * (result_size + 330) < size * 0.9 * 2:
        call = {"id": f"call_{rng.getrandbits(96):x}", "function": {"name": "read", "arguments": '{"a": 1}'}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": text(result_size, rng)})
    return {"model": "m", "tools": tools(rng), "messages": messages}


def anthropic_agent(size, rng):
    messages = [{"role": "user", "content": "Fix it."}]
    while len(messages) * 2_400 < size * 0.9 * 2:
        use = {"type": "tool_use", "id": f"toolu_{rng.getrandbits(96):x}", "name": "read", "input": {"a": 1}}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": text(2_000, rng)}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": "I will read it."}, use]})
        messages.append({"role": "user", "content": [result]})
    return {"model": "m", "system": text(size // 10, rng), "tools": tools(rng), "messages": messages}


def short_results(size, rng):
    return chat_agent(size, rng, result_size=200)


def cpu_ms(body):
    """The least of several runs, as the others include the machine's other work."""
    runs = []
    for _ in range(max(5, min(200, 20_000_000 // len(body)))):
        began = time.thread_time()
        fingerprint, _ = at_once(fingerprint_request(body))
        runs.append(time.thread_time() - began)
        assert fingerprint
    return min(runs) * 1000


def stream_delays_ms(proxy, upstream, body):
    """Of each of a stream's 600 chunks, while `body` is sent ten times a second."""
    sent_at, delays = [], []

    def answer(peer):
        if "x-watched" not in peer.headers:
            return peer.stream([chat("Hi"), chat_end(1)])
        peer.begin()
        for _ in range(600):
            time.sleep(0.005)
            sent_at.append(time.perf_counter())
            peer.send_chunk(chat("word"))
        return peer.send_chunk(b"")

    def watch():
        with Client(proxy.port) as client:
            client.request(CHAT, chat_request(), headers={"x-watched": "1"}).status()
            for part in client.body_parts():
                for _ in range(part.count(b"data:")):
                    delays.append((time.perf_counter() - sent_at[len(delays)]) * 1000)

    upstream.script = answer
    (watcher := threading.Thread(target=watch)).start()
    while watcher.is_alive():
        call(proxy.port, CHAT, body)
        time.sleep(0.1)
    return delays


def print_stream_delays():
    print("\n| Prompts beside a stream | A chunk's delay, p50 | p99 |\n|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        Upstream() as upstream,
        running_proxy(Path(folder), "--upstream", upstream.url) as proxy,
    ):
        for size in SIZES:
            body = json.dumps(chat_agent(size, random.Random(0))).encode()
            found = quantiles(stream_delays_ms(proxy, upstream, body), n=100)
            print(f"| {size // 1000:,} kB | {found[49]:.1f} ms | {found[98]:.1f} ms |")


def main():
    print("| Prompt | " + " | ".join(f"{size // 1000:,} kB" for size in SIZES) + " |")
    print("|---" * (1 + len(SIZES)) + "|")
    worst = 0
    for shape in (one_message, chat_agent, anthropic_agent, short_results):
        times = {size: cpu_ms(json.dumps(shape(size, random.Random(0))).encode()) for size in SIZES}
        worst = max(worst, times[200_000])
        print(f"| {shape.__name__} | " + " | ".join(f"{ms:.2f} ms" for ms in times.values()) + " |")
    print_stream_delays()
    sys.exit(worst > LIMIT_MS_AT_200_KB)


if __name__ == "__main__":
    main()
