"""What the user asks of a report. The command imports this at once, so it needs only the standard library."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Final
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tokentach.busy_hour import MIN_REQUESTS
from tokentach.errors import UserError
from tokentach.records.selection import Selection

_UNIT_SECONDS: Final = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_DURATION_PART: Final = re.compile(r"(\d+(?:\.\d+)?) ?([dhms])")
_LONGEST_WINDOW_DAYS: Final = 31


@dataclass(frozen=True)
class Options(Selection):
    window_given: bool = False  # otherwise the report may choose a length that suits the log
    min_requests: int = MIN_REQUESTS
    min_gap_percent: float = 20
    seed: int = 0

    @property
    def window_name(self) -> str:
        return "hour" if self.window_seconds == 3_600 else "window"


def parse_duration(text: str) -> float | None:
    text = text.strip().lower()
    if not text or _DURATION_PART.sub("", text).strip():
        return None
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


def format_duration(seconds: float) -> str:
    """As the flags take it: 90 is `90s` and 120 is `2m`."""
    unit = next((unit for unit, length in _UNIT_SECONDS.items() if seconds % length == 0), "s")
    return f"{seconds / _UNIT_SECONDS[unit]:g}{unit}"


def parse_window(text: str) -> float:
    seconds = parse_duration(text)
    if seconds is None or not 1 <= seconds <= _LONGEST_WINDOW_DAYS * _UNIT_SECONDS["d"] or seconds % 1:
        raise UserError(
            f"--window {text!r} is not a length in whole seconds from 1s to {_LONGEST_WINDOW_DAYS}d. "
            "Write it with its unit, like 30s, 5m or 1h."
        )
    return seconds


def parse_timezone(text: str) -> tzinfo:
    if text.upper() in ("UTC", "Z"):
        return UTC
    try:
        if text.startswith(("+", "-")):
            return datetime.strptime(text, "%z").tzinfo or UTC
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(
            f"--timezone {text!r} is not a known time zone. Give a name like Europe/Berlin or "
            "America/New_York, or an offset like +05:30."
        ) from None


def parse_moment(flag: str, text: str, timezone: tzinfo) -> float:
    """A date or time, in `timezone` unless it names its own, or a length of time before now."""
    if (ago := parse_duration(text)) is not None:
        return time.time() - ago
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or timezone).timestamp()
    except (ValueError, OverflowError):
        raise UserError(
            f"{flag} {text!r} is not a time. Write it like 2026-03-02, 2026-03-02T14:00, "
            "2026-03-02T14:00:00Z, or 24h for that long ago."
        ) from None
