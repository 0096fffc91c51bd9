"""The share left of each rate limit that a reply's headers report."""

from collections.abc import Mapping
from math import inf
from typing import Final


def _suffixed(*suffixes: str) -> list[tuple[str, str]]:
    return [(suffix.replace("-", "_"), f"x-ratelimit-{{}}-{suffix}") for suffix in suffixes]


def _anthropic(*limits: str) -> list[tuple[str, str]]:
    return [(limit.replace("-", "_"), f"anthropic-ratelimit-{limit}-{{}}") for limit in limits]


# Our name for a limit, and its headers with `{}` for `remaining` or `limit`. A row holds for every route,
# since gateways pass these headers on.
_LIMITS: Final = (
    # OpenAI, Azure, Groq and xAI. Together has `tokens` too.
    *_suffixed("requests", "tokens", "input-images", "project-requests", "project-tokens"),
    # Together
    ("requests", "x-ratelimit-{}"),
    # Cerebras. Mistral has `tokens-minute` too.
    *_suffixed(
        "requests-minute", "requests-hour", "requests-day", "tokens-minute", "tokens-hour", "tokens-day"
    ),
    # Mistral
    ("requests_minute", "x-ratelimit-{}-req-minute"),
    ("requests_minute", "x-ratelimit-{}-req-60-second"),
    ("requests_10_second", "x-ratelimit-{}-req-10-second"),
    *_suffixed("tokens-5-minute", "tokens-month"),
    # Anthropic, with its priority tier and fast mode
    *_anthropic("requests", "tokens", "input-tokens", "output-tokens"),
    ("priority_input_tokens", "anthropic-priority-input-tokens-{}"),
    ("priority_output_tokens", "anthropic-priority-output-tokens-{}"),
    ("fast_input_tokens", "anthropic-fast-input-tokens-{}"),
    ("fast_output_tokens", "anthropic-fast-output-tokens-{}"),
)
# Fireworks and Nebius raise their limits with use and serve requests beyond them, so nothing runs out.
_SIGNS_OF_SOFT_LIMITS: Final = ("x-ratelimit-over-limit", "x-ratelimit-limit-tokens-prompt")
_BY_REMAINING_HEADER: Final = {
    form.format("remaining"): (name, form.format("limit")) for name, form in _LIMITS
}


def remaining_shares(headers: Mapping[str, str]) -> dict[str, float] | None:
    """Names are looked up in lower case. Where two rows give the same limit, the tighter one counts."""
    if any(map(headers.__contains__, _SIGNS_OF_SOFT_LIMITS)):
        return None
    shares: dict[str, float] = {}
    for remaining in filter(headers.__contains__, _BY_REMAINING_HEADER):
        name, limit = _BY_REMAINING_HEADER[remaining]
        share = share_left(headers[remaining], headers.get(limit, ""))
        if share is not None:
            shares[name] = min(share, shares.get(name, 1))
    return shares or None


def share_left(remaining: str | float, limit: str | float) -> float | None:
    """None where the values make no sense: Azure sends -1 or no limit, and routers send 199 left of 100."""
    try:
        left, whole = float(remaining), float(limit)
    except ValueError:
        return None
    return abs(left) / whole if 0 <= left <= whole and 0 < whole < inf else None
