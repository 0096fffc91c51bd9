"""The one entrance to measuring. The relay knows nothing else of it, and no exception comes back out.

A fault that reaches this far leaves the request's state unknown, so its record is given up.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from tokentach.config.routes import Route
from tokentach.measure.outcome import Ending
from tokentach.observe.dispatch import follow_request
from tokentach.observe.parts import MeasuringParts
from tokentach.observe.phases import Phases

_IGNORED: Final = Phases()


class GuardedObserver:
    def __init__(self, parts: MeasuringParts) -> None:
        self._parts = parts

    def begin(
        self, route: Route | None, method: str, target: str, headers: Mapping[str, str], started_at: float
    ) -> "GuardedObservation":
        """`target` is the upstream's, with its query."""
        try:
            request = follow_request(self._parts, route, method, target, headers, started_at)
        except Exception as error:
            request = _IGNORED
            with suppress(Exception):
                self._parts.report("observer", error)
        return GuardedObservation(request, self._parts)


class GuardedObservation(Phases):
    """Passes each phase of one request on to whatever follows it."""

    __slots__ = ("_parts", "_request")

    def __init__(self, request: Phases, parts: MeasuringParts) -> None:
        self._request = request
        self._parts = parts

    def add_request_bytes(self, data: bytes, done: bool) -> None:
        try:
            self._request.add_request_bytes(data, done)
        except Exception as error:
            self._give_up(error)

    def connected(self, connect_s: float) -> None:
        try:
            self._request.connected(connect_s)
        except Exception as error:
            self._give_up(error)

    def note_resent(self) -> None:
        try:
            self._request.note_resent()
        except Exception as error:
            self._give_up(error)

    def request_sent(self) -> None:
        try:
            self._request.request_sent()
        except Exception as error:
            self._give_up(error)

    def begin_reply(self, first_byte_at: float, status: int, headers: Mapping[str, str]) -> None:
        try:
            self._request.begin_reply(first_byte_at, status, headers)
        except Exception as error:
            self._give_up(error)

    def add_read(self, now: float, data: bytes) -> None:
        try:
            self._request.add_read(now, data)
        except Exception as error:
            self._give_up(error)

    def add_client_frames(self, now: float, data: bytes) -> None:
        try:
            self._request.add_client_frames(now, data)
        except Exception as error:
            self._give_up(error)

    def note_client_blocked(self, now: float, blocked: bool) -> None:
        try:
            self._request.note_client_blocked(now, blocked)
        except Exception as error:
            self._give_up(error)

    def answer_is_whole(self) -> bool:
        try:
            return self._request.answer_is_whole()
        except Exception as error:
            self._give_up(error)
            return False

    def end(self, ended_at: float, ending: Ending) -> None:
        try:
            self._request.end(ended_at, ending)
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        request, self._request = self._request, _IGNORED
        with suppress(Exception):
            self._parts.report("observer", error)
        with suppress(Exception):
            request.abandon()
