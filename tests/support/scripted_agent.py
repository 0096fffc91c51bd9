"""An agent whose habits can be made worse. The measuring core times its calls on a simulated clock."""

import json
from dataclasses import dataclass, replace

import msgspec

from tests.support.agents import EPOCH, random_id
from tests.support.streams import CHAT, DONE, chat, paced
from tokentach.measure.fingerprinting import add_fingerprint
from tokentach.measure.meter import Meter
from tokentach.record import Record, format_time
from tokentach.wire.endpoints import find_endpoint
from tokentach.wire.sessions import read_caller

_TOKEN_S = 0.02
_WORDS_IN_A_CHUNK = 5


@dataclass(frozen=True)
class Habits:
    tool_calls: tuple = (3, 5)  # the fewest and the most in a task
    tool_s: float = 1.0
    reasoning_tokens: int = 40
    first_token_s: float = 0.4
    answer_tokens: int = 100
    refused: float = 0.0  # the share of calls that get a 429
    clock_in_prompt: bool = False
    noise: float = 0.3
    streamed: bool = True


# By the part that `compare` must name.
REGRESSIONS = {
    "outside": {"tool_s": 3.0},
    "reasoning": {"reasoning_tokens": 160},
    "cache": {"clock_in_prompt": True},
    "retries": {"refused": 0.3},
    "calls": {"tool_calls": (6, 10)},
    "first_token": {"first_token_s": 1.5},
    "writing": {"answer_tokens": 400},
}


def _measured(at, body, status, reads, streamed, fields):
    endpoint = find_endpoint("POST", CHAT)
    meter = Meter(endpoint, 1 << 20)
    meter.read_request(body)
    meter.begin_reply(status, {"content-type": "text/event-stream" if streamed else "application/json"})
    list(meter.feed_in_steps(reads))
    meter.end_reply()
    record = Record(
        time=format_time(EPOCH + at),
        route="up",
        operation=endpoint.operation,
        dialect=endpoint.dialect.name,
        status=status,
        outcome="ok" if status == 200 else "http_error",
        duration_s=reads[-1][0],
        request_id=random_id("req_"),
        **fields,
    )
    meter.fill(record)
    add_fingerprint(record, meter, read_caller({}))
    if record.input_tokens:
        uncached = record.input_tokens - 0.9 * record.cached_input_tokens
        record.cost = (uncached + 5 * record.output_tokens) / 1e6
    return record


def _reply(habits, vary, tool_call, prompt, cached):
    """Its reads, and the message that the client appends."""
    thought, chunks = (
        round(vary(habits.reasoning_tokens)),
        round(vary(20 if tool_call else habits.answer_tokens) / 5),
    )
    first = vary(habits.first_token_s + (prompt - cached) / 8_000) + thought * _TOKEN_S
    gap = vary(_WORDS_IN_A_CHUNK * _TOKEN_S, 0.3)
    end, text = first + max(chunks, 2) * gap, " word" * _WORDS_IN_A_CHUNK
    message = {"role": "assistant", "content": text * max(chunks, 2)}
    reads = paced(chat(text), max(chunks, 2), first, gap)
    if tool_call:
        message["tool_calls"] = [{"id": tool_call, "function": {"name": "look", "arguments": "{}"}}]
        reads.append((end, chat(tool_calls=message["tool_calls"])))
    usage = {
        "prompt_tokens": prompt,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens": thought + _WORDS_IN_A_CHUNK * max(chunks, 2),
        "completion_tokens_details": {"reasoning_tokens": thought},
    }
    finish = "tool_calls" if tool_call else "stop"
    if habits.streamed:
        return [*reads, (end, chat(finish=finish, usage=usage) + DONE)], message
    whole = {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
    return [(end, json.dumps(whole).encode())], message


def run_tasks(random, count, start_s=0.0, habits=Habits(), **fields):
    """The records of so many tasks, one every 20 s. `random` is a `random.Random`."""

    def vary(value, times=1):
        return value * random.lognormvariate(0, habits.noise * times)

    records = []
    for number in range(count):
        now, history = start_s + 20 * (number + random.random()), [{"role": "user", "content": random_id("")}]
        prompt, cached = 4_200, 0 if habits.clock_in_prompt else 4_096
        for left in range(random.randint(*habits.tool_calls), -1, -1):
            system = {"role": "system", "content": f"You help. {now if habits.clock_in_prompt else ''}"}
            body = json.dumps(
                {"model": "m", "stream": habits.streamed, "messages": [system, *history]}
            ).encode()
            while random.random() < habits.refused:
                refusal = [(0.05, b'{"error": {"type": "rate_limit"}}')]
                records.append(_measured(now, body, 429, refusal, False, fields))
                now += 0.05 + vary(2)
            tool_call = random_id("call_") if left else None
            reads, message = _reply(habits, vary, tool_call, prompt, cached)
            records.append(_measured(now, body, 200, reads, habits.streamed, fields))
            history += [message, {"role": "tool", "tool_call_id": tool_call, "content": "Found."}]
            now += reads[-1][0] + vary(habits.tool_s, 1.5)
            prompt, cached = prompt + round(vary(400)), 0 if habits.clock_in_prompt else prompt // 128 * 128
    return msgspec.to_builtins(records)


def two_runs(random, count, regression=None, together=False, **usual):
    """A log with the label `version`, and a time between its two runs unless they ran `together`."""
    habits, second_s = Habits(**usual), 0 if together else 20 * count + 300
    old = run_tasks(random, count, 0, habits, labels={"version": "old"})
    new = run_tasks(
        random, count, second_s, replace(habits, **REGRESSIONS.get(regression, {})), labels={"version": "new"}
    )
    return old + new, format_time(EPOCH + second_s)
