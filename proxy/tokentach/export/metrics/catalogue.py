"""Every metric, declared once. The store, the scrape, the OTLP push and the docs' table follow from this."""

from collections.abc import Sequence
from typing import Final

from tokentach.config.schema import MetricsSettings
from tokentach.export.metrics.declaration import Counter, Gauge, Histogram, Metric
from tokentach.measure.gaps import GAP_BOUNDS

PREFIX: Final = "tokentach_"


def _times(settings: MetricsSettings) -> Sequence[float]:
    return settings.time_buckets


def _speeds(settings: MetricsSettings) -> Sequence[float]:
    return settings.speed_buckets


def _character_speeds(settings: MetricsSettings) -> Sequence[float]:
    """A token is several characters, so these go a decade further."""
    speeds = settings.speed_buckets
    return (*speeds, *(bound * 10 for bound in speeds if bound * 10 > speeds[-1]))


TTFT: Final = Histogram(
    PREFIX + "time_to_first_token_seconds",
    "Time from the request's start to the first content of a stream.",
    "model",
    ("prompt_size",),
    buckets=_times,
)
FIRST_ANSWER: Final = Histogram(
    PREFIX + "time_to_first_answer_token_seconds",
    "Time from the request's start to the first content of a stream that is not reasoning.",
    "model",
    buckets=_times,
)
DURATION: Final = Histogram(
    PREFIX + "request_duration_seconds",
    "Time from the request's start to the last byte of a successful reply.",
    "model",
    ("stream",),
    buckets=_times,
)
OUTPUT_TPS: Final = Histogram(
    PREFIX + "output_tokens_per_second",
    "Tokens per second of one stream, after its first arrival.",
    "model",
    buckets=_speeds,
)
E2E_TPS: Final = Histogram(
    PREFIX + "end_to_end_tokens_per_second",
    "All output tokens of a reply divided by its duration.",
    "model",
    buckets=_speeds,
)
CHARS_PER_S: Final = Histogram(
    PREFIX + "output_characters_per_second",
    "Characters per second of one stream, after its first arrival.",
    "model",
    buckets=_character_speeds,
)
LONGEST_STALL: Final = Histogram(
    PREFIX + "longest_stall_seconds",
    "Longest gap in one stream between reads that carry content.",
    "model",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60),
)
INTER_CHUNK: Final = Histogram(
    PREFIX + "inter_chunk_seconds",
    "Gaps between reads that carry content.",
    "model",
    buckets=GAP_BOUNDS,
    prebucketed=True,
)
UNANSWERED_WAIT: Final = Histogram(
    PREFIX + "unanswered_wait_seconds",
    "How long a request had waited when it ended overdue: a lower bound of its TTFT or duration.",
    "model",
    ("stream",),
    buckets=_times,
)
FIRST_AUDIO: Final = Histogram(
    PREFIX + "time_to_first_audio_seconds",
    "Time from the request's start to the first audio of a spoken response.",
    "model",
    optional=True,
    buckets=_times,
)
AUDIO_SPEED: Final = Histogram(
    PREFIX + "audio_speed_ratio",
    "Seconds of audio received per second. Below 1, the voice stutters.",
    "model",
    optional=True,
    buckets=(0.5, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 5, 10),
)
SERVER_QUEUE: Final = Histogram(
    PREFIX + "server_queue_seconds",
    "Time that a request spent in the server's queue, by the server's own account.",
    "model",
    optional=True,
    buckets=_times,
)
SERVER_PREFILL: Final = Histogram(
    PREFIX + "server_prefill_seconds",
    "Time that the server took to read the prompt, by its own account.",
    "model",
    optional=True,
    buckets=_times,
)
SERVER_LOAD: Final = Histogram(
    PREFIX + "server_load_seconds",
    "Time that the server took to load the model, by its own account.",
    "model",
    optional=True,
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)

REQUESTS: Final = Counter(
    PREFIX + "requests_total",
    "Finished requests.",
    "model",
    ("operation", "outcome", "status", "response_model", "estimated"),
)
FAILED: Final = Counter(
    PREFIX + "requests_failed_total",
    "Measured requests that failed, stalled or went unanswered. Every reason starts at zero.",
    "model",
    ("reason",),
)
OVERDUE: Final = Gauge(
    PREFIX + "requests_overdue",
    "Generation requests in flight that are past their objective and their usual wait, with no content.",
    "model",
)
STALLED: Final = Gauge(
    PREFIX + "requests_stalled", "Streams in flight that had content and have since gone silent.", "model"
)
OUTPUT_TOKENS: Final = Counter(
    PREFIX + "output_tokens_total", "Output tokens, reasoning included; rises while streams run.", "model"
)
INPUT_TOKENS: Final = Counter(
    PREFIX + "input_tokens_total", "Input tokens, cache reads and writes included.", "model"
)
CACHED_INPUT_TOKENS: Final = Counter(
    PREFIX + "cached_input_tokens_total", "Input tokens read from the provider's cache.", "model"
)
REASONING_TOKENS: Final = Counter(
    PREFIX + "reasoning_tokens_total", "Output tokens that the provider reported as reasoning.", "model"
)
COST: Final = Counter(PREFIX + "cost_total", "Cost, in the currency of the configured prices.", "model")
COST_REQUESTS: Final = Counter(
    PREFIX + "cost_requests_total",
    "Measured requests that the provider accepted, by whether their cost is known and so in `cost_total`.",
    "model",
    ("priced",),
)
SPEED_SKIPPED: Final = Counter(
    PREFIX + "speed_skipped_total", "Generation requests with no output speed.", "model", ("reason",)
)
OBJECTIVE: Final = Counter(
    PREFIX + "objective_requests_total",
    "Streams, by whether they met the TTFT and speed objectives.",
    "model",
    ("met",),
)

TASK_DURATION: Final = Histogram(
    PREFIX + "task_duration_seconds",
    "Time from a user's message to the answer that asks for no more tools. Failed tasks are left out.",
    "model",
    optional=True,
    buckets=(0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1200, 3600),
)
TASK_SECONDS: Final = Counter(
    PREFIX + "task_seconds_total",
    "The time of those tasks, by what it went on. The parts add up to their durations.",
    "model",
    ("part",),
    optional=True,
)
CACHE_MISSED_TOKENS: Final = Counter(
    PREFIX + "cache_missed_tokens_total",
    "Prompt tokens that a conversation sent again and the provider did not read from its cache.",
    "model",
    ("cause",),
    optional=True,
)

RATE_LIMIT_REMAINING: Final = Gauge(
    PREFIX + "rate_limit_remaining_ratio",
    "Share left of a provider's rate limit, by the latest reply of the last two minutes.",
    "route",
    ("model", "limit"),
    optional=True,
    stale_after_s=120,
)

STARTED: Final = Counter(
    PREFIX + "requests_started_total", "Requests, counted as they start.", "route", ("operation", "retry")
)
IN_FLIGHT: Final = Gauge(PREFIX + "requests_in_flight", "Requests being relayed.", "route")
CONNECT: Final = Histogram(
    PREFIX + "upstream_connect_seconds",
    "Time to open a connection to the upstream, DNS and TLS included.",
    "route",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)
RESENT: Final = Counter(
    PREFIX + "requests_resent_total", "Requests sent again because a reused connection was dead.", "route"
)

LOOP_LAG: Final = Histogram(
    PREFIX + "event_loop_lag_seconds",
    "How late the event loop ran a timer, sampled for every 100 ms that passed, pauses included.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
LOOP_BLOCKED: Final = Counter(
    PREFIX + "event_loop_blocked_seconds_total",
    "Time for which the proxy was paused or busy, beyond the first 10 ms of each delay.",
)
MEMORY_PRESSURE: Final = Gauge(
    PREFIX + "memory_pressure",
    "0 is normal. Near the memory limit, 1 means not inspecting and 2 refusing new requests.",
)
OBSERVER_ERRORS: Final = Counter(
    PREFIX + "observer_errors_total", "Faults in measuring. Traffic was not affected.", labels=("stage",)
)
DROPPED: Final = Counter(
    PREFIX + "dropped_total", "Exports and inspections given up to protect traffic.", labels=("what",)
)
RELOAD_SUCCESSFUL: Final = Gauge(
    PREFIX + "config_last_reload_successful", "0 if the last reload of the configuration failed, else 1."
)
RELOADS: Final = Counter(PREFIX + "config_reloads_total", "Reloads of the configuration.", labels=("result",))
START_TIME: Final = Gauge(PREFIX + "start_time_seconds", "When the proxy started, as a Unix time.")
# Copies of two standard metrics. A query for those would read the series of every program in a cluster.
CPU: Final = Counter(
    PREFIX + "process_cpu_seconds_total", "The proxy's CPU time, user and system.", optional=True
)
RESIDENT_MEMORY: Final = Gauge(
    PREFIX + "process_resident_memory_bytes", "The proxy's resident memory. Linux only.", optional=True
)
BUILD_INFO: Final = Gauge(PREFIX + "build_info", "The running version.", labels=("version", "python"))

# In the order of their declaration, which is the order of the scrape.
METRICS: Final = tuple(value for value in list(globals().values()) if isinstance(value, Metric))
