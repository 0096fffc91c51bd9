"""Decides a record's `outcome`, from how the transport ended and from what the reply said."""

from enum import Enum, auto
from typing import Final, NamedTuple

from tokentach.record import Outcome

_NORMAL_CLOSE_CODES: Final = (1000, 1001, 1005)  # done, going away, and no code given


class Cause(Enum):
    """Why the relay stopped relaying."""

    COMPLETE = auto()  # the whole reply was passed on, or the upstream closed a WebSocket's socket
    UPSTREAM_BROKE_OFF = auto()
    CLIENT_LEFT = auto()
    NO_REPLY = auto()
    TIMED_OUT = auto()
    REFUSED = auto()
    SHUTDOWN = auto()


class Ending(NamedTuple):
    cause: Cause
    error_type: str | None = None
    own_status: int | None = None  # of the proxy's own error, which is sent only if no reply has begun


_OUTCOMES: Final[dict[Cause, Outcome]] = {
    Cause.COMPLETE: "ok",
    Cause.UPSTREAM_BROKE_OFF: "truncated",
    Cause.CLIENT_LEFT: "client_closed",
    Cause.NO_REPLY: "unreachable",
    Cause.TIMED_OUT: "timeout",
    Cause.REFUSED: "refused",
    Cause.SHUTDOWN: "shutdown",
}


def relayed_outcome(cause: Cause, upstream_status: int | None, *, measured: bool) -> Outcome:
    """The transport's view. A redirect fails a call to a model, but can be the answer to any other."""
    # Some SDKs hang up on seeing an error status, which does not make the error theirs.
    if upstream_status is not None and upstream_status >= (300 if measured else 400):
        return "http_error"
    return _OUTCOMES[cause]


class ReplySummary(NamedTuple):
    """What the content of a reply says about how it ended."""

    successful: bool  # its status was 2xx
    failed: bool  # it reported an error, or was no answer at all
    incomplete: bool  # it stops before its format says that it may
    answer_is_whole: bool  # a stream's terminal event has come, or a finish reason for every choice
    stream_ended: bool  # a stream's terminal event has come
    cancelled: bool = False  # the provider stopped because the caller asked it to, or talked over it
    ending_is_unread: bool = False  # so it may have been an error


def decide_outcome(relayed: Outcome, reply: ReplySummary) -> Outcome:
    """`relayed` is the transport's view, in which `ok` says only that the whole reply was passed on."""
    if not reply.successful:
        return relayed
    if reply.failed:
        return "provider_error"
    if reply.cancelled:
        return "client_closed"
    if relayed == "ok":
        return "truncated" if reply.incomplete else "unknown" if reply.ending_is_unread else "ok"
    # SDKs stop reading at the terminal event, so what happens after it spoils nothing.
    hung_up_at_the_end = relayed == "client_closed" and reply.answer_is_whole
    return "ok" if hung_up_at_the_end or reply.stream_ended else relayed


class Closing(NamedTuple):
    """How a WebSocket ended.

    `relayed` is what the sockets showed: `client_closed` if the client's closed first, `ok` if the
    upstream's did, `truncated` if that was reset, or else the proxy's own reason for ending it.
    """

    relayed: Outcome
    client_closed_first: bool  # its close frame came before the server's
    server_code: int | None  # of the server's close frame
    frames_were_lost: bool  # some frames of either side could not be read


def cut_turn_outcome(closing: Closing) -> Outcome:
    """The transport's view of a response that was still open when its WebSocket ended."""
    if closing.client_closed_first:
        return "client_closed"
    return "truncated" if closing.server_code or closing.relayed == "ok" else closing.relayed


def connection_outcome(closing: Closing, *, cuts_a_turn: bool) -> tuple[Outcome, str | None]:
    """The outcome and error type of the WebSocket's own record."""
    if closing.client_closed_first:
        return "ok", None
    if (code := closing.server_code) is not None:
        if code not in _NORMAL_CLOSE_CODES:
            return "provider_error", f"close_{code}"
        return "truncated" if cuts_a_turn else "ok", None
    # A side whose frames could not be read may well have sent its close frame.
    is_unknown = closing.frames_were_lost and closing.relayed in ("client_closed", "ok")
    return "ok" if is_unknown and not cuts_a_turn else cut_turn_outcome(closing), None
