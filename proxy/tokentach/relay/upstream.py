"""One connection to an upstream.

It has at most one receiver at a time. Without one it is idle, and whatever then arrives answers no request,
so the connection closes rather than let the next caller have it.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Final, Protocol

from tokentach.relay.sockets import was_reset
from tokentach.relay.tls import TlsSession

_READ_BYTES: Final = 64 * 1024


class Receiver(Protocol):
    def on_upstream_data(self, now: float, data: bytes) -> None: ...

    def on_upstream_closed(self, error: Exception | None) -> None:
        """`error` is None if the upstream closed the connection in good order."""

    def on_upstream_writable(self) -> None: ...


class UpstreamConnection(asyncio.Protocol):
    __slots__ = (
        "_error",
        "_is_plain_tcp",
        "_on_lost",
        "_receiver",
        "_socket",
        "_tls",
        "_transport",
        "_transport_is_full",
        "last_read_at",
        "on_data",
        "opened_at",
    )

    def __init__(self, transport: asyncio.Transport, on_lost: Callable[["UpstreamConnection"], None]) -> None:
        self._receiver: Receiver | None = None
        self.on_data: Callable[[float, bytes], None] | None = None  # the receiver may point it elsewhere
        self.opened_at = self.last_read_at = perf_counter()
        self._transport = transport
        self._transport_is_full = False
        self._on_lost = on_lost
        self._tls: TlsSession | None = None
        self._error: Exception | None = None
        # The transport owns the descriptor. This is for what it does not offer, and is detached with it.
        self._socket = socket.socket(fileno=transport.get_extra_info("socket").fileno())
        self._socket.setblocking(False)
        self._is_plain_tcp = transport.get_extra_info("ssl_object") is None  # or else to an https:// proxy
        transport.set_protocol(self)
        if self._is_plain_tcp:
            transport.set_write_buffer_limits(0)  # the kernel's buffer is enough

    def set_receiver(self, receiver: Receiver | None) -> None:
        self._receiver = receiver
        self.on_data = receiver.on_upstream_data if receiver else None

    def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """The receiver is told `on_upstream_writable` when the handshake is done."""
        self._tls = TlsSession(context, self._send, host.rstrip("."))
        self._tls.receive(b"")

    @property
    def is_established(self) -> bool:
        return self._tls is None or self._tls.established

    @property
    def write_blocked(self) -> bool:
        return self._transport_is_full or bool(self._tls and self._tls.unwritten)

    def is_silent(self) -> bool:
        """Whether nothing at all has arrived since the last reply, not even unread in the kernel."""
        if self._transport.is_closing() or (self._tls and (self._tls.mid_record or self._tls.closed)):
            return False
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def write(self, data: bytes) -> None:
        if self._tls:
            self._tls.write(data)
        else:
            self._send(data)

    def set_reading(self, reading: bool) -> None:
        if not self._transport.is_closing():
            (self._transport.resume_reading if reading else self._transport.pause_reading)()

    def close(self) -> None:
        """Sends what is waiting first."""
        self.set_receiver(None)
        if self._tls:
            self._tls.say_goodbye()
        self._transport.close()

    def abort(self) -> None:
        self.set_receiver(None)
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        now = self.last_read_at = perf_counter()
        if tls := self._tls:
            was_in_handshake = tls.unwritten or not tls.established
            data = tls.receive(data)
            if was_in_handshake and self._receiver and tls.established and not tls.unwritten:
                self._receiver.on_upstream_writable()
        if self.on_data is None:
            self._transport.abort()
        elif data:
            self.on_data(now, data)
        if tls and (tls.closed or tls.error):
            self._error = self._error or tls.error
            self._transport.abort()

    def eof_received(self) -> None:
        # libuv reports a reset that arrives together with the last bytes as an orderly end.
        if was_reset(self._socket):
            self._error = ConnectionResetError()
        self._transport.abort()  # a close would wait for an upload that nobody reads any more

    def connection_lost(self, exc: Exception | None) -> None:
        try:
            if self._is_plain_tcp:
                self._read_what_is_left()
        finally:
            self._socket.detach()
            self._tls = None
            self._on_lost(self)
            receiver = self._receiver
            self.set_receiver(None)
            if receiver:
                receiver.on_upstream_closed(self._error or exc)

    def pause_writing(self) -> None:
        self._transport_is_full = True

    def resume_writing(self) -> None:
        self._transport_is_full = False
        if self._receiver and self.is_established:
            self._receiver.on_upstream_writable()

    def _send(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _read_what_is_left(self) -> None:
        """A failed write closes the transport unread, though the upstream may have said why it hung up."""
        with suppress(OSError):
            while self._receiver and (data := self._socket.recv(_READ_BYTES)):
                self.data_received(data)
