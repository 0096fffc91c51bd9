"""A scripted agent in each dialect, whose calls go through the measuring core on a simulated clock."""

import base64
import copy
import json
import random
import string

from tests.support.streams import CHAT, DONE, MESSAGES, RESPONSES, as_json, aws_frame, chat, sse, typed
from tokentach.measure.fingerprinting import add_fingerprint
from tokentach.measure.meter import Meter
from tokentach.record import Record, format_time
from tokentach.tasks.call import Call
from tokentach.tasks.linker import link
from tokentach.wire.endpoints import find_endpoint
from tokentach.wire.sessions import read_caller

EPOCH = 1_772_442_000  # 2026-03-02 09:00 UTC
_RANDOM = random.Random(0)


def random_id(prefix):
    return prefix + "".join(_RANDOM.choices(string.ascii_letters + string.digits, k=24))


class Chat:
    """`reply` gives the stream's events, and what the client then appends to its history."""

    path, content_type = CHAT, "text/event-stream"

    def call_id(self):
        return random_id("call_")

    def request(self, system, tools, history):
        defined = [{"type": "function", "function": {"name": name}} for name in tools]
        return {"tools": defined, "messages": [{"role": "system", "content": system}, *history]}

    def user(self, text):
        return {"role": "user", "content": text}

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def reply(self, text, call_id, arguments, prompt_tokens, cached):
        message = {"role": "assistant", "content": text}
        events = [chat(text[:3]), chat(text[3:])]
        if call_id:
            written = json.dumps(arguments)
            message["tool_calls"] = [{"id": call_id, "function": {"name": "look", "arguments": written}}]
            events.append(chat(tool_calls=[{"id": call_id, "function": {"name": "look"}}]))
            events.append(chat(tool_calls=[{"function": {"arguments": written}}]))
        usage = {"prompt_tokens": prompt_tokens, "prompt_tokens_details": {"cached_tokens": cached}}
        # Some servers say `stop` after a tool call too.
        return [*events, chat(finish="stop", usage=usage | {"completion_tokens": 9}), DONE], [message]


class NumberedChat(Chat):
    def call_id(self):
        return "call_0"


class Responses(Chat):
    path = RESPONSES

    def request(self, system, tools, history):
        return {"instructions": system, "tools": [{"name": name} for name in tools], "input": history}

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def reply(self, text, call_id, arguments, prompt_tokens, cached):
        content = [{"type": "output_text", "text": text}]
        items = [
            {"type": "reasoning", "id": random_id("rs_"), "summary": [], "encrypted_content": random_id("")},
            {"type": "message", "id": random_id("msg_"), "role": "assistant", "content": content},
        ]
        if call_id:
            call = {"id": random_id("fc_"), "call_id": call_id, "arguments": json.dumps(arguments)}
            items.append({"type": "function_call", "name": "look", **call})
        usage = {"input_tokens": prompt_tokens, "input_tokens_details": {"cached_tokens": cached}}
        response = {"id": random_id("resp_"), "status": "completed", "usage": usage | {"output_tokens": 9}}
        events = [typed("response.output_item.done", item=item) for item in items]
        return [*events, typed("response.completed", response=response)], items


class Anthropic(Chat):
    path = MESSAGES

    def request(self, system, tools, history):
        """The marker is on the last message, whose text becomes a block to carry it."""
        last = copy.deepcopy(history[-1])
        if isinstance(last["content"], str):
            last["content"] = [{"type": "text", "text": last["content"]}]
        last["content"][-1]["cache_control"] = {"type": "ephemeral"}
        marker = {"cache_control": {"type": "ephemeral"}} if len(history) == 1 else {}
        defined = [{"name": name, **marker} for name in tools]
        return {"system": system, "tools": defined, "messages": [*history[:-1], last]}

    def result(self, call_id, text):
        return self.user([{"type": "tool_result", "tool_use_id": call_id, "content": text}])

    def reply(self, text, call_id, arguments, prompt_tokens, cached):
        blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "x"}, {"type": "text", "text": text}]
        if call_id:
            blocks.append({"type": "tool_use", "id": call_id, "name": "look", "input": arguments})
        usage = {"input_tokens": prompt_tokens - (cached or 0), "cache_read_input_tokens": cached}
        events = [
            typed("message_start", message={"id": random_id("msg_"), "usage": usage}),
            *(typed("content_block_start", content_block=block) for block in blocks),
            typed("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 9}),
            typed("message_stop"),
        ]
        return events, [{"role": "assistant", "content": blocks}]


class Gemini(Chat):
    path = "/v1beta/models/{model}:streamGenerateContent"
    signs = False

    def request(self, system, tools, history):
        defined = [{"functionDeclarations": [{"name": name} for name in tools]}]
        return {"systemInstruction": self.user(system), "tools": defined, "contents": history}

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def result(self, call_id, text):
        return {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {"r": text}}}]}

    def reply(self, text, call_id, arguments, prompt_tokens, cached):
        parts = [{"text": "Hm.", "thought": True}, {"text": text[:3]}, {"text": text[3:]}]
        if call_id:
            parts.append({"functionCall": {"name": "look", "args": arguments}})
        returned = json.loads(json.dumps(parts, sort_keys=True), parse_int=float)
        if self.signs:
            signature = _RANDOM.randbytes(64)
            parts[-1]["thoughtSignature"] = base64.b64encode(signature).decode()
            returned[-1]["thoughtSignature"] = base64.urlsafe_b64encode(signature).decode()
        usage = {"promptTokenCount": prompt_tokens, "cachedContentTokenCount": cached or None}
        events = [sse({"candidates": [{"content": {"parts": [part]}}]}) for part in parts]
        events.append(sse({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}))
        return events, [{"role": "model", "parts": [part]} for part in returned]  # one for each chunk


class SignedGemini(Gemini):
    signs = True


class Converse(Chat):
    path, content_type = "/model/{model}/converse-stream", "application/vnd.amazon.eventstream"

    def request(self, system, tools, history):
        point = {"cachePoint": {"type": "default"}}
        last = history[-1] | {"content": [*history[-1]["content"], point]}
        defined = [{"toolSpec": {"name": name}} for name in tools] + [point] * (len(history) == 1)
        return {
            "system": [{"text": system}, point],
            "toolConfig": {"tools": defined},
            "messages": [*history[:-1], last],
        }

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def result(self, call_id, text):
        return {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": call_id, "content": [{"text": text}]}}],
        }

    def reply(self, text, call_id, arguments, prompt_tokens, cached):
        blocks, events = [{"text": text}], [("contentBlockDelta", {"delta": {"text": text}})]
        if call_id:
            blocks.append({"toolUse": {"toolUseId": call_id, "name": "look", "input": arguments}})
            events.append(
                ("contentBlockStart", {"start": {"toolUse": {"toolUseId": call_id, "name": "look"}}})
            )
            events.append(("contentBlockDelta", {"delta": {"toolUse": {"input": json.dumps(arguments)}}}))
        usage = {"inputTokens": prompt_tokens - (cached or 0), "cacheReadInputTokens": cached}
        events += [("messageStop", {"stopReason": "end_turn"}), ("metadata", {"usage": usage})]
        frames = [aws_frame(payload, event_type=name) for name, payload in events]
        return frames, [{"role": "assistant", "content": blocks}]


class Ollama(Chat):
    path, content_type = "/api/chat", "application/x-ndjson"

    def result(self, call_id, text):
        return {"role": "tool", "content": text}

    def reply(self, text, call_id, arguments, prompt_tokens, cached):
        message = {"role": "assistant", "content": text}
        if call_id:
            message["tool_calls"] = [{"function": {"name": "look", "arguments": arguments}}]
        lines = [{"message": message, "done": False}, {"done": True, "prompt_eval_count": prompt_tokens}]
        return [as_json(line) + b"\n" for line in lines], [message]


DIALECTS = [Chat, NumberedChat, Responses, Anthropic, Gemini, SignedGemini, Converse, Ollama]


def measure_call(path, headers, body, status, content_type, events, at=0.0, took=1.0):
    endpoint = find_endpoint("POST", path.partition("?")[0])
    meter = Meter(endpoint, 16 << 20)
    meter.read_request(body)
    meter.begin_reply(status, {"content-type": content_type})
    for number, event in enumerate(events, 1):
        meter.feed(took * number / len(events), event)
    meter.end_reply()
    record = Record(
        time=format_time(EPOCH + at),
        route="up",
        operation=endpoint.operation,
        dialect=endpoint.dialect.name,
        retry=headers.get("x-stainless-retry-count", "0") != "0",
        status=status,
        outcome="ok" if status == 200 else "http_error",
        duration_s=took,
    )
    meter.fill(record)
    add_fingerprint(record, meter, read_caller(headers))
    return record


class World:
    """One clock and one log. A call takes a second, and a second passes before the next."""

    def __init__(self, dialect=Chat):
        self.dialect = dialect()
        self.now = 0.0
        self.records = []

    def agent(self, name, opening="Where is my order?", **headers):
        return Agent(self, name, opening, {key.replace("_", "-"): value for key, value in headers.items()})

    def tasks(self):
        return sorted(link(map(Call.of, self.records)), key=lambda task: task.start)

    def steps(self):
        return {step.request_id: step for task in self.tasks() for step in task.steps}

    def conversations(self):
        """Each as the ids of its calls, such as "a0 a1"."""
        found = {}
        for name, step in self.steps().items():
            found.setdefault(step.conversation, []).append(name)
        return sorted(" ".join(names) for names in found.values())

    def breaks(self):
        return {name: step.cache_break for name, step in self.steps().items() if step.cache_break}


class Agent:
    def __init__(self, world, name, opening, headers):
        self.world, self.name, self.headers = world, name, headers
        self.model, self.system, self.tools = "m", "You help with orders.", ["look", "refund"]
        self.history = [world.dialect.user(opening)]
        self.more_fields = {}
        self.calls = 0

    def say(self, text):
        self.history.append(self.world.dialect.user(text))
        return self

    def use_tool(self, arguments=None, **options):
        dialect, call_id = self.world.dialect, self.world.dialect.call_id()
        arguments = arguments or {"order": f"<{self.name}é>", "page": self.calls}
        self._call("Let me look.", call_id, arguments, **options)
        self.history.append(dialect.result(call_id, f"Found for {self.name}, {self.calls}"))
        return self

    def answer(self, text=None, **options):
        self._call(text or f"Done, {self.name}{self.calls} é.", None, None, **options)
        return self

    def fail(self, **headers):
        self._record(429, "application/json", [b'{"error": {"type": "rate_limit"}}'], headers)
        return self

    def body(self):
        request = self.world.dialect.request(self.system, self.tools, self.history)
        return json.dumps({"model": self.model, "stream": True, **request, **self.more_fields}).encode()

    def _call(self, text, call_id, arguments, tokens=5_000, cached=None, **headers):
        events, messages = self.world.dialect.reply(text, call_id, arguments, tokens, cached)
        self._record(200, self.world.dialect.content_type, events, headers)
        self.history += messages

    def _record(self, status, content_type, events, headers):
        world = self.world
        headers = self.headers | {key.replace("_", "-"): value for key, value in headers.items()}
        path = world.dialect.path.format(model=self.model)
        self.record = measure_call(path, headers, self.body(), status, content_type, events, world.now)
        self.record.request_id = f"{self.name}{self.calls}"
        world.records.append(self.record)
        world.now += 2
        self.calls += 1
