"""Runs a dashboard's variables and queries on a Prometheus, substituting as Grafana documents it."""

import json
import math
import re
import time
from functools import cmp_to_key
from itertools import product
from pathlib import Path

DASHBOARDS = Path(__file__).parents[2] / "dashboards"
NAMES = ("busy-detail", "busy-vs-quiet", "overview", "proxy-health")

# $1 belongs to label_replace().
_VARIABLE = re.compile(r"\$\{([^}]+)\}|\$([A-Za-z_]\w*)")


def load(name):
    """`name` may begin with `native/`."""
    return json.loads((DASHBOARDS / f"{name}.json").read_text())


def open_panels(dashboard):
    """Those that load with the dashboard."""
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def collapsed_panels(dashboard):
    return [panel for row in dashboard["panels"] for panel in row.get("panels", [])]


def panels(dashboard):
    return open_panels(dashboard) + collapsed_panels(dashboard)


def _escape(value):
    """For a regular expression inside a PromQL string."""
    return re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", value)


def _compare(one, other):
    """As Grafana does: numbers by subtracting, so that NaN ties with everything, and blanks lowest."""
    if one is None or other is None:
        return (one is not None) - (other is not None)
    difference = one - other
    return 0 if math.isnan(difference) else difference


def _quotient(left, right):
    """As in JavaScript."""
    if left is None or right is None or left == right == 0:
        return math.nan
    return left / right if right else math.inf


class View:
    """A dashboard opened on a time range. `chosen` holds what the user picked or typed, by variable.

    With `now`, the range is a relative one, to which panels' own times apply. The queries of the variables in
    `failing` fail, which leaves them empty.
    """

    def __init__(self, prometheus, name, start, end, utc_offset=0, now=None, failing=(), **chosen):
        self._now, self._failing = now, failing
        self.dashboard = load(name)
        self.options = {}
        self._utc_offset = utc_offset
        self.seconds = {}
        self.sent = []
        self._prometheus, self._start, self._end = prometheus, int(start), int(end)
        self.values = {"__range_s": self._end - self._start, "__from:date:seconds": self._start}
        for variable in self.dashboard["templating"]["list"]:
            began = time.perf_counter()
            self.values[variable["name"]] = self._select(variable, chosen.pop(variable["name"], None))
            self.seconds[f"${variable['name']}"] = time.perf_counter() - began
        assert not chosen, f"no such variable: {chosen}"

    def _fill(self, text):
        return _VARIABLE.sub(lambda found: str(self.values[found[1] or found[2]]), text)

    def _substitute(self, text):
        promql = self._fill(text)
        self.sent.append(promql)
        return promql

    def _select(self, variable, choice):
        if variable["type"] == "custom":
            options = dict(option.split(" : ") for option in variable["query"].split(", "))
            return options[choice or variable["current"]["text"]]
        if variable["type"] != "query":
            return variable.get("query") if choice is None else choice
        if variable["name"] in self._failing:
            return ""
        options = self.options[variable["name"]] = self._options(variable)
        if choice is not None:
            return options[choice]
        if variable.get("includeAll"):
            return variable.get("allValue") or f"({'|'.join(map(_escape, options.values()))})"
        return next(iter(options.values()))

    def _options(self, variable):
        """Text to value, in the order shown."""
        if found := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
            match = {"match[]": self._substitute(found[1])}
            names = self._prometheus.api(
                f"label/{found[2]}/values", start=self._start, end=self._end, **match
            )
            return {name: name for name in names}
        promql = self._substitute(re.fullmatch(r"query_result\((.+)\)", variable["query"])[1])
        pattern = re.compile(variable["regex"].strip("/").replace("(?<", "(?P<"))
        options = {}
        for series in self._prometheus.api("query", query=promql, time=self._end)["result"]:
            labels = ",".join(f'{name}="{value}"' for name, value in series["metric"].items())
            found = pattern.search(f"{{{labels}}} {series['value'][1]} {self._end * 1000}")
            options[found.groupdict().get("text", found[1])] = found.groupdict().get("value", found[1])
        return dict(sorted(options.items(), reverse=variable.get("sort") == 2))

    def panel(self, title, kind=None):
        """By its title, or the title's first sentence."""
        [panel] = [
            panel
            for panel in panels(self.dashboard)
            if title in (panel["title"], panel["title"].partition(". ")[0]) and kind in (None, panel["type"])
        ]
        return panel

    def run(self, panel):
        """For each query of the panel, a list of (labels, {time: value})."""
        began = time.perf_counter()
        results = [self._run_target(panel, target) for target in panel["targets"]]
        self.seconds[f"{panel['title']} ({panel['type']})"] = time.perf_counter() - began
        return results

    def _run_target(self, panel, target):
        promql = self._substitute(target["expr"])
        start, end = self._start, self._end
        if self._now and "timeFrom" in panel:
            start, end = self._now - {"5m": 300, "24h": 86_400}[panel["timeFrom"]], self._now
        if target.get("instant"):
            return [(labels, {self._end: value}) for labels, value in self._prometheus.query(promql, end)]
        least = {"15m": 900, None: 15}[panel.get("interval")]
        step = least * math.ceil((end - start) / panel["maxDataPoints"] / least)
        # Grafana aligns the points with the viewer's clock.
        start, end = (
            (moment + self._utc_offset) // step * step - self._utc_offset for moment in (start, end)
        )
        return self._prometheus.query_range(promql, start, end, step)

    def tile(self, title):
        """Its value, or None where it would show its text for no data."""
        [series] = self.run(self.panel(title, "stat"))
        assert len(series) <= 1, f"{title} would show several values"
        return series[0][1][self._end] if series else None

    def table(self, title, *key_labels):
        """{row: {heading: value}}, in the order shown. A row is named by the values of `key_labels`."""
        panel = self.panel(title, "table")
        headings = panel["transformations"][-1]["options"]["renameByName"]
        rows = {}
        for target, series in zip(panel["targets"], self.run(panel), strict=True):
            for labels, points in series:
                row = rows.setdefault(" ".join(labels[name] for name in key_labels), {})
                heading = headings[f"Value #{target['refId']}"]
                assert heading not in row, f"{key_labels} do not tell the rows of {title} apart"
                row[heading] = points[self._end]
        divisions = [step["options"] for step in panel["transformations"] if step["id"] == "calculateField"]
        for division, row in product(divisions, rows.values()):
            assert division["binary"]["operator"] == "/"
            left, right = (row.get(headings[division["binary"][side]]) for side in ("left", "right"))
            row[division["alias"]] = _quotient(left, right)
        shown = sorted(rows.items())
        [order] = panel["transformations"][-2]["options"]["sort"]
        if order.get("desc"):
            column = headings[order["field"]]
            shown.sort(key=cmp_to_key(lambda one, other: -_compare(one[1].get(column), other[1].get(column))))
        return dict(shown)

    def text(self, title):
        """Of a tile that shows its series' name."""
        [[(labels, _)]] = self.run(self.panel(title, "stat"))
        return labels["text"]

    def colour(self, title):
        """Of a tile, or None where it has no value."""
        return self._colour(title, self.tile(title))

    def colours(self, title, step):
        """{time: colour}, as if the tile had been looked at every `step` seconds of the range."""
        [target] = self.panel(title, "stat")["targets"]
        lines = self._prometheus.query_range(self._substitute(target["expr"]), self._start, self._end, step)
        return {time: self._colour(title, value) for _, points in lines for time, value in points.items()}

    def _colour(self, title, value):
        steps = self.panel(title, "stat")["fieldConfig"]["defaults"]["thresholds"]["steps"]
        if value is None:
            return None
        return [steps[0], *(step for step in steps[1:] if value >= step["value"])][-1]["color"]


def in_words(panel, heading, value):
    """What a table's cell shows, by its column's range mappings. The first that matches wins."""
    [mappings] = [
        setting["value"]
        for override in panel["fieldConfig"]["overrides"]
        for setting in override["properties"]
        if (override["matcher"]["options"], setting["id"]) == (heading, "mappings")
    ]
    ranges = (mapping["options"] for mapping in mappings)
    return next(
        each["result"]["text"]
        for each in ranges
        if each["from"] <= value and (each["to"] is None or value <= each["to"])
    )
