"""The series that dashboards and alerts read. Their names and labels come from the proxy's declarations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import get_args

from tokentach.export.metrics import catalogue
from tokentach.export.metrics.declaration import Counter, Gauge, Histogram, Metric
from tokentach.record import GENERATION_OPERATIONS, PROVIDER_FAULTS, Outcome, is_failure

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
ANSWERED = GENERATIONS.where('outcome="ok"')
NOT_ABANDONED = GENERATIONS.where('outcome!="client_closed"')
OUTCOME_UNKNOWN = GENERATIONS.where('outcome="unknown"')
OUTCOME_KNOWN = GENERATIONS.where('outcome!="unknown"')

FAILED = Selector(catalogue.FAILED)
# `requests_failed_total` leaves out the calls that the proxy relays without measuring.
FAILED_UNMEASURED = REQUESTS.where('operation="other"', f'outcome!~"{_NOT_FAILURES}"')
FAILURES = (FAILED, FAILED_UNMEASURED)
PROVIDERS_FAILURES = FAILED.where(f'reason=~"{"|".join(PROVIDER_FAULTS)}"')

STALLED = Selector(catalogue.STALLED)
OVERDUE = Selector(catalogue.OVERDUE)
OUTPUT_TOKENS = Selector(catalogue.OUTPUT_TOKENS)
INPUT_TOKENS = Selector(catalogue.INPUT_TOKENS)
CACHED_INPUT_TOKENS = Selector(catalogue.CACHED_INPUT_TOKENS)
COST = Selector(catalogue.COST)
PRICEABLE = Selector(catalogue.COST_REQUESTS)
UNPRICED = PRICEABLE.where('priced="false"')
SPEED_SKIPPED = Selector(catalogue.SPEED_SKIPPED)
UNSTREAMED = SPEED_SKIPPED.where('reason="not_streamed"')
OBJECTIVE = Selector(catalogue.OBJECTIVE)
OBJECTIVE_MET = OBJECTIVE.where('met="true"')
OBJECTIVE_MISSED = OBJECTIVE.where('met="false"')
RATE_LIMIT_REMAINING = Selector(catalogue.RATE_LIMIT_REMAINING)

TASK_DURATION = Selector(catalogue.TASK_DURATION)
TASK_SECONDS = Selector(catalogue.TASK_SECONDS)
CACHE_MISSED_TOKENS = Selector(catalogue.CACHE_MISSED_TOKENS)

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

# The chart gives the webhook's pods this job.
WEBHOOK_UP = Selector(Gauge("up", "1 if the last scrape succeeded."), ('job="tokentach-webhook"',))
ADMISSIONS = Selector(Counter("tokentach_webhook_admissions_total", "Pods created.", labels=("result",)))
