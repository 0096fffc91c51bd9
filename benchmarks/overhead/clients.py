"""A client that makes one call at a time on its connection, and notes how late each chunk is."""

import asyncio
import itertools
from time import perf_counter

from websockets.frames import Frame, Opcode

from benchmarks.overhead.formats import reply_parts, request_parts
from benchmarks.overhead.provider import UPGRADE, Call, body_after
from tokentach.relay.bodies import SizedBody

_NUMBERS = itertools.count(1)


class Client(asyncio.Protocol):
    """Appends each chunk's delay to `delays`. A call that fails raises ConnectionError."""

    def __init__(self, provider, ask, delays):
        self._provider, self._ask, self._delays = provider, ask, delays
        self._path = f"/{'tls' if ask.tls else 'plain'}{ask.form.path}".encode()
        self._head, self._body, self._call = b"", None, None
        self._answered = asyncio.get_running_loop().create_future()

    @classmethod
    async def connect(cls, target, provider, ask, delays):
        client = cls(provider, ask, delays)
        loop = asyncio.get_running_loop()
        client.transport, _ = await loop.create_connection(lambda: client, "127.0.0.1", target.port)
        if ask.form.is_websocket:
            key = b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n"
            await client._send(
                b"GET %b HTTP/1.1\r\nHost: 127.0.0.1\r\n%b%b\r\n" % (client._path, UPGRADE, key)
            )
        return client

    async def call(self):
        """Returns the call's id."""
        ask, call_id = self._ask, f"call-{next(_NUMBERS):010d}"
        before, after = request_parts(ask.form, ask.prompt_bytes)
        body = [before, call_id.encode(), after]
        if ask.form.is_websocket:
            request = [Frame(Opcode.TEXT, b"".join(body)).serialize(mask=True)]
            self._body = SizedBody(sum(map(len, reply_parts(ask.form, ask.tokens, ask.usage))))
        else:
            head = (
                b"POST %b HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
                b"Authorization: Bearer sk-benchmark-only-0123456789\r\nContent-Length: %d\r\n\r\n"
            )
            request = [head % (self._path, sum(map(len, body))), *body]
        self._bytes_received = 0
        self._call = self._provider.calls[call_id] = Call(ask, perf_counter())
        await self._send(*request)
        return call_id

    async def _send(self, *parts):
        self._answered = asyncio.get_running_loop().create_future()
        self.transport.writelines(parts)
        await self._answered

    def connection_lost(self, error):
        self._finish(ConnectionError("the proxy closed the connection"))

    def data_received(self, data):
        now = perf_counter()
        if self._body is None:
            self._head += data
            head, complete, data = self._head.partition(b"\r\n\r\n")
            if not complete:
                return
            self._head = b""
            if not head.startswith(b"HTTP/1.1 200"):
                self._finish(None if head.startswith(b"HTTP/1.1 101") else ConnectionError(head[:40]))
                return
            self._body = body_after(head)
        self._bytes_received += len(self._body.feed(data))
        on_the_way = self._call.on_the_way
        while on_the_way and on_the_way[0][0] <= self._bytes_received:
            self._delays.append(now - on_the_way.popleft()[1])
        if self._body.done:
            self._finish(None)

    def _finish(self, error):
        self._body = None
        if not self._answered.done():
            self._answered.set_exception(error) if error else self._answered.set_result(None)
