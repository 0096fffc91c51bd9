"""Evaluates the alerting rules over history, as Prometheus would have."""

import re
from pathlib import Path

import yaml

RULES = Path(__file__).parents[2] / "deploy/prometheus"


def rules(name="alerts.yaml"):
    [group] = yaml.safe_load((RULES / name).read_text())["groups"]
    return group["rules"]


def firings(prometheus, workload, start, end, name="alerts.yaml", severity=None):
    """{alert: when it was firing}. Only this workload's series are read, because all of them take long."""
    fired = {}
    for rule in rules(name):
        if severity not in (None, rule["labels"]["severity"]):
            continue
        promql = re.sub(r"(tokentach_\w+)(?:\{(.*?)})?", rf'\1{{workload="{workload}",\2}}', rule["expr"])
        pending = int(rule["for"].removesuffix("m")) * 60
        step = (
            300 if pending >= 600 else 60
        )  # these read many buckets; a long-lasting state needs fewer looks
        moments = [
            moment
            for _, points in prometheus.query_range(promql, start, end, step)
            for moment in points
            if all(moment - ago in points for ago in range(0, pending + 1, step))
        ]
        if moments:
            fired[rule["alert"]] = sorted(moments)
    return fired
