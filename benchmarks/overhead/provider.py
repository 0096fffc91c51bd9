"""A provider whose chunks carry their send time. It also stands in for the OTLP collector."""

import asyncio
import re
from time import perf_counter

import msgspec

from benchmarks.overhead import websocket
from tokentach.relay.bodies import ChunkedBody

CHUNKS_PER_S = 50
HOLD_S = 0.1  # before the first token

_SLOTS = 1000 // CHUNKS_PER_S  # streams take turns, a millisecond apart
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_EVENT = (
    b'data: {"id":"chatcmpl-9f8e7d6c5b4a39281706f5e4d3c2b","object":"chat.completion.chunk",'
    b'"created":1790000000,"model":"bench-2026-01-01","service_tier":"default",'
    b'"system_fingerprint":"fp_0123456789","choices":[%b],"usage":%b,"obfuscation":"Zx81kQpw"}\n\n'
)
_CHOICE = b'{"index":0,"delta":%b,"logprobs":null,"finish_reason":%b}'
_USAGE = b'{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}'
_WHOLE = (
    b'{"id":"chatcmpl-1","object":"chat.completion","created":1790000000,"model":"bench-2026-01-01","choices":'
    b'[{"index":0,"message":{"role":"assistant","content":"%b"},"finish_reason":"stop"}],"usage":%b}'
) % (b"word " * 100, _USAGE % (500, 100, 600))


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


_ROLE = _chunk(_EVENT % (_CHOICE % (b'{"role":"assistant","content":""}', b"null"), b"null"))
_FINISH = _chunk(_EVENT % (_CHOICE % (b"{}", b'"stop"'), b"null"))
_BEFORE_TIME, _AFTER_TIME = _chunk(
    _EVENT % (_CHOICE % (b'{"content":" @TTTTTTTTTTTTTT"}', b"null"), b"null")
).split(b"T" * 14)
_TOKEN = _BEFORE_TIME + b"%014d" + _AFTER_TIME


class _Request(msgspec.Struct):
    user: str = ""  # the client's name for this request
    seed: int = 500  # the prompt size to report
    stream: bool = False
    max_tokens: int = 0
    stream_options: dict | None = None


class Sent(msgspec.Struct):
    """When the provider had the whole request, and when it sent the first and the last token."""

    request_at: float
    tokens: int
    first_at: float = 0
    last_at: float = 0


class Provider:
    def __init__(self):
        self.sent = {}
        self.wheel = [set() for _ in range(_SLOTS)]
        self.connections = set()

    def __call__(self):
        return _Connection(self)

    async def run(self):
        turn = int(perf_counter() * 1000)
        while True:
            await asyncio.sleep(0.001)
            now = int(perf_counter() * 1000)
            # When behind, it skips turns and the achieved rate shows it.
            for due in range(max(turn, now - _SLOTS), now):
                for stream in tuple(self.wheel[due % _SLOTS]):
                    stream.send_token()
            turn = now


class _Connection(asyncio.Protocol):
    def __init__(self, provider):
        self._provider = provider
        self._buffer = bytearray()
        self._slot = set()
        self._token = _TOKEN

    def connection_made(self, transport):
        self.transport = transport
        self._provider.connections.add(self)

    def connection_lost(self, error):
        self._slot.discard(self)
        self._provider.connections.discard(self)

    def data_received(self, data):
        self._buffer += data
        if self._token is websocket.TOKEN:
            if body := websocket.read_masked(self._buffer):
                self._buffer.clear()
                self._request = msgspec.json.decode(body, type=_Request)
                self._begin_stream(perf_counter(), websocket.CREATED)
            return
        head_end = self._buffer.find(b"\r\n\r\n")
        if head_end < 0:
            return
        head = bytes(self._buffer[:head_end])
        if head.startswith(b"GET"):
            self._buffer.clear()
            self._token = websocket.TOKEN
            self.transport.write(websocket.ACCEPTED)
            return
        length = _LENGTH.search(head)
        if (
            len(self._buffer) < head_end + 4 + int(length[1])
            if length
            else not self._buffer.endswith(b"\r\n0\r\n\r\n")
        ):
            return
        request_at = perf_counter()
        body, self._buffer = self._buffer[head_end + 4 :], bytearray()
        if not length:
            body = ChunkedBody(strict=True).feed(bytes(body))
        if head.startswith((b"POST /v1/traces", b"POST /v1/metrics", b"POST /v1/logs")):
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            return
        self._request = msgspec.json.decode(body, type=_Request)
        if not self._request.stream:
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            self.transport.write(head % len(_WHOLE) + _WHOLE)
            return
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
        self._begin_stream(
            request_at, head + b"X-Request-Id: %b\r\n\r\n%b" % (self._request.user.encode(), _ROLE)
        )

    def _begin_stream(self, request_at, opening):
        self._left = self._request.max_tokens
        self._sent = self._provider.sent[self._request.user] = Sent(request_at, self._left)
        self.transport.write(opening)
        asyncio.get_running_loop().call_later(HOLD_S, self._join_wheel)

    def _join_wheel(self):
        if not self.transport.is_closing():
            self._slot = min(self._provider.wheel, key=len)
            self._slot.add(self)

    def send_token(self):
        if self.transport.is_closing():
            return
        if not self._left:
            self._end()
            return
        now = self._sent.last_at = perf_counter()
        self.transport.write(self._token % (now * 1e6))
        self._sent.first_at = self._sent.first_at or now
        self._left -= 1

    def _end(self):
        self._slot.discard(self)
        prompt, output = self._request.seed, self._request.max_tokens
        if self._token is websocket.TOKEN:
            self.transport.write(websocket.completed(prompt, output))
            return
        usage = _chunk(_EVENT % (b"", _USAGE % (prompt, output, prompt + output)))
        wanted = usage if self._request.stream_options else b""
        self.transport.write(_FINISH + wanted + _chunk(b"data: [DONE]\n\n") + _chunk(b""))
