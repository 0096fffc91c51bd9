"""The longest waits that each model's healthy answers have lately needed."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Final

from tokentach.record import Record

# A wait is remembered for one to two periods. A period has to be long in time and in answers, or else a
# healthy answer would often be the longest yet. With no healthy answers it never ends, so a hang forgets
# nothing.
_PERIOD_MINUTES: Final = 15
_PERIOD_ANSWERS: Final = 200
_MAX_REMEMBERED: Final = 4096
_UP_TO_MINUTE: Final = len("2000-01-01T00:00")


class Wait(Enum):
    FIRST_CONTENT = auto()
    WHOLE_REPLY = auto()
    PAUSE = auto()  # inside a stream, for a tool or for hidden reasoning


@dataclass(slots=True)
class _RecentMaximum:
    current: float = 0
    previous: float = 0
    answers: int = 0
    minutes: int = 0  # in which there was an answer
    last_minute: str = ""

    def add(self, seconds: float, minute: str) -> None:
        if self.answers >= _PERIOD_ANSWERS and self.minutes >= _PERIOD_MINUTES:
            self.previous, self.current, self.answers, self.minutes = self.current, 0, 0, 0
        self.current = max(self.current, seconds)
        self.answers += 1
        if minute > self.last_minute:
            self.minutes, self.last_minute = self.minutes + 1, minute


class UsualWaits:
    """Each method takes a record for its route, its model and its time.

    Answers that reasoned are also remembered apart, because one model often serves both kinds, and its quick
    answers say nothing of how long it thinks.
    """

    def __init__(self) -> None:
        self._waits: dict[tuple[str | None, str | None, Wait, bool], _RecentMaximum] = {}  # oldest use first

    def add(self, record: Record, wait: Wait, seconds: float, *, reasoned: bool) -> None:
        for reasoning_only in {False, reasoned}:
            key = (record.route, record.request_model, wait, reasoning_only)
            recent = self._waits[key] = self._waits.pop(key) if key in self._waits else _RecentMaximum()
            recent.add(seconds, record.time[:_UP_TO_MINUTE])
        while len(self._waits) > _MAX_REMEMBERED:
            del self._waits[next(iter(self._waits))]

    def longest(self, record: Record, wait: Wait, *, reasoning_only: bool) -> float | None:
        """None before the first healthy answer of this kind."""
        recent = self._waits.get((record.route, record.request_model, wait, reasoning_only))
        return max(recent.current, recent.previous) if recent else None
