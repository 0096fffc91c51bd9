"""PromQL for counts, shares and percentiles over a period. Each gives a number or nothing, never NaN."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from dashboards.generate.series import BUILD_INFO, START_TIME, VARIABLE_FILTERS, Filters, Selector

# One counter or histogram, or several that are added up, with the one that has the most series first.
Source = Selector | tuple[Selector, ...]

BY_MODEL = "route, model"
BY_POD = "instance, pod"
# A pod's first scrape comes at most this long after its start.
_LONGEST_SCRAPE_SECONDS = 120


def ratio(numerator: str, denominator: str) -> str:
    return f"({numerator})\n/ (({denominator}) > 0)"


def labelled(expression: str, label: str, value: str) -> str:
    return f'label_replace({expression},"{label}","{value}","","")'


def only_if(expression: str, condition: str) -> str:
    return f"({expression})\nand on () ({condition})"


def or_zero(expression: str) -> str:
    """For an expression that has no labels."""
    return f"({expression} or vector(0))"


def any_of(expressions: Iterable[str]) -> str:
    return "\nor ".join(expressions)


def added(by: str, *expressions: str) -> str:
    """Unlike `+`, it keeps a group that only some of the terms have."""
    first, *others = expressions
    terms = [first, *(labelled(each, "term", str(n)) for n, each in enumerate(others, 2))]
    return f"sum by ({by}) ({any_of(terms)})" if others else first


def joined(*labels: str) -> str:
    return ", ".join(filter(None, labels))


def _selectors(source: Source) -> tuple[Selector, ...]:
    return source if isinstance(source, tuple) else (source,)


def _union(parts: list[Selector], expression: Callable[[Selector], str]) -> str:
    """`or` keeps one of two series that have the same labels, even if they are of different metrics."""
    texts = []
    for index, part in enumerate(parts):
        alike = any(part.metric.labels == earlier.metric.labels for earlier in parts[:index])
        texts.append(labelled(expression(part), "part", str(index + 1)) if alike else expression(part))
    return any_of(texts)


@dataclass(frozen=True)
class Period:
    """The `seconds`, which may be a variable, that lead up to the moment of evaluation."""

    seconds: str
    native: bool  # whether histograms are stored as native histograms
    filters: Filters = field(default_factory=lambda: VARIABLE_FILTERS)
    # A pattern for the only workloads whose histograms' first scrapes are counted; see `_sum`.
    # That reads buckets a second time, which is slow, and a few requests hardly move a percentile.
    small_pods: str | None = None
    counters_too: bool = False  # for periods of which one scrape interval is a small part
    # How what a series held at its first scrape is counted; see `_sum`. The other two make shorter queries.
    new_series: Literal["checked", "unchecked", "missed"] = "checked"

    def roughly(self) -> "Period":
        """For a ranking, or for series that the proxy has from its start."""
        return replace(self, new_series="missed")

    def unchecked(self) -> "Period":
        """For testing that there are enough requests. A gap in scraping can make this count too high."""
        return replace(self, new_series="unchecked")

    def of_all_models(self) -> "Period":
        return replace(
            self, filters={label: each for label, each in self.filters.items() if label != "model"}
        )

    def over(self, series: Selector) -> str:
        return self._over(series.text(self.filters))

    def _over(self, text: str) -> str:
        return f"{text}[{self._duration}]"

    def _at_start(self, text: str) -> str:
        return f"{text} offset {self._duration}"

    @property
    def _duration(self) -> str:
        return {"300": "5m", "600": "10m", "1800": "30m", "3600": "1h"}.get(self.seconds, f"{self.seconds}s")

    def _apply(self, function: str, series: Selector) -> str:
        """A native histogram is one series, from which functions take the count or the sum.

        They come before any adding up: Prometheus 3.5 can drop a sum of histograms inside histogram_count().
        """
        if self.native and series.suffix:
            return f"histogram{series.suffix}({function}({self.over(series.part(''))}))"
        return f"{function}({self.over(series)})"

    def _new_series(self, series: Selector) -> str:
        """The last value of each series that appeared during the period."""
        is_bucket = series.suffix == "_bucket"
        narrowed = self.small_pods and (series.is_histogram or self.counters_too)
        pods = (f'workload=~"{self.small_pods}"',) if narrowed else ()
        # A histogram's buckets all appear together, so its count can stand in for them. This selector only
        # narrows the other, so it does without the filters, which would double the text.
        suffix = "" if self.native else "_count" if is_bucket else series.suffix
        same = Selector(series.metric, pods, suffix).text({})
        old = self._at_start(same)
        if self.new_series == "checked" and not pods:
            old = f"({old} or resets({self._over(same)}) > 0)"
        last = self._apply("last_over_time", series.where(*pods))
        return f"{last}\nunless {'ignoring(le) ' * is_bucket}{old}"

    def _sum(self, source: Source, by: str, suffix: str = "") -> str:
        """How much the series rose, added up.

        The proxy creates a series when it first has something to count, and increase() misses what a
        series held when it was first scraped: the first errors of each kind, a short-lived pod's requests.
        So a series that is new in the period counts in full. It is only known to be new if its pod was
        being scraped when the period began, or had not yet been due; after a gap in scraping, old series
        look new too, and hold days of requests.
        """
        # Each `or` goes through all the series on its left, so the source's first and largest metric is last.
        parts = [each.part(suffix) for each in reversed(_selectors(source))]
        body = _union(parts, lambda each: self._apply("increase", each))
        if self.new_series != "missed":
            new = _union(parts, self._new_series)
            if self.new_series == "checked":
                began = f"time()-{self.seconds}-{_LONGEST_SCRAPE_SECONDS}"
                born = f"min_over_time({self._over(START_TIME.text({}))}) >= {began}"
                new = f"({new})\nand on({BY_POD}) ({self._at_start(BUILD_INFO.text({}))} or {born})"
            body = f"{new}\nor {body}"
        return f"sum by ({by}) (\n{body})" if by else f"sum(\n{body})"

    def total(self, source: Source, by: str = "") -> str:
        """What a counter added, or how many values a histogram took."""
        if _selectors(source)[0].is_histogram:
            return self._sum(source, by, "_count")
        return self._sum(source, by)

    def count(self, source: Source, by: str = "") -> str:
        """A whole number: increase() extrapolates to the period's edges."""
        return f"round({self.total(source, by)})"

    def per_second(self, source: Source, by: str = "") -> str:
        return f"{self.total(source, by)} / {self.seconds}"

    def per_minute(self, source: Source, by: str = "") -> str:
        return f"{self.per_second(source, by)} * 60"

    def share(self, part: Source, whole: Source, by: str = "") -> str:
        """Zero, rather than nothing, where `part` has no series yet."""
        total = self.total(whole, by)
        return f"clamp_max({ratio(f'{self.total(part, by)} or 0 * {total}', total)}, 1)"

    def quantile(self, quantile: float, histogram: Source, by: str = "") -> str:
        """From buckets summed over pods. Empty buckets give NaN, which the comparison drops."""
        summed = (
            self._sum(histogram, by) if self.native else self._sum(histogram, joined("le", by), "_bucket")
        )
        return f"histogram_quantile({quantile}, {summed}) >= 0"

    def mean(self, histogram: Source, by: str = "") -> str:
        return ratio(self._sum(histogram, by, "_sum"), self.total(histogram, by))

    def share_above(self, bound: object, histogram: Selector, by: str = "") -> str:
        """`bound` must be one of the histogram's own."""
        if self.native:
            return f"1 - (histogram_fraction(-Inf, {bound}, {self._sum(histogram, by)}) >= 0)"
        # Prometheus 3 writes a whole bound with ".0" when it scrapes, and without when it takes OTLP.
        within = self._sum(histogram.where(f'le=~"{bound}|{bound}[.]0"'), by, "_bucket")
        return f"clamp_min(1 - {ratio(within, self.total(histogram, by))}, 0)"
