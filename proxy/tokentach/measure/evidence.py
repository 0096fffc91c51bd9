"""What the judge needs to know of a request, beyond its record."""

from enum import Enum, auto
from math import inf
from typing import Final, NamedTuple

from tokentach.measure.meter import Meter
from tokentach.measure.speed import timed_tokens
from tokentach.measure.token_estimate import BYTES_PER_TOKEN
from tokentach.record import Record
from tokentach.wire.facts import Facts
from tokentach.wire.pieces import (
    ENCRYPTED_REASONING,
    HIDDEN_REASONING,
    REASONING,
    SERVER_TOOL,
    TOOL_ARGUMENTS,
    TOOL_NAME,
)

_WRAPPER_TOKENS: Final = 32  # counted by the provider and carried by no event, as around a tool call
_AT_ONCE_S: Final = 0.05
_SPARE_TOKENS: Final = 4  # so that one ordinary gap in a reply of a few tokens proves nothing
# Providers hold tool arguments back until they parse, so a call that has begun may pause too.
_PAUSES_AFTER: Final = (HIDDEN_REASONING, ENCRYPTED_REASONING, SERVER_TOOL, TOOL_NAME, TOOL_ARGUMENTS)


class Silence(Enum):
    BEFORE_CONTENT = auto()
    BETWEEN_CONTENT = auto()
    PAUSE = auto()  # the provider is running a tool, composing a call, or reasoning out of sight


class Progress(NamedTuple):
    """Where a request stands, in flight or at its end."""

    stream: bool  # it asked for one
    silence: Silence | None  # None if the provider owes nothing, or if we cannot tell
    silent_since_s: float = 0
    uncached_prompt_tokens: int = 0  # by the usage, or else all of the prompt's estimate
    says_reasoning: bool = False


class Delivery(NamedTuple):
    """How the output of a finished request arrived."""

    hidden_tokens: int | None = 0  # generated out of sight; None where no usage tells
    longest_pause_s: float = 0
    speed_range: tuple[float, float] = (inf, inf)  # what the timing proves where there is no `output_tps`
    fastest_with_calls: float = inf  # over the gaps before tool calls too, which `output_tps` leaves out
    has_media: bool = False


def progress_of(meter: Meter) -> Progress:
    content, facts = meter.content, meter.reply.facts if meter.reply else Facts()
    if prompt_tokens := facts.total_input:
        prompt_tokens = max(prompt_tokens - facts.counts.get("cache_read", 0), 0)
    else:
        prompt_tokens = meter.prompt.tokens if meter.prompt else meter.request.size // BYTES_PER_TOKEN
    shows_reasoning = content.has_hidden_reasoning or (
        facts.reasoning_is_summary and content.with_reasoning is not None
    )
    return Progress(
        stream=bool(meter.request.stream or (content.events and meter.reply and meter.reply.stream)),
        silence=_silence(meter, facts),
        silent_since_s=content.last_at,
        uncached_prompt_tokens=prompt_tokens,
        says_reasoning=meter.request.says_reasoning or shows_reasoning,
    )


def _silence(meter: Meter, facts: Facts) -> Silence | None:
    """An error status is an answer, and so may be bytes that we could not read."""
    content, reply = meter.content, meter.reply
    if content.ends_unreadable or (reply and not reply.successful):
        return None
    # On a WebSocket a caller gives up by cancelling, and the provider's terminal event only confirms that.
    if not content.events:
        return None if facts.failed or (facts.ended and not facts.cancelled) else Silence.BEFORE_CONTENT
    if not (reply and reply.stream) or (meter.answer_is_whole and not (facts.failed or facts.cancelled)):
        return None
    in_summary = content.last_kind is REASONING and facts.reasoning_is_summary
    return Silence.PAUSE if in_summary or content.last_kind in _PAUSES_AFTER else Silence.BETWEEN_CONTENT


def delivery_of(meter: Meter, record: Record) -> Delivery:
    """`meter` has filled the record."""
    if meter.reply is None or not meter.reply.successful:
        return Delivery()
    gap = meter.content.longest_gap
    return Delivery(
        hidden_tokens=_hidden_tokens(meter, meter.reply.facts, record),
        longest_pause_s=gap if round(gap, 6) > (record.longest_stall_s or 0) else 0,
        speed_range=_speed_range(meter, meter.reply.facts, record),
        fastest_with_calls=_fastest_with_calls(meter, meter.reply.facts, record),
        has_media=meter.content.has_media,
    )


def _hidden_tokens(meter: Meter, facts: Facts, record: Record) -> int | None:
    content, reported = meter.content, facts.counts.get("reasoning")
    if record.reasoning == "full":
        return 0
    if reported or (reported == 0 and record.reasoning == "none"):
        return reported
    if not facts.total_output or record.outcome != "ok":
        return None
    # The usage does not count reasoning apart, so it is whatever the answer's text does not account for.
    if record.reasoning in ("hidden", "summary"):
        return max(facts.total_output - content.answer_text.tokens, 0)
    most_in_text = max(content.answer_text.utf8_bytes // 2, content.events) + _WRAPPER_TOKENS
    return 0 if content.has_media else max(facts.total_output - most_in_text, 0)


def _speed_range(meter: Meter, facts: Facts, record: Record) -> tuple[float, float]:
    """At the fastest, every token was made between the first arrival and the last."""
    if record.speed_skipped not in ("burst", "unreadable", "proxy_lag"):
        return (inf, inf) if record.speed_skipped == "no_content" else (0, inf)
    counted = meter.counted(facts)
    windows = counted.timing.windows.values()
    seconds = sum(window.seconds for window in windows)
    fastest = _fastest(counted.trusted_tokens or record.output_tokens, seconds, record)
    if record.speed_skipped != "burst":
        return 0, fastest
    return (inf, inf) if seconds < _AT_ONCE_S else (timed_tokens(counted) / seconds, fastest)


def _fastest_with_calls(meter: Meter, facts: Facts, record: Record) -> float:
    if not meter.content.answer.tool_calls or record.speed_skipped == "slow_client":
        return inf
    timing, tokens = meter.counted(facts).timing, record.output_tokens
    if tokens and record.output_estimated:
        tokens += timing.tool_calls * _WRAPPER_TOKENS
    seconds = sum(window.seconds for window in timing.windows.values()) + timing.seconds_before_calls
    return _fastest(tokens, seconds, record)


def _fastest(tokens: int | None, seconds: float, record: Record) -> float:
    shortest = seconds - (record.lag_s or 0)
    return (tokens + _SPARE_TOKENS) / shortest if tokens and shortest > 0 else inf
