"""One connection from a client.

It serves one request at a time. Bytes that follow a request wait until its reply is written, and the rest of
a body that is no longer wanted is read and discarded, so that it is never taken for the next request.
"""

import asyncio
import ssl
from collections.abc import Callable
from time import perf_counter
from typing import Final, Protocol, cast

from tokentach.config.schema import Limits
from tokentach.relay import http2
from tokentach.relay.aiohttp_internals.heads import HeadReader, MalformedHead, RequestHead
from tokentach.relay.bodies import Body
from tokentach.relay.failures import Failure, overload, refusal
from tokentach.relay.idle_timer import IdleTimer
from tokentach.relay.sockets import reset_on_close, was_closed, was_reset
from tokentach.relay.tls import TlsSession
from tokentach.resources.budget import Budget, Reservation

# An upload that waits for its upstream holds one read, so reads are kept small. All connections share this.
_READ_BUFFER: Final = memoryview(bytearray(64 * 1024))
_KEEP_ALIVE_S: Final = 3630  # longer than load balancers keep an idle connection, so that they close first
_DISCARD_S: Final = 30  # for the rest of a request that has been answered
_LINGER_S: Final = 2  # for a client to read our last bytes; closing with its own unread would reset them


class RequestHandler(Protocol):
    def on_client_data(self, data: bytes, done: bool) -> None:
        """More of the request's body, or of a tunnel's bytes."""

    def on_client_blocked(self, blocked: bool) -> None:
        """The client has stopped, or gone on, taking what we write."""

    def on_client_gone(self, stopped_reading: bool) -> None: ...

    def fail(self, failure: Failure) -> None: ...

    def check_time_limits(self, elapsed: float) -> None: ...


class ClientEvents(Protocol):
    def on_request(self, client: "ClientConnection", request: RequestHead, at: float, body: bytes) -> None:
        """`body` is what has come of it so far. Must set `client.handler`, or answer and call `finish`."""

    def on_bad_request(self, failure: Failure) -> None: ...

    def on_closed(self, client: "ClientConnection") -> None: ...


class ClientConnection(asyncio.BufferedProtocol):
    def __init__(
        self, events: ClientEvents, limits: Limits, head_budget: Budget, tls: ssl.SSLContext | None
    ) -> None:
        self.handler: RequestHandler | None = None
        self.write_blocked = False
        self.write: Callable[[bytes], None] = _write_nothing
        self._events = events
        self._silence_s = limits.client_silence_seconds
        self._heads = HeadReader(limits)
        self._head_reservation = Reservation(head_budget)
        self._tls_context = tls
        self._tls: TlsSession | None = None
        self._body: Body | None = None  # of the current request, until it has all arrived
        self._waiting = b""  # what followed the current request
        self._on_discarded: Callable[[bytes, bool], None] | None = None
        self._keep_alive = True
        self._lingering = self._is_tunnel = self._stopped_reading = False
        self._reading = True
        self._requests = self._unblockings = 0
        self._active_at = perf_counter()
        self._timer = IdleTimer()
        self._transport: asyncio.Transport | None = None

    # For the handler of the current request

    def set_reading(self, reading: bool) -> None:
        if reading != self._reading and self._transport and not self._transport.is_closing():
            self._reading = reading
            (self._transport.resume_reading if reading else self._transport.pause_reading)()

    def start_tunnel(self) -> None:
        """From now on the handler gets every byte, starting with those that followed the request."""
        self._is_tunnel = True
        self.set_reading(True)
        waiting, self._waiting = self._waiting, b""
        if waiting:
            self._receive(waiting)

    def finish(self, *, keep_alive: bool, on_discarded: Callable[[bytes, bool], None] | None = None) -> None:
        """The whole reply is written, and its framing tells the client so."""
        self.handler, self._keep_alive = None, self._keep_alive and keep_alive
        self._active_at = perf_counter()
        self.set_reading(True)
        if self._body:
            self._on_discarded = on_discarded
        else:
            self._go_on()

    def answer(
        self,
        failure: Failure,
        request: RequestHead,
        route: str | None,
        on_discarded: Callable[[bytes, bool], None] | None = None,
    ) -> None:
        """Replies with one of the proxy's own errors."""
        # A client that is refused may never send the body it announced. And an overloaded proxy needs the
        # descriptor back.
        keep_alive = request.keep_alive and request.body.done and failure.status != 503
        keep_alive &= request.method != "CONNECT"
        self.write(failure.as_reply(route, request.method, keep_alive=keep_alive))
        self.finish(keep_alive=keep_alive, on_discarded=on_discarded)

    def hang_up(self) -> None:
        """Closes once all is written. If the reply's body is unfinished, this is what shows it was cut."""
        client_is_sending = self._body is not None or self._is_tunnel or bool(self._waiting)
        self._close(linger=client_is_sending)

    def reset(self) -> None:
        """Shows that a body was cut, where a close would have been its regular end."""
        self.handler = None
        if self._transport and not self._transport.is_closing():
            reset_on_close(self._transport.get_extra_info("socket"))
            self._transport.close()

    # For the relay

    def is_idle(self, for_seconds: float) -> bool:
        """No request is being served or sent, and none has been for that long."""
        busy = self.handler or self.write_blocked or self._heads.partial_bytes
        return not busy and perf_counter() - self._active_at > for_seconds

    def close_if_idle(self) -> None:
        """One that has just connected, or is in the middle of sending, must be silent for a second first."""
        may_be_sending = not self._requests or self._heads.partial_bytes or self._body or self._lingering
        if not self.handler and (not may_be_sending or perf_counter() - self._active_at > 1):
            self._close(linger=False)

    def check_time_limits(self, elapsed: float) -> None:
        if self._has_left_unnoticed():
            self.abort()
            return
        if self.handler:
            self.handler.check_time_limits(elapsed)
        if self.write_blocked:
            waits_for, limit = "the client to read", self._silence_s
        elif self.handler:
            return
        elif self._lingering:
            waits_for, limit = "the client to close", _LINGER_S
        elif self._body:
            waits_for, limit = "the rest of a body", min(_DISCARD_S, self._silence_s)
        elif self._heads.partial_bytes or not self._requests:
            waits_for, limit = "a head", self._silence_s
        else:
            waits_for, limit = "a request", _KEEP_ALIVE_S
        if self._timer.advance((waits_for, self._requests, self._unblockings), elapsed) >= limit:
            self._stopped_reading = self.write_blocked
            self.abort()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()

    # For the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)  # the kernel's buffer is enough
        self.write = self._transport.write
        if self._tls_context:
            self._tls = TlsSession(self._tls_context, self._transport.write)
            self.write = self._tls.write

    def get_buffer(self, sizehint: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self._active_at = perf_counter()
        if self._lingering:
            return
        data = _READ_BUFFER[:nbytes].tobytes()
        if (tls := self._tls) is None:
            self._receive(data)
            return
        self._receive(tls.receive(data))
        if tls.error:
            self.abort()
        elif tls.closed:
            self._close_transport()

    def pause_writing(self) -> None:
        self.write_blocked = True
        if self.handler:
            self.handler.on_client_blocked(True)

    def resume_writing(self) -> None:
        self.write_blocked = False
        self._unblockings += 1
        if self.handler:
            self.handler.on_client_blocked(False)
        elif self._waiting:
            self._go_on()

    def connection_lost(self, exc: Exception | None) -> None:
        handler, self.handler = self.handler, None
        self._transport = self._tls = self._body = self._on_discarded = None
        self._waiting, self.write = b"", _write_nothing
        self._head_reservation.resize(0)
        self._events.on_closed(self)
        if handler:
            handler.on_client_gone(self._stopped_reading)

    def _has_left_unnoticed(self) -> bool:
        """The event loop says nothing of a connection that is not being read."""
        if self._reading or self._transport is None or self._transport.is_closing():
            return False
        connection = self._transport.get_extra_info("socket")
        # What a WebSocket's client sent before it closed must still be delivered.
        return was_reset(connection) or (not self._is_tunnel and was_closed(connection))

    def _receive(self, data: bytes) -> None:
        if self._is_tunnel and self.handler:
            self.handler.on_client_data(data, False)
        elif self._body:
            self._receive_body(self._body, data)
        elif self.handler or self.write_blocked or self._waiting:
            # Reading goes on for a while, as that is how we learn that the client has left.
            self._waiting += data
            self.set_reading(len(self._waiting) < len(_READ_BUFFER))
        elif data:
            self._receive_head(data)

    def _receive_head(self, data: bytes) -> None:
        heads = self._heads
        try:
            request = heads.read_request(data)
        except MalformedHead:
            if data.startswith(http2.PREFACE):
                self._refuse(http2.refuse(), http2.GO_AWAY)
            else:
                self._refuse(_bad_request("the request is not valid HTTP, or its headers are too large"))
            return
        if not self._head_reservation.resize(heads.partial_bytes):
            self._refuse(overload("too many requests' headers are unfinished"))
        elif request:
            self._requests += 1
            body = self._decode(request.body, heads.take_rest())
            if request.body.malformed:
                self._refuse(_bad_request("the request's body is not valid HTTP"))
            else:
                self._events.on_request(self, request, self._active_at, body)

    def _receive_body(self, body: Body, data: bytes) -> None:
        data = self._decode(body, data)
        if body.malformed:
            if self.handler:
                self.handler.fail(_bad_request("the request's body is not valid HTTP"))
            self._close(linger=True)
        elif self.handler:
            self.handler.on_client_data(data, body.done)
        else:
            if self._on_discarded:
                self._on_discarded(data, body.done)
            if body.done:
                self._on_discarded = None
                self._go_on()

    def _decode(self, body: Body, data: bytes) -> bytes:
        data = body.feed(data)
        self._body = None if body.done else body
        self._waiting = body.rest
        return data

    def _go_on(self) -> None:
        """The request has been both read and answered."""
        if not self._keep_alive:
            self._close(linger=bool(self._waiting))
        elif self._waiting and not self.write_blocked:
            asyncio.get_running_loop().call_soon(self._receive_waiting)

    def _receive_waiting(self) -> None:
        if self._waiting and not (self.handler or self.write_blocked):
            waiting, self._waiting, self._active_at = self._waiting, b"", perf_counter()
            self.set_reading(True)
            self._receive(waiting)

    def _refuse(self, failure: Failure, reply: bytes | None = None) -> None:
        self._events.on_bad_request(failure)
        self.write(reply or failure.as_reply(None, "", keep_alive=False))
        self._close(linger=True)

    def _close(self, *, linger: bool) -> None:
        self.handler = self._body = self._on_discarded = None
        self._waiting, self.write = b"", _write_nothing
        self._heads.discard()
        self._head_reservation.resize(0)
        if self._transport is None or self._transport.is_closing():
            return
        if not self._lingering:
            self._lingering = True
            if self._tls:
                self._tls.say_goodbye()
            if linger and not self._transport.is_closing():
                self.set_reading(True)
                try:
                    self._transport.write_eof()
                except OSError:  # the client has reset the connection, and we have not read that yet
                    self.abort()
        if not linger:
            self._close_transport()

    def _close_transport(self) -> None:
        if self._transport:
            self._transport.close()


def _bad_request(message: str) -> Failure:
    return refusal(400, "bad_request", message)


def _write_nothing(data: bytes) -> None:
    pass
