"""Reads the heads of requests and replies with aiohttp's parser (llhttp).

Each message gets a parser of its own, so nothing of one message can be left in it for the next.
"""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from aiohttp import HttpVersion11
from aiohttp.http import HttpProcessingError, HttpRequestParser, HttpResponseParser
from multidict import CIMultiDictProxy

from tokentach.config.schema import Limits
from tokentach.relay.bodies import Body, ChunkedBody, CloseDelimitedBody, SizedBody
from tokentach.relay.reply_framing import with_one_framing

RawHeaders = Sequence[tuple[bytes, bytes]]

_HEAD_END: Final = re.compile(rb"\n\r?\n")
_LONGEST_LINES_PER_HEAD: Final = 4
_BODY_BUFFER_BYTES: Final = 1  # the parser is given only heads
# aiohttp refuses a request that repeats one of these. They mean nothing to a proxy, so the upstream decides.
_REPEATABLE: Final = re.compile(
    rb"\r\n(?=(?:content-(?:location|range|type)|etag|max-forwards|server|user-agent):)", re.IGNORECASE
)


class MalformedHead(Exception):
    """It has no message, because the parser's would quote the offending line, which can be an API key."""


@dataclass(slots=True)
class RequestHead:
    method: str
    target: str
    headers: CIMultiDictProxy[str]
    raw_headers: RawHeaders
    is_http_1_1: bool
    keep_alive: bool
    wants_websocket: bool
    body: Body


@dataclass(slots=True)
class ReplyHead:
    status: int
    reason: str
    headers: CIMultiDictProxy[str]
    raw_headers: RawHeaders
    keep_alive: bool
    body: Body


class _NoFlowControl:
    """What the parser expects of a protocol. The relay does its own flow control."""

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, resume_parser: bool = True) -> None:
        pass


_NO_FLOW_CONTROL: Final[Any] = _NoFlowControl()


class HeadReader:
    """Gathers one connection's bytes until they hold a whole head. `rest` is then what followed it."""

    __slots__ = ("_limits", "_loop", "_partial", "rest")

    def __init__(self, limits: Limits) -> None:
        self.rest = b""
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._partial = bytearray()

    @property
    def partial_bytes(self) -> int:
        return len(self._partial)

    def take_rest(self) -> bytes:
        rest, self.rest = self.rest, b""
        return rest

    def discard(self) -> None:
        self._partial.clear()

    def read_request(self, data: bytes) -> RequestHead | None:
        """None until the head is whole. Raises MalformedHead."""
        is_first_read = not self._partial
        head = self._gather(data)
        if head is None:
            if is_first_read and self._partial:
                # Another protocol may never send the blank line, so it is turned away now.
                self._parse(HttpRequestParser, _REPEATABLE.sub(b"\r\n-", data))
            return None
        try:
            messages = self._parse(HttpRequestParser, head)
            raw_headers = None
        except MalformedHead:
            # Under another name the parser lets a repeated header through. It is sent on under its own.
            messages = self._parse(HttpRequestParser, _REPEATABLE.sub(b"\r\n-", head))
            fields = (line.partition(b":") for line in head.split(b"\r\n")[1:-2])
            raw_headers = [(name, value.strip(b" \t")) for name, _, value in fields]
        if not messages:
            raise MalformedHead
        message = messages[0][0]
        headers = message.headers
        is_http_1_1 = message.version == HttpVersion11
        return RequestHead(
            message.method,
            message.path,
            headers,
            raw_headers or message.raw_headers,
            is_http_1_1,
            is_http_1_1 and not message.should_close,
            message.upgrade and headers.get("upgrade", "").lower() == "websocket",
            ChunkedBody(strict=True) if message.chunked else _sized(headers.get("content-length", "0")),
        )

    def read_reply(self, data: bytes, method: str) -> ReplyHead | None:
        """None until the head of the final reply is whole. Raises MalformedHead."""
        while True:
            is_first_read = not self._partial
            head = self._gather(data)
            if head is None:
                if is_first_read and self._partial:
                    self._parse(HttpResponseParser, data.partition(b"\n")[0])
                return None
            try:
                head, contradicts_itself = with_one_framing(head)
            except ValueError:
                raise MalformedHead from None
            messages = self._parse(HttpResponseParser, head)
            if not messages:
                raise MalformedHead
            message = messages[0][0]
            if message.code >= 200 or message.code == 101:
                return _reply_head(message, method, contradicts_itself)
            data = self.take_rest()

    def _gather(self, data: bytes) -> bytes | None:
        partial = self._partial
        searched = max(len(partial) - 2, 0)
        if partial:
            partial += data
        else:
            data = data.lstrip(b"\r\n")  # RFC 9112 allows blank lines before a message
        end = _HEAD_END.search(partial or data, searched)
        size = end.end() if end else len(partial or data)
        if size > _LONGEST_LINES_PER_HEAD * self._limits.header_bytes:
            raise MalformedHead
        if end is None:
            if not partial:
                partial += data
            return None
        if partial:
            data = bytes(partial)
            partial.clear()
        self.rest = data[size:]
        return data[:size]

    def _parse(self, parser_class: Any, data: bytes) -> Any:
        limits = self._limits
        parser = parser_class(
            _NO_FLOW_CONTROL,
            self._loop,
            _BODY_BUFFER_BYTES,
            max_line_size=limits.header_bytes,
            max_headers=limits.header_count,
            max_field_size=limits.header_bytes,
            auto_decompress=False,
        )
        try:
            return parser.feed_data(data)[0]
        except (HttpProcessingError, ValueError):
            raise MalformedHead from None


def _sized(content_length: str) -> SizedBody:
    try:
        return SizedBody(int(content_length))
    except ValueError:
        raise MalformedHead from None


def _reply_head(message: Any, method: str, contradicts_itself: bool) -> ReplyHead:
    """Follows RFC 9112, section 6.3."""
    headers, status = message.headers, message.code
    length, coded = headers.get("content-length"), "transfer-encoding" in headers
    has_body = method != "HEAD" and status not in (101, 204, 304)
    # A server that contradicts itself about a body may yet send one, which the next caller would get.
    contradicts_itself |= status == 204 and (coded or length not in (None, "0"))
    body: Body
    if not has_body:
        body = SizedBody(0)
    elif message.chunked:
        body = ChunkedBody(strict=False)
    else:
        body = CloseDelimitedBody() if length is None else _sized(length)
    keep_alive = not (message.should_close or contradicts_itself)
    return ReplyHead(status, message.reason or "", headers, message.raw_headers, keep_alive, body)
