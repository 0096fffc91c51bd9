"""Finds the metrics and labels in a query that the proxy does not export. Needs Prometheus 3's parser."""

from collections import defaultdict

from deploy.compose.history.traffic import Conditions, simulate
from tokentach.config.schema import MetricsSettings
from tokentach.export.metrics import Metrics

_TARGET_LABELS = {"__name__", "job", "instance", "namespace", "workload", "pod"}
# prometheus_client exports these on Linux alone.
_PROCESS_METRICS = (
    "process_cpu_seconds_total",
    "process_resident_memory_bytes",
    "process_start_time_seconds",
)


def exported_labels():
    """The label names of each metric, from the real metrics code."""
    metrics = Metrics(MetricsSettings())
    metrics.count_started("simulated", "demo", "chat", retry=False)
    metrics.set_in_flight("simulated", "demo", 1)
    for request in simulate(lambda _: Conditions(600), 0, 3600, "demo"):
        request.record.resent = True
        metrics.add_record(request.record)
    labels = defaultdict(set, {name: set() for name in _PROCESS_METRICS})
    for family in metrics.catalogue.registry.collect():
        for sample in family.samples:
            labels[sample.name] |= sample.labels.keys()
    return {name: own | _TARGET_LABELS for name, own in labels.items()}


def unknown_names(prometheus, promql, exported):
    unknown = set()

    def labels_below(node):
        if node["type"] in ("vectorSelector", "matrixSelector"):
            if node["name"] not in exported:
                unknown.add(node["name"])
                return set()
            unknown.update({matcher["name"] for matcher in node["matchers"]} - exported[node["name"]])
            return exported[node["name"]]
        children = [node.get("expr"), node.get("lhs"), node.get("rhs"), *node.get("args", [])]
        known = set().union(*(labels_below(child) for child in children if child))
        if node["type"] == "call" and node["func"]["name"] in ("label_replace", "label_join"):
            known.add(node["args"][1]["val"])
        if node.get("op") == "count_values":
            known.add(node["param"]["val"])
        unknown.update(
            {*(node.get("grouping") or []), *(node.get("matching") or {}).get("labels", [])} - known
        )
        return known

    labels_below(prometheus.api("parse_query", query=promql))
    return unknown
