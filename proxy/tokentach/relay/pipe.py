"""Forwards a reply from within the callback of each read, with no task to wake and no queue between."""

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import Final

from aiohttp import ClientError, ClientResponse, HttpVersion11, web
from aiohttp.http import HttpProcessingError

from tokentach.relay.downstream import Downstream
from tokentach.relay.headers import reply_head
from tokentach.relay.shortcut import ends_between_chunks, whole_chunks
from tokentach.relay.upstream import Attempt, Tap

_SLOW_CLIENT_S: Final = 0.05  # a quick client also pushes back now and then, on a large event


class ReplyPipe(Tap):
    def __init__(
        self,
        attempt: Attempt,
        reply: ClientResponse,
        request: web.BaseRequest,
        client: Downstream,
        add_read: Callable[[float, bytes], None],
        *,
        keep_alive: bool,
    ) -> None:
        super().__init__(attempt)
        self.finished = asyncio.Event()
        self.whole = False  # the reply ended as HTTP says it should
        self._content = reply.content
        self._client = client
        self._write = client.raw_write
        self._add_read = add_read
        self._between_chunks = False
        self._held_since: float | None = None
        self._held_seconds = 0.0
        self._released_at = 0.0

        has_body = request.method != "HEAD" and reply.status not in (204, 304)
        unsized = has_body and ("Transfer-Encoding" in reply.headers or "Content-Length" not in reply.headers)
        modern = request.version >= HttpVersion11
        self._chunked = unsized and modern
        self.keep_alive = keep_alive and modern
        own_headers = [(b"Transfer-Encoding", b"chunked")] if self._chunked else []
        if not self.keep_alive:
            own_headers.append((b"Connection", b"close"))
        self._head = reply_head(reply, own_headers)

    def start(self) -> None:
        self._client.on_pressure = self._on_client_pressure
        if self._attempt.transport:
            self._attempt.transport.set_protocol(self)
        self._forward_parsed()

    def stop(self) -> None:
        self._on_client_pressure(False)
        self._client.on_pressure = None
        self._between_chunks = False
        self.finished.set()

    @property
    def client_was_slow(self) -> bool:
        held_now = perf_counter() - self._held_since if self._held_since else 0
        return self._held_seconds + held_now > _SLOW_CLIENT_S

    def last_progress(self) -> float:
        """While the client holds the stream up, the upstream is not being listened to."""
        return perf_counter() if self._held_since else self._released_at

    def data_received(self, data: bytes) -> None:
        now = self._attempt.last_read_at = perf_counter()
        if self._between_chunks and (body := whole_chunks(data)):
            try:  # noqa: SIM105 (`suppress` costs as much as the rest of this)
                self._write(data)
            except RuntimeError:
                pass
            self._add_read(now, body)
            return
        self._parser.data_received(data)
        body = self._forward_parsed()
        self._between_chunks = (
            self._chunked and not self.finished.is_set() and ends_between_chunks(data, body)
        )

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._forward_parsed()

    def _forward_parsed(self) -> bytes:
        if self.finished.is_set():
            return b""
        body = b""
        try:
            while part := self._content.read_nowait():
                body += part
        except (ClientError, HttpProcessingError):
            pass  # seen again below, as the content's exception
        # A body with no length ends when its connection does, but a reset is no ending.
        ended = self._content.at_eof() and not self._attempt.was_reset
        framed = b"%x\r\n%b\r\n" % (len(body), body) if self._chunked and body else body
        if out := self._head + framed + (b"0\r\n\r\n" if self._chunked and ended else b""):
            self._client.write(out)
            self._head = b""
        if body:
            self._add_read(self._attempt.last_read_at, body)
        if ended or self._attempt.transport is None or self._content.exception():
            self.whole = ended
            self.stop()
        elif self._client.writing_paused:
            self._on_client_pressure(True)  # again, as aiohttp resumes reading whenever its buffer is emptied
        return body

    def _on_client_pressure(self, held: bool) -> None:
        if held:
            self._held_since = self._held_since or perf_counter()
        elif self._held_since:
            self._released_at = perf_counter()
            self._held_seconds += self._released_at - self._held_since
            self._held_since = None
        self._attempt.set_reading(not held)
