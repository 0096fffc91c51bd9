"""What each test hands to the decision."""

from dataclasses import dataclass

from tokentach.records.table import Mask
from tokentach.report.model import Change, Growth, SlowPart, Verdict
from tokentach.report.verdict.levels import Series
from tokentach.report.verdict.trend import LoadTest


@dataclass(frozen=True)
class Finding:
    """A verdict, the log slowdown behind it, and the one test that it rests on."""

    verdict: Verdict
    strength: float = 0
    series: Series | None = None
    test: LoadTest | None = None
    slow: Mask | None = None  # over the series' windows
    detail: Change | SlowPart | Growth | None = None
    rows: Mask | None = None  # the requests that a slow part or growth explains
