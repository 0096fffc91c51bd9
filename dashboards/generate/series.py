"""The series that dashboards and alerts read. Their names and labels come from the proxy's declarations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import get_args

from tokentach.export.metrics import catalogue
from tokentach.export.metrics.declaration import Histogram, Metric
from tokentach.record import GENERATION_OPERATIONS, Outcome, is_failure

# For each label, the matcher that a dashboard's variable puts on it.
Filters = Mapping[str, str]

# "All" is `.*`, which also matches a series without the label, as outside Kubernetes.
VARIABLE_FILTERS: Filters = {
    label: f'{label}=~"${label}"' for label in ("namespace", "workload", "provider", "route", "model")
}
_POD_LABELS = ("namespace", "workload")
_LABELS_OF_LEVEL = {
    "process": _POD_LABELS,
    "route": (*_POD_LABELS, "provider", "route"),
    "model": (*_POD_LABELS, "provider", "route", "model"),
}

GENERATION = f'operation=~"{"|".join(GENERATION_OPERATIONS)}"'
_NOT_FAILURES = "|".join(outcome for outcome in get_args(Outcome) if not is_failure(outcome))


@dataclass(frozen=True)
class Selector:
    metric: Metric
    matchers: tuple[str, ...] = ()
    suffix: str = ""  # `_bucket`, `_count` or `_sum` of a classic histogram

    @property
    def is_histogram(self) -> bool:
        return isinstance(self.metric, Histogram)

    def where(self, *matchers: str) -> "Selector":
        return replace(self, matchers=(*self.matchers, *matchers))

    def part(self, suffix: str) -> "Selector":
        return replace(self, suffix=suffix)

    def text(self, filters: Filters = VARIABLE_FILTERS) -> str:
        """With those of `filters` whose label the metric has."""
        labels = (*_LABELS_OF_LEVEL[self.metric.level], *self.metric.labels)
        matchers = ",".join([*(filters[label] for label in filters if label in labels), *self.matchers])
        return self.metric.name + self.suffix + (f"{{{matchers}}}" if matchers else "")


TTFT = Selector(catalogue.TTFT)
FIRST_ANSWER = Selector(catalogue.FIRST_ANSWER)
DURATION = Selector(catalogue.DURATION)
UNANSWERED_WAIT = Selector(catalogue.UNANSWERED_WAIT)
OUTPUT_TPS = Selector(catalogue.OUTPUT_TPS)
END_TO_END_TPS = Selector(catalogue.E2E_TPS)
CHARACTERS_PER_SECOND = Selector(catalogue.CHARS_PER_S)
LONGEST_STALL = Selector(catalogue.LONGEST_STALL)
SERVER_QUEUE = Selector(catalogue.SERVER_QUEUE)
UNSTREAMED_DURATION = DURATION.where('stream="false"')

# Histograms that are added up, so that a request which got no answer counts with the time that it waited.
STREAM_WAITS = (TTFT, UNANSWERED_WAIT.where('stream="true"'))
UNSTREAMED_WAITS = (UNSTREAMED_DURATION, UNANSWERED_WAIT.where('stream="false"'))

REQUESTS = Selector(catalogue.REQUESTS)
GENERATIONS = REQUESTS.where(GENERATION)
# A WebSocket's responses have the status of its upgrade.
ACCEPTED = GENERATIONS.where('status=~"2..|101"')
EMBEDDINGS = REQUESTS.where('operation="embeddings"')
# Not from `requests_failed_total`, which proxies of version 0.1.0 lack.
FAILED = REQUESTS.where(f'outcome!~"{_NOT_FAILURES}"')
NOT_FAILED = REQUESTS.where(f'outcome=~"{_NOT_FAILURES}"')
# The unanswered requests that are not in FAILED. The others timed out.
LEFT_UNANSWERED = Selector(catalogue.FAILED).where('reason="unanswered"')
FAILED_OR_UNANSWERED = (FAILED, LEFT_UNANSWERED)

OVERDUE = Selector(catalogue.OVERDUE)
OUTPUT_TOKENS = Selector(catalogue.OUTPUT_TOKENS)
INPUT_TOKENS = Selector(catalogue.INPUT_TOKENS)
CACHED_INPUT_TOKENS = Selector(catalogue.CACHED_INPUT_TOKENS)
COST = Selector(catalogue.COST)
SPEED_SKIPPED = Selector(catalogue.SPEED_SKIPPED)
OBJECTIVE = Selector(catalogue.OBJECTIVE)
OBJECTIVE_MET = OBJECTIVE.where('met="true"')
RATE_LIMIT_REMAINING = Selector(catalogue.RATE_LIMIT_REMAINING)

STARTED = Selector(catalogue.STARTED)
# Retries rise by themselves when a provider struggles, so they are no measure of demand.
FIRST_ATTEMPTS = STARTED.where(GENERATION, 'retry="false"')
IN_FLIGHT = Selector(catalogue.IN_FLIGHT)
CONNECT = Selector(catalogue.CONNECT)
RESENT = Selector(catalogue.RESENT)

LOOP_LAG = Selector(catalogue.LOOP_LAG)
LOOP_BLOCKED = Selector(catalogue.LOOP_BLOCKED)
MEMORY_PRESSURE = Selector(catalogue.MEMORY_PRESSURE)
RELOAD_SUCCESSFUL = Selector(catalogue.RELOAD_SUCCESSFUL)
OBSERVER_ERRORS = Selector(catalogue.OBSERVER_ERRORS)
DROPPED = Selector(catalogue.DROPPED)
CPU = Selector(catalogue.CPU)
RESIDENT_MEMORY = Selector(catalogue.RESIDENT_MEMORY)
START_TIME = Selector(catalogue.START_TIME)
BUILD_INFO = Selector(catalogue.BUILD_INFO)
