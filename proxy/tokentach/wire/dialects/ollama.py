"""Ollama's own API. Each line of a stream has the shape of a whole reply."""

from typing import Final

from msgspec import Raw, Struct

from tokentach.wire.counts import Count
from tokentach.wire.decoding import Unreadable, compact, decoder
from tokentach.wire.facts import Envelope, Facts
from tokentach.wire.hashes import call_without_id
from tokentach.wire.pieces import EMPTY_DELTA, REASONING, TEXT, Piece, texts, tool_call
from tokentach.wire.server_timings import scaled


class _Function(Struct):
    name: str | None = None
    arguments: Raw = Raw()


class _ToolCall(Struct):
    function: _Function | None = None


class _Message(Struct):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Reply(Envelope):
    model: str | None = None
    message: _Message | None = None  # /api/chat
    response: str | None = None  # /api/generate, as is `thinking`
    thinking: str | None = None
    done: bool | None = None
    done_reason: str | None = None
    prompt_eval_count: Count = None
    prompt_eval_cached_count: Count = None
    eval_count: Count = None
    load_duration: float | None = None
    prompt_eval_duration: float | None = None


_decode: Final = decoder(_Reply)


def opens_stream(line: bytes) -> bool:
    try:
        return _decode(line).done is False
    except Unreadable:
        return False


def read(payload: bytes, facts: Facts) -> list[Piece]:
    reply = _decode(payload)
    facts.identify(reply.model, None)
    facts.note_error(reply.error)
    if reply.done:
        facts.ended = True
        facts.note_finish(0, reply.done_reason)
        facts.note_counts(
            input=reply.prompt_eval_count, cache_read=reply.prompt_eval_cached_count, output=reply.eval_count
        )
        prefill_s, load_s = scaled(reply.prompt_eval_duration, 1e-9), scaled(reply.load_duration, 1e-9)
        facts.note_timings(prefill_s=prefill_s, load_s=load_s)
    message = reply.message or _Message(reply.response, reply.thinking)
    pieces = texts(0, (REASONING, message.thinking), (TEXT, message.content))
    for call in message.tool_calls or ():
        if call.function:
            facts.note_tool_call(None)
            facts.call_without_id = call_without_id(call.function.name, call.function.arguments)
            pieces += tool_call(0, call.function.name, compact(call.function.arguments))
    return pieces or ([(EMPTY_DELTA, 0, "")] if reply.done is False else [])
