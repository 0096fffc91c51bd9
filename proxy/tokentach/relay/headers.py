"""Headers pass as they were sent, less those that describe a single connection."""

from collections.abc import Iterable, Mapping
from typing import Final

from multidict import CIMultiDict, CIMultiDictProxy

from tokentach.config.schema import LabelSettings
from tokentach.relay.aiohttp_internals.heads import RawHeaders, ReplyHead, RequestHead

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP: Final = frozenset(
    {
        *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
        *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
    }
)
_LENGTH: Final = frozenset({b"content-length"})
_LINE_BREAKS_TO_SPACES: Final = bytes.maketrans(b"\r\n", b"  ")


def to_bytes(text: str) -> bytes:
    """The reverse of how the parser decodes, so bytes that are not UTF-8 come back as they were."""
    return text.encode(errors="surrogateescape")


class RequestHeaderFilter:
    """Also takes out what the user's labels ask to have stripped."""

    def __init__(self, labels: Iterable[LabelSettings]) -> None:
        stripped = [label for label in labels if label.strip]
        own = {label.header.lower().encode() for label in stripped if label.header}
        self._dropped = _HOP_BY_HOP | {b"host", b"expect"} | (own - _LENGTH)
        self._baggage_keys = {label.baggage.encode() for label in stripped if label.baggage}

    def apply(self, request: RequestHead) -> Headers:
        headers = _end_to_end(request.raw_headers, request.headers, self._dropped)
        if self._baggage_keys and "baggage" in request.headers:
            headers = list(self._without_baggage_members(headers))
        if request.body.length is None:
            headers.append(_chunked_label(request.headers))
        elif request.method in ("POST", "PUT", "PATCH") and "content-length" not in request.headers:
            headers.append((b"Content-Length", b"0"))  # some servers answer 411 without it
        if request.wants_websocket:
            headers += [(b"Connection", b"Upgrade"), (b"Upgrade", to_bytes(request.headers["upgrade"]))]
        return headers

    def _without_baggage_members(self, headers: Headers) -> Iterable[tuple[bytes, bytes]]:
        for name, value in headers:
            if name.lower() != b"baggage":
                yield name, value
                continue
            members = value.split(b",")
            kept = [each for each in members if each.partition(b"=")[0].strip() not in self._baggage_keys]
            if kept:
                yield name, b",".join(kept).strip()


def with_length(headers: Headers, length: int) -> Headers:
    """For a body that the proxy has read whole."""
    unframed = [each for each in headers if each[0].lower() not in (b"content-length", b"transfer-encoding")]
    return [*unframed, (b"Content-Length", b"%d" % length)]


def head_bytes(first_lines: bytes, headers: Headers) -> bytes:
    return b"\r\n".join([first_lines, *map(b": ".join, headers), b"\r\n"])


def reply_head(reply: ReplyHead, *, chunked: bool, keep_alive: bool) -> bytes:
    headers = _end_to_end(reply.raw_headers, reply.headers, _HOP_BY_HOP)
    if chunked:
        headers.append(_chunked_label(reply.headers))
    if reply.status == 101:
        upgrade = to_bytes(reply.headers.get("upgrade", "websocket"))
        headers += [(b"Connection", b"Upgrade"), (b"Upgrade", upgrade)]
    elif not keep_alive:
        headers.append((b"Connection", b"close"))
    lines = [b"HTTP/1.1 %d %b" % (reply.status, to_bytes(reply.reason)), *map(b": ".join, headers)]
    # Replies are parsed leniently, so a value can hold a line break, which would start a header of its own.
    return b"\r\n".join([line.translate(_LINE_BREAKS_TO_SPACES) for line in lines]) + b"\r\n\r\n"


def transfer_codings(headers: CIMultiDictProxy[str]) -> list[str]:
    """The codings other than `chunked`. The proxy does not undo them, so it must keep their label."""
    values = headers.getall("transfer-encoding", ())
    codings = (coding.strip() for value in values for coding in value.split(","))
    return [coding for coding in codings if coding.lower() not in ("", "chunked", "identity")]


def headers_for_measuring(headers: CIMultiDictProxy[str]) -> Mapping[str, str]:
    """Measuring reads one value a name, and undoes a transfer coding just as it does a content coding."""
    if headers.get("transfer-encoding", "chunked") == "chunked" and "baggage" not in headers:
        return headers
    joined = CIMultiDict(headers)
    joined["baggage"] = ",".join(headers.getall("baggage", ()))
    joined["content-encoding"] = ",".join(
        [*headers.getall("content-encoding", ()), *transfer_codings(headers)]
    )
    return joined


def _chunked_label(headers: CIMultiDictProxy[str]) -> tuple[bytes, bytes]:
    return b"Transfer-Encoding", to_bytes(", ".join([*transfer_codings(headers), "chunked"]))


def _end_to_end(raw: RawHeaders, headers: CIMultiDictProxy[str], dropped: frozenset[bytes]) -> Headers:
    for value in headers.getall("connection", ()):
        if value != "keep-alive":
            # Whatever `Connection` says, the body keeps its length.
            dropped |= {name.strip() for name in to_bytes(value).lower().split(b",")} - _LENGTH
    return [header for header in raw if header[0].lower() not in dropped]
