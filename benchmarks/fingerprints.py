"""What a request's fingerprint costs, by size and shape: `python benchmarks/fingerprints.py`"""

import json
import random
import sys
import time

from tokentach.wire.fingerprint import fingerprint_request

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
        fingerprint, _ = fingerprint_request(body)
        runs.append(time.thread_time() - began)
        assert fingerprint
    return min(runs) * 1000


def main():
    print("| Prompt | " + " | ".join(f"{size // 1000:,} kB" for size in SIZES) + " |")
    print("|---" * (1 + len(SIZES)) + "|")
    worst = 0
    for shape in (one_message, chat_agent, anthropic_agent, short_results):
        times = {size: cpu_ms(json.dumps(shape(size, random.Random(0))).encode()) for size in SIZES}
        worst = max(worst, times[200_000])
        print(f"| {shape.__name__} | " + " | ".join(f"{ms:.2f} ms" for ms in times.values()) + " |")
    sys.exit(worst > LIMIT_MS_AT_200_KB)


if __name__ == "__main__":
    main()
