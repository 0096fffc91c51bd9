"""Logs with two sides and a known ratio between them, for `compare`. It was tuned on `tuning` alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tests.support import worlds
from tests.support.scenarios import Scenario, daily_traffic
from tests.support.simulated_logs import START
from tests.support.simulated_servers import SERVERS
from tests.support.worlds import HOUR
from tokentach.records.account import Input
from tokentach.records.log import whole_log
from tokentach.report.compare.build import build_comparison
from tokentach.report.compare.conditions import parse_condition
from tokentach.report.options import Options


def _slowed(table, rows, factor):
    factor = np.where(rows, factor, 1)
    table.columns |= {name: table[name] * factor for name in ("ttft_s", "duration_s")}
    table.columns["output_tps"] = table["output_tps"] / factor
    return table


def deployed(world, early_s=0, ramp_s=1e-3):
    """A change at any time in the middle of a world. The user may give a time that is `early_s` before it."""

    def build(random, factor, **variant):
        table = world(random, **variant)
        table = table.as_table()
        at = table["time"][0] + random.uniform(0.2, 0.8) * np.ptp(table["time"])
        reached = random.random(len(table)) < (table["time"] - at - early_s) / ramp_s
        return _slowed(table, reached, factor), at

    return build


def plain_day(random, busy=600, hours=24, noise=0.3):
    return worlds.hosted(random, worlds.arrivals(random, busy, hours), noise=noise)


def scenario(random, truth, design="fixed slots", hours=12):
    seed = int(random.integers(2**31))
    return Scenario(truth, SERVERS[design], daily_traffic(seed, hours), seed=seed).served()


def canary(random, factor, share=0.1, **variant):
    log = worlds.drifting(random, **variant)
    new = random.random(len(log)) < share
    return _slowed(log.change(True, workload=np.where(new, "new", "old")).as_table(), new, factor), None


def load_tests(random, factor, requests=100, clients=4):
    """Two runs whose clients wait for each answer, so that the slower run has less load."""
    traffic = worlds.sized(random, np.zeros(2 * requests))
    log = worlds.hosted(random, traffic, np.repeat([1, factor], requests))
    duration = log.numbers["duration_s"].reshape(2, -1, clients)
    time = duration.cumsum(axis=1) - duration
    time[1] += (at := time[0].max() + 120)
    return replace(log, time=time.ravel()).only(np.argsort(time.ravel())).as_table(), START + at - 1


@dataclass(frozen=True)
class Change:
    build: Callable  # gives the table, and the time of the change unless the sides are workloads
    tuning: list
    held_out: list

    def compared(self, variant, seed, factor, *conditions):
        table, at = self.build(np.random.default_rng(seed), factor, **variant)
        log = whole_log(table, Input(), conversations=False)
        options, baseline = (Options(), None) if at else (Options(by="workload"), "old")
        return build_comparison(log, options, at, baseline, [*map(parse_condition, conditions)])


CHANGES = {
    "A day at a steady provider": Change(deployed(plain_day), [{}], [{"busy": 150}, {"noise": 0.7}]),
    "A provider's peak": Change(
        deployed(worlds.drifting),
        [{"spread": 0.03, "peak": 2.5}],
        [{"spread": 0.05, "peak": 3, "busy": 200}, {"spread": 0.02, "peak": 1.7, "hours": 48}],
    ),
    "A provider's sharp peak": Change(
        deployed(scenario), [{"truth": "provider's peak"}], [{"truth": "provider's peak", "hours": 24}]
    ),
    "A provider that drifts": Change(
        deployed(worlds.drifting), [{"spread": 0.15}], [{"spread": 0.1, "persistence": 0.5}, {"spread": 0.3}]
    ),
    "Our own server": Change(
        deployed(scenario),
        [{"truth": "own server at 90%"}, {"truth": "own server at 120%"}],
        [
            {"truth": "own server at 50%", "design": "three replicas"},
            {"truth": "own server at 90%", "design": "prefill-bound, large batch"},
        ],
    ),
    "A short log": Change(
        deployed(worlds.short),
        [{"minutes": 10, "per_minute": 60, "cause": None}, {"minutes": 30, "per_minute": 60}],
        [
            {"minutes": 5, "per_minute": 100, "cause": None},
            {"minutes": 20, "per_minute": 100, "cycles": 2},
            {"minutes": 120, "per_minute": 20, "cause": "provider's peak"},
        ],
    ),
    "--at is half an hour early": Change(deployed(plain_day, early_s=HOUR / 2), [{}], [{"busy": 300}]),
    "A rollout of an hour": Change(deployed(plain_day, ramp_s=HOUR), [{}], [{"busy": 1_000}]),
    "A canary": Change(canary, [{"hours": 6}], [{"hours": 2, "share": 0.5}, {"share": 0.03, "peak": 2}]),
    "Two load tests": Change(
        load_tests, [{}], [{"requests": 40, "clients": 1}, {"requests": 400, "clients": 16}]
    ),
}
