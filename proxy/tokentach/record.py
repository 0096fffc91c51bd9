"""The request record: the one source of every metric, span and log line.

Its JSON form is the request log's format. Logs outlive releases, so a field keeps its name and meaning,
and a new field has a default.
"""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Final, Literal, get_args

import msgspec

FORMAT_VERSION: Final = 1

Operation = Literal["chat", "text_completion", "generate_content", "embeddings", "other"]
GENERATION_OPERATIONS: Final[tuple[Operation, ...]] = ("chat", "text_completion", "generate_content")

Outcome = Literal[
    "ok",
    "http_error",
    "provider_error",
    "truncated",
    "client_closed",
    "unreachable",
    "timeout",
    "refused",
    "shutdown",
    "unknown",  # the reply's end could not be read
]
Reasoning = Literal["none", "full", "summary", "hidden"]
SkipReason = Literal[
    "not_streamed", "no_content", "burst", "slow_client", "incomplete", "unreadable", "proxy_lag"
]
Transport = Literal["http", "websocket"]

# Readers take a number as an amount to add up, and anything else as one of a few values that many requests
# share. These two marks are for the fields that are neither.
CODE: Final = "a number that names something"
UNIQUE: Final = "differs from one request to the next"


class Fingerprint(msgspec.Struct, omit_defaults=True, gc=False):
    """What links a call to the one before it and the one after. Each text is a short hash, or empty.

    Hashes of content are keyed, and compare only where `key` is the same. Hashes of random ids are not.
    A turn is a run of assistant messages: an earlier reply, as the request sends it back.
    """

    key: str = ""
    request: str = ""  # the model, the whole prompt and the session: equal for a call and its retry
    tools: str = ""
    system: str = ""
    preamble: str = ""  # system and developer messages at the start of the history
    history: str = ""  # all the other messages
    opening: str = ""  # those before the first turn
    turns: int = 0
    earlier: tuple[str, ...] = ()  # the history before each of the last three turns, latest first
    echoed: tuple[str, ...] = ()  # each of the last two turns, hashed as `reply` is
    returned: tuple[str, ...] = ()  # the random id in each of those, hashed as `issued` is
    previous: str = ""  # the response that the request names as the one it continues
    agent: str = ""  # the session's agent, or the conversation that the provider stores
    one_conversation: bool = False  # its client gives each conversation an id of its own
    stored: bool = False  # the provider holds the earlier messages, so the request has only new ones
    has_results: bool = False  # it brings tools' results, so it is in the middle of a task
    first_attempt: bool = False  # the client says so, and another caller could send the same request

    response: str = ""  # the response's id
    issued: str = ""  # the random id of the reply's last tool call or item
    reply: str = ""  # the reply's content, unless a tool call has such an id
    asks_for_tools: bool = False
    ran_tools: bool = False  # the provider did, so its count of input tokens adds up several prompts


class Record(msgspec.Struct, kw_only=True):
    """One request. None means unknown, never zero."""

    v: int = FORMAT_VERSION
    time: str

    instance: str | None = None
    workload: str | None = None
    namespace: str | None = None
    route: str | None = None  # None when the request named no route
    provider: str | None = None
    region: str | None = None
    upstream: str | None = None  # the host and port of the route's upstream
    backend: str | None = None  # who served the call, where the reply says so
    conditions: dict[str, str] = {}
    labels: dict[str, str] = {}
    operation: Operation = "other"
    dialect: str | None = None
    transport: Transport = "http"

    request_model: str | None = None
    response_model: str | None = None
    service_tier: str | None = None
    speed_mode: str | None = None  # Anthropic's `usage.speed`, or Bedrock's latency mode
    request_stream: bool | None = None
    stream: bool = False
    tools: bool | None = None
    retry: bool = False
    unmarked_retry: bool = False  # it repeats a failed call, though its client does not say so
    resent: bool = False
    reasoning: Reasoning | None = None

    status: Annotated[int | None, CODE] = None  # what the client was sent
    outcome: Outcome
    error_type: str | None = None
    unanswered: bool = False  # it ended while overdue, so `duration_s` is a lower bound of its wait
    stalled: bool = False  # it ended while stalled, and `longest_stall_s` includes that silence
    finish_reasons: list[str] | None = None

    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    cache_miss_reason: str | None = None  # the provider's own diagnosis, with its count of tokens below
    cache_missed_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    # Set where the provider bills other counts than those above.
    billed_input_tokens: int | None = None
    billed_cached_input_tokens: int | None = None
    billed_cache_write_input_tokens: int | None = None
    billed_output_tokens: int | None = None
    answer_chars: int | None = None
    audio_s: float | None = None  # how long the generated audio plays
    input_estimated: bool = False
    output_estimated: bool = False
    speed_estimated: bool = False

    connect_s: float | None = None
    first_byte_s: float | None = None
    first_chunk_s: float | None = None
    first_output_s: float | None = None  # as `ttft_s`, but encrypted reasoning counts too
    ttft_s: float | None = None
    first_answer_s: float | None = None
    first_audio_s: float | None = None
    duration_s: float | None = None
    longest_stall_s: float | None = None
    longest_stall_at_s: float | None = None  # when that stall began
    lag_s: float | None = None  # the most by which the proxy's own delay can have made these times late
    server_queue_s: float | None = None
    server_prefill_s: float | None = None
    server_load_s: float | None = None

    output_tps: float | None = None
    e2e_tps: float | None = None
    chars_per_s: float | None = None
    audio_speed: float | None = None  # seconds of audio per second; below 1 the voice stutters
    speed_skipped: SkipReason | None = None
    chunks: int | None = None
    objective_met: bool | None = None  # None when the request says nothing about the objective

    in_flight: int | None = None  # this request included
    rate_limit_remaining: dict[str, float] | None = None  # the share left of each limit
    cost: float | None = None
    cache_miss_price: float | None = None  # what one prompt token costs more uncached than cached
    request_id: Annotated[str | None, UNIQUE] = None
    response_id: Annotated[str | None, UNIQUE] = None
    trace_id: Annotated[str | None, UNIQUE] = None
    session_id: Annotated[str | None, UNIQUE] = None  # the id that the client itself sent
    fingerprint: Annotated[Fingerprint | None, UNIQUE] = None

    @property
    def failure_reason(self) -> str | None:
        return failure_reason(self.outcome, self.status, unanswered=self.unanswered, stalled=self.stalled)


def is_failure(outcome: str) -> bool:
    """A caller that leaves is no failure of the provider's, unless its request was also unanswered."""
    return outcome not in ("ok", "client_closed", "unknown")


def failure_reason(outcome: str, status: int | None, *, unanswered: bool, stalled: bool) -> str | None:
    """The one reason for which a request counts as failed: its outcome, made more exact where it can be."""
    if stalled:
        return "stalled"
    if not is_failure(outcome):
        return "unanswered" if unanswered else None
    if outcome != "http_error":
        return outcome
    if status == 429:
        return "rate_limited"
    return "server_error" if status == 408 or (status or 0) >= 500 else "client_error"


FAILURE_REASONS: Final = (
    *("unanswered", "stalled", "rate_limited", "client_error", "server_error"),
    *(outcome for outcome in get_args(Outcome) if is_failure(outcome) and outcome != "http_error"),
)
# The others are the caller's mistake, or the proxy's own doing.
PROVIDER_FAULTS: Final = tuple(
    reason for reason in FAILURE_REASONS if reason not in ("client_error", "refused", "shutdown")
)


def format_time(epoch_seconds: float) -> str:
    """RFC 3339 in UTC with milliseconds, as `Record.time` holds it."""
    minute, milliseconds = divmod(round(epoch_seconds * 1e6) // 1000, 60_000)
    return f"{_format_minute(minute)}:{milliseconds // 1000:02}.{milliseconds % 1000:03}Z"


@lru_cache(maxsize=16)
def _format_minute(minute: int) -> str:
    """Cached, because making a datetime is a large part of the cost of publishing a record."""
    return f"{datetime.fromtimestamp(minute * 60, UTC):%Y-%m-%dT%H:%M}"


PROMPT_SIZES: Final = (("0-1k", 1_000), ("1k-8k", 8_000), ("8k-32k", 32_000), ("32k+", float("inf")))


def prompt_size(input_tokens: int | None) -> str:
    """The size class of a prompt. Each class holds its lower bound."""
    if input_tokens is None:
        return "unknown"
    return next(name for name, below in PROMPT_SIZES if input_tokens < below)
