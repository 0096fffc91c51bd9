"""OpenTelemetry's standard GenAI client metrics, which vendors' LLM views read. They are only pushed.

The conventions have renamed them all, and most instrumentations still send the earlier names. So both sets
are sent, unless OTEL_SEMCONV_STABILITY_OPT_IN asks for the present one alone.
"""

from collections.abc import Callable, Hashable
from typing import Final

from yarl import URL

from tokentach.config.schema import MetricsSettings
from tokentach.export.metrics.declaration import Counter, Histogram, Metric
from tokentach.export.metrics.labels import OTHER, UNKNOWN, CardinalityLimit, clean_label
from tokentach.export.metrics.model_series import ModelSeries
from tokentach.export.metrics.store import Scope, Store
from tokentach.export.otel.span_attributes import (
    Usage,
    error_type,
    provider_name,
    reported_usage,
    time_to_first_chunk,
)
from tokentach.export.sink import Finished
from tokentach.measure.gaps import GAP_BOUNDS
from tokentach.record import Record

_SECONDS: Final = tuple(0.01 * 2**power for power in range(14))
_TOKENS: Final = tuple(4**power for power in range(14))
_MODALITY: Final = "gen_ai.token.modality"
_TOKEN_TYPE: Final = "gen_ai.token.type"
_MAX_ERROR_TYPES: Final = 16
_MAX_ATTRIBUTE_SETS: Final = 256


def _seconds(name: str, help: str) -> Histogram:
    return Histogram(f"gen_ai.client.{name}", help, unit="s", buckets=_SECONDS)


def _gaps(name: str) -> Histogram:
    help = "Time between reads that carry output."
    return Histogram(f"gen_ai.client.{name}", help, unit="s", buckets=GAP_BOUNDS, prebucketed=True)


def _tokens(name: str, help: str, *labels: str) -> Histogram:
    return Histogram(f"gen_ai.client.{name}", help, labels=labels, unit="{token}", buckets=_TOKENS)


def _usage(name: str, help: str, *labels: str) -> Counter:
    return Counter(f"gen_ai.client.inference.usage.{name}", help, labels=labels, unit="{token}")


_DURATION: Final = _seconds("inference.duration", "Duration of a generation request.")
_FIRST_CHUNK: Final = _seconds("inference.time_to_first_chunk", "Time to a stream's first output.")
_PER_CHUNK: Final = _gaps("inference.time_per_output_chunk")
_INPUT_SIZE: Final = _tokens("inference.operation.input_tokens", "Input tokens of one request.")
_OUTPUT_SIZE: Final = _tokens("inference.operation.output_tokens", "Output tokens of one request.")
_INPUT: Final = _usage("input_tokens", "Input tokens.", _MODALITY)
_OUTPUT: Final = _usage("output_tokens", "Output tokens.", _MODALITY)
_CACHE_READ: Final = _usage("cache_read.input_tokens", "Input tokens read from a cache.", _MODALITY)
_CACHE_WRITE: Final = _usage("cache_write.input_tokens", "Input tokens written to a cache.", _MODALITY)
_REASONING: Final = _usage("reasoning.output_tokens", "Output tokens spent on reasoning.")
_EMBEDDINGS_DURATION: Final = _seconds("embeddings.duration", "Duration of an embeddings request.")
_EMBEDDINGS_INPUT_SIZE: Final = _tokens("embeddings.operation.input_tokens", "Input tokens of one request.")

_EARLIER_DURATION: Final = _seconds("operation.duration", "Duration of a request.")
_EARLIER_FIRST_CHUNK: Final = _seconds("operation.time_to_first_chunk", "Time to a stream's first output.")
_EARLIER_PER_CHUNK: Final = _gaps("operation.time_per_output_chunk")
_EARLIER_USAGE: Final = _tokens("token.usage", "Input or output tokens of one request.", _TOKEN_TYPE)

GEN_AI_METRICS: Final = tuple(value for value in list(globals().values()) if isinstance(value, Metric))


class GenAiMetrics:
    """`series_of` gives the model's capped name, so that these metrics have the same limits as ours."""

    def __init__(
        self, series_of: Callable[[Record], ModelSeries], *, exponential: bool, earlier_names: bool
    ) -> None:
        self.store = Store(GEN_AI_METRICS, MetricsSettings(), exponential=exponential)
        self._series_of = series_of
        self._earlier_names = earlier_names
        self._error_types = CardinalityLimit(_MAX_ERROR_TYPES)
        self._scopes: dict[Hashable, Scope] = {}

    def export(self, finished: Finished) -> None:
        record = finished.record
        if record.operation == "other":
            return
        scope = self._scope(record, finished.upstream)
        usage = reported_usage(record)
        first_chunk = time_to_first_chunk(record)
        observations: list[tuple[Histogram, float | None]]
        if record.operation == "embeddings":
            observations = [(_EMBEDDINGS_DURATION, record.duration_s), (_EMBEDDINGS_INPUT_SIZE, usage.input)]
        else:
            observations = [
                (_DURATION, record.duration_s),
                (_FIRST_CHUNK, first_chunk),
                (_INPUT_SIZE, usage.input),
                (_OUTPUT_SIZE, usage.output),
            ]
            _count_usage(scope, usage)
        if self._earlier_names:
            observations += [(_EARLIER_DURATION, record.duration_s), (_EARLIER_FIRST_CHUNK, first_chunk)]
            for token_type, tokens in (("input", usage.input), ("output", usage.output)):
                if tokens is not None:
                    scope.series(_EARLIER_USAGE, **{_TOKEN_TYPE: token_type}).observe(tokens)
        for histogram, value in observations:
            if value is not None:
                scope.series(histogram).observe(value)
        if finished.gaps is not None and finished.gaps.total:
            for histogram in (_PER_CHUNK, _EARLIER_PER_CHUNK) if self._earlier_names else (_PER_CHUNK,):
                scope.series(histogram).add(finished.gaps.counts, finished.gaps.total)

    def _scope(self, record: Record, upstream: URL | None) -> Scope:
        series = self._series_of(record)
        model, response_model = series.labels["model"], series.response_model(record)
        error = error_type(record)
        if error:
            error = clean_label(error) if self._error_types.admit(error) else "_OTHER"
        key = (record.operation, record.provider, upstream, model, response_model, error)
        if key not in self._scopes and len(self._scopes) >= _MAX_ATTRIBUTE_SETS:
            model, response_model, error = OTHER, UNKNOWN, error and "_OTHER"
            key = (record.operation, record.provider, upstream, model, response_model, error)
        scope = self._scopes.get(key)
        if scope is None:
            attributes = {
                "gen_ai.operation.name": record.operation,
                "gen_ai.provider.name": provider_name(record.provider or UNKNOWN),
                "gen_ai.request.model": None if model == UNKNOWN else model,
                "gen_ai.response.model": None if response_model == UNKNOWN else response_model,
                "server.address": None if upstream is None else upstream.host,
                "server.port": None if upstream is None else str(upstream.port),
                "error.type": error,
            }
            known = {name: value for name, value in attributes.items() if value}
            scope = self._scopes[key] = Scope(self.store, known)
        return scope


def _count_usage(scope: Scope, usage: Usage) -> None:
    for counter, tokens in (
        (_INPUT, usage.input),
        (_OUTPUT, usage.output),
        (_CACHE_READ, usage.cache_read),
        (_CACHE_WRITE, usage.cache_write),
    ):
        if tokens is not None:
            # A record's counts are totals over text, images and audio.
            scope.series(counter, **{_MODALITY: "unknown"}).value += tokens
    if usage.reasoning is not None:
        scope.series(_REASONING).value += usage.reasoning
