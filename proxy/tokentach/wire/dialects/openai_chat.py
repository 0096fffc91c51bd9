"""OpenAI's chat and legacy completions, and the many servers that imitate them."""

from typing import Final

from msgspec import Raw, Struct

from tokentach.wire.decoding import decoder
from tokentach.wire.facts import ChoiceIndex, Count, Envelope, Facts, first_given
from tokentach.wire.pieces import (
    HIDDEN_REASONING,
    MEDIA,
    OTHER_ANSWER,
    REASONING,
    TEXT,
    Piece,
    texts,
    tool_call,
)

# OpenRouter names the upstream format of reasoning, and these providers show only a summary of theirs.
_SUMMARY_FORMATS: Final = ("anthropic-", "google-")


class _InputDetails(Struct):
    cached_tokens: Count = None
    cache_write_tokens: Count = None


class _OutputDetails(Struct):
    reasoning_tokens: Count = None


class _Usage(Struct):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    prompt_tokens_details: _InputDetails | None = None
    completion_tokens_details: _OutputDetails | None = None
    cached_tokens: Count = None  # Together
    prompt_cache_hit_tokens: Count = None  # DeepSeek
    cache_read_input_tokens: Count = None  # Databricks and others that front Claude
    cache_creation_input_tokens: Count = None
    service_tier: str | None = None  # Mistral


class _Groq(Struct):
    usage: _Usage | None = None
    error: str | None = None


class _LlamaCppTimings(Struct):
    cache_n: Count = None
    prompt_n: Count = None
    predicted_n: Count = None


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


class _Message(Struct, gc=False):
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[_ReasoningDetail] | None = None
    refusal: str | None = None
    audio: _Audio | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None


class _Choice(Struct, gc=False):
    index: ChoiceIndex = 0
    delta: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None


class _WholeChoice(_Choice):
    # Left out of stream chunks, where Perplexity repeats the whole answer so far in it.
    message: _Message | None = None


class _Reply(Envelope):
    id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    timings: _LlamaCppTimings | None = None


class _Chunk(_Reply, gc=False):
    choices: list[_Choice] | None = None


class _Body(_Reply):
    choices: list[_WholeChoice] | None = None


_decode_chunk: Final = decoder(_Chunk)
_decode_body: Final = decoder(_Body)


def read_event(payload: bytes, facts: Facts) -> list[Piece]:
    chunk = _decode_chunk(payload)
    if (
        chunk.model != facts.model
        or chunk.usage
        or chunk.error
        or chunk.x_groq
        or chunk.timings
        or chunk.id != facts.response_id
        or chunk.service_tier != facts.service_tier
    ):
        _note(chunk, facts)
    pieces: list[Piece] = []
    for choice in chunk.choices or ():
        _read_choice(choice, choice.delta, facts, pieces)
    return pieces


def read_body(payload: bytes, facts: Facts) -> list[Piece]:
    body = _decode_body(payload)
    _note(body, facts)
    pieces: list[Piece] = []
    for choice in body.choices or ():
        _read_choice(choice, choice.message, facts, pieces)
    return pieces


def _read_choice(choice: _Choice, message: _Message | None, facts: Facts, pieces: list[Piece]) -> None:
    index = choice.index
    if choice.finish_reason:
        facts.note_finish(index, choice.finish_reason)
        if choice.finish_reason == "error":  # from Mistral and OpenRouter, it may be the only sign
            facts.fail(None)
    if message is None:
        pieces += texts(index, (TEXT, choice.text))
        return
    if message.reasoning_content or message.reasoning or message.reasoning_details:
        pieces += _reasoning(index, message, facts)
    if content := message.content:
        if isinstance(content, str):
            pieces.append((TEXT, index, content))
        else:
            pieces += _parts(index, content)
    if message.refusal or message.audio or message.tool_calls or message.function_call:
        pieces += _other_answers(index, message)


def _reasoning(index: int, message: _Message, facts: Facts) -> list[Piece]:
    details = message.reasoning_details or ()
    for detail in details:
        withheld = detail.type in ("reasoning.summary", "reasoning.encrypted")
        if withheld or (detail.format or "").startswith(_SUMMARY_FORMATS):
            facts.reasoning_is_summary = True
    # The three fields repeat each other where more than one is set.
    text = message.reasoning_content or message.reasoning
    text = text or "".join(detail.text or detail.summary or "" for detail in details)
    if text:
        return [(REASONING, index, text)]
    encrypted = any(detail.type == "reasoning.encrypted" for detail in details)
    return [(HIDDEN_REASONING, index, "")] if encrypted else []


def _parts(index: int, parts: list[_Part]) -> list[Piece]:
    pieces = []
    for part in parts:
        thinking = part.thinking
        if isinstance(thinking, list):
            thinking = "".join(item.text or "" for item in thinking)
        pieces += texts(index, (REASONING, thinking), (TEXT, part.text))
    return pieces


def _other_answers(index: int, message: _Message) -> list[Piece]:
    audio = message.audio or _Audio()
    pieces = texts(index, (OTHER_ANSWER, message.refusal), (OTHER_ANSWER, audio.transcript))
    if len(audio.data) > len("null"):
        pieces.append((MEDIA, index, ""))
    functions = [call.function or call.custom for call in message.tool_calls or ()]
    for function in filter(None, (*functions, message.function_call)):
        pieces += tool_call(index, function.name, function.arguments or function.input)
    return pieces


def _note(reply: _Reply, facts: Facts) -> None:
    facts.identify(reply.model, reply.id, reply.service_tier)
    facts.note_error(reply.error)
    if reply.timings:
        _note_timings(reply.timings, facts)
    groq = reply.x_groq or _Groq()
    facts.note_error(groq.error)
    if usage := reply.usage or groq.usage:
        _note_usage(usage, facts)


def _note_timings(timings: _LlamaCppTimings, facts: Facts) -> None:
    facts.note_counts(cache_read=timings.cache_n)
    unreported = facts.counts_are_inferred or "output" not in facts.counts
    if unreported and timings.prompt_n is not None and timings.predicted_n:
        facts.counts_are_inferred = True
        facts.note_counts(input=(timings.cache_n or 0) + timings.prompt_n, output=timings.predicted_n)
        if facts.finish_reasons:
            del facts.counts["output"]  # there are several choices, and these timings are of one


def _note_usage(usage: _Usage, facts: Facts) -> None:
    facts.counts_are_inferred = False
    inputs = usage.prompt_tokens_details or _InputDetails()
    reasoning = (usage.completion_tokens_details or _OutputDetails()).reasoning_tokens
    facts.service_tier = usage.service_tier or facts.service_tier
    facts.note_counts(
        input=usage.prompt_tokens,
        cache_read=first_given(
            inputs.cached_tokens,
            usage.cached_tokens,
            usage.prompt_cache_hit_tokens,
            usage.cache_read_input_tokens,
        ),
        cache_write=first_given(inputs.cache_write_tokens, usage.cache_creation_input_tokens),
        output=usage.completion_tokens,
        reasoning=reasoning,
    )
    if reasoning:
        # xAI leaves reasoning out of the completion count, and only the total shows it.
        counted = (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
        facts.reasoning_outside_output = usage.total_tokens == counted + reasoning
