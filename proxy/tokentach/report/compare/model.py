"""A finished comparison. Its JSON form is `--format json`, so a field keeps its name and meaning."""

from datetime import datetime
from typing import Final, Literal, NamedTuple

from msgspec import Struct

from tokentach.records.account import Input
from tokentach.report.analysis.figures import Unit
from tokentach.report.model import REPORT_VERSION, Ratio
from tokentach.tasks.task import Part


class Measure(NamedTuple):
    key: str  # a field of `Comparison`
    label: str
    column: str
    unit: Unit
    phrase: str
    worse: Literal["higher", "lower"] = "higher"

    @property
    def is_tail(self) -> bool:
        return self.key.endswith("_p95")


MEASURES: Final = (
    Measure("ttft", "TTFT", "ttft_s", "seconds", "the first token takes {} as long"),
    Measure("ttft_p95", "TTFT, p95", "ttft_s", "seconds", "p95 TTFT is {} as long"),
    Measure("output_tps", "TPS", "output_tps", "speed", "tokens come {} as fast", "lower"),
    Measure("chars_per_s", "Characters/s", "chars_per_s", "speed", "text comes {} as fast", "lower"),
    Measure("duration", "Duration", "reply_s", "seconds", "a reply takes {} as long"),
    Measure("duration_p95", "Duration, p95", "reply_s", "seconds", "p95 duration is {} as long"),
    Measure("failures", "Failed, stalled or unanswered", "failed", "share", "requests fail {} as often"),
    Measure("cost", "Cost a request", "cost", "cost", "a request costs {} as much"),
)
TaskPart = Literal["calls", "cache"] | Part


class Side(Struct):
    """Its figures as they came, with nothing held equal."""

    name: str
    requests: int
    first: datetime
    last: datetime
    typical: dict[str, float | None]  # by measure: the median, or the mean of failures and of cost
    ttft_p95_s: float | None
    duration_p95_s: float | None
    input_tokens_p50: float | None
    output_tokens_p50: float | None
    unanswered_share: float
    stalled_share: float
    cached_input_share: float | None
    reasoning_tokens_mean: float | None
    unpriced_share: float | None  # None if no request of either side has a price


class TaskSide(Struct):
    """Means over a side's whole tasks."""

    tasks: int
    duration_s: float
    calls: float
    time_s: dict[Part, float]
    cost: float | None
    missed_cache_share: float | None  # of prompt tokens
    unpriced_share: float | None
    failed_tasks: int  # these are not among `tasks`


class Move(Struct):
    """A part of tasks that clearly changed."""

    part: TaskPart
    seconds: float  # what it adds to the mean task
    measure: Literal["seconds", "calls", "retries", "missed_share", "broken_share", "reasoning_tokens"]
    baseline: float
    value: float


class Tasks(Struct):
    sides: tuple[TaskSide, TaskSide]  # the baseline first
    moved: list[Move]  # the largest first


class Comparison(Struct, kw_only=True):
    """Each ratio is this side over the baseline."""

    name: str
    summary: str = ""
    comparable: bool
    overlap: float  # the share of requests that the sides have in common, by what is held equal
    held_equal: list[str]
    ttft: Ratio | None = None
    ttft_p95: Ratio | None = None
    output_tps: Ratio | None = None
    chars_per_s: Ratio | None = None
    duration: Ratio | None = None
    duration_p95: Ratio | None = None
    failures: Ratio | None = None
    cost: Ratio | None = None
    changed_work: list[Literal["cache", "reasoning"]] = []  # which clearly differ; neither is held equal
    task_duration: Ratio | None = None
    task_cost: Ratio | None = None
    tasks: Tasks | None = None
    groups: list["Group"] = []  # each route and model that both sides have, if there are several
    new_groups: list[str] = []  # those that only this side uses much, beside others that both use
    warnings: list[str] = []


class Group(Struct):
    comparison: Comparison
    sides: tuple[Side, Side]


class Check(Struct):
    """What the data say of one --fail-if, for one side or one of its groups."""

    condition: str
    side: str
    group: str | None
    result: Literal["passed", "failed", "undecided"]
    reason: str


class Result(Struct, kw_only=True):
    v: int = REPORT_VERSION
    by: str
    baseline: str
    comparisons: list[Comparison]
    sides: list[Side]  # the baseline, then one for each comparison
    checks: list[Check] = []
    input: Input
