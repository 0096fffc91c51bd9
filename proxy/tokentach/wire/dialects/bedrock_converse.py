"""Bedrock's Converse API. Amazon Nova uses the same shapes through InvokeModel."""

from typing import Final

from msgspec import Raw, Struct

from tokentach.wire.counts import Count, first_given
from tokentach.wire.decoding import compact, decoder
from tokentach.wire.facts import Envelope, Facts
from tokentach.wire.pieces import (
    ENCRYPTED_REASONING,
    HIDDEN_REASONING,
    MEDIA,
    REASONING,
    SERVER_TOOL,
    TEXT,
    Piece,
    texts,
    tool_call,
)


class _CacheWrites(Struct, rename="camel"):
    ttl: str | None = None
    input_tokens: Count = None


class _Usage(Struct, rename="camel"):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_read_input_token_count: Count = None
    cache_write_input_tokens: Count = None
    cache_write_input_token_count: Count = None
    cache_details: list[_CacheWrites] | None = None


class _PromptRouter(Struct, rename="camel"):
    invoked_model_id: str | None = None


class _Trace(Struct, rename="camel"):
    prompt_router: _PromptRouter | None = None


class _Tier(Struct):
    type: str | None = None


class _Performance(Struct):
    latency: str | None = None


class _Reasoning(Struct, rename="camel"):
    text: str | None = None
    signature: str | None = None
    redacted_content: str | None = None
    reasoning_text: "_Reasoning | None" = None  # where a whole reply keeps the text and signature


class _NamedTool(Struct, rename="camel"):
    tool_use_id: str | None = None
    type: str | None = None


class _ToolUse(_NamedTool):
    name: str | None = None
    input: Raw = Raw()


class _ToolUseDelta(_NamedTool):
    name: str | None = None
    input: str | None = None


class _Block(Struct, rename="camel"):
    text: str | None = None
    reasoning_content: _Reasoning | None = None
    tool_result: Raw = Raw()
    image: Raw = Raw()


class _Cited(Struct):
    content: list[_Block] | None = None


class _WholeBlock(_Block):
    tool_use: _ToolUse | None = None
    citations_content: _Cited | None = None  # holds the text that has citations


class _BlockDelta(_Block):
    tool_use: _ToolUseDelta | None = None


class _BlockEvent(Struct):
    start: _BlockDelta | None = None
    delta: _BlockDelta | None = None


class _Message(Struct):
    content: list[_WholeBlock] | None = None


class _Output(Struct):
    message: _Message | None = None


class _Summary(Envelope, rename="camel"):
    output: _Output | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    service_tier: _Tier | None = None
    performance_config: _Performance | None = None
    trace: _Trace | None = None


class _Event(Envelope, rename="camel"):
    content_block_start: _BlockEvent | None = None
    content_block_delta: _BlockEvent | None = None
    message_stop: _Summary | None = None
    metadata: _Summary | None = None


_decode_event: Final = decoder(_Event)
_decode_body: Final = decoder(_Summary)


def read_event(payload: bytes, facts: Facts) -> list[Piece]:
    event = _decode_event(payload)
    block_event = event.content_block_delta or event.content_block_start
    if block_event and (block := block_event.delta or block_event.start):
        if call := block.tool_use:
            return _tool_call(call, call.input, facts)
        return _block(block, facts)
    facts.note_error(event.error)
    if summary := event.message_stop or event.metadata:
        _note(summary, facts)
    if event.metadata:
        facts.ended = True
    return []


def read_body(payload: bytes, facts: Facts) -> list[Piece]:
    body = _decode_body(payload)
    _note(body, facts)
    pieces = []
    for block in ((body.output or _Output()).message or _Message()).content or ():
        call = block.tool_use
        pieces += _tool_call(call, compact(call.input), facts) if call else _block(block, facts)
        for cited in (block.citations_content or _Cited()).content or ():
            pieces += texts(0, (TEXT, cited.text))
    return pieces


def _tool_call(call: _ToolUse | _ToolUseDelta, arguments: str | None, facts: Facts) -> list[Piece]:
    if call.tool_use_id and call.type != "server_tool_use":
        facts.note_tool_call(call.tool_use_id)
    return tool_call(0, call.name, arguments)


def _block(block: _Block, facts: Facts) -> list[Piece]:
    if block.text:
        return [(TEXT, 0, block.text)]
    if block.tool_result:
        return [(SERVER_TOOL, 0, "")]
    if not block.reasoning_content:
        return [(MEDIA, 0, "")] if len(block.image) > len("null") else []
    reasoning = block.reasoning_content.reasoning_text or block.reasoning_content
    # Open models stream their reasoning whole and unsigned; Claude signs a summary, and Nova blanks it.
    text = None if reasoning.text == "[REDACTED]" else reasoning.text
    if reasoning.signature or reasoning.redacted_content or text != reasoning.text:
        facts.reasoning_is_summary = True
        sign = ENCRYPTED_REASONING if reasoning.redacted_content else HIDDEN_REASONING
        return [(sign, 0, ""), *texts(0, (REASONING, text))]
    return texts(0, (REASONING, text))


def _note(summary: _Summary, facts: Facts) -> None:
    facts.note_error(summary.error)
    facts.note_finish(0, summary.stop_reason)
    if summary.service_tier:
        facts.service_tier = summary.service_tier.type
    if summary.performance_config:
        facts.speed_mode = summary.performance_config.latency
    if summary.trace and summary.trace.prompt_router:
        facts.identify(summary.trace.prompt_router.invoked_model_id, None)
    if usage := summary.usage:
        writes = usage.cache_details or ()
        facts.bill.cache_write_1h = int(sum(each.input_tokens or 0 for each in writes if each.ttl == "1h"))
        facts.cache_outside_input = True
        facts.note_counts(
            input=usage.input_tokens,
            cache_read=first_given(usage.cache_read_input_tokens, usage.cache_read_input_token_count),
            cache_write=first_given(usage.cache_write_input_tokens, usage.cache_write_input_token_count),
            output=usage.output_tokens,
        )
