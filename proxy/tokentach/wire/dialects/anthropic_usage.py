"""The `usage` of Anthropic's Messages API, and which parts of it are billed."""

from typing import Final

from msgspec import Struct

from tokentach.wire.billing import Billed, Charges, note_charges, one_hour_writes
from tokentach.wire.counts import Count
from tokentach.wire.facts import Facts

# An attempt that is refused before any output is free, except in these categories.
_BILLED_REFUSALS: Final = ("bio", "frontier_llm", "reasoning_extraction")
_BY_OTHER_MODELS: Final = ("advisor_message", "fallback_message")


class Refusal(Struct):
    category: str | None = None


class _OutputDetails(Struct):
    thinking_tokens: Count = None


class _Counts(Charges):
    input_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    output_tokens: Count = None


class _Iteration(_Counts):
    type: str = "message"
    model: str | None = None

    @property
    def attempt(self) -> str | None:
        """Names the model's turn at answering, which can take several iterations."""
        return {"message": "", "fallback_message": f"to {self.model}"}.get(self.type)


class Usage(_Counts):
    iterations: list[_Iteration] | None = None
    speed: str | None = None
    output_tokens_details: _OutputDetails | None = None
    service_tier: str | None = None
    inference_geo: str | None = None


def note_input(usage: Usage, facts: Facts) -> None:
    facts.cache_outside_input = True
    facts.service_tier = usage.service_tier or facts.service_tier
    facts.speed_mode = usage.speed or facts.speed_mode
    if not facts.backend and usage.inference_geo != "not_available":
        facts.note_backend(usage.inference_geo)
    facts.note_counts(
        input=usage.input_tokens,
        cache_read=usage.cache_read_input_tokens,
        cache_write=usage.cache_creation_input_tokens,
    )
    note_charges(usage, facts.bill)


def note_usage(usage: Usage, stop_details: Refusal | None, facts: Facts) -> None:
    note_input(usage, facts)
    thinking = (usage.output_tokens_details or _OutputDetails()).thinking_tokens
    facts.note_counts(output=usage.output_tokens, reasoning=thinking)
    refusals = facts.refusal_categories
    if was_refused := facts.finish_reasons.get(0) == "refusal":
        refusals = [*refusals, (stop_details or Refusal()).category]
    if usage.iterations and any(each.input_tokens or each.output_tokens for each in usage.iterations):
        # The top-level counts leave out compaction, the advisor's turns and earlier attempts.
        free = _free_attempts(usage.iterations, refusals, last_was_refused=was_refused)
        facts.bill.parts = [_billed(each, facts) for each in usage.iterations if each.attempt not in free]
    elif was_refused and facts.total_output == 0 and refusals[-1] not in _BILLED_REFUSALS:
        facts.bill.parts = []


def _free_attempts(
    iterations: list[_Iteration], refusals: list[str | None], *, last_was_refused: bool
) -> set[str]:
    outputs: dict[str, float] = {}
    for each in iterations:
        if each.attempt is not None:
            outputs[each.attempt] = outputs.get(each.attempt, 0) + (each.output_tokens or 0)
    refused = list(outputs) if last_was_refused else list(outputs)[:-1]
    categories = dict(zip(refused, refusals, strict=False))
    return {each for each in refused if not outputs[each] and categories.get(each) not in _BILLED_REFUSALS}


def _billed(iteration: _Iteration, facts: Facts) -> Billed:
    reads = int(iteration.cache_read_input_tokens or 0)
    writes = int(iteration.cache_creation_input_tokens or 0)
    lifetimes = iteration.cache_creation
    return Billed(
        input=int(iteration.input_tokens or 0) + reads + writes,
        output=int(iteration.output_tokens or 0),
        cache_read=reads,
        cache_write=writes,
        cache_write_1h=one_hour_writes(lifetimes) if lifetimes else facts.bill.cache_write_1h,
        model=iteration.model,
        by_other_model=iteration.type in _BY_OTHER_MODELS,
    )
