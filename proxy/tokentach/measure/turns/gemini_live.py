"""Gemini Live, which has one turn at a time, and no ids.

A turn ends at `generationComplete` or `interrupted`. Its usage comes with `turnComplete`, which the server
may hold back for as long as the audio plays, so the turn is finished only then. A tool call and the answer
after it share one usage, so they are one turn, whose clock stops while the client runs the tool.
"""

from tokentach.measure.turns.tracker import Tracker, TurnListener
from tokentach.measure.turns.turn import Turn
from tokentach.record import Outcome
from tokentach.wire.audio import bytes_per_second
from tokentach.wire.dialects import gemini_live
from tokentach.wire.dialects.gemini_live import ServerMessage
from tokentach.wire.endpoints import Endpoint
from tokentach.wire.request import RequestFacts


class GeminiLiveTracker(Tracker):
    def __init__(self, endpoint: Endpoint, on_start: TurnListener, on_finish: TurnListener) -> None:
        super().__init__(endpoint, on_start, on_finish)
        self._request = RequestFacts(stream=True)
        self._waiting: Turn | None = None  # asked for, and not yet begun
        self._current: Turn | None = None
        # These two may start a turn, but need not: there may have been nothing to answer.
        self._speech_ended_at: float | None = None
        self._audio_ended_at: float | None = None
        # Set while the current turn's latest output is a tool call
        self._tool_called_at: float | None = None
        self._tool_answered_at: float | None = None

    def read_client(self, at: float, message: bytes) -> None:
        client = gemini_live.decode_client_message(message)
        if setup := client.setup:
            model = (setup.model or "").rpartition("models/")[2]
            self._request = RequestFacts(model or None, stream=True, tools=bool(setup.tools))
        elif client.answers_tool_call and self._current and self._tool_called_at is not None:
            self._tool_answered_at = at
            self._current.note_tool_answer(at)
        elif client.asks_for_response or (client.answers_tool_call and not self._current):
            self._waiting = self._waiting or self._start(self._request, at)
        elif client.ends_audio and not self._current:
            self._audio_ended_at = at
        elif client.has_audio:
            self._audio_ended_at = None

    def read_server(self, at: float, message: bytes) -> None:
        server = gemini_live.decode_server_message(message)
        if activity := server.voice_activity:
            ended = "ACTIVITY_END" in (activity.type, activity.voice_activity_type)
            self._speech_ended_at = at if ended else None
        pieces, audio = gemini_live.read_output(server)
        content = server.server_content
        ends_request = self._waiting and (
            content.turn_complete or content.generation_complete or content.interrupted or server.error
        )
        if self._current is None and (pieces or audio or ends_request):
            self._current = self._begin(at)
        if (turn := self._current) is None:
            return
        gemini_live.note_facts(server, turn.facts)
        if pieces or audio:
            self._resume_after_tool(turn)
            self._tool_called_at = at if server.tool_call else None
            turn.awaits_client = bool(server.tool_call)
            turn.add(at, pieces)
            for blob in audio:
                turn.add_audio(at, blob.data, bytes_per_second(blob.mime_type))
        self._read_ending(at, server, turn)

    def close(self, at: float, relayed: Outcome) -> None:
        if self._current:
            self._resume_after_tool(self._current)
        super().close(at, relayed)

    def _begin(self, at: float) -> Turn:
        turn, self._waiting = self._waiting, None
        marks = [mark for mark in (self._speech_ended_at, self._audio_ended_at) if mark is not None]
        self._speech_ended_at = self._audio_ended_at = None
        return turn or self._start(self._request, min(marks, default=at), start_is_known=bool(marks))

    def _resume_after_tool(self, turn: Turn) -> None:
        if self._tool_called_at is not None and self._tool_answered_at is not None:
            turn.leave_out(self._tool_called_at, self._tool_answered_at)
            turn.ended_at, turn.facts.ended = None, False  # some models end their generation at the call
        self._tool_called_at = self._tool_answered_at = None

    def _read_ending(self, at: float, server: ServerMessage, turn: Turn) -> None:
        content = server.server_content
        is_over = content.turn_complete or turn.facts.failed
        if turn.ended_at is None and (content.generation_complete or content.interrupted or is_over):
            turn.ended_at, turn.facts.ended = at, True
            turn.facts.cancelled = content.interrupted
            turn.facts.note_finish(0, "interrupted" if content.interrupted else None)
        if is_over:
            answered_at, was_cancelled = self._tool_answered_at, turn.facts.cancelled
            self._current = self._tool_called_at = self._tool_answered_at = None
            self._finish(turn, at)
            if answered_at is not None and not was_cancelled:  # the answer to the tool is a turn of its own
                self._waiting = self._waiting or self._start(self._request, answered_at)
