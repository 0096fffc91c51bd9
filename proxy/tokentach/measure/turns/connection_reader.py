"""Reads a copy of one WebSocket's bytes, and finds the responses on it and how it ended."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Final

from tokentach.measure.outcome import Closing, connection_outcome, cut_turn_outcome
from tokentach.measure.turns.protocols import find_tracker
from tokentach.measure.turns.tracker import TooManyTurns, Tracker, TurnListener
from tokentach.record import Outcome
from tokentach.wire.decoding import Unreadable
from tokentach.wire.encodings import SLICE_BYTES
from tokentach.wire.framings import Payload
from tokentach.wire.websocket import MessageReader

_JSON_OBJECT: Final = re.compile(rb'\s*\{\s*"')


# When it arrived, whether it came from the client, and its bytes
Read = tuple[float, bool, bytes]


class ConnectionReader:
    """Reads no clock and does no I/O. `reply_headers` must find names in lower case."""

    def __init__(
        self,
        path: str,
        reply_headers: Mapping[str, str],
        max_bytes: int,
        on_start: TurnListener,
        on_finish: TurnListener,
        on_loss: Callable[[], None],
    ) -> None:
        """`on_loss` is told of each message of a measured protocol that could not be read."""
        extensions = reply_headers.get("sec-websocket-extensions", "")
        self.reading = True
        self.read_until = 0.0  # whatever arrived before this has been read
        # When the first close frame arrived, or the server's last message after it
        self.closing_at: float | None = None
        self._on_loss = on_loss
        self._client = MessageReader(extensions, max_bytes, from_client=True)
        self._server = MessageReader(extensions, max_bytes, from_client=False)
        self._tracker: Tracker | None = find_tracker(path, on_start, on_finish)
        self.is_measured = self._tracker is not None
        self._client_closed_first = self._cut_a_turn = False
        self._uncondensed_bytes = 0

    @property
    def buffered_bytes(self) -> int:
        return self._client.buffered_bytes + self._server.buffered_bytes

    @property
    def is_mid_turn(self) -> bool:
        return self._tracker is not None and any(turn.ended_at is None for turn in self._tracker.open_turns)

    def feed_in_steps(self, reads: Iterable[Read]) -> Iterator[None]:
        """Takes both directions in the order of their arrival. Yields after each small piece of work."""
        for at, from_client, data in reads:
            self.read_until = at
            for message in (self._client if from_client else self._server).feed(data):
                if message != b"":
                    self._read_message(at, from_client, message)
                yield
            if self.closing_at is None and (self._client.close_code or self._server.close_code):
                self.closing_at, self._client_closed_first = at, from_client

    def stop_reading(self) -> None:
        """What has been measured stands. Later responses get no record."""
        if self._tracker:
            self._on_loss()
        self.reading = False
        self._client.release()
        self._server.release()
        self._stop_tracking()

    def end_turns(self, at: float, relayed: Outcome = "ok") -> None:
        """Finishes the open turns. After a close frame, how and when the socket ended does not matter."""
        if tracker := self._tracker:
            self._cut_a_turn, self._tracker = self.is_mid_turn, None
            tracker.close(self.closing_at or at, cut_turn_outcome(self._closing(relayed)))

    def close(self, at: float, relayed: Outcome) -> tuple[Outcome, str | None]:
        """Finishes the open turns, and returns the connection's own outcome and error type."""
        self.end_turns(at, relayed)
        return connection_outcome(self._closing(relayed), cuts_a_turn=self._cut_a_turn)

    def _closing(self, relayed: Outcome) -> Closing:
        return Closing(
            relayed,
            client_closed_first=self._client_closed_first,
            server_code=self._server.close_code,
            frames_were_lost=self._client.lost or self._server.lost,
        )

    def _read_message(self, at: float, from_client: bool, message: Payload) -> None:
        tracker = self._tracker
        if tracker is None:
            return
        if self.closing_at is not None and not from_client:
            self.closing_at = at
        try:
            if message is None:
                raise Unreadable
            if _JSON_OBJECT.match(message):  # anything else is raw audio or a keep-alive
                (tracker.read_client if from_client else tracker.read_server)(at, message)
                self._uncondensed_bytes += len(message)
                if self._uncondensed_bytes > SLICE_BYTES:
                    self._uncondensed_bytes = 0
                    for turn in tracker.open_turns:
                        turn.meter.condense_text()
        except Unreadable:
            self._on_loss()
            if self._server.lost:
                self._stop_tracking()
            elif not from_client:
                tracker.miss_server_message()
        except TooManyTurns:
            self._on_loss()
            self._stop_tracking()

    def _stop_tracking(self) -> None:
        if tracker := self._tracker:
            self._tracker = None
            tracker.abandon()
