"""OpenAI's Responses API."""

from typing import Final

from msgspec import Struct

from tokentach.wire.decoding import decoder
from tokentach.wire.facts import Count, Envelope, Facts
from tokentach.wire.pieces import (
    HIDDEN_REASONING,
    MEDIA,
    OTHER_ANSWER,
    REASONING,
    SERVER_TOOL,
    TEXT,
    TOOL_ARGUMENTS,
    Piece,
    texts,
    tool_call,
)

_SUMMARY_DELTA: Final = "response.reasoning_summary_text.delta"
_DELTAS: Final = {
    "response.output_text.delta": TEXT,
    "response.refusal.delta": OTHER_ANSWER,
    "response.audio.transcript.delta": OTHER_ANSWER,
    "response.reasoning_text.delta": REASONING,
    "response.reasoning.delta": REASONING,
    _SUMMARY_DELTA: REASONING,
    "response.function_call_arguments.delta": TOOL_ARGUMENTS,
    "response.custom_tool_call_input.delta": TOOL_ARGUMENTS,
    "response.mcp_call_arguments.delta": TOOL_ARGUMENTS,
    "response.code_interpreter_call_code.delta": TOOL_ARGUMENTS,
    "response.shell_call_command.delta": TOOL_ARGUMENTS,
    "response.apply_patch_call_operation_diff.delta": TOOL_ARGUMENTS,
}
_ENDINGS: Final = ("response.completed", "response.incomplete", "response.failed", "response.done")
_MODEL_ITEMS: Final = ("message", "reasoning", "function_call", "custom_tool_call")


class _Details(Struct):
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    reasoning_tokens: Count = None


class _Usage(Struct):
    input_tokens: Count = None
    output_tokens: Count = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Envelope):
    id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    status: str | None = None
    incomplete_details: _Incomplete | None = None
    usage: _Usage | None = None


class _ItemHead(Struct):
    type: str | None = None
    name: str | None = None


class _Event(Envelope):
    type: str = ""
    delta: str | None = None
    item: _ItemHead | None = None
    response: _Response | None = None
    code: str | None = None


class _Part(Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(_ItemHead):
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    arguments: str | None = None


class _Body(_Response):
    output: list[_Item] | None = None


_decode_event: Final = decoder(_Event)
_decode_body: Final = decoder(_Body)


def read_event(payload: bytes, facts: Facts) -> list[Piece]:
    event = _decode_event(payload)
    if kind := _DELTAS.get(event.type):
        if event.type == _SUMMARY_DELTA:
            facts.reasoning_is_summary = True
        return [(kind, 0, event.delta)] if event.delta else []
    if event.type == "response.audio.delta" and event.delta:
        return [(MEDIA, 0, "")]
    if event.item:
        name = event.item.name if event.type == "response.output_item.added" else None
        return _pause(event.item) + tool_call(0, name, None)
    facts.note_error(event.error)
    if event.type == "error":
        facts.fail(event.code)
    if event.type in _ENDINGS:
        facts.ended = True
        _note(event.response or _Response(), facts)
    elif response := event.response:
        facts.identify(response.model, response.id, response.service_tier)
    return []


def read_body(payload: bytes, facts: Facts) -> list[Piece]:
    body = _decode_body(payload)
    _note(body, facts)
    pieces = []
    for item in body.output or ():
        pieces += _pause(item) + tool_call(0, item.name, item.arguments)
        for part in item.summary or ():
            facts.reasoning_is_summary = True
            pieces += texts(0, (REASONING, part.text))
        for part in item.content or ():
            kind = REASONING if item.type == "reasoning" else TEXT
            pieces += texts(0, (kind, part.text), (OTHER_ANSWER, part.refusal))
    return pieces


def _pause(item: _ItemHead) -> list[Piece]:
    """Every other kind of item is a tool of the provider's, of which there are more each year."""
    if item.type == "reasoning":
        return [(HIDDEN_REASONING, 0, "")]
    return [] if item.type is None or item.type in _MODEL_ITEMS else [(SERVER_TOOL, 0, "")]


def _note(response: _Response, facts: Facts) -> None:
    facts.identify(response.model, response.id, response.service_tier)
    facts.note_finish(0, (response.incomplete_details or _Incomplete()).reason or response.status)
    facts.note_error(response.error)
    if response.status == "failed":
        facts.fail(None)
    if usage := response.usage:
        inputs = usage.input_tokens_details or _Details()
        facts.note_counts(
            input=usage.input_tokens,
            cache_read=inputs.cached_tokens,
            cache_write=inputs.cache_write_tokens,
            output=usage.output_tokens,
            reasoning=(usage.output_tokens_details or _Details()).reasoning_tokens,
        )
