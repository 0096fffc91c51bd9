"""The phases of a request, in the order in which the relay reports them.

Times are readings of `time.perf_counter`. Headers must find names in lower case.
"""

from collections.abc import Mapping

from tokentach.measure.outcome import Ending


class Phases:
    """The whole interface between the relay and measuring. As it stands, it ignores every phase."""

    __slots__ = ()

    def add_request_bytes(self, data: bytes, done: bool) -> None:
        """The request's body, without its framing. More can come just after `end`."""

    def connected(self, connect_s: float) -> None:
        """Only for a new connection."""

    def note_resent(self) -> None:
        """A pooled connection was dead, and the request goes out again."""

    def request_sent(self) -> None:
        """Its last byte is on the way to the upstream."""

    def begin_reply(self, first_byte_at: float, status: int, headers: Mapping[str, str]) -> None:
        """The reply's head has been passed on."""

    def add_read(self, now: float, data: bytes) -> None:
        """The reply's body without its framing, or the upstream's bytes on a WebSocket."""

    def add_client_frames(self, now: float, data: bytes) -> None:
        """The client's bytes on a WebSocket."""

    def note_client_blocked(self, now: float, blocked: bool) -> None:
        """The upstream is not read while the client takes nothing."""

    def answer_is_whole(self) -> bool:
        """Whether the provider has generated all that it will, though the reply's body has not ended."""
        return False

    def end(self, ended_at: float, ending: Ending) -> None:
        """Called once. The record is made later, after the client has its last byte."""

    def abandon(self) -> None:
        """In place of any further phase: gives up the record, and frees the memory kept for it."""
