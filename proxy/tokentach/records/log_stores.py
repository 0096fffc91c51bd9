"""Finds log lines in what log stores export: OTLP JSON, Loki, CloudWatch and Google Cloud Logging.

A store wraps each line in an *entry*, and may gather many entries into one JSON *document*.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, Final

HEAD_BYTES: Final = 1 << 16  # enough to hold a document's first entry

_BATCH_LINES: Final = 500
# Google's two, Loki's, Docker's and Fluent Bit's two, CloudWatch's two.
_PAYLOAD_KEYS: Final = ("jsonPayload", "textPayload", "line", "log_processed", "log", "@message", "message")
# One OTLP file can hold several signals, and any of them can come first.
_OTHER_SIGNALS: Final = ("resourceMetrics", "resourceSpans", "resourceProfiles")
_LIST_OF_ENTRIES: Final = re.compile(
    rb'"(resource(Logs|Metrics|Spans|Profiles)|events|logEvents|results?|entries)"\s*:\s*\['
)
_ENTRY: Final = re.compile(rb'"(jsonPayload|textPayload|@?message|line|v)"\s*:')
_SPANS_LINES: Final = re.compile(rb"\[\s*\{|\{\s*\n")
_BETWEEN_VALUES: Final = re.compile(r"[\s,\[\]]*")


def payload_of(entry: dict[str, Any]) -> dict[str, Any] | str | None:
    """The line that an entry holds, as text or as the store parsed it."""
    for key in _PAYLOAD_KEYS:
        payload = entry.get(key)
        if isinstance(payload, dict):
            # Google's agent moves a line's `time` to the entry's `timestamp`.
            return {"time": entry.get("timestamp")} | payload if key == "jsonPayload" else payload
        if isinstance(payload, str) and "{" in payload:
            return payload
    return None


def is_export(head: bytes) -> bool:
    """Whether a log that starts so is made of documents, which cannot be read a line at a time."""
    head = head[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8).lstrip()
    if _SPANS_LINES.match(head):
        return bool(_LIST_OF_ENTRIES.search(head) or _ENTRY.search(head))
    return head.startswith(b"{") and bool(_LIST_OF_ENTRIES.search(head.partition(b"\n")[0]))


def lines_of_export(
    chunks: Iterator[bytes], on_document: Callable[[Any, int], None]
) -> Iterator[list[bytes]]:
    """One line for each entry, in batches. `on_document` is given each document and its number of entries."""
    batch: list[bytes] = []
    for value in _json_values(codecs.iterdecode(chunks, "utf-8", "replace")):
        try:
            found = list(_entries(value))
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            found = ["a document of an unknown shape"]  # which is counted as a skipped line
        on_document(value, len(found))
        for entry in found:
            line = payload_of(entry) or entry if isinstance(entry, dict) and "v" not in entry else entry
            text = line.replace("\n", " ") if isinstance(line, str) else json.dumps(line)
            batch.append(text.encode(errors="replace"))
            if len(batch) == _BATCH_LINES:
                yield batch
                batch = []
    yield batch


def _json_values(texts: Iterator[str]) -> Iterator[Any]:
    """The values in a stream of JSON, with an outer array taken apart. What is not JSON comes as text."""
    decode, buffer, wanted = json.JSONDecoder().raw_decode, "", 0
    for text in chain(texts, [None]):
        buffer += text or ""
        if text is not None and len(buffer) < wanted:
            continue
        at = 0
        while (at := _skip(buffer, at)) < len(buffer):
            try:
                value, at = decode(buffer, at)
            except (ValueError, RecursionError):
                # In every export, a brace at the start of a line begins a new document.
                if (end := buffer.find("\n{", at)) < 0 and text is not None:
                    break
                end = len(buffer) if end < 0 else end
                value, at = buffer[at:end], end
            yield value
        buffer = buffer[at:]
        wanted = 2 * len(buffer)  # so that a large document is parsed only a few times before it is whole


def _skip(buffer: str, at: int) -> int:
    found = _BETWEEN_VALUES.match(buffer, at)
    return found.end() if found else at


def _entries(document: Any) -> Iterator[Any]:
    if not isinstance(document, dict):
        yield document
    elif "resourceLogs" in document:
        for resource in document["resourceLogs"]:
            for scope in resource.get("scopeLogs", []):
                yield from map(_otlp_line, scope.get("logRecords", []))
    elif document.keys() & _OTHER_SIGNALS:
        return
    elif "results" in document:  # CloudWatch Logs Insights
        for row in document["results"]:
            yield {cell["field"]: cell["value"] for cell in row}
    elif "data" in document and "status" in document:  # Loki's HTTP API
        for stream in document["data"]["result"]:
            yield from (value[1] for value in stream["values"])
    else:
        yield from next(
            (document[key] for key in ("events", "logEvents", "entries") if key in document), [document]
        )


def _otlp_line(record: dict[str, Any]) -> Any:
    """The body; or the attributes, where a collector has parsed the line into them."""
    attributes = _otlp_value({"kvlistValue": {"values": record.get("attributes", [])}})
    body = _otlp_value(record.get("body", {}))
    return body if isinstance(body, dict) or "{" in str(body) else attributes


def _otlp_value(value: dict[str, Any]) -> Any:
    match next(iter(value.items()), None):
        case ("kvlistValue", inner):
            return {pair["key"]: _otlp_value(pair.get("value", {})) for pair in inner.get("values", [])}
        case ("arrayValue", inner):
            return [_otlp_value(each) for each in inner.get("values", [])]
        case ("intValue", inner):
            return int(inner)  # 64-bit integers are written as strings
        case (_, inner):
            return inner
    return None
