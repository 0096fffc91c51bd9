"""Where servers that imitate OpenAI say how long a request queued, and how long its prompt took to read."""

from collections.abc import Callable, Mapping
from typing import Final

from msgspec import Struct

from tokentach.wire.counts import Count
from tokentach.wire.facts import Envelope, Facts

_FIREWORKS_QUEUES: Final = ("tokenizer-queue-duration", "prefill-queue-duration", "generation-queue-duration")


class _CerebrasTimes(Struct):
    queue_time: float | None = None
    prompt_time: float | None = None


class LlamaCppTimings(Struct):
    cache_n: Count = None
    prompt_n: Count = None  # without `cache_n`
    predicted_n: Count = None
    prompt_ms: float | None = None


class _VllmMetrics(Struct):
    queue_time_ms: float | None = None
    time_to_first_token_ms: float | None = None  # from scheduling, so without the queue


class _FireworksMetrics(Struct, rename="kebab"):
    tokenizer_queue_duration: float | str | None = None
    prefill_queue_duration: float | str | None = None
    generation_queue_duration: float | str | None = None
    prefill_duration: float | str | None = None


class TimedReply(Envelope):
    time_info: _CerebrasTimes | None = None
    timings: LlamaCppTimings | None = None
    metrics: _VllmMetrics | None = None
    perf_metrics: _FireworksMetrics | None = None


def note_server_timings(reply: TimedReply, facts: Facts) -> None:
    if cerebras := reply.time_info:
        facts.note_timings(queue_s=cerebras.queue_time, prefill_s=cerebras.prompt_time)
    if llama := reply.timings:
        facts.note_timings(prefill_s=scaled(llama.prompt_ms, 1e-3))
    if vllm := reply.metrics:
        queue_s, prefill_s = scaled(vllm.queue_time_ms, 1e-3), scaled(vllm.time_to_first_token_ms, 1e-3)
        facts.note_timings(queue_s=queue_s, prefill_s=prefill_s)
    if fireworks := reply.perf_metrics:
        _note_fireworks(lambda name: getattr(fireworks, name.replace("-", "_")), facts)


def read_headers(headers: Mapping[str, str], facts: Facts) -> None:
    if "fireworks-prefill-duration" in headers or "fireworks-prefill-queue-duration" in headers:
        _note_fireworks(lambda name: headers.get(f"fireworks-{name}"), facts)
    # Only TGI sends `x-compute-type`. Together has an `x-queue-time` too, in a unit that is not documented.
    if "x-compute-type" in headers:
        facts.note_timings(queue_s=scaled(_number(headers.get("x-queue-time")), 1e-3))


def scaled(duration: float | None, seconds_per_unit: float) -> float | None:
    return None if duration is None else duration * seconds_per_unit


def _note_fireworks(lookup: Callable[[str], float | str | None], facts: Facts) -> None:
    waits = (_number(lookup(name)) for name in _FIREWORKS_QUEUES)
    queues = [wait for wait in waits if wait is not None and wait >= 0]
    facts.note_timings(queue_s=sum(queues) if queues else None, prefill_s=_number(lookup("prefill-duration")))


def _number(value: float | str | None) -> float | None:
    try:
        return None if value is None else float(value)
    except ValueError:
        return None
