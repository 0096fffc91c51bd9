"""What one line of a log holds: a record, or a reason why not."""

import json
import re
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Final

import msgspec

from tokentach.record import FORMAT_VERSION
from tokentach.records.fields import FIELDS, Field
from tokentach.records.log_stores import payload_of

_Amount: Any = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
POSSIBLE_YEARS: Final = range(1971, 9999)
NULL: Final = msgspec.Raw(b"null")

# A service's own JSON diagnostics can have `v` and `time` too, as those of klog and Bunyan do.
_DIAGNOSTIC_FIELDS: Final = {"msg", "message", "level", "severity"}
_KUBECTL_PREFIX: Final = re.compile(rb"\[pod/([^/\]]+)/")
_NO_ZONE: Final = re.compile(r"[\d-]{10}[T ][\d:.]+")
_MOST_ENVELOPES: Final = 3  # a log store's, around a log shipper's, around the container runtime's
# What logcli prints before a line: a timestamp, and the stream's labels in braces.
_LOKI_PREFIX: Final = re.compile(rb'\S+ +\{(?:\w+="(?:[^"\\]|\\.)*",? ?)*\}')
# The columns around the message in the AWS CLI's `--output text`.
_AWS_COLUMNS: Final = re.compile(rb"EVENTS\t[^{]*(\{.*\})\t\d+$")
_COLOUR: Final = re.compile(rb"\x1b\[[0-9;]*[mK]")


def _as_read(field: Field) -> tuple[str, Any, Any]:
    """Wider than in `Record`, since other releases write logs too: it may be absent, or have a new value."""
    if field.role == "number":
        return field.name, (dict[str, _Amount] if field.type is dict else _Amount) | None, None
    if field.role == "identifier" or field.items:
        return field.name, msgspec.Raw, NULL  # left as JSON until it is needed
    return field.name, field.type | None, None


# In `Record`'s order, because the decoder looks for each key from where it found the last one.
_REQUIRED: Final = [("v", int), ("time", Annotated[datetime, msgspec.Meta(tz=True)])]
if TYPE_CHECKING:
    Line = Any
else:
    Line = msgspec.defstruct("Line", [*_REQUIRED, *map(_as_read, FIELDS.values())], gc=False)


class NotARecord(Exception):
    """Its message completes the sentence "The line ..."."""


class NewerFormat(Exception):
    """Its message is the version."""


decode: Final = msgspec.json.Decoder(Line, strict=False).decode


def is_record(line: Line) -> bool:
    names_something = line.route or line.outcome or line.request_model or line.ttft_s or line.duration_s
    return line.v == FORMAT_VERSION and line.time.year in POSSIBLE_YEARS and bool(names_something)


def pod_in_prefix(text: bytes) -> str | None:
    found = _KUBECTL_PREFIX.match(text)
    return found[1].decode(errors="replace") if found else None


def recover(text: bytes) -> Line:
    """The slow path, for a line that `decode` or `is_record` refused. It raises if it cannot do better."""
    fields = _object_in(text)
    for _ in range(_MOST_ENVELOPES):
        if "v" in fields or (inner := payload_of(fields)) is None:
            break
        fields = inner if isinstance(inner, dict) else _object_in(inner.encode(errors="replace"))
    version = fields.get("v")
    if version is None or (fields.keys() & _DIAGNOSTIC_FIELDS and "route" not in fields):
        raise NotARecord(
            "is JSON, but not a request record" + (' (it has no "v")' if version is None else "")
        )
    if re.fullmatch(r"\d{1,9}(\.\d+)?", str(version)) and float(version) > FORMAT_VERSION:
        raise NewerFormat(version)
    if isinstance(time := fields.get("time"), str) and _NO_ZONE.fullmatch(time):
        fields["time"] = f"{time}Z"
    # A log shipper that merges the line into its own envelope may put "stdout" in `stream`.
    if str(fields.get("stream")).lower() not in ("true", "false", "0", "1"):
        fields["stream"] = None
    try:
        # Through UTF-8, which replaces the lone surrogates that JSON can spell and no output can hold.
        line = decode(json.dumps(fields, ensure_ascii=False).encode(errors="replace"))
    except msgspec.DecodeError as error:
        raise NotARecord(f"is not a valid record ({str(error).replace('$.', '')})") from None
    if line.v != FORMAT_VERSION:
        raise NotARecord(f"has format version {line.v}, which never existed")
    if not is_record(line):
        raise NotARecord("has no route, model, outcome or timing, or has an impossible date")
    return line


def _object_in(text: bytes) -> dict[str, Any]:
    text = _COLOUR.sub(b"", text).strip().removesuffix(b",")
    if prefix := _LOKI_PREFIX.match(text):
        text = text[prefix.end() :]
    elif columns := _AWS_COLUMNS.match(text):
        text = columns[1]
    if (start := text.find(b"{")) < 0:
        raise NotARecord("is not JSON")
    try:
        fields: dict[str, Any] = json.loads(
            text[start:].decode(errors="replace"), parse_constant=lambda _: None
        )
    except (ValueError, RecursionError):
        cut = text.startswith(b'{"', start) and not text.endswith((b"}", b"]"))
        raise NotARecord("is cut short" if cut else "is not one whole JSON object") from None
    return fields
