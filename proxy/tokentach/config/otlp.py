"""Which signals are sent over OTLP, and with what options, by OpenTelemetry's standard variables.

They are read here and not by the SDK, which raises on some bad values and logs others with their secrets.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint
from typing import Final, TypeVar

from tokentach.config.otel_variables import OtelVariables
from tokentach.config.otlp_destination import Destination, Signal, option_variable
from tokentach.errors import UserError

_Options = TypeVar("_Options")

_EXPLICIT: Final = "explicit_bucket_histogram"
_EXPONENTIAL: Final = "base2_exponential_bucket_histogram"


@dataclass(frozen=True, slots=True)
class Batching:
    delay_s: float
    max_queue: int
    max_batch: int


class SpanLimits:
    def __init__(self, variables: OtelVariables) -> None:
        attributes = variables.count("OTEL_ATTRIBUTE_COUNT_LIMIT", 128)
        length = variables.first_set(
            "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
        )
        self.attributes = variables.count("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", attributes)
        self.value_length = variables.count(length) if variables.text(length) else None
        self.events = variables.count("OTEL_SPAN_EVENT_COUNT_LIMIT", 128)
        self.event_attributes = variables.count("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT", attributes)


class Traces:
    def __init__(self, variables: OtelVariables) -> None:
        self.destination = Destination(variables, "traces")
        self.batching = _batching(variables, "OTEL_BSP", delay_ms=5000)
        self.limits = SpanLimits(variables)
        self.id_generator = variables.plug_in("OTEL_PYTHON_ID_GENERATOR", "id_generator")
        self.sampler = variables.plug_in("OTEL_TRACES_SAMPLER", "traces_sampler")
        self.sampler_argument: float | str | None = variables.text("OTEL_TRACES_SAMPLER_ARG") or None
        if self.sampler and self.sampler.name in ("traceidratio", "parentbased_traceidratio"):
            self.sampler_argument = variables.number("OTEL_TRACES_SAMPLER_ARG", 1, high=1)


class Logs:
    def __init__(self, variables: OtelVariables) -> None:
        self.destination = Destination(variables, "logs")
        self.batching = _batching(variables, "OTEL_BLRP", delay_ms=1000)


class MetricsPush:
    def __init__(self, variables: OtelVariables) -> None:
        self.destination = Destination(variables, "metrics")
        self.interval_s = variables.number("OTEL_METRIC_EXPORT_INTERVAL", 60_000, low=1) / 1000
        temporality = variables.choice(
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "cumulative", "delta", "lowmemory"
        )
        self.delta = temporality != "cumulative"
        aggregation = variables.choice(
            "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", _EXPLICIT, _EXPONENTIAL
        )
        self.exponential = aggregation == _EXPONENTIAL
        exemplars = variables.choice("OTEL_METRICS_EXEMPLAR_FILTER", "trace_based", "always_on", "always_off")
        self.exemplars = exemplars != "always_off"
        opted_in = variables.text("OTEL_SEMCONV_STABILITY_OPT_IN")
        self.earlier_gen_ai_names = "gen_ai_latest_experimental" not in opted_in


@dataclass(frozen=True, slots=True)
class Otlp:
    traces: Traces | None = None
    metrics: MetricsPush | None = None
    logs: Logs | None = None
    propagators: tuple[EntryPoint, ...] | None = None  # None for the default
    resource: dict[str, str] = field(default_factory=dict)  # what the user has set, which beats our own
    warnings: tuple[str, ...] = ()


def read_otlp(environment: Mapping[str, str]) -> Otlp:
    variables = OtelVariables(environment)
    if variables.flag("OTEL_SDK_DISABLED"):
        return Otlp()

    def read(signal: Callable[[OtelVariables], _Options]) -> _Options | None:
        try:
            return signal(variables)
        except UserError as error:
            variables.warn(str(error))
            return None

    traces = read(Traces) if _wants_traces(variables) else None
    metrics = read(MetricsPush) if _wants(variables, "metrics", "prometheus") else None
    logs = read(Logs) if _wants(variables, "logs") else None
    if not (traces or metrics or logs):
        return Otlp(warnings=tuple(variables.warnings))
    propagators = tuple(variables.plug_ins("OTEL_PROPAGATORS", "propagator")) or None
    if variables.text("OTEL_PROPAGATORS").lower() == "none":
        propagators = ()
    resource = variables.pairs("OTEL_RESOURCE_ATTRIBUTES")
    if service := variables.text("OTEL_SERVICE_NAME"):
        resource["service.name"] = service
    return Otlp(traces, metrics, logs, propagators, resource, tuple(variables.warnings))


def _wants_traces(variables: OtelVariables) -> bool:
    has_endpoint = bool(variables.text(option_variable(variables, "traces", "ENDPOINT")))
    return has_endpoint and variables.choices("OTEL_TRACES_EXPORTER", ("otlp", "none")) != ["none"]


def _wants(variables: OtelVariables, signal: Signal, *other_exporters: str) -> bool:
    """The shared endpoint is not enough. Many set it for spans, and would then be counted twice."""
    exporters = variables.choices(f"OTEL_{signal.upper()}_EXPORTER", ("otlp", *other_exporters, "none"))
    has_own_endpoint = bool(variables.text(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT"))
    return "otlp" in exporters if exporters else has_own_endpoint


def _batching(variables: OtelVariables, prefix: str, delay_ms: int) -> Batching:
    max_queue = variables.count(f"{prefix}_MAX_QUEUE_SIZE", 2048, low=1)
    max_batch = variables.count(f"{prefix}_MAX_EXPORT_BATCH_SIZE", 128, low=1)
    delay_s = variables.number(f"{prefix}_SCHEDULE_DELAY", delay_ms, low=1) / 1000
    return Batching(delay_s, max_queue, min(max_batch, max_queue))
