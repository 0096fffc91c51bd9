"""Gemini and Vertex. Each event of a stream has the shape of a whole reply."""

from typing import Final

from msgspec import Raw, Struct

from tokentach.wire.counts import Count
from tokentach.wire.decoding import compact, decoder
from tokentach.wire.facts import ChoiceIndex, Envelope, Facts, Present
from tokentach.wire.hashes import call_without_id
from tokentach.wire.pieces import MEDIA, REASONING, SERVER_TOOL, TEXT, Piece, tool_call

_Enum = str | int | None  # a number when the caller asked for `enum-encoding=int`
_AUDIO: Final = ("AUDIO", 4)
_IMAGE: Final = ("IMAGE", 2)


class _PartialArgument(Struct, rename="camel"):
    string_value: str | None = None


class FunctionCall(Struct, rename="camel"):
    name: str | None = None
    args: Raw = Raw()
    partial_args: list[_PartialArgument] | None = None


class _Code(Struct):
    code: str | None = None


class Part(Struct, rename="camel"):
    text: str | None = None
    thought: bool = False
    thought_signature: str | None = None
    function_call: FunctionCall | None = None
    executable_code: _Code | None = None
    code_execution_result: Present | None = None
    tool_response: Present | None = None
    inline_data: Present | None = None


class _Content(Struct):
    parts: list[Part] | None = None


class _Grounding(Struct, rename="camel"):
    web_search_queries: list[str] | None = None


class _Candidate(Struct, rename="camel"):
    index: ChoiceIndex = 0
    content: _Content | None = None
    finish_reason: _Enum = None
    grounding_metadata: _Grounding | None = None


class _ByModality(Struct, rename="camel"):
    modality: _Enum = None
    token_count: Count = None


class Usage(Struct, rename="camel"):
    prompt_token_count: Count = None
    tool_use_prompt_token_count: Count = None
    cached_content_token_count: Count = None
    candidates_token_count: Count = None
    response_token_count: Count = None  # its name in Gemini Live
    thoughts_token_count: Count = None
    prompt_tokens_details: list[_ByModality] | None = None
    cache_tokens_details: list[_ByModality] | None = None
    candidates_tokens_details: list[_ByModality] | None = None
    response_tokens_details: list[_ByModality] | None = None
    service_tier: _Enum = None
    traffic_type: _Enum = None


class _Feedback(Struct, rename="camel"):
    block_reason: _Enum = None


class _Reply(Envelope, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: Usage | None = None
    prompt_feedback: _Feedback | None = None
    model_version: str | None = None
    response_id: str | None = None
    response: "_Reply | None" = None  # the Code Assist endpoint wraps each reply in this


_decode: Final = decoder(_Reply)


def read(payload: bytes, facts: Facts) -> list[Piece]:
    reply = _decode(payload)
    if reply.response:
        facts.note_error(reply.error)
        reply = reply.response
    facts.identify(reply.model_version, reply.response_id)
    if reply.error:
        facts.note_error(reply.error)
    note_usage(reply.usage_metadata or Usage(), facts)
    if reply.prompt_feedback:
        facts.note_finish(0, reply.prompt_feedback.block_reason)
    pieces = []
    for candidate in reply.candidates or ():
        facts.has_result = True
        if candidate.finish_reason:
            facts.note_finish(candidate.index, candidate.finish_reason)
        if candidate.grounding_metadata:
            _note_searches(candidate.grounding_metadata, facts)
        for part in (candidate.content or _Content()).parts or ():
            pieces += read_part(candidate.index, part)
            facts.issued_id = part.thought_signature or facts.issued_id
            if (call := part.function_call) and call.name:
                facts.note_tool_call(None)
                facts.call_without_id = call_without_id(call.name, call.args)
    return pieces


def _note_searches(grounding: _Grounding, facts: Facts) -> None:
    """Google bills each distinct query, but before Gemini 3 one search for the whole prompt."""
    queries = len(set(filter(None, grounding.web_search_queries or ())))
    by_prompt = (facts.model or "").removeprefix("models/").startswith(("gemini-1.", "gemini-2."))
    facts.bill.web_searches = max(facts.bill.web_searches, min(queries, 1) if by_prompt else queries)


def note_usage(usage: Usage, facts: Facts) -> None:
    if tier := usage.service_tier or usage.traffic_type:
        facts.service_tier = str(tier)
    facts.reasoning_is_summary = facts.reasoning_outside_output = True
    facts.note_counts(
        input=usage.prompt_token_count,
        tool_input=usage.tool_use_prompt_token_count,
        cache_read=usage.cached_content_token_count,
        output=usage.response_token_count or usage.candidates_token_count,
        reasoning=usage.thoughts_token_count,
    )
    outputs = usage.response_tokens_details or usage.candidates_tokens_details
    if usage.cache_tokens_details or _has_media(usage.prompt_tokens_details) or _has_media(outputs):
        facts.bill.note_media(
            _tokens_of(_AUDIO, usage.prompt_tokens_details),
            _tokens_of(_AUDIO, usage.cache_tokens_details),
            _tokens_of(_AUDIO, outputs),
            _tokens_of(_IMAGE, outputs),
        )


def _has_media(counts: list[_ByModality] | None) -> bool:
    return counts is not None and (len(counts) != 1 or counts[0].modality != "TEXT")


def _tokens_of(modality: tuple[str, int], counts: list[_ByModality] | None) -> Count:
    if not counts:
        return None
    total = 0.0
    for each in counts:
        if each.modality in modality:
            total += each.token_count or 0
    return total


def read_part(index: int, part: Part) -> list[Piece]:
    if call := part.function_call:
        partial = "".join(argument.string_value or "" for argument in call.partial_args or ())
        return tool_call(index, call.name, compact(call.args) + partial)
    if part.executable_code:
        return tool_call(index, None, part.executable_code.code)
    if part.code_execution_result or part.tool_response:
        return [(SERVER_TOOL, index, "")]
    if part.inline_data:
        return [(MEDIA, index, "")]
    return [(REASONING if part.thought else TEXT, index, part.text)] if part.text else []
