"""The span of one choice's stream over which its speed is taken, kept in constant memory."""

from dataclasses import dataclass
from typing import Final

_FIRST_ARRIVAL_S: Final = 0.005
_BLOCK_READ_GAP_S: Final = 0.002
_AFTER_BLOCK_GAP_S: Final = 0.100
_MIN_SECONDS: Final = 0.050
_MIN_READS: Final = 3
_ROUNDING_S: Final = 1e-9


@dataclass(slots=True)
class SpeedWindow:
    """Opens at the end of the first arrival, whose content took an unknown time to generate.

    The first arrival is the reads within 5 ms of the first. It is a longer run of reads under 2 ms apart
    if a gap over 100 ms follows, which is how a content filter's first block looks.

    A size is in characters, or in whatever else the speed is of.
    """

    reads: int = 0
    events: int = 0
    size: int = 0
    textless_tokens: int = 0  # each is also an event, of size 0
    # The part of the above that arrived inside the window
    seconds: float = 0.0
    timed_events: int = 0
    timed_size: int = 0
    timed_textless_tokens: int = 0
    # Empty deltas since the first content. They count only if the final usage shows that they were tokens.
    empty_deltas: int = 0
    last_empty_delta_at: float = 0.0

    paused: bool = False  # since the last read, the provider has run a tool or reasoned out of sight
    _first_at: float = 0.0
    _last_at: float = -1.0
    _opening: bool = True
    _timing_this_read: bool = False

    def add(self, at: float, size: int) -> None:
        if at != self._last_at:
            if self._opening:
                self._begin_early_read(at)
            elif self.paused:
                self._timing_this_read = False
            else:
                self._timing_this_read = True
                self.seconds += at - self._last_at
            self._last_at = at
            self.reads += 1
        self.paused = False
        self.events += 1
        self.size += size
        if self._timing_this_read:
            self.timed_events += 1
            self.timed_size += size
        if not size:
            self.textless_tokens += 1
            self.timed_textless_tokens += self._timing_this_read

    @property
    def is_burst(self) -> bool:
        """What arrived all but at once shows nothing of how fast it was made."""
        return self.seconds < _MIN_SECONDS - _ROUNDING_S or self.reads < _MIN_READS

    @property
    def trailing_empty_seconds(self) -> float:
        """For how long empty deltas kept coming after the last content."""
        return max(self.last_empty_delta_at - self._last_at, 0.0)

    def _begin_early_read(self, at: float) -> None:
        if not self.reads:
            self._first_at = at
        if at - self._first_at <= _FIRST_ARRIVAL_S + _ROUNDING_S:
            return
        gap = at - self._last_at
        if gap >= _BLOCK_READ_GAP_S - _ROUNDING_S:
            self._opening = False
            if gap > _AFTER_BLOCK_GAP_S + _ROUNDING_S:
                self.seconds, self.timed_events, self.timed_size, self.timed_textless_tokens = 0.0, 0, 0, 0
        self._timing_this_read = not self.paused
        if self._timing_this_read:
            self.seconds += gap
