"""Bedrock's InvokeModel, which carries each model family's own format. The reply shows which."""

from collections.abc import Mapping
from typing import Final

from msgspec import Raw, Struct, field

from tokentach.wire.counts import MAX_COUNT, Count, first_given
from tokentach.wire.decoding import decoder
from tokentach.wire.dialects import anthropic, bedrock_converse, openai_chat
from tokentach.wire.facts import ChoiceIndex, Envelope, Facts
from tokentach.wire.pieces import TEXT, Piece, texts


class _Metrics(Struct, rename="camel"):
    input_token_count: Count = None
    output_token_count: Count = None
    cache_read_input_token_count: Count = None
    cache_write_input_token_count: Count = None


class _PlainText(Struct):
    """The families that generate nothing but text differ only in their field names."""

    completion: str | None = None  # Claude before Messages
    generation: str | None = None  # Llama
    text: str | None = None  # Mistral and Cohere
    output_text: str | None = field(name="outputText", default=None)  # Titan
    relevance_score: float | None = None  # in the `results` of a reranking model
    stop_reason: str | None = None
    finish_reason: str | None = None
    completion_reason: str | None = field(name="completionReason", default=None)
    prompt_token_count: Count = None
    generation_token_count: Count = None
    titan_input: Count = field(name="inputTextTokenCount", default=None)
    titan_output: Count = field(name="tokenCount", default=None)
    titan_output_so_far: Count = field(name="totalOutputTextTokenCount", default=None)


class _Choice(Struct):
    """Mistral and DeepSeek depart from OpenAI's format in these."""

    index: ChoiceIndex = 0
    delta: Raw = Raw()
    stop_reason: str | None = None


class _Fault(Struct):
    """How AWS answers, under status 200, a call that went to the wrong service."""

    type: str | None = field(name="__type", default=None)


class _Reply(_PlainText):
    fault: _Fault | None = field(name="Output", default=None)
    type: str | None = None
    choices: list[_Choice] | None = None
    results: list[_PlainText] | None = None
    outputs: list[_PlainText] | None = None
    generations: list[_PlainText] | None = None
    guardrail_action: str | None = field(name="amazon-bedrock-guardrailAction", default=None)
    images: Raw = Raw()
    metrics: _Metrics | None = field(name="amazon-bedrock-invocationMetrics", default=None)


class _Chunk(Struct):
    reply: bytes | None = field(name="bytes", default=None)


class _Frame(Envelope):
    chunk: _Chunk | None = None


_decode_frame: Final = decoder(_Frame)
_decode_reply: Final = decoder(_Reply)


def read_event(payload: bytes, facts: Facts) -> list[Piece]:
    frame = _decode_frame(payload)
    if frame.error:
        facts.note_error(frame.error)
    if not frame.chunk or not frame.chunk.reply:
        return []
    return _read(frame.chunk.reply, facts, streamed=True)


def read_body(payload: bytes, facts: Facts) -> list[Piece]:
    return _read(payload, facts, streamed=False)


def read_headers(headers: Mapping[str, str], facts: Facts) -> None:
    def count(name: str) -> Count:
        value = headers.get(f"x-amzn-bedrock-{name}-token-count", "")
        return float(value) if value.isascii() and value.isdigit() and float(value) <= MAX_COUNT else None

    metrics = _Metrics(count("input"), count("output"), count("cache-read-input"), count("cache-write-input"))
    _note_metrics(metrics, facts)
    facts.service_tier = headers.get("x-amzn-bedrock-service-tier")
    facts.speed_mode = headers.get("x-amzn-bedrock-performanceconfig-latency")


def _read(payload: bytes, facts: Facts, *, streamed: bool) -> list[Piece]:
    reply = _decode_reply(payload)
    if reply.choices is not None:
        facts.cache_outside_input = False
        has_delta = streamed and reply.choices and reply.choices[0].delta
        pieces = (openai_chat.read_event if has_delta else openai_chat.read_body)(payload, facts)
        for choice in reply.choices:
            if choice.stop_reason and choice.index not in facts.finish_reasons:
                facts.note_finish(choice.index, choice.stop_reason)
    elif reply.type and reply.type != "completion":
        pieces = (anthropic.read_event if streamed else anthropic.read_body)(payload, facts)
    else:
        pieces = (bedrock_converse.read_event if streamed else bedrock_converse.read_body)(payload, facts)
        pieces += _plain_text(reply, facts)
    if reply.fault and reply.fault.type:
        facts.fail(reply.fault.type.rpartition("#")[2])
    # Bedrock has more families than are known here, so any JSON without an error is a result.
    facts.has_result = True
    if reply.images or (reply.results and any(each.relevance_score is not None for each in reply.results)):
        facts.is_generation = False  # the path could not tell, as it named the model by an ARN
    if reply.guardrail_action == "INTERVENED" and not facts.finish_reasons:
        facts.note_finish(0, "guardrail_intervened")
    if reply.metrics:
        facts.ended = True
        _note_metrics(reply.metrics, facts)
    return pieces


def _plain_text(reply: _Reply, facts: Facts) -> list[Piece]:
    pieces = []
    facts.note_counts(input=first_given(reply.prompt_token_count, reply.titan_input))
    for part in reply.results or reply.outputs or reply.generations or (reply,):
        facts.note_finish(0, part.stop_reason or part.finish_reason or part.completion_reason)
        facts.note_counts(
            output=first_given(part.generation_token_count, part.titan_output, part.titan_output_so_far)
        )
        pieces += texts(0, (TEXT, part.completion or part.generation or part.text or part.output_text))
    return pieces


def _note_metrics(metrics: _Metrics, facts: Facts) -> None:
    if metrics.cache_read_input_token_count or metrics.cache_write_input_token_count:
        facts.cache_outside_input = True
    facts.note_counts(
        input=metrics.input_token_count,
        cache_read=metrics.cache_read_input_token_count,
        cache_write=metrics.cache_write_input_token_count,
        output=metrics.output_token_count,
    )
