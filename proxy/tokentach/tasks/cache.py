"""Compares a call with its conversation's previous one: what broke the prompt cache, and what was missed."""

from typing import Final

from tokentach.record import Fingerprint
from tokentach.tasks.call import Call
from tokentach.tasks.conversation import Answered
from tokentach.tasks.task import CacheBreak, Step

# Caches hold whole blocks, of up to 128 tokens, and not the few tokens that close a prompt. Where nothing
# changed, less than two blocks is therefore no miss.
_BLOCK_TOKENS: Final = 128
_SMALLEST_BLOCK_TOKENS: Final = 16
_SMALLEST_CACHED_PROMPT: Final = 1_024  # most providers silently cache nothing shorter

_DIAGNOSES: Final[dict[str | None, CacheBreak]] = {
    "model_changed": "model",
    "tools_changed": "tools",
    "system_changed": "system",
    "messages_changed": "history",
    "context_compacted": "history",
    "input_changed": "history",
}


def compare(step: Step, call: Call, sent: Fingerprint, tokens: int | None, last: Answered) -> None:
    """Fills in the step. A retry's break was named at the call that it repeats, but the miss is its own."""
    broken = _cache_break(call, sent, last)
    if call.cache_miss_reason and not (call.cache_miss_reason == "input_changed" and broken == "system"):
        broken = _DIAGNOSES.get(call.cache_miss_reason, broken)  # OpenAI's input includes the system prompt
    step.cache_break = None if step.retry else broken
    idle_s = step.start - last.end
    step.idle_s = idle_s if idle_s > 0 else 0.0
    if call.route != last.route:
        step.backend_changed = True
    elif call.backend and last.backend:
        step.backend_changed = call.backend != last.backend
    if call.outcome != "ok":
        return

    cached = call.cached_input_tokens
    if cached is None and last.reports_cache and call.dialect == "gemini":
        cached = 0  # Gemini leaves out every count that is zero
    missed = None
    if last.prompt_tokens and tokens:
        resent = last.prompt_tokens if last.prompt_tokens < tokens else tokens
        step.shared_tokens = cached if broken else resent
        if cached is not None:
            if not cached:
                least = _SMALLEST_CACHED_PROMPT
            elif broken:
                least = 1 if cached % _SMALLEST_BLOCK_TOKENS else _BLOCK_TOKENS
            else:
                least = 2 * _BLOCK_TOKENS
            missed = resent - cached if resent - cached >= least else 0
    if call.cache_missed_tokens is not None:
        missed = call.cache_missed_tokens
    step.missed_tokens = missed
    if missed:
        step.miss_cause = broken or ("unchanged" if sent.key == last.fingerprint.key else None)
    if missed is not None and call.cache_miss_price is not None:
        step.missed_cost = missed * call.cache_miss_price


def _cache_break(call: Call, sent: Fingerprint, last: Answered) -> CacheBreak | None:
    before = last.fingerprint
    if call.request_model != last.model:
        return "model"
    if sent.key != before.key:
        return None
    if sent.tools != last.tools and (sent.tools or not sent.stored):
        return "tools"
    if sent.system != last.system and (sent.system or not sent.stored):
        return "system"
    if sent.stored:
        return None
    if sent.preamble != last.preamble:
        return "system"
    if before.history in sent.earlier or before.history == sent.history:
        return None
    # The earlier history can end before any that we hold, when each parallel tool call is sent as a turn.
    out_of_sight = before.stored or sent.turns - before.turns > len(sent.earlier)
    return None if out_of_sight else "history"
