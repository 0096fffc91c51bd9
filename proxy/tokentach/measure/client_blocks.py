"""When a client took nothing. The upstream is then not read, so what follows is not the provider's pace."""

from typing import Final

_SLOW_CLIENT_S: Final = 0.05  # a quick client also pushes back now and then, on a large event
_MAX_SPANS: Final = 256


class ClientBlocks:
    __slots__ = ("_since", "_spans")

    def __init__(self) -> None:
        self._since: float | None = None
        self._spans: list[tuple[float, float]] = []

    def note(self, now: float, blocked: bool) -> None:
        if self._since is not None:
            if len(self._spans) == _MAX_SPANS:
                # The two oldest become one of their joint length, so the total stays right.
                (first, first_end), (second, end) = self._spans[:2]
                self._spans[:2] = [(second - (first_end - first), end)]
            self._spans.append((self._since, now))
        self._since = now if blocked else None

    def was_slow(self, start: float, end: float) -> bool:
        spans = self._spans if self._since is None else [*self._spans, (self._since, end)]
        return sum(max(min(until, end) - max(since, start), 0) for since, until in spans) > _SLOW_CLIENT_S

    def reading_since(self, now: float) -> float:
        """From when the upstream has been read without a break."""
        return now if self._since is not None else self._spans[-1][1] if self._spans else 0
