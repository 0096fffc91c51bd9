"""What the trackers of all protocols share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Final

from tokentach.measure.turns.turn import Turn
from tokentach.record import Outcome
from tokentach.wire.endpoints import Endpoint
from tokentach.wire.request import RequestFacts

_MAX_OPEN_TURNS: Final = 256

TurnListener = Callable[[Turn], None]


class TooManyTurns(Exception):
    """More responses are outstanding than any provider allows, so requests are not being matched."""


class Tracker(ABC):
    """Every turn is announced once when it starts and once when it has finished, and is then forgotten."""

    def __init__(self, endpoint: Endpoint, on_start: TurnListener, on_finish: TurnListener) -> None:
        self.open_turns: list[Turn] = []
        self._endpoint = endpoint
        self._on_start = on_start
        self._on_finish = on_finish

    @abstractmethod
    def read_client(self, at: float, message: bytes) -> None:
        """Raises Unreadable for a message that is not a JSON object, as `read_server` does."""

    @abstractmethod
    def read_server(self, at: float, message: bytes) -> None: ...

    def miss_server_message(self) -> None:
        """A message could not be read, and may have belonged to any open turn."""
        for turn in self.open_turns:
            turn.meter.content.note_unreadable_part()

    def close(self, at: float, relayed: Outcome) -> None:
        """`relayed` is the outcome of each turn that the connection's end cuts short."""
        for turn in list(self.open_turns):
            if turn.ended_at is None:
                turn.relayed = relayed
            self._finish(turn, max(at, turn.owed_since))  # a request can cross the server's close frame

    def abandon(self) -> None:
        """Nothing more can be read. The open turns keep what was measured; their ends are unknown."""
        self.miss_server_message()
        for turn in list(self.open_turns):
            self._finish(turn, None)

    def _start(self, request: RequestFacts, at: float, *, start_is_known: bool = True) -> Turn:
        return self._open(Turn(self._endpoint, request, at, start_is_known=start_is_known))

    def _open(self, turn: Turn) -> Turn:
        if len(self.open_turns) >= _MAX_OPEN_TURNS:
            raise TooManyTurns
        self.open_turns.append(turn)
        self._on_start(turn)
        return turn

    def _finish(self, turn: Turn, at: float | None) -> None:
        """`at` is the end, unless the turn already has one. None means that the end was not seen."""
        if turn.ended_at is None:
            turn.ended_at = at
            if at is None:
                turn.relayed = "unknown"
        self.open_turns.remove(turn)
        self._on_finish(turn)
