"""The rules of Output TPS, for every dialect: what counts, whether its token count holds, and the rate."""

from typing import Final, NamedTuple

from tokentach.measure.content import Content
from tokentach.measure.content_timing import ContentTiming
from tokentach.measure.token_estimate import TokenEstimate
from tokentach.record import Reasoning
from tokentach.wire.facts import Facts

_MIN_WINDOW_TOKENS: Final = 4 - 1e-9
_EVENTS_TOLERANCE: Final = 2  # a count may include an end-of-text token or two that no event carried
# The usage counts a wrapper around each tool call that no event carries. Recordings show up to about 50.
_MAX_WRAPPER_TOKENS: Final = 60
_NEGLIGIBLE_SHARE: Final = 0.05
_ABOUT_ONE_TOKEN: Final = 1.3  # by an estimate, which is not made with the model's own tokenizer


def classify_reasoning(content: Content, facts: Facts) -> Reasoning:
    reported = facts.counts.get("reasoning")
    if shown_bytes := content.reasoning_text.utf8_bytes:
        # A token takes at least a byte, so less text than that cannot be the whole reasoning.
        return "summary" if facts.reasoning_is_summary or shown_bytes < (reported or 0) else "full"
    if reported:
        return "full" if _reasoning_is_inline(content, reported, facts.total_output or 0) else "hidden"
    is_hidden = facts.reasoning_is_signed or (content.has_hidden_reasoning and reported is None)
    return "hidden" if is_hidden else "none"


def _reasoning_is_inline(content: Content, reasoning_tokens: int, output_tokens: int) -> bool:
    """Whether the reasoning that the usage counts was written into the answer's own text."""
    if content.answer_text.utf8_bytes + content.textless_tokens < reasoning_tokens:
        return False
    # Without tags, one event for each output token shows it: the answer alone has too few tokens for that.
    one_event_a_token = abs(content.events - output_tokens) <= _EVENTS_TOLERANCE < reasoning_tokens / 2
    return content.answer_text.has_thinking_tags or one_event_a_token


class Counted(NamedTuple):
    """The content that the speed is taken over."""

    timing: ContentTiming
    texts: tuple[TokenEstimate, ...]
    trusted_tokens: int | None  # None when the text has to be counted instead
    empty_deltas_are_tokens: bool = False
    tokens_with_wrappers: int | None = None  # the count, where only tool calls keep it from being trusted


def select_counted(content: Content, facts: Facts) -> Counted:
    """Reasoning that is not streamed in full was generated out of sight, so only the answer can be timed."""
    tokens = facts.total_output and facts.total_output - facts.unsent_output
    timing = content.answer
    texts: tuple[TokenEstimate, ...] = (content.answer_text,)
    if classify_reasoning(content, facts) in ("none", "full"):
        timing, texts = content.with_reasoning or timing, (*texts, content.reasoning_text)
    else:
        reasoning_tokens = facts.counts.get("reasoning")
        tokens = tokens - reasoning_tokens if tokens and reasoning_tokens else None
    # A count that includes audio or image tokens says nothing about the text.
    if tokens is None or tokens <= 0 or content.has_media:
        return Counted(timing, texts, None)

    events = sum(window.events for window in timing.windows.values())
    if abs(tokens - events - timing.empty_deltas) <= _EVENTS_TOLERANCE < abs(tokens - events):
        return Counted(timing, texts, tokens, True)
    if abs(tokens - events) <= _EVENTS_TOLERANCE:
        return Counted(timing, texts, tokens)
    text_bytes = sum(text.utf8_bytes for text in texts)
    most_that_fit = max(text_bytes / 2 + 4 + content.textless_tokens, events + _EVENTS_TOLERANCE)
    wrappers = timing.tool_calls * _MAX_WRAPPER_TOKENS
    if facts.reasoning_count_is_doubtful or tokens > most_that_fit + wrappers:
        return Counted(timing, texts, None)
    if wrappers > tokens * _NEGLIGIBLE_SHARE:
        return Counted(timing, texts, None, tokens_with_wrappers=tokens)
    return Counted(timing, texts, tokens)


class Speed(NamedTuple):
    tokens_per_s: float
    chars_per_s: float
    window_s: float


def measure_speed(counted: Counted) -> Speed | None:
    """None for a burst: content that arrived all but at once shows nothing of how fast it was made."""
    windows = counted.timing.windows.values()
    seconds = sum(window.seconds for window in windows)
    if counted.empty_deltas_are_tokens:
        seconds += sum(window.trailing_empty_seconds for window in windows)
    tokens = timed_tokens(counted)
    if all(window.is_burst for window in windows) or tokens < _MIN_WINDOW_TOKENS:
        return None
    return Speed(tokens / seconds, sum(window.timed_size for window in windows) / seconds, seconds)


def timed_tokens(counted: Counted) -> float:
    """Tokens in the first arrival are not counted, because we cannot know how long they took.

    Providers report only a total, so we estimate their share: by events if there is about one per token,
    otherwise by characters.
    """
    windows = counted.timing.windows.values()
    events = sum(window.events for window in windows)
    timed_events = sum(window.timed_events for window in windows)
    if counted.empty_deltas_are_tokens:
        return timed_events + sum(window.empty_deltas for window in windows)
    textless = sum(window.textless_tokens for window in windows)
    tokens = counted.trusted_tokens or sum(text.tokens for text in counted.texts) + textless
    if abs(tokens - events) <= _EVENTS_TOLERANCE:
        # Tokens beyond the number of events came in no event, so they are not in the window either.
        return min(tokens, events) * timed_events / events
    timed_share = sum(window.timed_size for window in windows) / max(
        sum(window.size for window in windows), 1
    )
    timed = max(tokens - textless, 0) * timed_share + sum(window.timed_textless_tokens for window in windows)
    if counted.trusted_tokens or not counted.timing.tool_calls:
        return timed
    # Arguments mostly come a token at a time, and then their events count them better than any estimate.
    if timed <= timed_events * _ABOUT_ONE_TOKEN:
        timed = timed_events
    if most := counted.tokens_with_wrappers:
        least = most - counted.timing.tool_calls * _MAX_WRAPPER_TOKENS
        return min(max(timed, least * timed_share), most * max(timed_share, timed_events / events))
    return timed
