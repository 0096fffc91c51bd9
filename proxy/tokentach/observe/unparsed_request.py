"""Follows a request to its record from its heads and its ending alone. Those that read bodies build on it."""

from collections.abc import Mapping

from tokentach.measure.client_blocks import ClientBlocks
from tokentach.measure.meter import seconds
from tokentach.measure.outcome import Ending, relayed_outcome
from tokentach.observe.parts import MeasuringParts
from tokentach.observe.phases import Phases
from tokentach.observe.recorder import OpenRecord


class UnparsedRequest(Phases):
    def __init__(self, parts: MeasuringParts, opened: OpenRecord) -> None:
        self._parts = parts
        self._opened = opened
        self._record = opened.record
        self._blocks = ClientBlocks()
        self._ended_at: float | None = None

    def connected(self, connect_s: float) -> None:
        self._record.connect_s = seconds(connect_s)

    def note_resent(self) -> None:
        self._record.resent = True

    def request_sent(self) -> None:
        self._parts.recorder.note_sent(self._opened)

    def begin_reply(self, first_byte_at: float, status: int, headers: Mapping[str, str]) -> None:
        self._parts.recorder.note_reply(self._opened, first_byte_at, status, headers)

    def note_client_blocked(self, now: float, blocked: bool) -> None:
        self._blocks.note(now, blocked)

    def end(self, ended_at: float, ending: Ending) -> None:
        record, self._ended_at = self._record, ended_at
        self._parts.recorder.close(self._opened)
        record.outcome = relayed_outcome(ending.cause, record.status, measured=record.dialect is not None)
        record.status = record.status or ending.own_status
        record.duration_s = seconds(ended_at - self._opened.started_at)
        record.error_type = ending.error_type
        self._parts.scheduler.shortly.add(self._conclude)

    def abandon(self) -> None:
        self._parts.recorder.abandon(self._opened)

    def _conclude(self) -> None:
        self._parts.recorder.publish(self._opened)
