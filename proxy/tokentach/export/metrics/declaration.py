"""What it takes to declare a metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from tokentach.config.schema import MetricsSettings

# Which labels a metric carries besides its own: none; `provider` and `route`; or those two, `model` and the
# labels that the user has configured.
Level = Literal["process", "route", "model"]


@dataclass(frozen=True, slots=True, eq=False)
class Metric:
    name: str
    help: str
    level: Level = "process"
    labels: tuple[str, ...] = ()
    unit: str = ""  # for OTLP. Prometheus appends it to a name that lacks it, so only `gen_ai.*` have one
    optional: bool = False  # a scrape leaves it out until it has a value

    @property
    def type(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True, slots=True, eq=False)
class Counter(Metric):
    pass


@dataclass(frozen=True, slots=True, eq=False)
class Gauge(Metric):
    stale_after_s: float | None = None  # a reading older than this is dropped


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Histogram(Metric):
    buckets: Sequence[float] | Callable[[MetricsSettings], Sequence[float]]
    prebucketed: bool = False  # it is given bucket counts and not values, so it cannot be exponential

    def bounds(self, settings: MetricsSettings) -> Sequence[float]:
        return self.buckets(settings) if callable(self.buckets) else self.buckets
