"""Simulated services with a known busy hour, quiet hour and cause, for the dashboards to find.

Each service has a route of its own name. Hours are counted from START.
"""

import math
from dataclasses import dataclass, field, replace
from random import Random

from deploy.compose.history.scrapes import Proxy, openmetrics_lines
from deploy.compose.history.traffic import LARGE, SMALL, Conditions, simulate
from tokentach.export.metrics import catalogue

START = 1_767_225_600  # 2026-01-01 00:00 UTC
SCRAPE_SECONDS = 120
# Most histories leave these out, to stay small.
SELDOM_READ = (catalogue.FIRST_ANSWER, catalogue.E2E_TPS, catalogue.CHARS_PER_S, catalogue.LOOP_LAG)


def at(hour, minute=0):
    return START + hour * 3600 + minute * 60


@dataclass(frozen=True)
class Run:
    pod: str
    started: float
    stopped: float
    unscraped: tuple = (0, 0)
    serves_for: float = math.inf

    def serves(self, moment):
        return self.started <= moment < min(self.stopped, self.started + self.serves_for)


@dataclass
class Service:
    name: str
    usual: Conditions
    planted: dict
    hours: int = 4
    models: tuple = (LARGE,)
    runs: tuple = ()
    in_kubernetes: bool = True
    extra: list = field(default_factory=list)
    scrape_seconds: int = SCRAPE_SECONDS
    without: tuple = SELDOM_READ

    def __post_init__(self):
        self.runs = self.runs or (Run("a", at(0, -7), at(self.hours, 7)),)
        self._served = {run: [] for run in self.runs}
        random = Random(self.name)
        simulated = simulate(
            self._conditions_at, at(0), at(self.hours), self.name, self.models, random.random()
        )
        for request in [*simulated, *self.extra]:
            if alive := [run for run in self.runs if run.serves(request.began)]:
                self._served[random.choice(alive)].append(request)

    def _conditions_at(self, moment):
        return replace(self.usual, **self.planted.get((moment - START) // 3600, {}))

    def proxies(self):
        for run, requests in self._served.items():
            labels = {"job": "tokentach", "instance": f"{self.name}-{run.pod}:9642"}
            if self.in_kubernetes:
                labels |= {"namespace": "shop", "workload": self.name, "pod": f"{self.name}-{run.pod}"}
            yield Proxy(labels, run.started, run.stopped, requests, run.unscraped, self.without)

    def all_records(self):
        return [request.record for requests in self._served.values() for request in requests]

    def records(self, hour, model=LARGE.name):
        """Those that finished in the hour."""
        return [
            request.record
            for requests in self._served.values()
            for request in requests
            if at(hour) < request.ended <= at(hour + 1) and request.record.request_model == model
        ]


def burst(route, hour, per_hour, model, minutes=60, **conditions):
    steady = Conditions(per_hour, **conditions)
    return list(simulate(lambda _: steady, at(hour), at(hour, minutes), route, [model]))


def write_history(path, services):
    with path.open("w") as file:
        for service in services:
            for proxy in service.proxies():
                file.writelines(openmetrics_lines(proxy, service.scrape_seconds))
        file.write("# EOF\n")


def _embeddings(route, hour, per_hour):
    requests = burst(route, hour, per_hour, replace(SMALL, name="sim-embed"))
    for request in requests:
        request.record.operation = "embeddings"
    return requests


def _fleet():
    """Quiet at 3 and busy at 8, among hours that a careless rule would pick instead."""
    end = at(11, 7)
    return Service(
        "fleet",
        Conditions(1000, rejected_share=0.02, stalled_share=0.02),
        {
            1: {"requests_per_hour": 20},  # too few to judge
            3: {"requests_per_hour": 720},
            8: {
                "requests_per_hour": 3000,
                "start_slowdown": 2.5,
                "generation_slowdown": 1.6,
                "rejected_share": 0.05,
            },
            10: {"requests_per_hour": 2000, "rejected_share": 0.9},  # most requests, counting retries
        },
        hours=11,
        without=(catalogue.FIRST_ANSWER, catalogue.E2E_TPS, catalogue.LOOP_LAG),
        models=(SMALL, LARGE),
        runs=(
            # All are down from 5:10 to 5:50. The odd seconds keep scrapes off the hour.
            Run("a", at(0, -7) + 11, at(5, 10)),
            Run("b", at(0, -7) + 47, at(3, 30)),
            Run("c", at(3, 29) + 5, at(5, 10)),
            Run("d", at(5, 50) + 23, at(8, 21)),
            Run("d", at(8, 21) + 9, end),
            Run("e", at(5, 50) + 71, end, unscraped=(at(7, 50), at(8, 2))),
            Run("f", at(8, 5) + 31, end),
        ),
        extra=_embeddings("fleet", 6, 3000),
    )


def quiet_then_busy(name, extra=(), **when_busy):
    """Quiet at 1 and busy at 2."""
    planted = {1: {"requests_per_hour": 400}, 2: {"requests_per_hour": 2000} | when_busy}
    return Service(name, Conditions(600), planted, extra=list(extra))


def services():
    return {
        service.name: service
        for service in (
            _fleet(),
            quiet_then_busy("steady"),
            quiet_then_busy("prompts", median_prompt_tokens=5000),
            quiet_then_busy("generation", generation_slowdown=2),
            quiet_then_busy("rejected", rejected_share=0.2),
            # The quick model's share falls when busy, so the two together look slower, though neither is.
            quiet_then_busy(
                "mix",
                extra=burst("mix", 1, 150, SMALL) + burst("mix", 2, 40, SMALL),
                requests_per_hour=1500,
            ),
            Service(
                "small",
                Conditions(60),
                {1: {"requests_per_hour": 48}, 2: {"requests_per_hour": 90, "start_slowdown": 3}},
                in_kubernetes=False,
                runs=(
                    Run("a", at(0, -7), at(4, 7)),
                    Run("b", at(1, 2), at(4, 7)),
                    Run("c", at(1, 9), at(4, 7)),
                ),
            ),
            # Everything that it ever counts is there at its first scrape.
            Service(
                "newborn",
                Conditions(0),
                {},
                runs=(Run("a", at(2), at(3, 10)),),
                extra=burst("newborn", 2, 600, LARGE, minutes=1, rejected_share=0.4),
            ),
        )
    }
