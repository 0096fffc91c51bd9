"""Anthropic's Messages API, also as Vertex and Bedrock serve it."""

from typing import Final

from msgspec import Raw, Struct

from tokentach.wire.counts import Count
from tokentach.wire.decoding import compact, decoder
from tokentach.wire.dialects.anthropic_usage import Refusal, Usage, note_input, note_usage
from tokentach.wire.facts import Envelope, Facts
from tokentach.wire.pieces import (
    EMPTY_DELTA,
    ENCRYPTED_REASONING,
    HIDDEN_REASONING,
    REASONING,
    SERVER_TOOL,
    TEXT,
    TOOL_ARGUMENTS,
    Piece,
    texts,
    tool_call,
)

_MAX_FALLBACKS: Final = 16


class _Model(Struct):
    model: str | None = None


class _Block(Struct):
    type: str = ""
    id: str | None = None
    text: str | None = None
    thinking: str | None = None
    name: str | None = None
    input: Raw = Raw()
    to: _Model | None = None  # of a fallback, as is the next
    trigger: Refusal | None = None


class _CacheMiss(Struct):
    type: str | None = None
    cache_missed_input_tokens: Count = None


class _Diagnostics(Struct):
    cache_miss_reason: _CacheMiss | None = None


class _Message(Envelope):
    id: str | None = None
    model: str | None = None
    content: list[_Block] | None = None
    stop_reason: str | None = None
    stop_details: Refusal | None = None
    provider: str | None = None  # OpenRouter
    usage: Usage | None = None
    diagnostics: _Diagnostics | None = None


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_details: Refusal | None = None


class _Event(Envelope):
    type: str | None = None
    message: _Message | None = None
    content_block: _Block | None = None
    delta: _Delta | None = None
    usage: Usage | None = None


_decode_event: Final = decoder(_Event)
_decode_message: Final = decoder(_Message)


def read_event(payload: bytes, facts: Facts) -> list[Piece]:
    event = _decode_event(payload)
    delta = event.delta
    if event.type == "content_block_delta" and delta:
        if delta.text:
            return [(TEXT, 0, delta.text)]
        if delta.thinking:
            return [(REASONING, 0, delta.thinking)]
        if delta.partial_json:
            return [(TOOL_ARGUMENTS, 0, delta.partial_json)]
        return [(EMPTY_DELTA, 0, "")] if delta.text == "" else []
    facts.reasoning_is_summary = True
    if event.type == "content_block_start" and event.content_block:
        return _block(event.content_block, facts)
    if event.type == "message_start" and event.message:
        if event.message.stop_reason:  # a tool call made from the model's code comes whole, with no deltas
            return _whole(event.message, facts)
        # Its output count is a placeholder, above 0 before anything is sent.
        _identify(event.message, facts)
        if event.message.usage:
            note_input(event.message.usage, facts)
    elif event.type == "message_delta":
        facts.note_finish(0, delta.stop_reason if delta else None)
        if event.usage:
            note_usage(event.usage, delta.stop_details if delta else None, facts)
    elif event.type == "message_stop":
        facts.ended = True
    facts.note_error(event.error)
    return []


def read_body(payload: bytes, facts: Facts) -> list[Piece]:
    facts.reasoning_is_summary = True
    return _whole(_decode_message(payload), facts)


def _whole(message: _Message, facts: Facts) -> list[Piece]:
    _identify(message, facts)
    facts.note_error(message.error)
    facts.note_finish(0, message.stop_reason)
    pieces = [piece for block in message.content or () for piece in _block(block, facts)]
    if message.usage:
        note_usage(message.usage, message.stop_details, facts)
    return pieces


def _identify(message: _Message, facts: Facts) -> None:
    facts.identify(message.model, message.id)
    facts.note_backend(message.provider)
    if message.diagnostics and (miss := message.diagnostics.cache_miss_reason):
        facts.note_cache_miss(miss.type, miss.cache_missed_input_tokens)


def _block(block: _Block, facts: Facts) -> list[Piece]:
    if block.type == "fallback" and len(facts.refusal_categories) < _MAX_FALLBACKS:
        facts.refusal_categories.append((block.trigger or Refusal()).category)
        facts.identify((block.to or _Model()).model, None)
    if block.type == "redacted_thinking":
        return [(ENCRYPTED_REASONING, 0, "")]
    if block.type == "thinking":
        # A thinking block may turn out to hold a signature and no text.
        return [(HIDDEN_REASONING, 0, ""), *texts(0, (REASONING, block.thinking))]
    if block.type.endswith("_tool_result") or block.type in ("compaction", "fallback"):
        return [(SERVER_TOOL, 0, "")]
    if block.type.endswith("tool_use"):
        if block.type == "tool_use":
            facts.note_tool_call(block.id)
        # A stream opens the call with `{}` and sends the arguments later.
        return tool_call(0, block.name, compact(block.input).removeprefix("{}"))
    return texts(0, (TEXT, block.text))
