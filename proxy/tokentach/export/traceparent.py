"""Finds the caller's trace when nothing is sent over OTLP, which is not worth the memory of the SDK."""

import re
from collections.abc import Mapping
from typing import Final

from tokentach.export.sink import SpanIds

# W3C Trace Context: version, trace id, span id and flags. Only later versions may have further fields.
_TRACEPARENT: Final = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")


def sampled_caller(headers: Mapping[str, str]) -> SpanIds | None:
    found = _TRACEPARENT.fullmatch(headers.get("traceparent", "").strip())
    if not found or (found[1] == "00" and found[5]):
        return None
    trace_id, span_id, flags = (int(field, 16) for field in found.group(2, 3, 4))
    return SpanIds(trace_id, span_id) if trace_id and span_id and flags & 1 else None
