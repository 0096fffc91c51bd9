"""OpenAI's chat and legacy completions, and the many servers that imitate them."""

import re
from typing import Final

from msgspec import Raw, Struct

from tokentach.wire.decoding import decoder
from tokentach.wire.dialects import llamacpp
from tokentach.wire.dialects.openai_usage import Usage, note_choice_usage, note_usage
from tokentach.wire.facts import ChoiceIndex, ErrorBody, Facts, Present
from tokentach.wire.pieces import (
    EMPTY_DELTA,
    ENCRYPTED_REASONING,
    HIDDEN_REASONING,
    MEDIA,
    NOTICES_END,
    OTHER_ANSWER,
    REASONING,
    SERVER_TOOL,
    TEXT,
    TEXTLESS_TOKEN,
    Piece,
    texts,
    tool_call,
)
from tokentach.wire.server_timings import LlamaCppTimings, TimedReply, note_server_timings
from tokentach.wire.vendor_errors import VendorStatus, note_vendor_status

# OpenRouter names the upstream format of reasoning, and these providers show only a summary of theirs.
_SUMMARY_FORMATS: Final = ("anthropic-", "google-")
# All that xAI answers to a request with `deferred`
_ONLY_A_JOB_ID: Final = re.compile(rb'\{\s*"request_id"\s*:\s*"[^"]+"\s*\}\s*')


class _Groq(Struct):
    usage: Usage | None = None
    error: str | None = None


class _Text(Struct):
    text: str | None = None


class _Part(Struct):
    type: str | None = None
    text: str | None = None
    thinking: list[_Text] | str | None = None


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None
    input: str | None = None  # a custom tool's arguments


class _ToolCall(Struct):
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None


class _Audio(Struct):
    transcript: str | None = None
    data: Raw = Raw()


class _ReasoningDetail(Struct):
    type: str | None = None
    format: str | None = None
    text: str | None = None
    summary: str | None = None
    signature: str | None = None


class _ThinkingBlock(Struct):
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None  # redacted reasoning


class _Routing(Struct, rename="camel"):
    final_provider: str | None = None


class _Gateway(Struct):
    routing: _Routing | None = None


class _ProviderMetadata(Struct):
    gateway: _Gateway | None = None


class _Message(Struct, gc=False):
    content: str | list[_Part] | None = None
    role: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_text: str | None = None
    reasoning_details: list[_ReasoningDetail] | None = None
    thinking_blocks: list[_ThinkingBlock] | None = None  # LiteLLM
    reasoning_opaque: str | None = None  # Copilot
    refusal: str | None = None
    audio: _Audio | None = None
    images: list[Present] | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    executed_tools: list[Present] | None = None  # Groq
    provider_metadata: _ProviderMetadata | None = None  # Vercel


class _Logprobs(Struct):
    content: list[Raw] | None = None
    tokens: list[Raw] | None = None  # legacy completions


class _Choice(Struct, gc=False):
    index: ChoiceIndex = 0
    delta: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None  # OpenRouter
    error: ErrorBody | str | None = None
    usage: Usage | None = None


class _WholeChoice(_Choice):
    # Left out of stream chunks, where Perplexity repeats the whole answer so far in it.
    message: _Message | None = None


class _EmptyChoice(Struct):
    """Read only from a chunk without text, so that other chunks do not pay for these fields."""

    index: ChoiceIndex = 0
    token_ids: list[Raw] | None = None
    logprobs: _Logprobs | None = None


class _Reply(TimedReply):
    id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    usage: Usage | None = None
    x_groq: _Groq | None = None
    provider: str | None = None  # OpenRouter


class _Chunk(_Reply, gc=False):
    choices: list[_Choice] | None = None


class _Body(_Reply):
    choices: list[_WholeChoice] | None = None


class _EmptyChunk(Struct):
    choices: list[_EmptyChoice] | None = None


class _WithoutChoices(VendorStatus):
    """What a reply may hold in place of choices: a vendor's own error, or llama.cpp's own format."""

    stop: bool | None = None


_decode_chunk: Final = decoder(_Chunk)
_decode_empty_chunk: Final = decoder(_EmptyChunk)
_decode_body: Final = decoder(_Body)
_decode_without_choices: Final = decoder(_WithoutChoices)


def read_event(payload: bytes, facts: Facts) -> list[Piece]:
    chunk = _decode_chunk(payload)
    pieces: list[Piece] = []
    if not chunk.choices:
        facts.has_closing_usage |= facts.has_result and bool(chunk.usage and chunk.usage.completion_tokens)
        return _read_without_choices(chunk, payload, facts)
    for choice in chunk.choices:
        _read_choice(choice, choice.delta, facts, pieces)
    ends_notices = facts.may_be_notices and _ends_notices(chunk, chunk.choices[0], pieces, facts)
    if (
        chunk.id != facts.response_id
        or chunk.model != facts.model
        or chunk.service_tier != facts.service_tier
        or (chunk.provider and chunk.provider != facts.backend)
        or chunk.usage
        or chunk.error
        or chunk.x_groq
        or chunk.timings
        or chunk.time_info
        or chunk.metrics
        or chunk.perf_metrics
    ):
        _note(chunk, facts)
    is_first = ends_notices or not facts.has_result
    pieces = pieces or _read_empty_chunk(payload, chunk.choices[0], is_first_chunk=is_first)
    facts.has_result = True
    facts.has_closing_usage = False
    return [(NOTICES_END, 0, ""), *pieces] if ends_notices else pieces


def _ends_notices(chunk: _Chunk, first: _Choice, pieces: list[Piece], facts: Facts) -> bool:
    """While a model loads, llama-swap sends notices as reasoning, without the id and model of real chunks."""
    if not (chunk.id or chunk.model):
        is_notice = first.delta and first.delta.reasoning_content and len(pieces) == 1
        facts.has_notices |= bool(is_notice)
        facts.may_be_notices = bool(is_notice or not pieces) and not (facts.response_id or facts.model)
        return False
    facts.may_be_notices = False
    only_closes = not pieces and (first.finish_reason or chunk.usage)
    return facts.has_notices and not only_closes


def read_body(payload: bytes, facts: Facts) -> list[Piece]:
    body = _decode_body(payload)
    if not body.choices:
        facts.is_generation = not _ONLY_A_JOB_ID.fullmatch(payload)
        return _read_without_choices(body, payload, facts)
    facts.has_result = True
    pieces: list[Piece] = []
    for choice in body.choices:
        _read_choice(choice, choice.message, facts, pieces)
    _note(body, facts)
    return pieces


def _read_choice(choice: _Choice, message: _Message | None, facts: Facts, pieces: list[Piece]) -> None:
    index = choice.index
    if choice.finish_reason or choice.native_finish_reason or choice.error or choice.usage:
        _note_choice(choice, facts)
    if message is None:
        if choice.text:
            pieces.append((TEXT, index, choice.text))
        return
    if (
        message.reasoning_content
        or message.reasoning
        or message.reasoning_text
        or message.reasoning_details
        or message.thinking_blocks
        or message.reasoning_opaque
    ):
        pieces += _reasoning(index, message, facts)
    if content := message.content:
        if isinstance(content, str):
            pieces.append((TEXT, index, content))
        else:
            pieces += _parts(index, content)
    if message.refusal or message.audio or message.images:
        pieces += _other_answers(index, message)
    if message.tool_calls or message.function_call:
        pieces += _tool_calls(index, message, facts)
    if message.executed_tools:
        pieces.append((SERVER_TOOL, index, ""))
    if message.provider_metadata and (gateway := message.provider_metadata.gateway) and gateway.routing:
        facts.note_backend(gateway.routing.final_provider)


def _note_choice(choice: _Choice, facts: Facts) -> None:
    if choice.error:
        facts.note_error(choice.error)
    facts.note_finish(choice.index, choice.finish_reason)
    facts.note_giving_up(choice.native_finish_reason or "")
    if choice.usage and choice.finish_reason:
        note_choice_usage(choice.index, choice.usage, facts)
    elif choice.usage:
        note_usage(choice.usage, facts)


def _read_empty_chunk(payload: bytes, first: _Choice, *, is_first_chunk: bool) -> list[Piece]:
    """A token has no text if it is a special one, or only part of a character."""
    if first.finish_reason:  # its token is the end of the text, which is never timed
        return []
    pieces: list[Piece] = []
    for choice in _decode_empty_chunk(payload).choices or ():
        logprobs = choice.logprobs or _Logprobs()
        tokens = choice.token_ids or logprobs.content or logprobs.tokens or ()
        pieces += [(TEXTLESS_TOKEN, choice.index, "")] * len(tokens)
    opens_message = is_first_chunk and first.delta and first.delta.role  # some repeat the role throughout
    return pieces or ([] if opens_message else [(EMPTY_DELTA, first.index, "")])


def _read_without_choices(reply: _Reply, payload: bytes, facts: Facts) -> list[Piece]:
    other = _decode_without_choices(payload)
    if other.stop is not None:  # llama.cpp answers `/completions` without `/v1` in its own format
        return llamacpp.read(payload, facts)
    _note(reply, facts)
    note_vendor_status(other, facts)
    return []


def _reasoning(index: int, message: _Message, facts: Facts) -> list[Piece]:
    details, blocks = message.reasoning_details or (), message.thinking_blocks or ()
    for detail in details:
        withheld = detail.type in ("reasoning.summary", "reasoning.encrypted")
        if withheld or (detail.format or "").startswith(_SUMMARY_FORMATS):
            facts.reasoning_is_summary = True
    if message.reasoning_opaque or (blocks and any(block.signature or block.data for block in blocks)):
        facts.reasoning_is_signed = facts.reasoning_is_summary = facts.reasoning_count_is_doubtful = True
    # The fields repeat each other where more than one is set.
    text = message.reasoning_content or message.reasoning or message.reasoning_text
    text = text or "".join(detail.text or detail.summary or "" for detail in details)
    text = text or "".join(block.thinking or "" for block in blocks)
    if text:
        return [(REASONING, index, text)]
    encrypted = (
        message.reasoning_opaque
        or any(block.data for block in blocks)
        or any(detail.type == "reasoning.encrypted" for detail in details)
    )
    if not (encrypted or any(each.signature for each in details) or any(each.signature for each in blocks)):
        return []
    facts.reasoning_is_signed = True
    return [(ENCRYPTED_REASONING if encrypted else HIDDEN_REASONING, index, "")]


def _parts(index: int, parts: list[_Part]) -> list[Piece]:
    pieces = []
    for part in parts:
        thinking = part.thinking
        if isinstance(thinking, list):
            thinking = "".join(item.text or "" for item in thinking)
        pieces += texts(index, (REASONING, thinking), (TEXT, part.text))
        if part.type == "image_url":
            pieces.append((MEDIA, index, ""))
    return pieces


def _other_answers(index: int, message: _Message) -> list[Piece]:
    audio = message.audio or _Audio()
    pieces = texts(index, (OTHER_ANSWER, message.refusal), (OTHER_ANSWER, audio.transcript))
    if message.images or len(audio.data) > len("null"):
        pieces.append((MEDIA, index, ""))
    return pieces


def _tool_calls(index: int, message: _Message, facts: Facts) -> list[Piece]:
    pieces = []
    for call in message.tool_calls or ():
        facts.note_tool_call(call.id)
        if function := call.function or call.custom:
            pieces += tool_call(index, function.name, function.arguments or function.input)
    if function := message.function_call:
        pieces += tool_call(index, function.name, function.arguments or function.input)
    return pieces


def _note(reply: _Reply, facts: Facts) -> None:
    facts.identify(reply.model, reply.id, reply.service_tier)
    facts.note_backend(reply.provider)
    if reply.error:
        facts.note_error(reply.error)
    note_server_timings(reply, facts)
    if reply.timings:
        _infer_counts(reply.timings, facts)
    if reply.x_groq:
        facts.note_error(reply.x_groq.error)
        if reply.x_groq.usage:
            note_usage(reply.x_groq.usage, facts)
    if reply.usage:
        note_usage(reply.usage, facts)


def _infer_counts(timings: LlamaCppTimings, facts: Facts) -> None:
    """llama.cpp sends its timings even to a caller that did not ask for usage."""
    if timings.cache_n is not None:
        facts.counts["cache_read"] = int(timings.cache_n)
    unreported = facts.counts_are_inferred or "output" not in facts.counts
    if unreported and timings.prompt_n is not None and timings.predicted_n:
        facts.counts_are_inferred = True
        facts.note_counts(input=(timings.cache_n or 0) + timings.prompt_n, output=timings.predicted_n)
        if len(facts.finish_reasons) > 1:
            del facts.counts["output"]  # there are several choices, and these timings are of one
