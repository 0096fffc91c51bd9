"""A finished report. Its JSON form is `--format json`, so a field keeps its name and meaning."""

from datetime import UTC, datetime
from typing import Any, Final, Literal

from msgspec import Struct, field

from tokentach.records.account import Input

REPORT_VERSION: Final = 1

Verdict = Literal["capacity", "heavier_requests", "not_your_load", "steady", "not_enough_data"]
Cause = Literal["your_traffic", "other_traffic", "unknown"]
Ranking = Literal["wait_s", "duration_s", "output_tps"]

# `figures.describe_hour` makes it.
Hour = dict[str, Any]


def moment(epoch_seconds: float) -> datetime:
    return datetime.fromtimestamp(round(epoch_seconds, 3), UTC)


class Ratio(Struct):
    """With its 95% interval, where there is enough data for one."""

    value: float
    low: float | None = None
    high: float | None = None


class Effect(Struct):
    """How many times slower a measure is at the highest load than at the lowest, judged from all windows."""

    measure: str
    part: Literal["typical", "slowest_tenth"]
    load: str
    lowest_load: float
    highest_load: float
    windows: int
    requests: int
    as_they_came: Ratio
    like_for_like: Ratio


class Bunching(Struct):
    """The natural experiment behind `caused_by`: how a measure follows chance bunches in our own arrivals."""

    measure: str
    horizon_s: float | None  # None where the response is that of a queue
    z: float
    slowdown: Ratio  # from a lull to a bunch


class Change(Struct):
    """A step in speed. `field` took new values at that time, or is None if nothing in the log did."""

    time: datetime
    field: str | None
    values: list[str]
    measure: str
    like_for_like: float


class SlowPart(Struct):
    """A backend, model version or pod that was slower than the others from `first` to `last`."""

    field: str
    value: str
    measure: str
    like_for_like: float
    first: datetime
    last: datetime


class Growth(Struct):
    """The worst of a slowdown that comes while traffic grows: by `factor`, within `within_s`."""

    time: datetime
    factor: float
    within_s: float
    measure: str
    like_for_like: float


class Period(Struct):
    """`median` and `slowest_twentieth` are of one measure, in its own unit."""

    start: datetime
    end: datetime
    requests: int
    median: float | None
    slowest_twentieth: float | None
    unserved_share: float
    unanswered_share: float
    stalled_share: float
    input_tokens_mean: float | None
    cached_input_share: float | None
    reasoning_tokens_mean: float | None
    output_tokens_mean: float | None


class Basis(Struct):
    """What the headline cites. `heavier_by` names the sizes in which the slow windows differ."""

    measure: str
    slow: Period
    usual: Period
    heavier_by: list[str] = []


class Request(Struct):
    time: datetime
    request_id: str | None
    response_id: str | None
    trace_id: str | None
    instance: str | None
    backend: str | None
    outcome: str | None
    unanswered: bool
    stalled: bool
    wait_s: float | None
    ttft_s: float | None
    duration_s: float | None
    output_tps: float | None
    input_tokens: float | None
    output_tokens: float | None


class Headroom(Struct):
    """By what factor the traffic could be multiplied with the objective still met in the worst hour."""

    basis: Literal["measured", "at_least", "unknown"]
    factor: float | None = None
    low: float | None = None
    high: float | None = None
    # The heaviest hour's rates, multiplied by `factor`. Tokens are input plus output, as quotas count them.
    tokens_per_minute: float | None = None
    requests_per_minute: float | None = None
    reason: str | None = None  # why it is unknown


class Shortfall(Struct):
    """The least that must be added before there can be a verdict."""

    windows: int
    requests: int
    try_window: str | None = None


class Seen(Struct):
    name: str
    requests: int
    first: datetime
    last: datetime


class Spread(Struct):
    p50: float
    p95: float


class Context(Struct):
    """The conditions under which the figures hold. Shares run from 0 to 1."""

    first: datetime
    last: datetime
    requests: int
    pods: list[Seen]
    model_versions: list[Seen]
    providers: list[str]
    regions: list[str]
    service_tiers: list[str]
    conditions: dict[str, list[str]]
    input_tokens: Spread | None
    output_tokens: Spread | None
    in_flight: Spread | None
    cached_input_share: float | None
    streamed_share: float | None
    reasoning_share: float | None
    tools_share: float | None
    retry_share: float | None
    tokens_estimated_share: float | None
    speed_estimated_share: float | None
    speed_skipped_share: float
    speed_skipped_reasons: dict[str, int]
    speed_modes: list[str]
    workloads: list[str]
    labels: dict[str, list[str]]
    unanswered_share: float
    lag_set_aside_share: float
    rate_limit_remaining: dict[str, float]  # for each limit that was ever the tightest, the least share left


class Group(Struct, kw_only=True):
    route: str
    model: str
    by: dict[str, str | None] = {}
    verdict: Verdict
    caused_by: Cause | None = None
    summary: str = ""
    evidence: list[str] = []
    advice: list[str] = []
    warnings: list[str] = []
    needs: Shortfall | None = None
    busy: Hour = {}
    quiet: Hour | None = None
    heaviest: Hour | None = None
    slowest: Hour | None = None
    headroom: Headroom = field(default_factory=lambda: Headroom("unknown"))
    ratios: dict[str, Ratio | None] = {}
    effects: list[Effect] = []
    bunching: Bunching | None = None
    slow_windows: list[datetime] = []
    changes: list[Change] = []
    slow_parts: list[SlowPart] = []
    growth: Growth | None = None
    basis: Basis | None = None
    slowest_requests: list[Request] = []
    slowest_requests_by: Ranking = "wait_s"
    shares_load_with: list[str] = []
    context: Context

    @property
    def title(self) -> str:
        parts = (f"{name}={'(none)' if value is None else value}" for name, value in self.by.items())
        return " / ".join((self.route, self.model, *parts))


class Cost(Struct):
    """`cost` leaves out the requests without a price, and is None if none has one."""

    value: str | None  # None for the requests without the field, and for the total
    cost: float | None
    requests: int
    unpriced_share: float


class Spend(Struct):
    total: Cost
    by: dict[str, list[Cost]]  # for `workload` and each `label:NAME`, the dearest first


class Settings(Struct):
    timezone: str
    window_s: float
    min_requests: int
    min_gap_percent: float
    seed: int


class Report(Struct, kw_only=True):
    v: int = REPORT_VERSION
    groups: list[Group]
    spend: Spend | None = None
    input: Input
    settings: Settings
