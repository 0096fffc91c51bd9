"""The `usage` of OpenAI's APIs, which they and their imitators name and add up in different ways."""

from typing import Final

from msgspec import Struct

from tokentach.wire.billing import Bill, Billed, CacheLifetimes, Charges, note_charges, one_hour_writes
from tokentach.wire.counts import Count, first_given
from tokentach.wire.facts import LAST_CHOICE, Facts

# A total may exceed its parts by a stop sequence that was cut from the answer, which is a few tokens long.
_MAX_STOP_SEQUENCE_TOKENS: Final = 16


class _CachedDetails(Struct):
    audio_tokens: Count = None


class _InputDetails(Struct):
    cached_tokens: Count = None
    cached_read_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_write_tokens: Count = None
    cached_write_tokens: Count = None
    cache_creation_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: CacheLifetimes | None = None
    cache_creation_token_details: CacheLifetimes | None = None  # LiteLLM
    audio_tokens: Count = None
    cached_tokens_details: _CachedDetails | None = None
    orchestration_input_tokens: Count = None  # Sakana
    orchestration_input_cached_tokens: Count = None


class _OutputDetails(Struct):
    reasoning_tokens: Count = None
    rejected_prediction_tokens: Count = None
    audio_tokens: Count = None
    image_tokens: Count = None
    orchestration_output_tokens: Count = None


class Usage(Charges):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    prompt_tokens_details: _InputDetails | None = None
    completion_tokens_details: _OutputDetails | None = None
    input_tokens: Count = None  # the Responses and Realtime APIs
    output_tokens: Count = None
    input_tokens_details: _InputDetails | None = None
    output_tokens_details: _OutputDetails | None = None
    input_token_details: _InputDetails | None = None
    output_token_details: _OutputDetails | None = None
    queue_time: float | None = None  # Groq, as is the next
    prompt_time: float | None = None
    cached_tokens: Count = None  # Together
    reasoning_tokens: Count = None
    prompt_cache_hit_tokens: Count = None  # DeepSeek
    cache_read_input_tokens: Count = None  # Databricks and others that front Claude
    cache_creation_input_tokens: Count = None
    citation_tokens: Count = None  # Perplexity
    num_cached_tokens: Count = None  # Mistral, as are the rest
    prompt_token_details: _InputDetails | None = None
    prompt_audio_seconds: float | None = None
    service_tier: str | None = None


_NO_INPUT_DETAILS: Final = _InputDetails()
_NO_OUTPUT_DETAILS: Final = _OutputDetails()


def note_usage(usage: Usage, facts: Facts) -> None:
    inputs = (
        usage.prompt_tokens_details
        or usage.prompt_token_details
        or usage.input_tokens_details
        or usage.input_token_details
        or _NO_INPUT_DETAILS
    )
    outputs = (
        usage.completion_tokens_details
        or usage.output_tokens_details
        or usage.output_token_details
        or _NO_OUTPUT_DETAILS
    )
    prompt = usage.prompt_tokens or first_given(usage.prompt_tokens, usage.input_tokens)
    completion = usage.completion_tokens or first_given(usage.completion_tokens, usage.output_tokens)
    reasoning = usage.reasoning_tokens or outputs.reasoning_tokens
    if reasoning is None:
        reasoning = usage.reasoning_tokens
    cache_read = first_given(
        inputs.cached_tokens,
        inputs.cached_read_tokens,
        inputs.cache_read_input_tokens,
        usage.cached_tokens,
        usage.num_cached_tokens,
        usage.prompt_cache_hit_tokens,
        usage.cache_read_input_tokens,
    )
    cache_write = first_given(
        inputs.cache_write_tokens,
        inputs.cached_write_tokens,
        inputs.cache_creation_tokens,
        inputs.cache_creation_input_tokens,
        usage.cache_creation_input_tokens,
    )

    surplus = (usage.total_tokens or 0) - (prompt or 0) - (completion or 0)
    orchestration = _orchestration(inputs, outputs, surplus)
    if orchestration:
        surplus -= orchestration.input + orchestration.output
    if reasoning:
        # xAI leaves reasoning out of the completion count, and only the total shows it. That reasoning
        # exceeds the completion proves nothing: Together and OpenRouter count the two differently.
        facts.reasoning_outside_output = surplus == reasoning
    elif reasoning is None and prompt and surplus > 0:
        other_causes = inputs.audio_tokens or usage.citation_tokens or usage.prompt_audio_seconds is not None
        cache = (cache_read or 0, cache_write or 0)
        is_gemini = "gemini" in (facts.model or "").lower()
        if is_gemini or not (
            other_causes or surplus in (*cache, sum(cache)) or surplus <= _MAX_STOP_SEQUENCE_TOKENS
        ):
            # Gemini's compatible endpoint reports its thinking nowhere else, also from behind a gateway.
            reasoning = surplus
            facts.reasoning_outside_output, facts.reasoning_is_inferred = True, not is_gemini
    elif completion and usage.total_tokens and not surplus:
        facts.reasoning_outside_output = False  # whatever an earlier usage of this stream showed
    facts.note_counts(
        input=prompt, cache_read=cache_read, cache_write=cache_write, output=completion, reasoning=reasoning
    )
    # Gateways that front Claude may copy its input count, which leaves the cache out.
    cached = facts.counts.get("cache_read", 0) + facts.counts.get("cache_write", 0)
    facts.cache_outside_input = cached > facts.counts.get("input", cached)
    facts.unsent_output = int(outputs.rejected_prediction_tokens or facts.unsent_output)
    _note_bill(usage, inputs, outputs, facts.bill)
    if orchestration:
        facts.bill.parts = [orchestration, facts.billed_as_counted(facts.total_output or 0)]
    if prompt or completion:
        facts.counts_are_inferred = False
    if usage.service_tier:
        facts.service_tier = usage.service_tier
    if usage.queue_time is not None or usage.prompt_time is not None:
        facts.note_timings(queue_s=usage.queue_time, prefill_s=usage.prompt_time)


def _orchestration(inputs: _InputDetails, outputs: _OutputDetails, surplus: float) -> Billed | None:
    """The work of the models behind an orchestrator, if the total shows it to be outside the plain counts."""
    input, output = int(inputs.orchestration_input_tokens or 0), int(outputs.orchestration_output_tokens or 0)
    cached = int(inputs.orchestration_input_cached_tokens or 0)
    if surplus == input + cached + output:  # the cached tokens are counted beside the input, not in it
        input += cached
    return Billed(input, output, cached) if 0 < input + output <= surplus else None


def _note_bill(usage: Usage, inputs: _InputDetails, outputs: _OutputDetails, bill: Bill) -> None:
    note_charges(usage, bill)
    lifetimes = inputs.cache_creation or inputs.cache_creation_token_details
    bill.cache_write_1h = one_hour_writes(lifetimes) or bill.cache_write_1h
    cached_audio = inputs.cached_tokens_details.audio_tokens or 0 if inputs.cached_tokens_details else None
    bill.note_media(inputs.audio_tokens, cached_audio, outputs.audio_tokens, outputs.image_tokens)
    bill.has_uncounted_audio |= bool(usage.prompt_audio_seconds)


def note_choice_usage(choice: int, usage: Usage, facts: Facts) -> None:
    """Moonshot puts a usage in each finished choice, which counts that choice's output alone."""
    note_usage(usage, facts)
    outputs = facts.output_by_choice
    outputs[min(choice, LAST_CHOICE)] = int(usage.completion_tokens or 0)
    facts.note_counts(output=sum(outputs.values()) or None)
