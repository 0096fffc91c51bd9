"""Headers pass as they were sent, less those that describe a single connection."""

from collections.abc import Iterable
from typing import Final

from aiohttp import ClientResponse, web
from multidict import CIMultiDict

RawHeaders = Iterable[tuple[bytes, bytes]]

_HOP_BY_HOP: Final = frozenset(
    {
        *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
        *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
    }
)
_FOR_THE_PROXY: Final = _HOP_BY_HOP | {b"host", b"expect"}
_LINE_BREAKS_TO_SPACES: Final = bytes.maketrans(b"\r\n", b"  ")


def _end_to_end(headers: RawHeaders, dropped: frozenset[bytes]) -> list[tuple[bytes, bytes]]:
    listed = (value.lower().split(b",") for name, value in headers if name.lower() == b"connection")
    # Whatever `Connection` says, the body keeps its length.
    dropped |= {name.strip() for names in listed for name in names} - {b"content-length"}
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def wants_websocket(request: web.BaseRequest) -> bool:
    headers = request.headers
    return (
        headers.get("Upgrade", "").lower() == "websocket"
        and "upgrade" in headers.get("Connection", "").lower()
    )


def request_headers(request: web.BaseRequest) -> CIMultiDict[str]:
    headers: CIMultiDict[str] = CIMultiDict()
    spellings: dict[bytes, str] = {}  # aiohttp keeps a repeated header only if it is spelled alike
    for name, value in _end_to_end(request.raw_headers, _FOR_THE_PROXY):
        spelling = spellings.setdefault(name.lower(), name.decode("latin-1"))
        headers.add(spelling, value.decode(errors="surrogateescape"))
    if wants_websocket(request):
        headers.extend(Connection="Upgrade", Upgrade=request.headers["Upgrade"])
    return headers


def reply_head(reply: ClientResponse, own_headers: RawHeaders) -> bytes:
    """Written from the raw bytes, as aiohttp's own writer adds headers and drops bytes that are not UTF-8."""
    dropped = _HOP_BY_HOP | {b"content-length"} if "Transfer-Encoding" in reply.headers else _HOP_BY_HOP
    lines = [b"HTTP/1.1 %d %b" % (reply.status, (reply.reason or "").encode(errors="surrogateescape"))]
    lines += (b"%b: %b" % header for header in (*_end_to_end(reply.raw_headers, dropped), *own_headers))
    return b"\r\n".join(line.translate(_LINE_BREAKS_TO_SPACES) for line in lines) + b"\r\n\r\n"
