"""What one line of a log holds: a record, or a reason why not."""

import json
import re
from datetime import datetime
from typing import Annotated, Any, Final

import msgspec

from tokentach.record import FORMAT_VERSION

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None
POSSIBLE_YEARS: Final = range(1971, 9999)
NULL: Final = msgspec.Raw(b"null")

# A service's own JSON diagnostics can have `v` and `time` too, as those of klog and Bunyan do.
_DIAGNOSTIC_FIELDS: Final = {"msg", "message", "level", "severity"}
_KUBECTL_PREFIX: Final = re.compile(rb"\[pod/([^/\]]+)/")
_NO_ZONE: Final = re.compile(r"[\d-]{10}[T ][\d:.]+")
_COLOUR: Final = re.compile(rb"\x1b\[[0-9;]*[mK]")


class Line(msgspec.Struct, gc=False):
    """What a report uses of `record.Record`, held to less: a field may be absent, or take new values."""

    v: int
    time: Annotated[datetime, msgspec.Meta(tz=True)]

    instance: str | None = None
    route: str | None = None
    provider: str | None = None
    region: str | None = None
    operation: str | None = None
    request_model: str | None = None
    response_model: str | None = None
    service_tier: str | None = None
    stream: bool | None = None
    tools: bool | None = None
    retry: bool | None = None
    reasoning: str | None = None
    status: int | None = None
    outcome: str | None = None
    input_estimated: bool | None = None
    output_estimated: bool | None = None
    speed_estimated: bool | None = None
    speed_skipped: str | None = None
    objective_met: bool | None = None
    conditions: msgspec.Raw = NULL
    response_id: msgspec.Raw = NULL

    input_tokens: _Amount = None
    cached_input_tokens: _Amount = None
    output_tokens: _Amount = None
    reasoning_tokens: _Amount = None
    ttft_s: _Amount = None
    first_answer_s: _Amount = None
    duration_s: _Amount = None
    output_tps: _Amount = None
    e2e_tps: _Amount = None
    chars_per_s: _Amount = None
    in_flight: _Amount = None
    cost: _Amount = None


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
    """The slow road, for a line that `decode` or `is_record` refused. It raises if it cannot do better."""
    fields = _object_in(text)
    if isinstance(wrapped := fields.get("log"), str) and "v" not in fields:  # Docker's json-file driver
        fields = _object_in(wrapped.encode(errors="replace"))
    version = fields.get("v")
    if version is None or (fields.keys() & _DIAGNOSTIC_FIELDS and "route" not in fields):
        raise NotARecord(
            "is JSON, but not a request record" + (' (it has no "v")' if version is None else "")
        )
    if re.fullmatch(r"\d{1,9}(\.\d+)?", str(version)) and float(version) > FORMAT_VERSION:
        raise NewerFormat(version)
    if isinstance(time := fields.get("time"), str) and _NO_ZONE.fullmatch(time):
        fields["time"] = f"{time}Z"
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
