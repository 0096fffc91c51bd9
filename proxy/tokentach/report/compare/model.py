"""A finished comparison. Its JSON form is `--format json`, so a field keeps its name and meaning."""

from datetime import datetime
from typing import Final, Literal, NamedTuple

from msgspec import Struct

from tokentach.records.account import Input
from tokentach.report.analysis.figures import Unit
from tokentach.report.model import REPORT_VERSION, Ratio


class Measure(NamedTuple):
    key: str  # a field of `Comparison`
    label: str
    column: str
    unit: Unit
    worse: Literal["higher", "lower"]


MEASURES: Final = (
    Measure("ttft", "TTFT", "ttft_s", "seconds", "higher"),
    Measure("output_tps", "TPS", "output_tps", "speed", "lower"),
    Measure("chars_per_s", "Characters/s", "chars_per_s", "speed", "lower"),
    Measure("duration", "Duration", "reply_s", "seconds", "higher"),
    Measure("failures", "Failed or unanswered", "failed", "share", "higher"),
    Measure("cost", "Cost a request", "cost", "cost", "higher"),
)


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


class Comparison(Struct, kw_only=True):
    """Each ratio is this side over the baseline."""

    name: str
    summary: str = ""
    comparable: bool
    overlap: float  # the share of requests that the sides have in common, by what is held equal
    held_equal: list[str]
    ttft: Ratio | None = None
    output_tps: Ratio | None = None
    chars_per_s: Ratio | None = None
    duration: Ratio | None = None
    failures: Ratio | None = None
    cost: Ratio | None = None
    warnings: list[str] = []


class Result(Struct, kw_only=True):
    v: int = REPORT_VERSION
    by: str
    baseline: str
    comparisons: list[Comparison]
    sides: list[Side]  # the baseline, then one for each comparison
    input: Input
