"""Gemini's Interactions API."""

from typing import Final

from msgspec import Raw, Struct

from tokentach.wire.counts import Count
from tokentach.wire.decoding import compact, decoder
from tokentach.wire.facts import Envelope, Facts
from tokentach.wire.pieces import (
    HIDDEN_REASONING,
    MEDIA,
    REASONING,
    SERVER_TOOL,
    TEXT,
    TOOL_ARGUMENTS,
    Piece,
    texts,
    tool_call,
)

_MEDIA_TYPES: Final = ("audio", "image", "video", "document")
_STILL_RUNNING: Final = ("queued", "in_progress")


class _ByModality(Struct):
    modality: str | None = None
    tokens: Count = None


class _Usage(Struct):
    total_input_tokens: Count = None
    total_tool_use_tokens: Count = None
    total_cached_tokens: Count = None
    total_output_tokens: Count = None
    total_thought_tokens: Count = None
    input_tokens_by_modality: list[_ByModality] | None = None
    cached_tokens_by_modality: list[_ByModality] | None = None
    output_tokens_by_modality: list[_ByModality] | None = None


class _Content(Struct):
    type: str = ""
    text: str | None = None


class _Step(_Content):
    """A step, or a delta of one."""

    content: list[_Content] | _Content | None = None
    summary: list[_Content] | None = None
    name: str | None = None
    arguments: Raw = Raw()


class _Head(Envelope):
    id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    status: str | None = None
    usage: _Usage | None = None


class _Body(_Head):
    steps: list[_Step] | None = None
    outputs: list[_Step] | None = None  # the API's first name for them


class _Event(Envelope):
    event_type: str = ""
    interaction: _Head | None = None
    step: _Step | None = None
    delta: _Step | None = None


class _ArgumentsDelta(Struct):
    arguments: str | None = None


class _ArgumentsEvent(Struct):
    delta: _ArgumentsDelta | None = None


_decode_event: Final = decoder(_Event)
_decode_arguments: Final = decoder(_ArgumentsEvent)
_decode_body: Final = decoder(_Body)


def read_event(payload: bytes, facts: Facts) -> list[Piece]:
    event = _decode_event(payload)
    facts.reasoning_is_summary = facts.reasoning_outside_output = True
    if step := event.delta or event.step:
        if step.type == "arguments_delta":  # here the arguments are a piece of JSON text, not an object
            return texts(
                0, (TOOL_ARGUMENTS, (_decode_arguments(payload).delta or _ArgumentsDelta()).arguments)
            )
        return [] if event.event_type == "step.stop" else _pieces(step, facts)
    facts.note_error(event.error)
    if event.event_type == "error":
        facts.fail(None)
    if event.interaction:
        _note(event.interaction, facts)
    facts.ended |= event.event_type in ("interaction.completed", "interaction.complete")
    return []


def read_body(payload: bytes, facts: Facts) -> list[Piece]:
    body = _decode_body(payload)
    facts.reasoning_is_summary = facts.reasoning_outside_output = True
    facts.is_generation = body.status not in _STILL_RUNNING  # a background job has only been accepted
    _note(body, facts)
    return [piece for step in body.steps or body.outputs or () for piece in _pieces(step, facts)]


def _pieces(step: _Step, facts: Facts) -> list[Piece]:
    contents = [step.content] if isinstance(step.content, _Content) else step.content or []
    if step.type.startswith("thought"):
        summary = "".join(part.text or "" for part in (*contents, *(step.summary or ())))
        return [(HIDDEN_REASONING, 0, ""), *texts(0, (REASONING, summary))]
    if step.type == "function_call":
        # A stream opens the call with `{}` and sends the arguments later.
        return tool_call(0, step.name, compact(step.arguments).removeprefix("{}"))
    if step.type.endswith(("_call", "_result")):
        facts.bill.has_unknown_fee |= step.type == "google_search_call"
        return [(SERVER_TOOL, 0, "")]
    pieces: list[Piece] = []
    for part in contents if step.type == "model_output" else (step,):
        pieces += [(MEDIA, 0, "")] if part.type in _MEDIA_TYPES else texts(0, (TEXT, part.text))
    return pieces


def _note(interaction: _Head, facts: Facts) -> None:
    facts.identify(interaction.model, interaction.id, interaction.service_tier)
    facts.note_error(interaction.error)
    if interaction.status not in _STILL_RUNNING:
        facts.note_finish(0, interaction.status)
    if interaction.status == "failed":
        facts.fail(None)
    facts.cancelled = interaction.status == "cancelled"
    if usage := interaction.usage:
        facts.note_counts(
            input=usage.total_input_tokens,
            tool_input=usage.total_tool_use_tokens,
            cache_read=usage.total_cached_tokens,
            output=usage.total_output_tokens,
            reasoning=usage.total_thought_tokens,
        )
        facts.bill.note_media(
            _tokens_of("audio", usage.input_tokens_by_modality),
            _tokens_of("audio", usage.cached_tokens_by_modality),
            _tokens_of("audio", usage.output_tokens_by_modality),
            _tokens_of("image", usage.output_tokens_by_modality),
        )


def _tokens_of(modality: str, counts: list[_ByModality] | None) -> Count:
    return sum(each.tokens or 0 for each in counts if each.modality == modality) if counts else None
