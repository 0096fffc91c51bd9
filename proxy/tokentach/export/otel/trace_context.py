"""Finds the caller's span in a request's headers, and decides whether the request gets a span of its own."""

import re
from collections.abc import Callable, Iterable, Mapping
from random import getrandbits
from typing import Final
from urllib.parse import unquote

from msgspec import Struct

from tokentach.export.sink import SpanIds

_TRACEPARENT: Final = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_TRACESTATE_MEMBER: Final = re.compile(r"[a-z0-9][a-z0-9_*/@-]{0,255}=[ -+\--<>-~]{1,256}")
_MAX_TRACESTATE_MEMBERS: Final = 32
_B3: Final = re.compile(r"([0-9a-f]{32}|[0-9a-f]{16})-([0-9a-f]{16})(?:-(\w*)(?:-[0-9a-f]{16})?)?", re.I)
_JAEGER: Final = re.compile(r"([0-9a-f]{1,32}):([0-9a-f]{1,16}):[0-9a-f]*:([0-9a-f]{1,2})", re.I)
_XRAY_ROOT: Final = re.compile(r"Root=1-([0-9a-f]{8})-([0-9a-f]{24})\b")
_XRAY_PARENT: Final = re.compile(r"Parent=([0-9a-f]{16})\b")


class Parent(Struct, frozen=True):
    trace_id: int
    span_id: int
    sampled: bool
    trace_state: str = ""


def _w3c(headers: Mapping[str, str]) -> Parent | None:
    found = _TRACEPARENT.fullmatch(headers.get("traceparent", "").strip())
    if not found or (found[1] == "00" and found[5]):  # only later versions may have further fields
        return None
    state = _trace_state(headers["tracestate"]) if "tracestate" in headers else ""
    return Parent(int(found[2], 16), int(found[3], 16), bool(int(found[4], 16) & 1), state)


def _trace_state(header: str) -> str:
    """A list with an invalid member is dropped whole."""
    members = [member for part in header.split(",", 2 * _MAX_TRACESTATE_MEMBERS) if (member := part.strip())]
    valid = len(members) <= _MAX_TRACESTATE_MEMBERS and all(map(_TRACESTATE_MEMBER.fullmatch, members))
    return ",".join(members) if valid else ""


def _b3(headers: Mapping[str, str]) -> Parent | None:
    """Either form is read, whichever is configured. A caller that leaves sampling open counts as sampled."""
    decision = "d" if headers.get("x-b3-flags") == "1" else headers.get("x-b3-sampled", "")
    joined = f"{headers.get('x-b3-traceid')}-{headers.get('x-b3-spanid')}-{decision}"
    found = _B3.fullmatch(headers.get("b3") or joined)
    return Parent(int(found[1], 16), int(found[2], 16), found[3] not in ("0", "false")) if found else None


def _jaeger(headers: Mapping[str, str]) -> Parent | None:
    found = _JAEGER.fullmatch(unquote(headers.get("uber-trace-id", "")[:100]))
    return Parent(int(found[1], 16), int(found[2], 16), bool(int(found[3], 16) & 1)) if found else None


def _xray(headers: Mapping[str, str]) -> Parent | None:
    header = headers.get("x-amzn-trace-id", "")
    root, parent = _XRAY_ROOT.search(header), _XRAY_PARENT.search(header)
    if not (root and parent):
        return None
    return Parent(int(root[1] + root[2], 16), int(parent[1], 16), "Sampled=0" not in header)


_B3_HEADERS: Final = ("b3", "x-b3-traceid", "x-b3-spanid", "x-b3-sampled", "x-b3-flags")
# By the name in OTEL_PROPAGATORS: the headers, and their reader.
_FORMATS: Final[dict[str, tuple[tuple[str, ...], Callable[[Mapping[str, str]], Parent | None]]]] = {
    "tracecontext": (("traceparent", "tracestate"), _w3c),
    "b3": (_B3_HEADERS, _b3),
    "b3multi": (_B3_HEADERS, _b3),
    "jaeger": (("uber-trace-id",), _jaeger),
    "xray": (("x-amzn-trace-id",), _xray),
}


class Propagators:
    """They only read. The caller's headers go upstream as they are."""

    def __init__(self, names: Iterable[str]) -> None:
        formats = [_FORMATS[name] for name in names if name in _FORMATS]
        self.header_names = tuple({name: None for header_names, _ in formats for name in header_names})
        self._readers = [read for _, read in reversed(formats)]  # as in OpenTelemetry's SDKs, the last wins

    def parent(self, headers: Mapping[str, str]) -> Parent | None:
        for read in self._readers if headers else ():
            if (parent := read(headers)) and parent.trace_id and parent.span_id:
                return parent
        return None


def new_span_ids(parent: Parent | None, *, follow_parent: bool, sample_ratio: float) -> SpanIds | None:
    """None if the span is not sampled."""
    trace_id = parent.trace_id if parent else getrandbits(128) or 1
    if parent and follow_parent:
        sampled = parent.sampled
    else:
        # Going by the id's low half, as Python's SDK does, gives every service of a trace the same decision.
        sampled = sample_ratio == 1 or trace_id % 2**64 < sample_ratio * 2**64
    if not sampled:
        return None
    span_id = getrandbits(64) or 1
    return (
        SpanIds(trace_id, span_id, parent.span_id, parent.trace_state)
        if parent
        else SpanIds(trace_id, span_id)
    )
