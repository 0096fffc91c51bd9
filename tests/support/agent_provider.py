"""A provider for real agents. To each user's message it asks for the tool `look` twice, then answers."""

import itertools
import json
import threading

from tests.support.agents import random_id
from tests.support.streams import as_json, sse
from tests.support.upstream import SSE

CALLS_PER_TASK = 3
_USAGE = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}


def _chat(text, arguments):
    message = {"role": "assistant", "content": text}
    if arguments:
        function = {"name": "look", "arguments": json.dumps(arguments)}
        message["tool_calls"] = [{"id": random_id("call_"), "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if arguments else "stop"}
    return {"id": random_id("chatcmpl-"), "choices": [choice]}


def responses_reply(text, arguments):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [
        {"type": "reasoning", "id": random_id("rs_"), "summary": [], "encrypted_content": random_id("")},
        {
            "type": "message",
            "id": random_id("msg_"),
            "role": "assistant",
            "status": "completed",
            "content": content,
        },
    ]
    if arguments:
        call = {"id": random_id("fc_"), "call_id": random_id("call_"), "arguments": json.dumps(arguments)}
        output.append({"type": "function_call", "name": "look", "status": "completed", **call})
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 4}}
    head = {
        "id": random_id("resp_"),
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
    }
    return head | {"output": output, "usage": _USAGE | details}


def _anthropic(text, arguments):
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": random_id("")},
        {"type": "text", "text": text},
    ]
    if arguments:
        content.append({"type": "tool_use", "id": random_id("toolu_"), "name": "look", "input": arguments})
    head = {"id": random_id("msg_"), "type": "message", "role": "assistant", "model": "m"}
    return head | {
        "content": content,
        "stop_reason": "tool_use" if arguments else "end_turn",
        "usage": _USAGE,
    }


def _gemini(text, arguments):
    parts = [{"text": text[:4]}, {"text": text[4:]}]
    if arguments:
        parts.append({"functionCall": {"name": "look", "args": arguments}})
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates[-1]["finishReason"] = "STOP"
    return [sse({"candidates": [candidate]}) for candidate in candidates]


def _converse(text, arguments):
    content = [{"text": text}]
    if arguments:
        content.append({"toolUse": {"toolUseId": random_id("tooluse_"), "name": "look", "input": arguments}})
    message = {"role": "assistant", "content": content}
    return {"output": {"message": message}, "stopReason": "tool_use" if arguments else "end_turn"}


def _ollama(text, arguments):
    calls = [{"function": {"name": "look", "arguments": arguments}}] if arguments else None
    return {"message": {"role": "assistant", "content": text, "tool_calls": calls}, "done": True}


_BY_PATH = {
    "/chat/completions": _chat,
    "/responses": responses_reply,
    "/messages": _anthropic,
    ":streamGenerateContent": _gemini,
    "/converse": _converse,
    "/api/chat": _ollama,
}


class AgentProvider:
    """Knows a conversation by its `x-agent` header, which the proxy ignores and the request ids repeat."""

    def __init__(self, fail_once=()):
        self._fail_once = set(fail_once)
        self._turns = {}
        self._lock = threading.Lock()

    def __call__(self, peer):
        agent = peer.headers["x-agent"]
        with self._lock:
            turn = next(self._turns.setdefault(agent, itertools.count()))
            if fails := (agent, turn) in self._fail_once:
                self._fail_once.remove((agent, turn))
                self._turns[agent] = itertools.count(turn)
        headers = {"x-request-id": f"{agent}{turn}{'!' * fails}", "Content-Type": "application/json"}
        if fails:
            error = as_json({"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down."}})
            return peer.reply(error, 429, headers | {"retry-after-ms": "10"})
        make = next(make for ending, make in _BY_PATH.items() if ending in peer.first_line)
        asks = (turn + 1) % CALLS_PER_TASK
        reply = make(
            "Let me look." if asks else f"Done, {agent}: é <{turn}>.", asks and {"what": f"{agent}é{turn}"}
        )
        if isinstance(reply, list):
            return peer.stream(reply, 200, headers | SSE)
        return peer.reply(as_json(reply), 200, headers)
