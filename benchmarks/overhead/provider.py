"""A provider that notes when it sent each chunk. It also stands in for the OTLP collector.

It shares a process with the clients, so a request only has to name its call.
"""

import asyncio
import re
import ssl
import tempfile
from collections import deque
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import perf_counter

import trustme
from websockets.utils import apply_mask

from benchmarks.overhead.formats import CALL_ID, CHAT, Format, reply_parts, whole_reply
from tokentach.relay.bodies import ChunkedBody, SizedBody, as_chunk

CHUNKS_PER_S = 50
HOLD_S = 0.1  # before the first token
UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"

_SLOTS = 1000 // CHUNKS_PER_S  # streams take turns, a millisecond apart
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_WHOLE = whole_reply()


@dataclass(frozen=True)
class Ask:
    form: Format = CHAT
    tokens: int = 120  # 0 for an unstreamed call
    prompt_bytes: int = 2000
    usage: bool = True
    tls: bool = False  # between the proxy and the provider


@dataclass
class Call:
    ask: Ask
    asked_at: float
    sent_at: list = field(default_factory=list)  # of each token
    on_the_way: deque = field(default_factory=deque)  # each token's end in the body, and when it was sent


def body_after(head):
    length = _LENGTH.search(head)
    return SizedBody(int(length[1])) if length else ChunkedBody(strict=True)


class Provider:
    def __init__(self):
        self.calls = {}
        self.wheel = [set() for _ in range(_SLOTS)]
        self.connections = set()
        self.plain_port = self.tls_port = self.ca_file = None

    def __call__(self):
        return _Connection(self)

    async def run(self):
        turn = int(perf_counter() * 1000)
        while True:
            await asyncio.sleep(0.001)
            now = int(perf_counter() * 1000)
            # When behind, it skips turns, and the streams take longer.
            for due in range(max(turn, now - _SLOTS), now):
                for stream in tuple(self.wheel[due % _SLOTS]):
                    stream.send_next()
            turn = now


@asynccontextmanager
async def running_provider():
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    provider, loop = Provider(), asyncio.get_running_loop()
    servers = [
        await loop.create_server(provider, "127.0.0.1", 0, ssl=tls, backlog=4096) for tls in (None, context)
    ]
    provider.plain_port, provider.tls_port = (server.sockets[0].getsockname()[1] for server in servers)
    ticking = asyncio.create_task(provider.run())
    with tempfile.NamedTemporaryFile(suffix=".pem") as ca_file:
        authority.cert_pem.write_to_path(ca_file.name)
        provider.ca_file = ca_file.name
        try:
            yield provider
        finally:
            ticking.cancel()
            for closable in (*servers, *(connection.transport for connection in provider.connections)):
                closable.close()


class _Connection(asyncio.Protocol):
    def __init__(self, provider):
        self._provider = provider
        self._received = b""  # a head or a WebSocket's message so far, or the end of a body
        self._body = None
        self._slot = set()
        self._is_websocket = self._is_export = False

    def connection_made(self, transport):
        self.transport = transport
        self._provider.connections.add(self)

    def connection_lost(self, error):
        self._slot.discard(self)
        self._provider.connections.discard(self)

    def data_received(self, data):
        if self._is_websocket:
            self._read_message(data)
        elif self._body:
            self._read_body(data)
        else:
            self._read_head(data)

    def _read_message(self, data):
        """Only a masked frame of 126 to 65,535 bytes."""
        frame = self._received = self._received + data
        if len(frame) >= 8 + int.from_bytes(frame[2:4]):
            self._received = b""
            self._answer(apply_mask(frame[8:], frame[4:8]))

    def _read_head(self, data):
        self._received += data
        head, complete, rest = self._received.partition(b"\r\n\r\n")
        if not complete:
            return
        self._received = b""
        if head.startswith(b"GET"):
            self._is_websocket = True
            self.transport.write(
                b"HTTP/1.1 101 Switching Protocols\r\n%bSec-WebSocket-Accept: x\r\n\r\n" % UPGRADE
            )
        else:
            self._is_export, self._body = head.startswith(b"POST /v1/traces"), body_after(head)
            self._read_body(rest)

    def _read_body(self, data):
        self._received = (self._received + self._body.feed(data)[-256:])[-256:]
        if self._body.done:
            ending, self._received, self._body = self._received, b"", None
            if self._is_export:
                self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            else:
                self._answer(ending)

    def _answer(self, request):
        call_id = request[request.rindex(b"call-") :][: len(CALL_ID)]
        call = self._call = self._provider.calls[call_id.decode()]
        ask, head = call.ask, b"HTTP/1.1 200 OK\r\nX-Request-Id: %b\r\nContent-Type: " % call_id
        if not ask.tokens:
            self.transport.write(
                head + b"application/json\r\nContent-Length: %d\r\n\r\n" % len(_WHOLE) + _WHOLE
            )
            return
        self._parts = deque(reply_parts(ask.form, ask.tokens, ask.usage))
        self._bytes_sent = len(opening := self._parts.popleft())
        if self._is_websocket:
            opening, self._parts[-1] = (
                part.replace(CALL_ID.encode(), call_id) for part in (opening, self._parts[-1])
            )
        else:
            head += ask.form.content_type.encode() + b"\r\nContent-Encoding: gzip" * ask.form.gzip
            opening = head + b"\r\nTransfer-Encoding: chunked\r\n\r\n" + as_chunk(opening, False)
        self.transport.write(opening)
        asyncio.get_running_loop().call_later(HOLD_S, self._join_wheel)

    def _join_wheel(self):
        if not self.transport.is_closing():
            self._slot = min(self._provider.wheel, key=len)
            self._slot.add(self)

    def send_next(self):
        if self.transport.is_closing():
            return
        part = self._parts.popleft()
        framed = part if self._is_websocket else as_chunk(part, last=not self._parts)
        if self._parts:
            self._bytes_sent += len(part)
            self._call.sent_at.append(now := perf_counter())
            self._call.on_the_way.append((self._bytes_sent, now))
        else:
            self._slot.discard(self)
        self.transport.write(framed)
