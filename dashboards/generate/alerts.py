"""The alerting rules. docs/alerts.md is their runbook."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from dashboards.generate import figures
from dashboards.generate import series as s
from dashboards.generate.figures import BY_WORKLOAD_MODEL, BY_WORKLOAD_ROUTE, FEWEST_HARMED
from dashboards.generate.promql import BY_POD, Period, Source, added

RUNBOOK = "docs/alerts.md"

_BY_POD = f"namespace, workload, {BY_POD}"

_MODEL = "{{ $labels.model }} on route {{ $labels.route }}"
_POD = "{{ or $labels.pod $labels.instance }}"
_ROUTE = "route {{ $labels.route }}"
_PERCENT = "{{ $value | humanizePercentage }}"
_ONE_DECIMAL = '{{ printf "%.1f" $value }}'

# Fewer than these say too little about a provider.
_FEWEST_STREAMS = 25
_FEWEST_MISSES = 10
_FEWEST_LOSSES = 5

# A percentile past its threshold raises no alert while at most this share of streams is slow by the proxy's
# judgement. The chart makes it negative for a threshold that the user has set.
SLOW_SHARE = 0.05


@dataclass(frozen=True)
class Alert:
    name: str
    expression: str
    pending_for: str
    severity: str
    summary: str
    description: str

    def rule(self, runbook_url: str) -> dict[str, Any]:
        anchor = f"#{self.name.lower()}"
        return {
            "alert": self.name,
            "expr": self.expression + "\n",
            "for": self.pending_for,
            "labels": {"severity": self.severity},
            "annotations": {
                "summary": self.summary,
                "description": self.description,
                "runbook": RUNBOOK + anchor,
                "runbook_url": runbook_url + anchor,
            },
        }


class Alerts:
    """`thresholds` holds numbers, or the placeholders that the chart fills in."""

    def __init__(self, native: bool, thresholds: Mapping[str, object]) -> None:
        self._native = native
        self._thresholds = thresholds

    def rules(self, runbook_url: str) -> dict[str, Any]:
        alerts = [*self._failures(), *self._slowness(), self._budget(), self._rate_limit()]
        alerts += [*self._proxy(), *self._unmeasured()]
        return {"groups": [{"name": "tokentach", "rules": [alert.rule(runbook_url) for alert in alerts]}]}

    def _last(self, minutes: int) -> Period:
        return Period(str(minutes * 60), self._native, filters={})

    def _unless_over(self, is_clean: Callable[[Period], str], requests: Source, by: str) -> str:
        """A long window remembers a short incident, and would fire or go on firing beside green tiles."""
        latest = self._last(5).unchecked()
        return f"\nunless ({is_clean(latest)}\nand {latest.total(requests, by)} >= {_FEWEST_STREAMS})"

    def _failures(self) -> list[Alert]:
        def over(threshold: str, minutes: int, *harms: figures.Harm, at_least: int = FEWEST_HARMED) -> str:
            share = figures.worst(self._last(minutes), *harms, at_least=at_least)
            return f"{share} > {self._thresholds[threshold]}"

        def no_failures(latest: Period) -> str:
            return f"{latest.total(s.FAILURES, BY_WORKLOAD_ROUTE)} == 0"

        errors = partial(over, "errorRatio")
        return [
            Alert(
                "TokentachProviderNotAnswering",
                over("unansweredRatio", 5, figures.UNANSWERED),
                "0m",
                "critical",
                "Requests hang, or end without an answer.",
                f"{_PERCENT} of a model's recent requests on {_ROUTE} hang or were unanswered.",
            ),
            Alert(
                "TokentachStreamsFrozen",
                over("frozenRatio", 5, figures.FROZEN),
                "0m",
                "critical",
                "Streams stop in mid-answer.",
                f"{_PERCENT} of a model's recent requests on {_ROUTE} have gone silent or ended so.",
            ),
            # The long window is for routes with too few requests to fail several times in 5 minutes.
            Alert(
                "TokentachErrors",
                f"{errors(5, *figures.ERRORS)}\nor {errors(30, *figures.ERRORS)}"
                f"\nand {errors(10, *figures.ERRORS, at_least=0)}"
                + self._unless_over(no_failures, s.REQUESTS, BY_WORKLOAD_ROUTE),
                "0m",
                "critical",
                "Requests to a provider are failing.",
                f"{_PERCENT} of recent requests on {_ROUTE}, or to one of its models, failed.",
            ),
        ]

    def _percentile(self, quantile: float, histogram: Source, threshold: str, bad: str, good: str) -> str:
        """Over 30 minutes, so that a request a minute is enough. It ends when the last 10 are healthy."""
        long, short, by = self._last(30), self._last(10), BY_WORKLOAD_MODEL
        limit = self._thresholds[threshold]
        # A failure misses the objective too, and says nothing about speed.
        failed = long.total(s.PROVIDERS_FAILURES.where('reason!="unanswered"'), by)
        slow = f"clamp_min({added(by, long.total(s.OBJECTIVE_MISSED, by), f'-{failed}')}, 0)"
        extreme = 0.99 if quantile > 0.5 else 0.01
        return (
            f"{long.quantile(quantile, histogram, by)} {bad} {limit}"
            f"\nand {long.total(histogram, by)} >= {_FEWEST_STREAMS}"
            f"\nunless {short.quantile(quantile, histogram, by)} {good} {limit}"
            f"\nunless {slow}\n<= {self._thresholds[f'{threshold}SlowShare']} * {long.total(histogram, by)}"
        ) + self._unless_over(
            lambda now: f"{now.quantile(extreme, histogram, by)} {good} {limit}", histogram, by
        )

    def _slowness(self) -> list[Alert]:
        stall = self._thresholds["stallSeconds"]
        period = self._last(15)
        stalled = f"({period.share_above(stall, s.LONGEST_STALL, BY_WORKLOAD_MODEL)})"
        streams = period.total(s.LONGEST_STALL, BY_WORKLOAD_MODEL)

        def no_stalls(latest: Period) -> str:
            return f"({latest.share_above(stall, s.LONGEST_STALL, BY_WORKLOAD_MODEL)}) < 1e-6"

        return [
            Alert(
                "TokentachSlowFirstToken",
                self._percentile(0.95, s.STREAM_WAITS, "firstTokenSeconds", ">", "<="),
                "10m",
                "warning",
                "Streams are slow to start.",
                f"p95 time to first token of {_MODEL} is {_ONE_DECIMAL} s over 30 minutes.",
            ),
            Alert(
                "TokentachSlowGeneration",
                self._percentile(0.05, s.OUTPUT_TPS, "outputTokensPerSecond", "<", ">="),
                "10m",
                "warning",
                "The slowest streams generate too slowly.",
                f"The slowest 5% of streams of {_MODEL} ran under {_ONE_DECIMAL} tokens per second over 30"
                " minutes.",
            ),
            Alert(
                "TokentachStalls",
                f"{stalled} > {self._thresholds['stallRatio']}"
                f"\nand round({stalled} * {streams}) >= {FEWEST_HARMED}"
                + self._unless_over(no_stalls, s.LONGEST_STALL, BY_WORKLOAD_MODEL),
                "10m",
                "warning",
                "Streams pause in mid-answer.",
                f"{_PERCENT} of streams of {_MODEL} stalled for more than {stall} s in 15 minutes.",
            ),
        ]

    def _budget(self) -> Alert:
        """A long window shows that the loss is large, and a short one that it is still going on."""
        allowed = f"{self._thresholds['burnRate']} * (1 - {self._thresholds['objectiveTarget']})"
        long = figures.MISSED.share(self._last(60), _FEWEST_MISSES)
        short = figures.MISSED.share(self._last(5))
        return Alert(
            "TokentachErrorBudgetBurn",
            f"{long} > {allowed}\nand {short} > {allowed}",
            "2m",
            "warning",
            "The objective's error budget is burning fast.",
            f"{_PERCENT} of streams of {_MODEL} missed their objective in the last hour.",
        )

    def _rate_limit(self) -> Alert:
        """A mean, because a limit that refills each minute swings between full and empty."""
        readings = self._last(2).over(s.RATE_LIMIT_REMAINING)
        left = f"avg by ({BY_WORKLOAD_MODEL}, limit) (avg_over_time({readings}))"
        return Alert(
            "TokentachRateLimitNearlyUsed",
            f"{left}\n< {self._thresholds['rateLimitRemainingRatio']}",
            "5m",
            "warning",
            "A provider's rate limit is nearly used up.",
            f"{_PERCENT} is left of the limit on {{{{ $labels.limit }}}} of {_MODEL}.",
        )

    def _proxy(self) -> list[Alert]:
        period = self._last(5).roughly()
        lag = period.quantile(0.99, s.LOOP_LAG, _BY_POD)
        lost = f"{period.per_second(s.LOOP_BLOCKED, _BY_POD)} > {self._thresholds['proxyBlockedRatio']}"
        return [
            Alert(
                "TokentachProxyLag",
                f"{lag} > {self._thresholds['proxyLagSeconds']}\nor {lag}\nand {lost}",
                "10m",
                "warning",
                "The proxy is short of CPU, so it delays streams and blurs their timings.",
                f"p99 event-loop lag of {_POD} is {{{{ $value | humanizeDuration }}}}.",
            ),
            Alert(
                "TokentachMemoryPressure",
                f"max by ({_BY_POD}) (max_over_time({self._last(2).over(s.MEMORY_PRESSURE)})) > 0",
                "5m",
                "warning",
                "The proxy is near its memory limit.",
                f"{_POD} {{{{ if eq $value 1.0 }}}}has stopped inspecting bodies"
                "{{ else }}is refusing new requests{{ end }}.",
            ),
            Alert(
                "TokentachConfigReloadFailed",
                f"min by ({_BY_POD}) ({s.RELOAD_SUCCESSFUL.text({})}) == 0",
                "10m",
                "warning",
                "The proxy could not load its new configuration.",
                f"{_POD} still runs its previous configuration, and will not start with the new one.",
            ),
        ]

    def _unmeasured(self) -> list[Alert]:
        period = self._last(10).roughly()
        skipped = period.count(s.ADMISSIONS.where('result=~"skipped|error"'))
        return [
            Alert(
                "TokentachMeasurementsLost",
                f"{figures.lost_measurements(period, 'namespace, workload')} >= {_FEWEST_LOSSES}",
                "1m",
                "warning",
                "The proxy is losing measurements, so its figures are incomplete.",
                '{{ printf "%.0f" $value }} of the kind {{ $labels.what }} were lost in 10 minutes.',
            ),
            Alert(
                "TokentachWebhookDown",
                figures.webhook_down(),
                "3m",
                "warning",
                "The webhook is down.",
                "No replica of the webhook answers, so new pods start without the sidecar.",
            ),
            Alert(
                "TokentachPodsNotInjected",
                f"{skipped} > 0",
                "0m",
                "warning",
                "Pods that asked for the sidecar started without it.",
                "The webhook left {{ $value }} labelled pods unmeasured in 10 minutes.",
            ),
        ]
