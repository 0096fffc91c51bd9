"""TLS on one connection, as bytes in and bytes out.

The event loop's own TLS transport does not do for a relay, for two reasons. Its buffers grow to the largest
burst and never shrink, which is about 1 MiB for each stream with a large prompt. And when a write fails it
discards what had arrived, which can be the upstream's reply to an upload that it refused.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Final

_RECORD_BYTES: Final = 16 * 1024  # OpenSSL's buffers grow to the most that they are given at once


class TlsSession:
    """`send` takes the encrypted bytes. With no `server_hostname`, this is the server's side."""

    __slots__ = (
        "_incoming",
        "_outgoing",
        "_send",
        "_ssl",
        "closed",
        "error",
        "established",
        "mid_record",
        "unwritten",
    )

    def __init__(
        self, context: ssl.SSLContext, send: Callable[[bytes], None], server_hostname: str | None = None
    ) -> None:
        self.established = False
        self.closed = False  # the peer has said that it will send no more
        self.error: ssl.SSLError | None = None  # the first one, after which nothing is received
        self.unwritten = b""  # what waits for the end of a renegotiation
        self.mid_record = False  # the last bytes received may be the start of a record
        self._send = send
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, server_hostname is None, server_hostname)

    def receive(self, data: bytes) -> bytes:
        """Returns the plain bytes, up to an `error`. A client starts its handshake by receiving nothing."""
        plain = []
        incoming, start = self._incoming, 0
        try:
            while not (self.error or self.closed):
                try:
                    start += incoming.write(data[start : start + _RECORD_BYTES])
                    if not self.established:
                        self._ssl.do_handshake()
                        self.established = True
                    while incoming.pending and not self.closed:
                        plain.append(record := self._ssl.read(_RECORD_BYTES))
                        self.closed = not record
                    self.mid_record = False
                except ssl.SSLWantReadError:
                    self.mid_record = True
                if start == len(data):
                    break
        except ssl.SSLZeroReturnError:
            self.closed = True
        except ssl.SSLError as error:
            self.error = error.with_traceback(None)
        if self._outgoing.pending:
            self._send(self._outgoing.read())
        if self.unwritten:
            self.write(b"")
        return b"".join(plain)

    def write(self, data: bytes) -> None:
        data, self.unwritten = self.unwritten + data, b""
        records, start = [], 0
        try:
            while start < len(data):
                start += self._ssl.write(data[start : start + _RECORD_BYTES])
                records.append(self._outgoing.read())
        except ssl.SSLWantReadError:
            self.unwritten = data[start:]
            records.append(self._outgoing.read())
        except ssl.SSLError:
            pass  # after a fatal error OpenSSL refuses to write, and the reading side reports that
        self._send(b"".join(records))

    def say_goodbye(self) -> None:
        with suppress(ssl.SSLError):  # it would go on to wait for the peer's own goodbye
            self._ssl.unwrap()
        self._send(self._outgoing.read())
