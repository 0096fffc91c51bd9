"""Carries an upgraded connection's bytes both ways. Frames are not read, so extensions work as negotiated."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from aiohttp import ClientResponse

from tokentach.relay.downstream import Downstream
from tokentach.relay.headers import reply_head
from tokentach.relay.upstream import Attempt, Tap


class _Direction:
    """Takes the place of aiohttp's WebSocket parser, which also gets it the bytes that followed the head."""

    def __init__(self, write: Callable[[bytes], None], closed: asyncio.Future[None]) -> None:
        self._write = write
        self._closed = closed

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        with suppress(RuntimeError):  # the other side has just gone
            self._write(data)
        return False, b""

    def feed_eof(self) -> None:
        if not self._closed.done():
            self._closed.set_result(None)


class _PressureTap(Tap):
    def __init__(self, attempt: Attempt, client: Downstream) -> None:
        super().__init__(attempt)
        self._client = client

    def pause_writing(self) -> None:
        if self._client.transport:
            self._client.transport.pause_reading()

    def resume_writing(self) -> None:
        if self._client.transport:
            self._client.transport.resume_reading()


async def run_tunnel(attempt: Attempt, reply: ClientResponse, client: Downstream) -> None:
    """Returns when either side closes."""
    upgrade = reply.headers.get("Upgrade", "websocket").encode(errors="replace")
    client.write(reply_head(reply, [(b"Connection", b"Upgrade"), (b"Upgrade", upgrade)]))
    closed = asyncio.get_running_loop().create_future()
    cast(Any, attempt.parser).set_parser(_Direction(client.write, closed), None)
    if upstream := attempt.transport:
        upstream.set_protocol(_PressureTap(attempt, client))
        client.on_pressure = lambda held: attempt.set_reading(not held)
        client.set_parser(cast(Any, _Direction(upstream.write, closed)))
        await closed
