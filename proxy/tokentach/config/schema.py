"""Every setting, with its type and default. The YAML file has exactly this shape."""

from typing import Annotated, Final

from msgspec import Meta, Struct

Positive = Annotated[float, Meta(gt=0, le=1e9, description="a number above 0")]
NotNegative = Annotated[float, Meta(ge=0, le=1e9, description="a number, 0 or more")]
Count = Annotated[int, Meta(ge=1, le=2**40, description="a whole number, 1 or more")]
# Taken as typed. In other text, a curly quote or an invisible character is reported as a mistake.
FreeText = Annotated[str, Meta(description="text")]

MIB: Final = 1024 * 1024


def _ten_per_decade(low: float, high: float) -> list[float]:
    # Coarser buckets blur p95 by more than the gap between a busy and a quiet hour.
    steps = (1, 1.25, 1.6, 2, 2.5, 3.15, 4, 5, 6.3, 8)
    bounds = (round(step * 10.0**power, 6) for power in range(-2, 4) for step in steps)
    return [bound for bound in bounds if low <= bound <= high]


class Objectives(Struct, frozen=True):
    """A field that is None is inherited: from the model, then the route, then the top level.

    Where none sets it, the default in `measure.judgement` applies, which follows the work asked.
    """

    ttft_seconds: Positive | None = None
    output_tps: Positive | None = None
    reply_seconds: Positive | None = None
    stall_seconds: Positive | None = None


class TokenPrices(Struct, frozen=True, kw_only=True):
    """Per million tokens. Only the cache's prices have defaults, which follow from `input`."""

    input: NotNegative
    output: NotNegative | None = None
    cache_read: NotNegative | None = None
    cache_write: NotNegative | None = None
    cache_write_1h: NotNegative | None = None
    audio_input: NotNegative | None = None
    audio_cache_read: NotNegative | None = None
    audio_output: NotNegative | None = None
    image_output: NotNegative | None = None


class LongPromptPrices(TokenPrices, frozen=True, kw_only=True):
    tokens: Count  # a longer prompt gives its whole request these prices


class Price(TokenPrices, frozen=True, kw_only=True):
    web_search: NotNegative | None = None  # for one search
    above: LongPromptPrices | None = None
    multipliers: dict[str, NotNegative] = {}  # by service tier or speed mode


class ModelSettings(Struct, frozen=True):
    objectives: Objectives = Objectives()


class RouteSettings(Struct, frozen=True):
    upstream: str = ""
    # Used instead of `upstream`. It names variables, and the first of them that is set holds the URL.
    upstream_env: str | None = None
    provider: str | None = None
    region: str | None = None
    conditions: dict[FreeText, FreeText] = {}
    objectives: Objectives = Objectives()
    ca_file: str | None = None
    resend: bool = True
    aws_sign: bool = False
    aws_sign_allow_remote: bool = False
    path_aliases: dict[str, str] = {}
    request_usage: bool = False
    backend_header: str | None = None


class LabelSettings(Struct, frozen=True):
    """Exactly one of `header`, `baggage` and `value` says where the label's value comes from."""

    header: str | None = None
    baggage: str | None = None
    value: FreeText | None = None
    strip: bool = False
    max_values: Count = 16


class TlsSettings(Struct, frozen=True):
    cert_file: str | None = None
    key_file: str | None = None


class MetricsSettings(Struct, frozen=True):
    max_models: Count = 32
    max_label_sets: Count = 64  # combinations of a model with values of the user's labels
    # How long after SIGTERM the proxy may stay up for a scrape, if it has requests that none has seen.
    final_scrape_seconds: NotNegative = 0
    time_buckets: tuple[Positive, ...] = tuple(_ten_per_decade(0.02, 1_000))
    speed_buckets: tuple[Positive, ...] = tuple(_ten_per_decade(1, 5_000))


class Limits(Struct, frozen=True):
    max_in_flight: Count = 4096
    memory_bytes: Count | None = None  # None takes the container's own limit
    header_bytes: Count = 64 * 1024
    header_count: Count = 256
    inspect_bytes: Count = 16 * MIB
    inspect_total_bytes: Count = 192 * MIB
    connect_seconds: Positive = 10
    connection_age_seconds: Positive = 300
    upstream_silence_seconds: Positive = 15 * 60
    client_silence_seconds: Positive = 2 * 60
    accept_after_signal_seconds: NotNegative = 0
    drain_seconds: NotNegative = 25
    flush_seconds: NotNegative = 3


class Settings(Struct, frozen=True):
    listen: str = "127.0.0.1:8642"
    admin_listen: str = "127.0.0.1:9642"
    request_log: str = "-"
    instance: FreeText | None = None
    workload: str | None = None
    namespace: str | None = None
    labels: dict[str, LabelSettings] = {}
    upstream: str | None = None
    # Refuses `upstream`, for a proxy whose clients already use the routes' prefixes.
    routes_only: bool = False
    builtin_routes: bool = True
    routes: dict[str, RouteSettings] = {}
    objectives: Objectives = Objectives()
    models: dict[str, ModelSettings] = {}
    prices: dict[str, Price] = {}
    tokenizer: bool = True
    tls: TlsSettings = TlsSettings()
    metrics: MetricsSettings = MetricsSettings()
    limits: Limits = Limits()
