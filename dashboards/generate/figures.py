"""The figures that take several metrics. Dashboards and alerts share them, so they cannot disagree."""

from collections.abc import Callable
from dataclasses import dataclass

from dashboards.generate import series as s
from dashboards.generate.promql import BY_MODEL, BY_POD, Period, Source, added, any_of, labelled, ratio
from tokentach.busy_hour import OUTPUT_TOKEN_WEIGHT

# `namespace` and `workload` are absent outside Kubernetes; the queries work without them.
BY_WORKLOAD_ROUTE = "namespace, workload, route"
BY_WORKLOAD_MODEL = f"{BY_WORKLOAD_ROUTE}, model"

# At 10 requests a minute, a healthy provider that fails 1 in 200 has three failures in 5 minutes most days.
FEWEST_HARMED = 4
_ANSWERS_TO_LEARN_FROM = 20


def _lasting(overdue: str, unfiltered: str) -> str:
    """A proxy learns a model's usual wait from its first answers, and until then finds healthy ones overdue.

    So overdue requests count only if the model had some a minute ago too. They do not count in a pod's first
    two minutes with the model, nor while its first answers are still coming in.
    """
    answers, each = s.ANSWERED.text({}), f"{BY_POD}, {BY_MODEL}"
    few = f"sum by ({each}) ({answers}) < {_ANSWERS_TO_LEARN_FROM}"
    learning = f"({few} and on ({each}) ({answers} unless {answers} == {answers} offset 2m))"
    return (
        f"({overdue} and {unfiltered} offset 2m\nand on ({BY_WORKLOAD_MODEL}) {unfiltered} offset 1m > 0"
        f"\nunless on ({BY_POD}) {s.START_TIME.text({})} > time() - 120\nunless on ({each}) {learning})"
    )


def _generations(period: Period, by: str) -> str:
    return period.total(s.GENERATIONS, by)


def _requests(period: Period, by: str) -> str:
    return period.total(s.REQUESTS, by)


def _streams(period: Period, by: str) -> str:
    """Finished streams, judged or not.

    A failure is always judged, but a healthy stream may not be, as when it reasons and reports no usage.
    Among the judged alone, a few failures would then be all that there is.
    """
    finished = added(by, period.total(s.NOT_ABANDONED, by), f"-{period.total(s.UNSTREAMED, by)}")
    return f"max by ({by}) ({period.total(s.OBJECTIVE, by)}\nor {labelled(finished, 'term', '2')})"


@dataclass(frozen=True)
class Harm:
    """One way in which requests suffer, as the proxy judged them.

    It is counted for each model of each workload, so that a busy, healthy one cannot hide another.
    """

    ended: Source
    among: Callable[[Period, str], str] = _generations
    ongoing: s.Selector | None = None  # a gauge of those that are still in flight
    by: str = BY_WORKLOAD_MODEL
    once_lasting: bool = False  # the gauge counts as `_lasting` says

    def _in_flight(self, period: Period) -> list[str]:
        if self.ongoing is None:
            return []
        gauge = self.ongoing.text(period.filters)
        return [_lasting(gauge, self.ongoing.text({})) if self.once_lasting else gauge]

    def share(self, period: Period, at_least: int = 0) -> str:
        harmed, among = (
            added(self.by, finished, *self._in_flight(period))
            for finished in (period.total(self.ended, self.by), self.among(period, self.by))
        )
        return f"clamp_max({ratio(f'{harmed} >= {at_least}', among)}, 1)"


UNANSWERED = Harm(s.FAILED.where('reason=~"unanswered|timeout"'), ongoing=s.OVERDUE, once_lasting=True)
FROZEN = Harm(s.FAILED.where('reason="stalled"'), ongoing=s.STALLED)
MISSED = Harm(s.OBJECTIVE_MISSED, _streams)
# Callers' own mistakes count by route: a misspelt model fails every time, and is labelled `other`.
ERRORS = (Harm(s.PROVIDERS_FAILURES, _requests), Harm(s.FAILURES, _requests, by=BY_WORKLOAD_ROUTE))


def worst(period: Period, *harms: Harm, at_least: int = FEWEST_HARMED) -> str:
    """For each route of each workload, the highest share that rests on `at_least` harmed requests."""
    shares = any_of(harm.share(period, at_least) for harm in harms)
    return f"max by ({BY_WORKLOAD_ROUTE}) ({shares})"


def failure_share(period: Period, by: str = "") -> str:
    """Of finished requests, those that failed, froze or were unanswered."""
    return f"clamp_max({ratio(period.total(s.FAILURES, by), period.total(s.REQUESTS, by))}, 1)"


def objective_met(period: Period, by: str) -> str:
    """Of the judged streams, unless they are under half of all; see `_streams`."""
    rough = period.unchecked()
    most_are_judged = f"2 * {rough.total(s.OBJECTIVE, by)} >= {_streams(rough, by)}"
    return f"({period.share(s.OBJECTIVE_MET, s.OBJECTIVE, by)}\nand {most_are_judged})"


def no_outcome_is_known(period: Period) -> str:
    """1 if requests finished and none could be read to its end, or else nothing."""
    unknown, known = (period.unchecked().total(each) for each in (s.OUTCOME_UNKNOWN, s.OUTCOME_KNOWN))
    return f"group({unknown} > 0 unless {known} > 0)"


def unpriced_share(period: Period, by: str = "") -> str:
    return ratio(period.total(s.UNPRICED, by), period.total(s.PRICEABLE, by))


def lost_measurements(period: Period, by: str) -> str:
    """Faults in measuring have a `stage`, which is shown as `what` was lost."""
    faults = labelled(period.total(s.OBSERVER_ERRORS, f"{by}, stage"), "what", "measurement")
    return f"sum by ({by}, what) ({faults}\nor {period.total(s.DROPPED, f'{by}, what')})"


def webhook_down() -> str:
    """It had a replica in the last day, and none answers now."""
    up = s.WEBHOOK_UP.text({})
    return f"(group(present_over_time({up}[1d])) unless group({up} == 1))"


def tokens_per_reply(period: Period, tokens: s.Selector, by: str = "") -> str:
    """A request that was turned away has no tokens, so it does not count."""
    return ratio(period.total(tokens, by), period.total(s.ACCEPTED, by))


def token_load_per_request(period: Period) -> str:
    """By route: uncached input tokens, plus output tokens weighted by how much longer they take a server.

    A mean, so that a request which was turned away or never answered can count as an average one.
    """
    embedding_models = f"present_over_time({period.over(s.EMBEDDINGS)})"
    tokens = added(
        "route",
        f"{period.total(s.INPUT_TOKENS, 'route, model')} unless on (model) {embedding_models}",
        f"-{period.total(s.CACHED_INPUT_TOKENS, 'route')}",
        f"{OUTPUT_TOKEN_WEIGHT} * {period.total(s.OUTPUT_TOKENS, 'route')}",
    )
    return ratio(tokens, period.total(s.ACCEPTED, "route"))
