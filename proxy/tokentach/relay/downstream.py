"""The connections from clients."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import perf_counter
from typing import Any, cast

from aiohttp import web

from tokentach.config.schema import Limits
from tokentach.diagnostics import describe, log
from tokentach.relay.failures import Failure, refusal

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Downstream(web.RequestHandler):
    """aiohttp's server connection, which also tells when its client holds the stream up."""

    def __init__(self, server: "DownstreamServer", limits: Limits) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_line_size=limits.header_bytes,
            max_field_size=limits.header_bytes,
            max_headers=limits.header_count,
        )
        self.on_pressure: Callable[[bool], None] | None = None
        self.stopped_reading = False  # and was cut off for it
        self._serving = False
        self._server = server
        self._patience = limits.client_silence_seconds
        self._deadline: asyncio.TimerHandle | None = None
        self._head_at: float | None = None
        self._opened_at = perf_counter()
        self._socket: asyncio.Transport

    def begin_request(self) -> float:
        """Returns when the request's head arrived, some turns of the loop before its handler runs."""
        if not self.writing_paused:
            self._set_deadline(False)
        head_at, self._head_at, self._opened_at, self._serving = self._head_at, None, 0, True
        return head_at or perf_counter()

    def end_request(self) -> None:
        self._serving, self.on_pressure = False, None

    @property
    def is_idle(self) -> bool:
        """No request is being served, and none has begun to arrive in the last second."""
        return not self._serving and perf_counter() - (self._head_at or self._opened_at) > 1

    @property
    def raw_write(self) -> Callable[[bytes], None]:
        """Raises RuntimeError, under uvloop, once the connection is gone."""
        return self._socket.write

    def write(self, data: bytes) -> None:
        with suppress(RuntimeError):
            self._socket.write(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._set_deadline(True)  # for a client that connects and never finishes a request's head
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if data and not self._serving:
            self._head_at = perf_counter()
            if self._deadline is None and b"\r\n\r\n" not in data:
                self._set_deadline(True)
        super().data_received(data)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._set_deadline(True)
        if self.on_pressure:
            self.on_pressure(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._set_deadline(False)
        if self.on_pressure:
            self.on_pressure(False)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._set_deadline(False)
        self._server.open_connections.discard(self)
        super().connection_lost(exc)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp would echo and log the offending line, which can be the API key."""
        if status != 400:
            self.log_exception(exc_info=exc)
            raise ConnectionError  # part of a reply may be out, so only closing is safe
        failure = refusal(400, "bad_request", "the request is not valid HTTP, or its headers are too large")
        self._server.on_bad_request(failure)
        response = failure.response()
        response.force_close()
        return response

    def log_exception(self, *args: Any, **kw: Any) -> None:
        error = kw.get("exc_info")
        log.error("A connection was closed after %s.", describe(error) if error else "an error")

    def _set_deadline(self, running: bool) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = (
            asyncio.get_running_loop().call_later(self._patience, self._give_up) if running else None
        )

    def _give_up(self) -> None:
        self.stopped_reading = True
        self._socket.abort()


class DownstreamServer(web.Server):
    def __init__(self, handler: Handler, limits: Limits, on_bad_request: Callable[[Failure], None]) -> None:
        super().__init__(handler, handler_cancellation=True)
        self.on_bad_request = on_bad_request
        self.open_connections: set[Downstream] = set()
        self._limits = limits

    def __call__(self) -> Downstream:
        return Downstream(self, self._limits)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.open_connections.add(cast(Downstream, handler))


class AlreadySent(web.StreamResponse):
    """What a handler returns after it has written the reply itself.

    Without `keep_alive` the connection closes. If the body is unfinished, that is what shows it was cut.
    """

    def __init__(self, *, keep_alive: bool) -> None:
        super().__init__()
        self._stays_open = keep_alive

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass
