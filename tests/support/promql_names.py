"""Finds the metrics and labels in a query that the proxy does not export. Needs Prometheus 3's parser."""

from tokentach.export.metrics.catalogue import METRICS

_TARGET_LABELS = {"__name__", "job", "instance", "namespace", "workload", "pod"}
# The webhook's, and what Prometheus says of its scrapes.
_NOT_THE_PROXYS = {"up": (), "tokentach_webhook_admissions_total": ("result",)}
_LABELS_OF_LEVEL = {"process": (), "route": ("provider", "route"), "model": ("provider", "route", "model")}


def exported_labels():
    """The label names of each metric, from its declaration."""
    labels = {name: {*_TARGET_LABELS, *own} for name, own in _NOT_THE_PROXYS.items()}
    for metric in METRICS:
        own = {*_TARGET_LABELS, *_LABELS_OF_LEVEL[metric.level], *metric.labels}
        if metric.type == "histogram":
            labels |= {
                f"{metric.name}_bucket": own | {"le"},
                f"{metric.name}_count": own,
                f"{metric.name}_sum": own,
            }
        else:
            labels[metric.name] = own
    return labels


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
