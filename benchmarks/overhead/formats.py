"""A request in each format, and a streamed reply with the fields and sizes that its provider sends."""

import struct
import zlib
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from msgspec.json import encode
from websockets.frames import Frame, Opcode

CALL_ID = "call-0000000000"  # stands in each request's last message, and is replaced by the call's own
PROMPT_TOKENS = 500

_MODEL = "bench-2026-01-01"
_WORDS = ("The", "harbour", "was", "quiet", "and", "the", "ferry", "left", "on", "time", "with", "all", "of")
_PROSE = "The harbour was quiet that morning, and the ferry left on time with forty passengers aboard.\n"
_CODE = 'def fare(route, seats):\n    return {"total": PRICES[route] * seats, "currency": "EUR"}\n\n'
_MESSAGE = (_PROSE * 2 + _CODE) * 5


@dataclass(frozen=True)
class Format:
    family: str  # formats of one family differ in nothing that matters to a proxy that only relays
    path: str
    body: Callable  # of a request, given its messages as pairs of role and text
    events: Callable  # given the words and whether to report usage: opening, each word's events, closing
    frame: Callable  # makes bytes of an event
    content_type: str = "text/event-stream"
    gzip: bool = False
    untimed_share: float = 0  # of the chunks: a summary of reasoning is no part of the speed

    @property
    def is_websocket(self):
        return self.frame is _websocket_frame


@cache
def request_parts(form, prompt_bytes):
    """A conversation of prose and code: the parts before and after the call's id."""
    text = (_MESSAGE * (prompt_bytes // len(_MESSAGE) + 1))[:prompt_bytes]
    texts = [text[start : start + len(_MESSAGE)] for start in range(0, len(text), len(_MESSAGE))]
    turns = [("assistant" if number % 2 else "user", each) for number, each in enumerate(texts)]
    return encode(form.body([*turns, ("user", CALL_ID)])).split(CALL_ID.encode())


@cache
def reply_parts(form, tokens, usage):
    """What the provider writes at once, then for each token, and last."""
    words = [f" {_WORDS[number % len(_WORDS)]}" for number in range(tokens)]
    opening, chunks, closing = form.events(words, usage)
    parts = [b"".join(map(form.frame, events)) for events in (opening, *chunks, closing)]
    if not form.gzip:
        return parts
    packer = zlib.compressobj(wbits=31)
    parts = [packer.compress(part) + packer.flush(zlib.Z_SYNC_FLUSH) for part in parts]
    return [*parts[:-1], parts[-1] + packer.flush()]


def whole_reply():
    message = {"role": "assistant", "content": "word " * 100}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return encode({"id": "chatcmpl-1", "model": _MODEL, "choices": [choice], "usage": _chat_usage(100)})


def _data(event, ending=b"\n\n"):
    return b"data: " + (event if isinstance(event, bytes) else encode(event)) + ending


def _named(event):
    return b"event: %b\n%b" % (event["type"].encode(), _data(event))


def _websocket_frame(event):
    return Frame(Opcode.TEXT, encode(event)).serialize(mask=False)


def _aws_frame(event):
    [(name, payload)] = event.items()
    fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = encode(payload | {"p": "abcdefghijklmnopqrstuvwxyzABCD"})
    lengths = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    frame = lengths + zlib.crc32(lengths).to_bytes(4) + headers + body
    return frame + zlib.crc32(frame).to_bytes(4)


def _invoke_frame(event):
    return _aws_frame({"chunk": {"bytes": b64encode(encode(event)).decode()}})


def _messages_body(turns, key="messages", **more):
    return {
        "model": "m",
        "stream": True,
        key: [{"role": role, "content": text} for role, text in turns],
    } | more


def _gemini_body(turns):
    roles = {"user": "user", "assistant": "model"}
    return {"contents": [{"role": roles[role], "parts": [{"text": text}]} for role, text in turns]}


def _converse_body(turns):
    return {"messages": [{"role": role, "content": [{"text": text}]} for role, text in turns]}


def _chat_usage(tokens):
    return {
        "prompt_tokens": PROMPT_TOKENS,
        "completion_tokens": tokens,
        "total_tokens": PROMPT_TOKENS + tokens,
    }


def _chat(kind, words, usage):
    def chunk(delta, finish=None):
        return {
            "id": "chatcmpl-9f8e7d6c5b4a39281706f5e4d3c2b",
            "object": "chat.completion.chunk",
            "created": 1790000000,
            "model": _MODEL,
            "service_tier": "default",
            "system_fingerprint": "fp_0123456789",
            "choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}],
            "usage": None,
            "obfuscation": "Zx81kQpw",
        }

    def delta(number, word):
        if kind != "tool":
            return {
                "reasoning_content" if kind == "reasoning" and number < len(words) / 2 else "content": word
            }
        first = {"id": "call_1", "type": "function", "function": {"name": "write", "arguments": ""}}
        return {"tool_calls": [{"index": 0} | ({"function": {"arguments": word}} if number else first)]}

    counts = [chunk({}) | {"choices": [], "usage": _chat_usage(len(words))}] if usage else []
    return (
        [chunk({"role": "assistant", "content": ""})],
        [[chunk(delta(number, word))] for number, word in enumerate(words)],
        [chunk({}, "tool_calls" if kind == "tool" else "stop"), *counts, b"[DONE]"],
    )


def _anthropic(kind, words, usage):
    def start(**block):
        return {"type": "content_block_start", "index": 0, "content_block": block}

    def delta(name, **fields):
        return {"type": "content_block_delta", "index": 0, "delta": {"type": f"{name}_delta"} | fields}

    stop = {"type": "content_block_stop", "index": 0}
    counts = {"input_tokens": PROMPT_TOKENS, "cache_read_input_tokens": 0, "output_tokens": 1}
    message = {"id": "msg_0123456789abcdef", "role": "assistant", "model": _MODEL, "usage": counts}
    opening = [{"type": "message_start", "message": message}]
    if kind == "tool":
        chunks = [[delta("input_json", partial_json=word)] for word in words]
        chunks[0] = [start(type="tool_use", id="toolu_1", name="write", input={})]
    else:
        thoughts = len(words) // 2 if kind == "thinking" else 0
        chunks = [[delta("thinking", thinking=word)] for word in words[:thoughts]]
        chunks += [[delta("text", text=word)] for word in words[thoughts:]]
        chunks[thoughts].insert(0, start(type="text", text=""))
        if thoughts:
            opening.append(start(type="thinking", thinking=""))
            chunks[thoughts - 1] += [delta("signature", signature="s" * 300), stop]
    reason = {"stop_reason": "tool_use" if kind == "tool" else "end_turn"}
    last = {"type": "message_delta", "delta": reason, "usage": {"output_tokens": len(words)}}
    return opening, chunks, [stop, last, {"type": "message_stop"}]


def _responses(words, usage):
    response = {"id": CALL_ID, "object": "response", "model": _MODEL}
    delta = {
        "type": "response.output_text.delta",
        "item_id": "msg_0123456789abcdef0123456789abcdef",
        "output_index": 0,
        "content_index": 0,
        "logprobs": [],
        "obfuscation": "Zx81kQpw",
    }
    text = "".join(words)
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    counts = {"input_tokens": PROMPT_TOKENS, "output_tokens": len(words)}
    whole = response | {"status": "completed", "output": [item], "usage": counts}
    return (
        [{"type": "response.created", "response": response}],
        [[delta | {"delta": word, "sequence_number": number}] for number, word in enumerate(words)],
        [
            {"type": "response.output_text.done", "text": text},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": whole},
        ],
    )


def _gemini(words, usage):
    def chunk(text, tokens, **more):
        return {
            "candidates": [{"content": {"parts": [{"text": text}], "role": "model"}, "index": 0} | more],
            "usageMetadata": {
                "promptTokenCount": PROMPT_TOKENS,
                "candidatesTokenCount": tokens,
                "totalTokenCount": PROMPT_TOKENS + tokens,
                "promptTokensDetails": [{"modality": "TEXT", "tokenCount": PROMPT_TOKENS}],
            },
            "modelVersion": _MODEL,
            "responseId": "0123456789abcdefghijkl",
        }

    chunks = [[chunk(word, number)] for number, word in enumerate(words, 1)]
    return [], chunks, [chunk("", len(words), finishReason="STOP")]


def _converse(words, usage):
    counts = {"inputTokens": PROMPT_TOKENS, "outputTokens": len(words)}
    return (
        [{"messageStart": {"role": "assistant"}}],
        [[{"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": word}}}] for word in words],
        [
            {"contentBlockStop": {"contentBlockIndex": 0}},
            {"messageStop": {"stopReason": "end_turn"}},
            {"metadata": {"usage": counts, "metrics": {"latencyMs": 2500}}},
        ],
    )


def _chat_format(kind):
    return Format("chat", "/v1/chat/completions", _messages_body, partial(_chat, kind), _data)


def _anthropic_format(kind, **options):
    return Format("Anthropic", "/v1/messages", _messages_body, partial(_anthropic, kind), _named, **options)


_AWS = "application/vnd.amazon.eventstream"
_ANTHROPIC = {
    "Anthropic text": _anthropic_format("text"),
    "Anthropic thinking": _anthropic_format("thinking", untimed_share=0.5),
    "Anthropic tool arguments": _anthropic_format("tool"),
}
CHAT = _chat_format("text")
FORMATS = {
    "Chat text": CHAT,
    "Chat reasoning": _chat_format("reasoning"),
    "Chat tool calls": _chat_format("tool"),
    **_ANTHROPIC,
    **{f"{name}, gzip": replace(form, family="gzip", gzip=True) for name, form in _ANTHROPIC.items()},
    "Responses": Format(
        "Responses", "/v1/responses", partial(_messages_body, key="input"), _responses, _named
    ),
    "Gemini": Format(
        "Gemini",
        "/v1beta/models/m:streamGenerateContent?alt=sse",
        _gemini_body,
        _gemini,
        partial(_data, ending=b"\r\n\r\n"),
    ),
    "Bedrock Converse": Format(
        "Converse", "/model/m/converse-stream", _converse_body, _converse, _aws_frame, _AWS
    ),
    "Bedrock invoke": Format(
        "invoke",
        "/model/m/invoke-with-response-stream",
        _messages_body,
        partial(_anthropic, "text"),
        _invoke_frame,
        _AWS,
    ),
    "Responses on a WebSocket": Format(
        "WebSocket",
        "/v1/responses",
        partial(_messages_body, key="input", type="response.create"),
        _responses,
        _websocket_frame,
    ),
}
