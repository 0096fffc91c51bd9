"""Healthy workloads, some slow by nature, the faults that can strike them, and what then turns red."""

import math
from dataclasses import dataclass, replace
from random import Random

from deploy.compose.history.traffic import LARGE, Conditions, Model, answer
from tests.support.alert_rules import firings
from tests.support.grafana import View, open_panels
from tests.support.planted import SELDOM_READ, Run, Service, at
from tokentach.export.metrics import catalogue


@dataclass(frozen=True)
class Kind:
    model: Model
    conditions: Conditions
    usual_wait_s: int = 0  # for a model that is slow to begin


_THINKER = Model("thinker", 0.4, 60, thinking_s=(5, 90))
KINDS = {
    "chat": Kind(replace(LARGE, name="chat"), Conditions(0)),
    "stop": Kind(replace(LARGE, name="stop"), Conditions(0, median_output_tokens=400, stopped_share=0.07)),
    "thinking": Kind(_THINKER, Conditions(0, asks_for_reasoning=True), 90),
    # Nothing in its requests says that it will think.
    "unasked-thinking": Kind(replace(_THINKER, name="unasked"), Conditions(0), 90),
    "long-prompts": Kind(
        Model("reader", 1, 55), Conditions(0, median_prompt_tokens=100_000, prompt_spread=0.05)
    ),
    "unstreamed": Kind(
        Model("batch", 0.4, 50), Conditions(0, streamed=False, median_output_tokens=2000, output_spread=0.05)
    ),
}
FAULTS = {
    "hang": {"hanging_share": 1},
    "frozen": {"frozen_share": 0.3},
    "failing": {"rejected_share": 0.2, "rejected_status": 503},
}
WITHIN_S = 240

# No tile of the first row reads these, nor any alert.
_NOT_READ = (*SELDOM_READ, catalogue.DURATION, catalogue.CONNECT)
# Only warnings read these.
_HISTOGRAMS = tuple(metric for metric in catalogue.METRICS if metric.type == "histogram")


@dataclass(frozen=True)
class History:
    """One workload with a route for all of `kinds`, each at `per_minute`. The fault strikes the first."""

    kinds: tuple[str, ...]
    per_minute: float
    minutes: int
    fault: str | None = None
    seed: int = 0
    pods: int = 2
    scrape_seconds: int = 30

    @property
    def name(self):
        kinds = self.kinds[0] + "-among-all" * (len(self.kinds) > 1)
        return f"{kinds}-{self.per_minute}-{self.fault or 'healthy'}-{self.seed}"

    @property
    def end(self):
        return at(0, self.minutes)

    @property
    def fault_begins(self):
        return self.end - 7 * 60 if self.fault else math.inf

    @property
    def deadline(self):
        return self.fault_begins + WITHIN_S + KINDS[self.kinds[0]].usual_wait_s

    def service(self):
        """Requests arrive at random. Every pod starts cold, and is replaced once, at a moment of its own."""
        random, requests, runs = Random(self.name), [], []
        for name in self.kinds:
            kind, began = KINDS[name], at(0)
            struck = replace(kind.conditions, **FAULTS[self.fault]) if self.fault else None
            while (began := began + random.expovariate(self.per_minute / 60)) < self.end:
                is_struck = began >= self.fault_begins and name == self.kinds[0]
                requests.append(
                    answer(began, "llm", kind.model, struck if is_struck else kind.conditions, random)
                )
        for pod in range(self.pods):
            started = at(0) - random.randrange(1, self.scrape_seconds)
            replaced = round(random.uniform(at(0, 1), min(self.fault_begins - 180, self.end)))
            # The old pod finishes what it has begun.
            runs.append(Run(f"{pod}-old", started, replaced + 120, serves_for=replaced - started))
            runs.append(Run(f"{pod}-new", replaced, self.end))
        return Service(
            self.name,
            Conditions(0),
            {},
            hours=0,
            runs=tuple(runs),
            extra=requests,
            scrape_seconds=self.scrape_seconds,
            without=_HISTOGRAMS if self.fault else _NOT_READ,
        )


def with_faults(per_minute, seed=0, together=tuple(KINDS)):
    """Each fault in each kind alone, and in each of `together` among all the others."""
    mixes = [(name,) for name in KINDS]
    mixes += [(name, *(other for other in KINDS if other != name)) for name in together]
    return [
        History(kinds, per_minute, 25 if per_minute <= 100 else 13, fault, seed)
        for kinds in mixes
        for fault in FAULTS
        if (kinds[0], fault) != ("unstreamed", "frozen")
    ]


def red_moments(prometheus, history):
    """{title: when it was red}, for the overview's tiles that ever were."""
    view = View(prometheus, "overview", at(0), history.end, workload=history.name)
    titles = [
        panel["title"]
        for panel in open_panels(view.dashboard)
        if panel["type"] == "stat" and "thresholds" in panel["fieldConfig"]["defaults"]
    ]
    red = {
        title: [time for time, colour in view.colours(title, 30).items() if colour == "red"]
        for title in titles
    }
    return {title: moments for title, moments in red.items() if moments}


def alert_moments(prometheus, history):
    return firings(prometheus, history.name, at(0), history.end)


def seconds_to_notice(prometheus, history):
    """From the fault's start to the first red tile and the first critical alert, or infinite."""
    alerts = firings(prometheus, history.name, at(0), history.end, severity="critical")
    return tuple(
        min(map(min, found.values()), default=math.inf) - history.fault_begins
        for found in (red_moments(prometheus, history), alerts)
    )
