"""PromQL for the figures that the dashboards show. Every expression gives a number or nothing, never NaN."""

from collections.abc import Iterable
from dataclasses import dataclass

from tokentach.export.catalogue import PREFIX
from tokentach.record import GENERATION_OPERATIONS

# "All" is `.*`, which also matches a series without the label, as outside Kubernetes.
POD_FILTER = 'namespace=~"$namespace", workload=~"$workload"'
ROUTE_FILTER = f'{POD_FILTER}, provider=~"$provider", route=~"$route"'
MODEL_FILTER = f'{ROUTE_FILTER}, model=~"$model"'

SAME_POD = "on (job, instance, pod)"
BY_MODEL = "route, model"

GENERATION = f'operation=~"{"|".join(GENERATION_OPERATIONS)}"'
FAILED = 'outcome!~"ok|client_closed"'


@dataclass(frozen=True)
class Metric:
    name: str
    matchers: str = MODEL_FILTER

    def where(self, matcher: str) -> "Metric":
        return Metric(self.name, f"{self.matchers}, {matcher}") if matcher else self

    def part(self, suffix: str) -> "Metric":
        """The `bucket`, `count` or `sum` series of a histogram."""
        return Metric(f"{self.name}_{suffix}", self.matchers)

    @property
    def of_histogram(self) -> bool:
        return self.name.endswith(("_bucket", "_count", "_sum"))

    def __str__(self) -> str:
        return PREFIX + self.name + (f"{{{self.matchers}}}" if self.matchers else "")


TTFT = Metric("time_to_first_token_seconds")
FIRST_ANSWER = Metric("time_to_first_answer_token_seconds")
DURATION = Metric("request_duration_seconds")
OUTPUT_TPS = Metric("output_tokens_per_second")
END_TO_END_TPS = Metric("end_to_end_tokens_per_second")
CHARACTERS_PER_SECOND = Metric("output_characters_per_second")
LONGEST_STALL = Metric("longest_stall_seconds")
REQUESTS = Metric("requests_total")
GENERATIONS = REQUESTS.where(GENERATION)
OUTPUT_TOKENS = Metric("output_tokens_total")
INPUT_TOKENS = Metric("input_tokens_total")
COST = Metric("cost_total")
SPEED_SKIPPED = Metric("speed_skipped_total")
OBJECTIVE = Metric("objective_requests_total")
# Retries rise by themselves when a provider struggles, so they are no measure of demand.
DEMAND = Metric("requests_started_total", ROUTE_FILTER).where(GENERATION).where('retry="false"')
IN_FLIGHT = Metric("requests_in_flight", ROUTE_FILTER)
CONNECT = Metric("upstream_connect_seconds", ROUTE_FILTER)
RESENT = Metric("requests_resent_total", ROUTE_FILTER)
LOOP_LAG = Metric("event_loop_lag_seconds", POD_FILTER)
OBSERVER_ERRORS = Metric("observer_errors_total", POD_FILTER)
DROPPED = Metric("dropped_total", POD_FILTER)
BUILD_INFO = Metric("build_info", POD_FILTER)


def ratio(numerator: str, denominator: str) -> str:
    return f"({numerator})\n/ (({denominator}) > 0)"


def labelled(expression: str, label: str, value: str) -> str:
    return f'label_replace({expression}, "{label}", "{value}", "", "")'


def of_proxies(expression: str) -> str:
    """Other programs export process metrics too."""
    return f"{expression} and {SAME_POD} {BUILD_INFO}"


@dataclass(frozen=True)
class Window:
    """The `seconds` that lead up to `end`, or to the moment of evaluation. Both may be variables."""

    seconds: str
    end: str | None = None
    # Reading a fleet's histograms is what makes a query slow. Where a variable lists the pods that have new
    # histogram series, only theirs are read a second time.
    new_pods: str | None = None

    def over(self, series: object) -> str:
        return f"{series}[{self.seconds}s]{self._at}"

    def at_start(self, series: object) -> str:
        return f"{series} offset {self.seconds}s{self._at}"

    @property
    def _at(self) -> str:
        return f" @ {self.end}" if self.end else ""

    def rise(self, series: Metric, witness: Metric | None = None) -> str:
        """How much each series rose.

        The proxy creates a series when it first has something to count, and increase() misses what a
        series held when it was first scraped: the first errors of each kind, a new pod's first requests.
        So a series that is new in the window counts in full. It is only known to be new if its pod was
        being scraped, or did not exist, when the window began; after a gap in scraping, old series look
        new too, and hold days of requests.

        `witness` stands in for a histogram's many buckets, which all appear together.
        """
        process_start = self.over(f"process_start_time_seconds{{{POD_FILTER}}}")
        only_new_pods = f'instance=~"{self.new_pods}"' if self.new_pods and series.of_histogram else ""
        last = f"last_over_time({self.over(series.where(only_new_pods))})"
        # These only narrow `last`, so they can do without the filters, which would double the text.
        sibling = Metric((witness or series).name, only_new_pods)
        new = (
            f"{f'last_over_time({self.over(sibling)})' if witness else last}"
            f"\n unless {self.at_start(sibling)}"
            f"\n unless resets({self.over(sibling)}) > 0"
            f"\n and {SAME_POD} ({self.at_start(Metric(BUILD_INFO.name, ''))}"
            f" or min_over_time({process_start}) >= {self.end or 'time()'} - {self.seconds})"
        )
        if witness:
            new = f"{last} and ignoring (le) ({new})"
        return f"\n {new}\n or increase({self.over(series)})\n"

    def pods_with_new_series(self, histograms: Iterable[Metric]) -> str:
        """It may name too many: `rise` decides for each series."""
        new_or_restarted = " or ".join(
            f"last_over_time({self.over(count)}) unless {self.at_start(count)}"
            f" or resets({self.over(count)}) > 0"
            for count in (histogram.part("count") for histogram in histograms)
        )
        return f"group by (instance) ({new_or_restarted})"

    def total(self, counter: Metric, by: str = "") -> str:
        return f"sum by ({by}) ({self.rise(counter)})"

    def count(self, counter: Metric, by: str = "") -> str:
        """A whole number: increase() extrapolates to the window's edges."""
        return f"round({self.total(counter, by)})"

    def per_second(self, counter: Metric, by: str = "") -> str:
        return f"{self.total(counter, by)} / {self.seconds}"

    def per_minute(self, counter: Metric, by: str = "") -> str:
        return f"{self.per_second(counter, by)} * 60"

    def share(self, counter: Metric, matcher: str, by: str = "") -> str:
        """Zero, rather than nothing, where no series matches yet."""
        whole = self.total(counter, by)
        return ratio(f"{self.total(counter.where(matcher), by)} or 0 * {whole}", whole)

    def quantile(self, quantile: float, histogram: Metric, by: str = "") -> str:
        """From buckets summed over pods. Empty buckets give NaN, which the comparison drops."""
        buckets = self.rise(histogram.part("bucket"), witness=histogram.part("count"))
        return f"histogram_quantile({quantile}, sum by ({f'le, {by}' if by else 'le'}) ({buckets})) >= 0"

    def mean(self, histogram: Metric, by: str = "") -> str:
        return ratio(self.total(histogram.part("sum"), by), self.total(histogram.part("count"), by))

    def share_above(self, bound: int, histogram: Metric, by: str = "") -> str:
        # Prometheus 2 keeps a bound as it was written; Prometheus 3 always adds ".0".
        within = self.total(histogram.part("bucket").where(f'le=~"{bound}|{bound}[.]0"'), by)
        return f"clamp_min(1 - {ratio(within, self.total(histogram.part('count'), by))}, 0)"

    def per_reply(self, tokens: Metric, by: str = "") -> str:
        """Mean tokens. A request that was turned away has none, so it does not count."""
        return ratio(self.total(tokens, by), self.total(GENERATIONS.where('status=~"2.."'), by))


WHOLE_RANGE = Window("${__range_s}")
# Not $__rate_interval: `rise` needs the length as a number, which Grafana 10.0 does not give.
ROLLING = Window("${window}")
