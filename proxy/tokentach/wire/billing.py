"""What a reply says about its bill, apart from the plain counts of its usage."""

from dataclasses import dataclass
from typing import Annotated, Final, NamedTuple

from msgspec import Meta, Struct

from tokentach.wire.counts import Count

_TICKS_PER_DOLLAR: Final = 1e10
_Dollars = Annotated[float, Meta(ge=0, le=1e6)]


class Billed(NamedTuple):
    """Tokens that are charged at one model's prices."""

    input: int  # cache reads and writes included
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # a part of `cache_write`
    model: str | None = None
    by_other_model: bool = False  # an advisor or a fallback, to which the request's prices do not apply


@dataclass(slots=True)
class Bill:
    stated_cost: float | None = None
    parts: list[Billed] | None = None  # set where the provider charges for other counts than its usage
    web_searches: int = 0
    cache_write_1h: int = 0
    # Parts of the usage's counts that have prices of their own
    audio_input: int = 0
    audio_cache_read: int | None = None  # a part of `audio_input`; None if the usage does not say
    audio_output: int = 0
    image_output: int = 0
    has_uncounted_audio: bool = False  # the prompt's audio is billed by its length
    has_unknown_fee: bool = False  # for a tool of the provider's that no price covers

    def note_media(
        self, audio_input: Count, audio_cache_read: Count, audio_output: Count, image_output: Count
    ) -> None:
        self.audio_input = int(audio_input or self.audio_input)
        self.audio_output = int(audio_output or self.audio_output)
        self.image_output = int(image_output or self.image_output)
        if audio_cache_read is not None:
            self.audio_cache_read = int(audio_cache_read or self.audio_cache_read or 0)


class CacheLifetimes(Struct):
    ephemeral_1h_input_tokens: Count = None


class _CostByKind(Struct):
    total_cost: _Dollars | None = None


class _CostDetails(Struct):
    upstream_inference_cost: _Dollars | None = None


class _ServerTools(Struct):
    web_search_requests: Count = None


class Charges(Struct):
    """Fields of a usage that gateways carry from one format into another."""

    cost: _Dollars | _CostByKind | None = None  # OpenRouter's number, or Perplexity's object
    is_byok: bool | None = None
    cost_details: _CostDetails | None = None
    cost_in_usd_ticks: Annotated[float, Meta(ge=0, le=1e16)] | None = None  # xAI
    server_tool_use: _ServerTools | None = None
    cache_creation: CacheLifetimes | None = None


def note_charges(usage: Charges, bill: Bill) -> None:
    """As with counts, a later usage that leaves a value out, or has zero for it, does not replace it."""
    if (cost := _stated_cost(usage)) is not None:
        bill.stated_cost = cost or bill.stated_cost or 0.0
    if usage.server_tool_use:
        bill.web_searches = int(usage.server_tool_use.web_search_requests or bill.web_searches)
    bill.cache_write_1h = one_hour_writes(usage.cache_creation) or bill.cache_write_1h


def one_hour_writes(lifetimes: CacheLifetimes | None) -> int:
    return int(lifetimes.ephemeral_1h_input_tokens or 0) if lifetimes else 0


def _stated_cost(usage: Charges) -> float | None:
    cost = usage.cost.total_cost if isinstance(usage.cost, _CostByKind) else usage.cost
    if cost is None:
        return None if usage.cost_in_usd_ticks is None else usage.cost_in_usd_ticks / _TICKS_PER_DOLLAR
    if not usage.is_byok:
        return cost
    # With the caller's own key, `cost` is only OpenRouter's fee, and the provider bills the rest.
    upstream = (usage.cost_details or _CostDetails()).upstream_inference_cost
    return None if upstream is None else cost + upstream
