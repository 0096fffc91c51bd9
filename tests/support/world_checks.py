"""What the report must say in each world, and the variants of each that are tried.

The report's methods and thresholds were chosen on `tuning` alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import msgspec
import numpy as np

from tests.support import worlds
from tokentach.report.build import analyse, with_window
from tokentach.report.options import Options


@dataclass(frozen=True)
class Check:
    world: Callable
    is_right: Callable  # of a group of the JSON report, and the log's truth
    tuning: list
    held_out: list

    def log(self, variant, seed):
        return self.world(np.random.default_rng(seed), **variant)


def judged(log):
    """The first group of the JSON report, with no flags given."""
    table = log.as_table()
    return msgspec.to_builtins(next(analyse(table, with_window(table, Options()))).group)


def said(group):
    return group["caused_by"] or group["verdict"]


def says(*answers):
    return lambda group, _: said(group) in answers


def never(*answers):
    return lambda group, _: said(group) not in answers


def _sees_the_step(group, truth):
    times = [datetime.fromisoformat(change["time"]).timestamp() for change in group["changes"]]
    return bool(times) and abs(times[0] - truth["time"]) < 1_800


def _blames_the_step(group, truth):
    return said(group) == "not_your_load" and _sees_the_step(group, truth)


def _names_the_replica(group, truth):
    named = [(each["field"], each["value"]) for each in group.get("slow_parts", [])]
    return said(group) == "not_your_load" and named == [(truth["field"], truth["value"])]


def _comes_with_growth(group, _):
    return said(group) == "your_traffic" and "grow" in group["summary"]


def _cache_hits_fell(group, _):
    return said(group) == "heavier_requests" and "cache hits fell" in group["summary"].lower()


CAPACITY = ("your_traffic", "other_traffic", "unknown")
CHECKS = {
    "An unmarked deploy": Check(
        worlds.deploy,
        _blames_the_step,
        [{"factor": 1.5}, {"factor": 3, "busy": 200}, {"busy": 2_000}],
        [{"factor": 1.7, "busy": 300}, {"factor": 2.5, "hours": 48}, {"factor": 1.5, "busy": 3_000}],
    ),
    "An unmarked deploy on our own server": Check(
        worlds.deploy_on_own_server,
        _sees_the_step,
        [{}, {"factor": 1.5, "utilisation": 0.15}],
        [{"factor": 2.5, "utilisation": 0.2, "busy": 2_000}],
    ),
    "Streams freeze at the peak": Check(
        worlds.frozen,
        says("unknown"),
        [{}, {"marked": True, "busy": 200}],
        [{"share": 0.15, "timeout_s": 30}, {"share": 0.4, "busy": 150, "timeout_s": 120}],
    ),
    "Users press Stop at the peak": Check(
        worlds.stop_pressed, says("steady"), [{}], [{"share": 0.4, "noise": 0.6}, {"busy": 2_000}]
    ),
    "One slow replica": Check(
        worlds.slow_replica,
        _names_the_replica,
        [{}, {"hours": 4}, {"hours": 6, "named_by": "instance", "busy": 300}],
        [
            {"hours": 3, "busy": 1_500, "replicas": 10},
            {"factor": 2.5, "replicas": 3, "named_by": "response_model", "busy": 200},
            {"factor": 5, "hours": 8, "named_by": "instance"},
        ],
    ),
    "One slow replica that the log does not name": Check(
        worlds.slow_replica,
        never("your_traffic", "other_traffic"),
        [{"hours": 5, "named_by": None}],
        [{"hours": 8, "named_by": None, "busy": 1_500}],
    ),
    "Replicas that are alike": Check(
        worlds.slow_replica, says("steady"), [{"factor": 1}], [{"factor": 1.1, "replicas": 30}]
    ),
    "One slow replica of our own server": Check(
        worlds.own_replicas,
        _names_the_replica,
        [{"factor": 3.5, "utilisation": 0.3}],
        [{"factor": 3, "utilisation": 0.2, "replicas": 6}],
    ),
    "Full replicas that are alike": Check(
        worlds.own_replicas,
        lambda group, _: said(group) == "your_traffic" and not group["slow_parts"],
        [{}, {"utilisation": 1.0}],
        [{"utilisation": 0.9, "replicas": 6, "busy": 3_000}],
    ),
    "A provider drifts": Check(
        worlds.drifting,
        never(*CAPACITY),
        [{}, {"persistence": 0.9, "step_s": 3_600}, {"persistence": 0.5, "busy": 200}],
        [
            {"persistence": 0.7, "busy": 2_000},
            {"persistence": 0.95, "spread": 0.4},
            {"hours": 72, "busy": 200},
        ],
    ),
    "A provider drifts, and has a peak": Check(
        worlds.drifting,
        says("other_traffic", "unknown"),
        [{"peak": 4}, {"peak": 2.5, "hours": 72, "busy": 200}, {"peak": 2, "spread": 0.1}],
        [{"peak": 3.5, "persistence": 0.6}, {"peak": 2, "hours": 168, "busy": 150}],
    ),
    "429s at random end tasks": Check(
        worlds.agents,
        never("your_traffic"),
        [{}, {"busy": 20, "turns": 50}],
        [{"refused": 0.1, "turns": 10, "busy": 150}, {"refused": 0.03, "turns": 30, "think_s": 15}],
    ),
    "429s at a real limit end tasks": Check(
        worlds.agents,
        says("your_traffic"),
        [{"refused": 0, "quota": 0.5}, {"refused": 0.03, "quota": 0.35}],
        [{"refused": 0, "quota": 0.45, "turns": 10, "busy": 150}],
    ),
    "An autoscaler lags": Check(
        worlds.autoscaler,
        _comes_with_growth,
        [{}, {"ramp_s": 3_600, "busy": 2_000}],
        [{"ramp_s": 5_400, "busy": 6_000, "target": 0.75}, {"lag_s": 1_800, "busy": 3_000}],
    ),
    "An incident on a day with a steep ramp": Check(
        worlds.ramp_alone, never("your_traffic"), [{"busy": 1_500}], [{"minutes": 30, "busy": 2_500}]
    ),
    "The cache is evicted": Check(
        worlds.evicted,
        _cache_hits_fell,
        [{}, {"whole": False}],
        [{"usual": 0.9, "at_peak": 0.5, "busy": 200}, {"whole": False, "at_peak": 0.75, "busy": 1_500}],
    ),
    "Hidden thinking is longer": Check(
        worlds.hidden_thinking,
        says("heavier_requests"),
        [{}, {"factor": 2, "busy": 200}],
        [{"factor": 5, "busy": 1_500}, {"factor": 1.7, "reasoning": "hidden"}],
    ),
    "Hidden thinking is slower": Check(
        worlds.hidden_thinking,
        says("other_traffic", "unknown"),
        [{"factor": 1, "slower": 2}],
        [{"factor": 2, "slower": 1.6}],
    ),
    "A fifth of the rows": Check(
        worlds.partial,
        says("your_traffic", "unknown"),
        [{}, {"utilisation": 0.7, "design": "processor sharing", "busy": 4_000, "kept": 0.1}],
        [{"design": "three replicas", "busy": 4_000}, {"kept": 0.1, "design": "processor sharing"}],
    ),
    "A fifth of the pods": Check(
        worlds.partial,
        lambda group, _: said(group) in ("your_traffic", "unknown") or "own pods" in group["summary"],
        [{"of": "pods"}, {"of": "pods", "utilisation": 0.6, "design": "fixed slots"}],
        [{"of": "pods", "design": "three replicas", "busy": 4_000}],
    ),
    "A short log of our own server": Check(
        worlds.short,
        says("your_traffic"),
        [{"minutes": 10}, {"minutes": 45, "per_minute": 60}, {"minutes": 120, "per_minute": 40}],
        [{"minutes": 15, "cycles": 2}, {"minutes": 90, "per_minute": 100}],
    ),
    "A short log of a provider's peak": Check(
        worlds.short,
        says("other_traffic", "unknown"),
        [{"minutes": minutes, "cause": "provider's peak"} for minutes in (10, 60)],
        [
            {"minutes": 20, "cause": "provider's peak", "cycles": 3},
            {"minutes": 100, "cause": "provider's peak"},
        ],
    ),
    "A short log of an incident": Check(
        worlds.short,
        says("not_your_load"),
        [{"minutes": minutes, "cause": "incident"} for minutes in (10, 60)],
        [{"minutes": 25, "cause": "incident", "per_minute": 50}],
    ),
    "A short log of no trouble": Check(
        worlds.short,
        says("steady"),
        [{"minutes": minutes, "cause": None} for minutes in (10, 120)],
        [{"minutes": 30, "cause": None, "per_minute": 20}],
    ),
    "The demo, with even arrivals": Check(
        worlds.demo, says("your_traffic", "unknown"), [{"evenness": 3}], [{"evenness": 4, "seconds": 120}]
    ),
    "The demo": Check(
        worlds.demo, says("your_traffic"), [{}, {"seconds": 90}], [{"seconds": 300, "cycle_s": 100}]
    ),
}
