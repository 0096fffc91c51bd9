"""Which records the user asks for. Commands import this at once, so it needs only the standard library."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Final, Protocol

# What --by takes, beside `label:NAME` and `condition:NAME`.
BY_FIELDS: Final = (
    "route",
    "model",
    "response_model",
    "workload",
    "namespace",
    "instance",
    "provider",
    "region",
    "backend",
    "service_tier",
    "speed_mode",
    "transport",
)


class _Request(Protocol):
    route: str | None
    request_model: str | None
    response_model: str | None
    workload: str | None


@dataclass(frozen=True)
class Selection:
    since: float = -math.inf
    until: float = math.inf
    up_to_now: bool = False  # --since was given as so long ago, and --until not at all
    routes: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()
    by: str | None = None
    timezone: tzinfo = UTC
    window_seconds: float = 3_600
    max_records: int = 1_000_000

    def chooses(self, request: _Request) -> bool:
        """Whether --route, --model and --workload take it. Others are still read, since they are load."""
        filters = (
            (self.routes, request.route or "unknown"),
            (self.models, request.request_model or request.response_model or "unknown"),
            (self.workloads, request.workload),
        )
        return all(not asked or value in asked for asked, value in filters)

    @property
    def sample_size(self) -> int:
        """Half the limit, which leaves room for the exact load and for the rows that wait to be thinned."""
        return self.max_records // 2

    @property
    def fields(self) -> tuple[str, ...]:
        """Those that tell apart the groups which will be shown. A bare name may be a label or a condition."""
        fields = ("route", "model")
        if not self.by:
            return fields
        if (plain := self.by.replace("-", "_")) in BY_FIELDS:
            return (*fields, plain)
        name = re.sub(r"^(label|condition)s?[:.=](?=.)", "", self.by)
        return (*fields, f"label:{name}", f"condition:{name}")

    @property
    def period_seconds(self) -> int:
        """Counts are exact for periods of this length. It is an hour, or less if windows need that."""
        offset = datetime.now(self.timezone).utcoffset() or timedelta()
        return max(math.gcd(3_600, int(self.window_seconds), int(offset.total_seconds())), 60)

    def period(self, first: float, last: float) -> str:
        start, end = (datetime.fromtimestamp(each, self.timezone) for each in (first, last))
        return (
            f"{start:%Y-%m-%d %H:%M} to {end:{'%H:%M' if start.date() == end.date() else '%Y-%m-%d %H:%M'}}"
        )
