"""When a reply's content arrived: a speed window for each choice, and the longest stall."""

from copy import copy
from dataclasses import dataclass, field

from tokentach.measure.speed_window import SpeedWindow
from tokentach.wire.facts import LAST_CHOICE
from tokentach.wire.pieces import MEDIA, TOOL_ARGUMENTS, TOOL_NAME, PieceKind


@dataclass(slots=True)
class ContentTiming:
    windows: dict[int, SpeedWindow] = field(default_factory=dict)  # by choice
    empty_deltas: int = 0
    tool_calls: int = 0
    seconds_before_calls: float = 0  # which the windows leave out, although they are no pause
    longest_stall: float | None = None
    longest_stall_at: float | None = None
    _last_at: float | None = None  # None before the first content and during a pause
    _last_kind: PieceKind | None = None
    # Once there is a second choice: all content as if it were one. See `merge_choices`.
    _merged: SpeedWindow | None = None

    def add(self, at: float, kind: PieceKind, choice: int, chars: int) -> None:
        last_at, self._last_at = self._last_at, at
        # Providers hold tool arguments back until they parse, so a gap inside a call is no stall.
        if last_at is not None and at - last_at > (self.longest_stall or 0.0) and kind is not TOOL_ARGUMENTS:
            self.longest_stall, self.longest_stall_at = at - last_at, last_at
        if kind is not self._last_kind:
            self._change_kind(kind, choice, 0 if last_at is None else at - last_at)
        if kind is not MEDIA:
            (self.windows.get(choice) or self._open_window(choice)).add(at, chars)
            if self._merged:
                self._merged.add(at, chars)

    def add_empty_delta(self, at: float, choice: int) -> None:
        self.empty_deltas += 1
        for window in filter(None, (self.windows.get(choice), self._merged)):
            window.empty_deltas += 1
            window.last_empty_delta_at = at

    def pause(self, choice: int) -> None:
        """The gap until the next content is neither generation time nor a stall."""
        self._last_at = None
        self._pause_windows(choice)

    def _change_kind(self, kind: PieceKind, choice: int, gap_s: float) -> None:
        if kind is TOOL_NAME or (kind is TOOL_ARGUMENTS and self._last_kind is not TOOL_NAME):
            # Before a call shows, the model writes a wrapper for it that is never sent.
            self.tool_calls += 1
            self.seconds_before_calls += gap_s
            self._pause_windows(choice)
        self._last_kind = kind

    def _pause_windows(self, choice: int) -> None:
        if window := self.windows.get(choice):
            window.paused = True
        if self._merged:
            self._merged.paused = True

    def merge_choices(self) -> None:
        """For a reply that turns out to have one choice: some servers number their chunks in its index."""
        if self._merged:
            self.windows, self._merged = {0: self._merged}, None

    def fork(self) -> "ContentTiming":
        twin = copy(self)
        twin.windows = {choice: copy(window) for choice, window in self.windows.items()}
        twin._merged = copy(self._merged)
        return twin

    def _open_window(self, choice: int) -> SpeedWindow:
        if self.windows and not self._merged:
            self._merged = copy(next(iter(self.windows.values())))
        return self.windows.setdefault(min(choice, LAST_CHOICE), SpeedWindow())
