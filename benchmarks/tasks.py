"""What `tokentach tasks` costs on a large log, and how near its parts are to a scripted agent's own clocks.

python -m benchmarks.tasks speed [RECORDS]
python -m benchmarks.tasks accuracy
"""

import heapq
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tests.support.agents import EPOCH, Chat, World
from tests.support.process import TOKENTACH, running_proxy
from tests.support.streams import chat
from tests.support.task_list import tasks_in
from tests.support.upstream import SSE, Upstream, call
from tokentach.record import Fingerprint, format_time

LIMIT_S, LIMIT_MIB, LIMIT_ERROR_S = 15, 1024, 0.05


def agent_records(template, start, rng):
    """One task of 1 to 12 calls, each with its end. One agent in four has a clock in its system prompt."""

    def new():
        return f"{rng.getrandbits(48):012x}"

    calls, has_clock = rng.choice((1, 1, 3, 5, 8, 12)), rng.random() < 0.25
    made, tokens = Fingerprint(key="k" * 12, tools="t" * 12, system="s" * 12, opening=new()), 4_000
    for turn in range(calls):
        made = replace(
            made,
            request=new(),
            system=new() if has_clock else made.system,
            history=new(),
            turns=turn,
            earlier=(made.history, *made.earlier)[: min(turn, 3)],
            returned=(made.issued, *made.returned)[: min(turn, 2)],
            has_results=turn > 0,
            issued=new() if turn < calls - 1 else "",
            reply="" if turn < calls - 1 else new(),
            asks_for_tools=turn < calls - 1,
        )
        cached = 0 if has_clock or not turn else tokens // 128 * 128
        tokens += rng.randrange(200, 3_000)
        ttft = round(0.3 + (tokens - cached) / 20_000 * rng.lognormvariate(0, 0.2), 6)
        took = round(ttft + rng.lognormvariate(0.7, 0.6), 6)
        times = {"ttft_s": ttft, "first_answer_s": ttft, "duration_s": took, "output_tps": 60.5}
        counts = {"input_tokens": tokens, "cached_input_tokens": cached, "output_tokens": 150}
        prices = {"cost": round((tokens - cached * 0.9) * 2e-6 + 0.0012, 9), "cache_miss_price": 1.8e-6}
        ids = {"request_id": f"req_{new()}{new()}", "response_id": f"chatcmpl-{new()}{new()}"}
        fields = times | counts | prices | ids
        yield start + took, replace(template, time=format_time(start), fingerprint=made, **fields)
        start += took + rng.expovariate(0.5)


def write_log(path, count):
    """Two days' calls in order of their end, as a proxy writes them."""
    template, rng = World().agent("a").answer().record, random.Random(0)
    start, waiting, written = EPOCH, [], 0
    with path.open("wb") as file:
        while written < count:
            start += rng.expovariate(count / 5 / 172_800 * (1.5 if start % 86_400 > 43_200 else 0.5))
            for end, record in agent_records(template, start, rng):
                heapq.heappush(waiting, (end, msgspec.json.encode(record)))
            while waiting[0][0] < start and written < count:
                file.write(heapq.heappop(waiting)[1] + b"\n")
                written += 1


def speed(count=1_000_000):
    within_limits = True
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder, "requests.jsonl"), int(count))
        print(f"{int(count):,} records, {log.stat().st_size / 2**20:,.0f} MiB")
        for form in ("text", "html", "json"):
            began = time.perf_counter()
            process = subprocess.Popen(
                [*TOKENTACH, "tasks", log, "--format", form, "-o", Path(folder, "out")]
            )
            _, status, usage = os.wait4(process.pid, 0)
            took, peak = time.perf_counter() - began, usage.ru_maxrss / 1024
            print(f"{form}: {took:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {peak:,.0f} MiB")
            within_limits &= status == 0 and took <= LIMIT_S and peak <= LIMIT_MIB
    return within_limits


def scripted_task(proxy, upstream, rng, hidden):
    """Six calls, one of them refused and one unstreamed. Returns the time that each part really took."""
    dialect, agent, truth = Chat(), World().agent("a", f"Task {rng.random()}"), Counter()

    def spend(part, seconds):
        began = time.perf_counter()
        time.sleep(seconds)
        truth[part] += time.perf_counter() - began

    def stream(peer, ending):
        peer.begin(200, SSE)
        spend("first_token", rng.uniform(0.1, 0.4))
        for _ in range(30):
            if not hidden:
                peer.send_chunk(chat(reasoning_content=" hm"))
            spend("reasoning", 0.01)
        for _ in range(30):
            peer.send_chunk(chat(" word"))
            spend("writing", 0.01)
        usage = {
            "prompt_tokens": 9,
            "completion_tokens": 60,
            "completion_tokens_details": {"reasoning_tokens": 30},
        }
        for event in (*ending, chat(finish="stop", usage=usage), b""):
            peer.send_chunk(event)

    def whole(peer, message):
        spend("whole_replies", 0.3)
        peer.reply(json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]}).encode())

    for turn in range(5):
        call_id = dialect.call_id() if turn < 4 else None
        events, [message] = dialect.reply("Well.", call_id, {}, 9, 0)
        if turn == 1:
            upstream.script = lambda peer: peer.reply(status=429)
            call(proxy.port, dialect.path, agent.body())
            spend("retries", rng.uniform(0.2, 0.5))
        upstream.script = lambda peer: whole(peer, message) if turn == 2 else stream(peer, events[2:-2])  # noqa: B023
        call(proxy.port, dialect.path, agent.body())
        if call_id:
            spend("outside", rng.uniform(0.1, 0.5))
            agent.history += [message, dialect.result(call_id, "Found.")]
    return truth


def accuracy():
    rng, worst = random.Random(0), Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        Upstream() as upstream,
        running_proxy(Path(folder), "--upstream", upstream.url) as proxy,
    ):
        truths = [scripted_task(proxy, upstream, rng, hidden) for hidden in (False, True) * 2]
        proxy.records(6 * len(truths))
        for truth, task in zip(truths, tasks_in(proxy.log_path), strict=True):
            for part, seconds in task["time_s"].items():
                worst[part] = max(worst[part], abs(seconds - truth[part]) / len(task["calls"]))
    for part, error in worst.items():
        print(f"{part}: off by at most {error * 1000:.1f} ms a call")
    return max(worst.values()) <= LIMIT_ERROR_S


if __name__ == "__main__":
    sys.exit(not {"speed": speed, "accuracy": accuracy}[sys.argv[1]](*sys.argv[2:]))
