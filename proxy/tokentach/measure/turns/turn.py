"""One response on a WebSocket: its Meter, its clock and its audio."""

from typing import Final

from tokentach.measure.lag_discount import MAX_ERROR, speed_error
from tokentach.measure.meter import Meter, printable, seconds
from tokentach.measure.speed_window import SpeedWindow
from tokentach.record import Outcome, Record
from tokentach.wire.audio import decoded_size
from tokentach.wire.endpoints import Endpoint
from tokentach.wire.pieces import MEDIA, SERVER_TOOL
from tokentach.wire.reply import Event
from tokentach.wire.request import RequestFacts

_SWITCHING_PROTOCOLS: Final = 101


class Turn:
    """Where nothing marks the start, `started_at` is the response's first event, and waits are unknown."""

    def __init__(
        self, endpoint: Endpoint, request: RequestFacts, started_at: float, *, start_is_known: bool
    ) -> None:
        self.endpoint = endpoint
        self.meter = Meter(endpoint, max_bytes=0)
        self.meter.request = request._replace(model=printable(request.model))
        self.reply = self.meter.begin_events()
        self.facts = self.reply.facts
        self.started_at = started_at
        self.start_is_known = start_is_known
        self.ended_at: float | None = None
        self.rate_limit_remaining: dict[str, float] | None = None
        self.status = _SWITCHING_PROTOCOLS
        self.relayed: Outcome = "ok"  # or how the connection ended before the response did
        self.awaits_client = False  # for the result of a tool
        self.owed_since = started_at  # when the provider last got what it needed to go on
        self.zero = started_at  # of the meter's clock; moves on by any time that is not the provider's

        self._first_event_s: float | None = None
        self._first_audio_s: float | None = None
        self._audio = SpeedWindow()  # its sizes are bytes
        self._audio_bytes_per_s: int | None = None

    def add(self, at: float, event: Event) -> None:
        if self._first_event_s is None:
            self._first_event_s = at - self.zero
        self.meter.content.add(at - self.zero, event)
        for kind, _, _ in event:
            if kind is SERVER_TOOL:
                self._audio.paused = True

    def add_audio(self, at: float, base64: str, bytes_per_second: int | None) -> None:
        self.add(at, ((MEDIA, 0, ""),))
        if not self._audio.events and not self.meter.content.has_unreadable_parts:
            self._first_audio_s = at - self.zero
        self._audio.add(at - self.zero, decoded_size(base64))
        self._audio_bytes_per_s = bytes_per_second

    def note_tool_answer(self, at: float) -> None:
        self.awaits_client, self.owed_since = False, at

    def leave_out(self, start: float, end: float) -> None:
        """Stops the clock for a span without events, in which the provider was waiting for the client."""
        self.zero += end - start
        self.add(end, ((SERVER_TOOL, 0, ""),))

    def refuse(self, status: int) -> None:
        """The server answered the request with an error that names an HTTP status."""
        self.status, self.relayed = status, "http_error"
        self.reply.successful = self.reply.stream = False

    def fill(self, record: Record, *, slow_client: bool = False) -> None:
        """Completes the record of a finished turn. The caller has set its time and its route."""
        record.transport = "websocket"
        record.operation, record.dialect = self.endpoint.operation, self.endpoint.dialect.name
        record.status, record.outcome = self.status, self.relayed
        record.rate_limit_remaining = self.rate_limit_remaining
        if self.start_is_known and self.ended_at is not None:
            record.duration_s = seconds(self.ended_at - self.zero)
        self.meter.fill(record, slow_client=slow_client)
        if self.start_is_known:
            record.first_byte_s = seconds(self._first_event_s)
            record.first_audio_s = seconds(self._first_audio_s)
        else:
            record.first_chunk_s = record.first_output_s = record.ttft_s = record.first_answer_s = None
        if self._audio_bytes_per_s and not self.meter.content.has_unreadable_parts:
            audio = self._audio
            record.audio_s = seconds(audio.size / self._audio_bytes_per_s)
            is_spoiled = slow_client or speed_error(record.lag_s or 0, audio.seconds) > MAX_ERROR
            if not (audio.is_burst or is_spoiled):
                record.audio_speed = round(audio.timed_size / self._audio_bytes_per_s / audio.seconds, 3)
