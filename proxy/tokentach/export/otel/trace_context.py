"""Finds the caller's span with the SDK's propagators, and asks its sampler whether to make one of our own."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint
from typing import Any
from urllib.parse import unquote

from opentelemetry.context import Context
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.propagators.textmap import Getter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import DEFAULT_ON
from opentelemetry.trace import SpanContext, SpanKind, TraceFlags, TraceState, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tokentach.config.otlp import Otlp
from tokentach.diagnostics import describe, log
from tokentach.export.otel.span_attributes import sampling_attributes, span_name
from tokentach.export.sink import SpanIds
from tokentach.record import Record


class _Headers(Getter[Mapping[str, str]]):
    """Two forms that real clients send, and whose traces the SDK's propagators would lose."""

    def get(self, carrier: Mapping[str, str], key: str) -> list[str] | None:
        # A B3 caller may leave sampling open. The SDK counts that as sampled in the single header alone.
        value = carrier.get(key, "1" if key == "x-b3-sampled" else None)
        return None if value is None else [unquote(value) if key == "uber-trace-id" else value]

    def keys(self, carrier: Mapping[str, str]) -> list[str]:
        return list(carrier)


class TraceContext:
    """The propagators only read. The caller's headers go upstream as they are."""

    def __init__(self, otlp: Otlp) -> None:
        chosen = list(filter(None, map(_load, otlp.propagators or ())))
        default = [TraceContextTextMapPropagator()]
        self._propagator = CompositePropagator(default if otlp.propagators is None else chosen)
        self._traces = traces = otlp.traces
        if traces:
            self._sampler = _load(traces.sampler, traces.sampler_argument) or DEFAULT_ON
            self._ids = _load(traces.id_generator) or RandomIdGenerator()

    def span_ids(self, headers: Mapping[str, str], record: Record) -> SpanIds | None:
        context = self._propagator.extract(headers, Context(), _Headers())
        caller = get_current_span(context).get_span_context()
        parent = caller if caller.is_valid else None
        if not self._traces:
            return SpanIds(parent.trace_id, parent.span_id) if parent and parent.trace_flags.sampled else None
        trace_id = parent.trace_id if parent else self._ids.generate_trace_id()
        result = self._sampler.should_sample(
            context, trace_id, span_name(record), SpanKind.CLIENT, sampling_attributes(record)
        )
        if not result.decision.is_sampled():
            return None
        state = result.trace_state.to_header() if result.trace_state else ""
        return SpanIds(trace_id, self._ids.generate_span_id(), parent.span_id if parent else None, state)


def span_context(ids: SpanIds) -> SpanContext:
    state = TraceState.from_header([ids.trace_state]) if ids.trace_state else None
    return SpanContext(ids.trace_id, ids.span_id, False, TraceFlags(TraceFlags.SAMPLED), state)


def _load(plug_in: EntryPoint | None, *arguments: object) -> Any:
    try:
        return plug_in.load()(*arguments) if plug_in else None
    except Exception as error:
        log.warning("An OpenTelemetry plug-in failed to load (%s), and is ignored.", describe(error))
        return None
