"""The events of OpenAI's Realtime API, also as Azure and xAI serve it."""

from typing import Final

from msgspec import Raw, Struct, field

from tokentach.wire.audio import bytes_per_second
from tokentach.wire.decoding import decoder
from tokentach.wire.dialects.openai_usage import Usage, note_usage
from tokentach.wire.facts import ErrorBody, Facts
from tokentach.wire.pieces import OTHER_ANSWER, SERVER_TOOL, TEXT, TOOL_ARGUMENTS, Piece, tool_call
from tokentach.wire.rate_limits import share_left

_RATE_LIMITS: Final = ("requests", "tokens", "input_tokens", "output_tokens")
# Each has two names: the present one, and that of the beta, which Azure still uses.
AUDIO_DELTAS: Final = ("response.output_audio.delta", "response.audio.delta")
_DELTAS: Final = {
    "response.output_text.delta": TEXT,
    "response.text.delta": TEXT,
    "response.output_audio_transcript.delta": OTHER_ANSWER,
    "response.audio_transcript.delta": OTHER_ANSWER,
    "response.function_call_arguments.delta": TOOL_ARGUMENTS,
    "response.mcp_call_arguments.delta": TOOL_ARGUMENTS,
}


class _Format(Struct):
    type: str = ""
    rate: int | None = None


class _TurnDetection(Struct):
    type: str | None = None
    create_response: bool | None = None


class _Channel(Struct):
    format: _Format | str | None = None
    turn_detection: _TurnDetection | None = None


class _Audio(Struct):
    input: _Channel = field(default_factory=_Channel)
    output: _Channel = field(default_factory=_Channel)


class _Settings(Struct):
    """What a session sets, and a response may set otherwise."""

    model: str | None = None
    tools: list[Raw] | None = None
    audio: _Audio = field(default_factory=_Audio)
    output_audio_format: str | None = None

    @property
    def audio_format(self) -> _Format | None:
        stated = self.audio.output.format or self.output_audio_format
        if isinstance(stated, str):
            return None if stated == "not specified" else _Format(stated)  # xAI's word for its default
        return stated


class Session(_Settings):
    type: str | None = None
    turn_detection: _TurnDetection | None = None

    @property
    def answers_speech(self) -> bool:
        """Whether the server starts a response by itself when the user stops speaking."""
        detection = self.audio.input.turn_detection or self.turn_detection
        return (
            detection is not None and detection.create_response is not False and self.type != "transcription"
        )


class _StatusDetails(Struct):
    reason: str | None = None
    error: ErrorBody | None = None


class Response(_Settings):
    id: str | None = None
    status: str | None = None
    status_details: _StatusDetails | str | None = None
    usage: Usage | None = None


class _Item(Struct):
    type: str | None = None
    name: str | None = None


class Error(ErrorBody):
    event_id: str | None = None  # of the client's event that caused it


class _RateLimit(Struct):
    name: str = ""
    limit: float = 0
    remaining: float = -1


class Event(Struct):
    type: str = ""
    event_id: str | None = None
    response_id: str | None = None
    delta: str | None = None
    arguments: str | None = None
    item: _Item | None = None
    session: Session | None = None
    response: Response | None = None
    usage: Usage | None = None  # xAI has it here, and an empty one in the response
    error: Error | None = None
    rate_limits: list[_RateLimit] | None = None


decode_event: Final = decoder(Event)


def audio_bytes_per_second(session: Session, response: Response) -> int | None:
    stated = response.audio_format or session.audio_format or _Format("audio/pcm")
    return bytes_per_second(stated.type, stated.rate)


def remaining_shares(limits: list[_RateLimit]) -> dict[str, float] | None:
    shares = {
        each.name: share_left(each.remaining, each.limit) for each in limits if each.name in _RATE_LIMITS
    }
    return {name: share for name, share in shares.items() if share is not None} or None


def read_output(event: Event, facts: Facts) -> list[Piece]:
    """Everything but audio."""
    if kind := _DELTAS.get(event.type):
        facts.first_source[kind] = "delta"
        return [(kind, 0, event.delta)] if event.delta else []
    if event.type == "response.output_item.added" and event.item:
        return tool_call(0, event.item.name, None)
    if event.type == "response.function_call_arguments.done" and TOOL_ARGUMENTS not in facts.first_source:
        return tool_call(0, None, event.arguments)
    return [(SERVER_TOOL, 0, "")] if event.type.startswith("response.mcp_call.") else []


def note_done(event: Event, facts: Facts) -> None:
    response = event.response or Response()
    details = response.status_details
    details = details if isinstance(details, _StatusDetails) else _StatusDetails()
    facts.ended = True
    facts.cancelled = response.status == "cancelled"
    facts.note_finish(0, details.reason or response.status)
    facts.note_error(details.error)
    if response.status == "failed":
        facts.fail(None)
    for usage in filter(None, (event.usage, response.usage)):
        note_usage(usage, facts)
