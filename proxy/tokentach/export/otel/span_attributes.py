"""What a span says about a record. A new field of the record becomes `tokentach.<field>` by itself."""

from typing import Any, Final

from msgspec import Struct
from yarl import URL

from tokentach.record import GENERATION_OPERATIONS, Record

# The fields that go under a standard name as they are.
_STANDARD: Final = {
    "operation": "gen_ai.operation.name",
    "request_model": "gen_ai.request.model",
    "response_model": "gen_ai.response.model",
    "response_id": "gen_ai.response.id",
    "finish_reasons": "gen_ai.response.finish_reasons",
    "session_id": "gen_ai.conversation.id",  # the conventions forbid an id that the client did not send
    "status": "http.response.status_code",
}
# Each attribute costs time, so what the span or its resource already says is not repeated.
_LEFT_OUT: Final = (
    *("v", "time", "trace_id", "instance", "workload", "namespace", "upstream", "provider"),
    "fingerprint",  # it serves only to link records
    *_STANDARD,
)
_OWN: Final = {field: f"tokentach.{field}" for field in Record.__struct_fields__ if field not in _LEFT_OUT}

# The conventions have renamed these. Our `provider` label keeps its value, so that queries go on working.
_RENAMED_PROVIDERS: Final = {"mistral_ai": "mistral"}


class Usage(Struct, frozen=True):
    input: int | None
    output: int | None
    cache_read: int | None
    cache_write: int | None
    reasoning: int | None


def reported_usage(record: Record) -> Usage:
    """What `gen_ai.*` may say: never an estimate, and the billed counts where the provider has two sets."""
    if record.billed_input_tokens is not None or record.billed_output_tokens is not None:
        return Usage(
            record.billed_input_tokens,
            record.billed_output_tokens,
            record.billed_cached_input_tokens,
            record.billed_cache_write_input_tokens,
            record.reasoning_tokens,
        )
    return Usage(
        None if record.input_estimated else record.input_tokens,
        None if record.output_estimated else record.output_tokens,
        record.cached_input_tokens,
        record.cache_write_input_tokens,
        record.reasoning_tokens,
    )


def span_name(record: Record) -> str:
    name = f"{record.operation} {record.request_model}" if record.request_model else record.operation
    return name.encode(errors="replace").decode()  # a lone surrogate would fail the whole batch


def provider_name(provider: str) -> str:
    return _RENAMED_PROVIDERS.get(provider, provider)


def error_type(record: Record) -> str | None:
    if record.stalled:
        return "stalled"
    if record.outcome in ("ok", "unknown"):
        return None
    return record.error_type or (str(record.status) if record.outcome == "http_error" else record.outcome)


def time_to_first_chunk(record: Record) -> float | None:
    """To the conventions, a chunk is a stream's event with new output. Roles and status events are not."""
    return record.first_output_s if record.stream else None


def span_attributes(record: Record, upstream: URL | None) -> dict[str, Any]:
    """The standard ones come first, so that they are the ones kept under a limit on the count."""
    usage = reported_usage(record)
    attributes = {
        **{name: getattr(record, field) for field, name in _STANDARD.items()},
        "gen_ai.provider.name": record.provider and provider_name(record.provider),
        "gen_ai.request.stream": record.request_stream or None,
        "gen_ai.response.time_to_first_chunk": time_to_first_chunk(record),
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
        "server.address": None if upstream is None else upstream.host,
        "server.port": None if upstream is None else upstream.port,
        "error.type": error_type(record),
    }
    for field, name in _OWN.items():
        if isinstance(value := getattr(record, field), dict):
            attributes |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            attributes[name] = value
    if error_type(record) and not record.finish_reasons and record.operation in GENERATION_OPERATIONS:
        attributes[_STANDARD["finish_reasons"]] = ["error"]
    return {name: value for name, value in attributes.items() if value is not None}


def span_events(record: Record) -> list[tuple[str, float, dict[str, float]]]:
    """Name, seconds since the start, and attributes."""
    events: tuple[tuple[str, float | None, dict[str, float]], ...] = (
        ("first_token", record.ttft_s, {}),
        ("first_answer_token", record.first_answer_s, {}),
        ("longest_stall", record.longest_stall_at_s, {"duration_s": record.longest_stall_s or 0.0}),
    )
    return [(name, at, attributes) for name, at, attributes in events if at is not None]


def sampling_attributes(record: Record) -> dict[str, str]:
    """Those that the conventions say a sampler should see."""
    attributes = {
        "gen_ai.operation.name": record.operation,
        "gen_ai.provider.name": record.provider and provider_name(record.provider),
        "gen_ai.request.model": record.request_model,
    }
    return {name: value for name, value in attributes.items() if value}
