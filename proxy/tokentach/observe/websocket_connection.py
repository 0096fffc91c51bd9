"""Follows a WebSocket: a record for each response on it, and one for the connection."""

from collections.abc import Mapping
from typing import Final

from tokentach.measure.outcome import Ending
from tokentach.measure.turns.connection_reader import ConnectionReader, Read
from tokentach.measure.turns.turn import Turn
from tokentach.observe.backlog import BYTES_PER_READ, Backlog
from tokentach.observe.generation import Generation
from tokentach.observe.parts import MeasuringParts
from tokentach.observe.recorder import OpenRecord
from tokentach.observe.unparsed_request import UnparsedRequest

# Dropping the backlog loses the rest of the connection, so a small limit on one message must not cause that.
_MIN_BACKLOG: Final = 4 * 1024 * 1024


class WebSocketConnection(UnparsedRequest):
    """A request that asks for a WebSocket. If the upstream declines, nothing is parsed.

    Bytes are parsed a little after they were forwarded, so a turn's record opens a little after its start.
    Its end is learnt late too, and the next call must not overtake it. So while bytes wait, the connection's
    own record stands in for their turns in `InOrder`.
    """

    def __init__(
        self, parts: MeasuringParts, opened: OpenRecord, path: str, headers: Mapping[str, str]
    ) -> None:
        super().__init__(parts, opened)
        self._in_order = parts.recorder.in_order
        self._path = path
        self._headers = headers
        self._reader: ConnectionReader | None = None
        self._backlog: Backlog[Read] | None = None
        self._generations: dict[Turn, Generation] = {}

    def begin_reply(self, first_byte_at: float, status: int, headers: Mapping[str, str]) -> None:
        super().begin_reply(first_byte_at, status, headers)
        if status != 101:
            return
        parts = self._parts
        max_bytes = parts.max_bytes()
        self._reader = ConnectionReader(
            self._path, headers, max_bytes, self._open_turn, self._close_turn, parts.count_loss
        )
        self._backlog = Backlog(self._reader, parts, max_bytes and max(max_bytes, _MIN_BACKLOG))
        if self._reader.is_measured:
            parts.recorder.close(self._opened)  # from here on, what is in flight is its responses

    def add_read(self, now: float, data: bytes) -> None:
        self._add((now, False, data))

    def add_client_frames(self, now: float, data: bytes) -> None:
        self._add((now, True, data))

    def end(self, ended_at: float, ending: Ending) -> None:
        super().end(ended_at, ending)
        self._keep_place(ended_at)

    def abandon(self) -> None:
        self._release()
        super().abandon()

    def _release(self) -> None:
        if self._backlog:
            self._backlog.release()
        self._reader = self._backlog = None
        self._parts.scheduler.next_tick.discard(self._end_turns)
        while self._generations:
            self._generations.popitem()[1].abandon()
        self._in_order.drop(self._opened)

    def _add(self, read: Read) -> None:
        if backlog := self._backlog:
            if not backlog.reads:
                self._keep_place(read[0])
                self._parts.scheduler.shortly.add(self._parse)
            backlog.reads.append(read)
            backlog.room -= len(read[2]) + BYTES_PER_READ
            if backlog.room < 0:
                backlog.parse_soon()

    def _keep_place(self, since: float) -> None:
        if self._reader and self._reader.is_measured:
            self._in_order.note_end(self._opened, since)

    def _parse(self) -> None:
        reader, backlog = self._reader, self._backlog
        if not (reader and backlog):
            return
        if not backlog.parse():
            self._parts.scheduler.next_step.add(self._parse)
            self._in_order.move(self._opened, reader.read_until)  # a busy connection may never catch up
        elif self._ended_at is None:  # once closed, it keeps the place until `_conclude` has ended its turns
            if reader.closing_at is None or not reader.is_mid_turn:
                self._in_order.drop(self._opened)
            else:
                self._parts.scheduler.next_tick.add(self._end_turns)

    def _end_turns(self) -> None:
        """Half a second after a close frame, which a response's last event may cross on the wire.

        The socket can stay open far longer, while the caller is already retrying on another.
        """
        if (reader := self._reader) and (backlog := self._backlog):
            if not backlog.parse():
                self._parts.scheduler.next_step.add(self._end_turns)
                return
            if reader.is_mid_turn:  # or else a late request, or Gemini Live's usage, may still come
                backlog.contained(lambda: reader.end_turns(reader.read_until))
            self._in_order.drop(self._opened)

    def _conclude(self) -> None:
        if (reader := self._reader) and (backlog := self._backlog):
            if not backlog.parse():
                self._parts.scheduler.next_step.add(self._conclude)
                return
            backlog.contained(lambda: self._close(reader))
        self._release()
        self._in_order.send_last(self._opened)

    def _close(self, reader: ConnectionReader) -> None:
        record = self._record
        record.outcome, error_type = reader.close(self._ended_at or 0, record.outcome)
        record.error_type = None if record.outcome == "ok" else error_type or record.error_type
        record.transport = "websocket"

    def _open_turn(self, turn: Turn) -> None:
        assert self._backlog
        operation = turn.endpoint.operation if turn.facts.is_generation else "other"
        route, dialect = self._opened.route, turn.endpoint.dialect.name
        opened = self._parts.recorder.open(route, operation, dialect, self._headers, turn.started_at)
        opened.record.transport, opened.record.status = "websocket", turn.status
        opened.record.backend = self._record.backend
        self._generations[turn] = Generation(
            self._parts, opened, turn.meter, self._blocks, self._backlog.parse, turn
        )
        self._generations[turn].start_ticking()

    def _close_turn(self, turn: Turn) -> None:
        assert self._reader
        self._generations[turn].finish(turn.ended_at or self._reader.read_until)
        del self._generations[turn]
