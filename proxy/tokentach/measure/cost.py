"""What a request cost: as its reply states it, or else at the prices that the user configured."""

from collections.abc import Mapping
from typing import Final

from msgspec.structs import replace

from tokentach.config.schema import Price, TokenPrices
from tokentach.record import Record
from tokentach.wire.billing import Bill, Billed

_MILLION: Final = 1e6
_ONE_HOUR_WRITE_FACTOR: Final = 2  # of the input price
# Providers charge other prices for these, so without a multiplier the cost is unknown.
_REPRICED_TIERS: Final = ("flex", "priority", "batch", "fast", "optimized")


def fill_cost(record: Record, bill: Bill | None, prices: Mapping[str, Price]) -> None:
    """`bill` is the Meter's, after `fill`. A figure stays None if a count or price behind it is unknown."""
    if bill is not None:
        record.cost = _cost(record, bill, prices)
        record.cache_miss_price = _cache_miss_price(record, prices)


def _cost(record: Record, bill: Bill, prices: Mapping[str, Price]) -> float | None:
    if bill.stated_cost is not None:
        return round(bill.stated_cost, 12)
    if not prices or bill.parts is None or bill.has_unknown_fee:
        return None
    other_models = {part.model for part in bill.parts if part.by_other_model}
    main = prices.get(record.request_model or "")
    if record.response_model not in other_models:
        main = _price_of(record, prices)
    # Searches and media are counted for the whole call, and go with the part that answered.
    total = 0.0
    for index, part in enumerate(reversed(bill.parts)):
        price = prices.get(part.model or "") or (None if part.by_other_model else main)
        amount = None if price is None else _cost_of_part(record, part, Bill() if index else bill, price)
        if amount is None:
            return None
        total += amount
    return round(total, 12)


def _cache_miss_price(record: Record, prices: Mapping[str, Price]) -> float | None:
    """How much more one token of this prompt cost because it was not read from the cache."""
    price = _price_of(record, prices)
    if price is None or (factor := _multiplier(record, price)) is None:
        return None
    rates = _rates(price, record.input_tokens or 0)
    if rates.cache_read is None:
        return None
    paid = _or(rates.cache_write, rates.input) if record.cache_write_input_tokens else rates.input
    return round((paid - rates.cache_read) * factor / _MILLION, 15)


def _price_of(record: Record, prices: Mapping[str, Price]) -> Price | None:
    return prices.get(record.request_model or "") or prices.get(record.response_model or "")


def _cost_of_part(record: Record, part: Billed, extras: Bill, price: Price) -> float | None:
    factor, rates = _multiplier(record, price), _rates(price, part.input)
    if factor is None or (extras.audio_input and part.cache_read and extras.audio_cache_read is None):
        return None
    cached_audio = extras.audio_cache_read or 0
    fresh_audio = extras.audio_input - cached_audio
    long_writes = min(part.cache_write_1h, part.cache_write)
    lines = (
        (part.input - part.cache_read - part.cache_write - fresh_audio, rates.input),
        (part.cache_read - cached_audio, _or(rates.cache_read, rates.input)),
        (part.cache_write - long_writes, _or(rates.cache_write, rates.input)),
        (long_writes, _or(rates.cache_write_1h, rates.input * _ONE_HOUR_WRITE_FACTOR)),
        (part.output - extras.audio_output - extras.image_output, rates.output),
        (fresh_audio, rates.audio_input),
        (cached_audio, rates.audio_cache_read),
        (extras.audio_output, rates.audio_output),
        (extras.image_output, rates.image_output),
    )
    if any(count > 0 and rate is None for count, rate in (*lines, (extras.web_searches, price.web_search))):
        return None
    tokens = sum(max(count, 0) * (rate or 0) for count, rate in lines) * factor / _MILLION
    return tokens + extras.web_searches * (price.web_search or 0)


def _rates(price: Price, prompt_tokens: int) -> TokenPrices:
    above = price.above
    if above is None or prompt_tokens <= above.tokens:
        return price
    # Providers set the cache's prices as shares of the input price, so those left out rise with it.
    left_out = {
        name: usual * above.input / price.input
        for name in ("cache_read", "cache_write", "cache_write_1h")
        if getattr(above, name) is None and (usual := getattr(price, name)) is not None and price.input
    }
    return replace(above, **left_out)


def _multiplier(record: Record, price: Price) -> float | None:
    factor = 1.0
    for name in filter(None, {record.service_tier, record.speed_mode}):
        usual_name = name.lower().removeprefix("on_demand_")  # Vertex says ON_DEMAND_FLEX
        given = price.multipliers.get(name, price.multipliers.get(usual_name))
        if given is None and usual_name in _REPRICED_TIERS:
            return None
        factor *= _or(given, 1)
    return factor


def _or(value: float | None, default: float) -> float:
    return default if value is None else value
