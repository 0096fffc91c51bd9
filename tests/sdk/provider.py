"""A stand-in provider that sends the replies a test gives it.

A stream goes in step with the SDK: after each word the provider waits until the SDK has yielded it. So
a proxy that held anything back would stall the test, and every word is a read of its own, however busy
the machine is.
"""

import json
import threading
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAUSE_BEFORE_WORD = 0.015
_PATIENCE = 20


class Word(bytes):
    """A part of a stream that makes the SDK yield content."""


@dataclass
class Reply:
    parts: list[bytes]
    content_type: str = "application/json"
    status: int | None = 200  # None hangs up without a reply
    headers: dict[str, str] = field(default_factory=dict)
    gzip: bool = False
    cut: bool = False  # hang up after the last part, without ending the body


@dataclass
class Request:
    method: str
    target: str  # the path and query as they arrived
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self._send(self.server.reply_to(Request(self.command, self.path, self.headers, body)))

    do_GET = do_POST

    def _send(self, reply):
        self.close_connection = True  # unless the body is completed
        if reply.status is None:
            return
        self.send_response(reply.status)
        headers = {"Content-Type": reply.content_type, "Transfer-Encoding": "chunked"} | reply.headers
        for name, value in (headers | ({"Content-Encoding": "gzip"} if reply.gzip else {})).items():
            self.send_header(name, value)
        self.end_headers()
        packer = zlib.compressobj(wbits=31)
        for part in reply.parts:
            if isinstance(part, Word):
                time.sleep(PAUSE_BEFORE_WORD)
            self._send_chunk(packer.compress(part) + packer.flush(zlib.Z_SYNC_FLUSH) if reply.gzip else part)
            if isinstance(part, Word) and not self.server.heard.acquire(timeout=_PATIENCE):
                return
        if reply.gzip:
            self._send_chunk(packer.flush())
        if not reply.cut:
            self._send_chunk(b"")
            self.close_connection = False

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def log_message(self, *arguments):
        pass


class Provider(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.will_send()

    def will_send(self, *replies, gate=lambda request: None):
        """One reply for each coming request. `gate` may answer a request itself, with a refusal."""
        self._replies, self._gate = list(replies), gate
        self.requests = []
        self.heard = threading.Semaphore(0)

    def reply_to(self, request):
        self.requests.append(request)
        return self._gate(request) or self._replies.pop(0)

    @property
    def request(self):
        """The only request that arrived."""
        [request] = self.requests
        return request

    def hear(self, pieces):
        """Joins the content that an SDK yields, letting the stream go on after each piece."""
        text = ""
        for piece in filter(None, pieces):
            text += piece
            self.heard.release()
        return text


@contextmanager
def running_provider():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()
