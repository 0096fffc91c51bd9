"""Cohere's v2 chat API."""

from typing import Final, TypeVar

from msgspec import Struct

from tokentach.wire.billing import Billed
from tokentach.wire.counts import Count
from tokentach.wire.decoding import decoder
from tokentach.wire.facts import Envelope, Facts
from tokentach.wire.pieces import REASONING, TEXT, Piece, texts, tool_call

_T = TypeVar("_T")


class _Tokens(Struct):
    input_tokens: Count = None
    output_tokens: Count = None
    reasoning_tokens: Count = None


class _Usage(Struct):
    tokens: _Tokens | None = None  # what the model worked on; `billed_units` leaves out the template
    billed_units: _Tokens | None = None
    cached_tokens: Count = None


class _Content(Struct):
    text: str | None = None
    thinking: str | None = None


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(Struct):
    function: _Function | None = None


class _Message(Struct):
    content: list[_Content] | _Content | None = None
    tool_plan: str | None = None
    tool_calls: list[_ToolCall] | _ToolCall | None = None


class _Reply(Envelope):
    """A whole reply, or the `delta` of an event."""

    id: str | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    usage: _Usage | None = None


class _Event(Envelope):
    id: str | None = None
    type: str | None = None
    delta: _Reply | None = None


_decode_event: Final = decoder(_Event)
_decode_reply: Final = decoder(_Reply)


def read_event(payload: bytes, facts: Facts) -> list[Piece]:
    event = _decode_event(payload)
    facts.identify(None, event.id)
    facts.note_error(event.error)
    if event.type == "message-end":
        facts.ended = True
    return _read(event.delta, facts) if event.delta else []


def read_body(payload: bytes, facts: Facts) -> list[Piece]:
    return _read(_decode_reply(payload), facts)


def _read(reply: _Reply, facts: Facts) -> list[Piece]:
    facts.identify(None, reply.id)
    facts.note_error(reply.error)
    facts.note_finish(0, reply.finish_reason)
    if usage := reply.usage:
        tokens, billed = usage.tokens or _Tokens(), usage.billed_units
        if billed and billed.input_tokens is not None:
            # `cached_tokens` is mostly the template, which is not billed, so there is no discount to apply.
            output = int(billed.output_tokens or 0)
            facts.bill.parts = [Billed(int(billed.input_tokens), output)]
        facts.note_counts(
            input=tokens.input_tokens,
            cache_read=usage.cached_tokens,
            output=tokens.output_tokens,
            reasoning=tokens.reasoning_tokens,
        )
    message = reply.message or _Message()
    pieces = texts(0, (REASONING, message.tool_plan))
    for content in _as_list(message.content):
        pieces += texts(0, (REASONING, content.thinking), (TEXT, content.text))
    for call in _as_list(message.tool_calls):
        if call.function:
            pieces += tool_call(0, call.function.name, call.function.arguments)
    return pieces


def _as_list(value: list[_T] | _T | None) -> list[_T]:
    return value if isinstance(value, list) else [] if value is None else [value]
