"""The same histories give the same answers in every store, with classic and with native histograms."""

import math
import re

import pytest

from tests.support.alert_rules import firings
from tests.support.comparison import COMPARISON, TIMES, row_of, summary
from tests.support.grafana import NAMES, View, panels
from tests.support.incidents import HANG_BEGINS
from tests.support.planted import at

NATIVE = ("custom-buckets", "exponential")
# The history has no figures about the proxy's process. test_compose.py runs these on the live demo.
NEED_A_LIVE_PROXY = {
    "Webhook replicas up now",
    "Timing error, worst pod",
    "Event-loop lag, p99",
    "CPU, share of one core",
    "Memory",
}
# Some of their queries have a result only when something is wrong.
PARTLY_EMPTY = ("Models in the last 5", "Errors by reason")


@pytest.fixture(params=["prometheus2", "prometheus3", "victoria", *NATIVE])
def store(request):
    return request.param


@pytest.fixture
def open_view(stores, store):
    def opened(name, start, end, **chosen):
        return View(stores[store], f"native/{name}" if store in NATIVE else name, start, end, **chosen)

    return opened


@pytest.mark.parametrize("name", NAMES)
def test_every_query_finds_numbers(open_view, name):
    view = open_view(name, at(0), at(3, 50), workload="everything")
    assert all(view.options.values())
    for panel in panels(view.dashboard):
        title, results = panel["title"], view.run(panel)
        enough = any if title.startswith(PARTLY_EMPTY) else all
        assert enough(results) or title in NEED_A_LIVE_PROXY, f"{title} is empty"
        for target, series in zip(panel["targets"], results, strict=True):
            for labels, points in series:
                assert set(re.findall(r"\{\{(\w+)}}", target["legendFormat"])) <= labels.keys()
                assert all(math.isfinite(value) and value >= 0 for value in points.values()), title
                if panel["fieldConfig"]["defaults"].get("unit") == "percentunit":
                    assert max(points.values()) <= 1, title


@pytest.mark.parametrize(
    ("workload", "figure", "ratio"),
    [("giving-up", "TTFT", 15), ("unstreamed", "Reply", 3), ("cron-job", "TTFT", 3)],
)
def test_the_comparison(open_view, workload, figure, ratio):
    rows = summary(open_view(COMPARISON, at(-20), at(4, 5), workload=workload), "model")
    model, row = next(iter(rows.items()))
    assert (model, row["hours"]) == ("sim-large", (1, 2))
    assert row["verdict"] in ("Worse", "Much worse")
    assert row[f"{figure} {TIMES}"] == pytest.approx(ratio, rel=0.3)  # of as few as 48 requests


def test_models_of_one_route_can_have_different_hours(open_view):
    view = open_view(COMPARISON, at(-20), at(4, 5), workload="two-models")
    assert [row_of(view, model)["hours"] for model in ("sim-large", "sim-small")] == [(1, 2), (1, 3)]


def test_pods_that_were_scraped_once_are_counted(open_view, stores):
    row = row_of(open_view(COMPARISON, at(-20), at(4, 5), workload="jobs"))
    assert (row["hours"], row["Calls quiet"], row["Calls busy"]) == ((1, 2), 60, 240)
    assert row[f"TTFT {TIMES}"] == pytest.approx(3, rel=0.3)
    view = open_view("overview", at(-1), at(4), workload="jobs")
    records = stores.services["jobs"].all_records()
    shown = view.table("Workloads", "group")["shop/jobs"]
    assert (shown["Requests"], shown["Output tokens"]) == (
        len(records),
        sum(r.output_tokens for r in records),
    )


def test_the_overview(open_view):
    assert open_view("overview", at(0), HANG_BEGINS + 120, workload="hang").colour("Unanswered now") == "red"
    assert open_view("overview", at(1), at(1, 30), workload="everything").colour("Frozen now") == "red"


@pytest.mark.parametrize(
    ("workload", "hour", "expected"),
    [
        ("forty-pods", 0, "SlowFirstToken ErrorBudgetBurn"),
        ("cron-job", 1, ""),
        (
            "everything",
            1,
            "ProviderNotAnswering StreamsFrozen Errors ErrorBudgetBurn SlowFirstToken SlowGeneration Stalls",
        ),
    ],
)
def test_the_alerts(stores, store, workload, hour, expected):
    rules = "alerts-native.yaml" if store in NATIVE else "alerts.yaml"
    fired = firings(stores[store], workload, at(hour), at(hour, 38), rules)
    assert fired.keys() == {f"Tokentach{name}" for name in expected.split()}


@pytest.mark.parametrize("name", [COMPARISON, "overview"])
def test_victoria_metrics_takes_every_query_with_200_short_lived_pods(stores, name):
    view = View(stores["victoria"], name, at(-1), at(3, 5), workload="two-hundred-pods")
    for panel in panels(view.dashboard):
        view.run(panel)
    assert max(map(len, view.sent)) < 16 * 1024
    if name == "overview":
        row = view.table("Workloads", "group")["shop/two-hundred-pods"]
        assert (row["Requests"], row["TTFT p95"]) == (200, pytest.approx(0.65, rel=0.25))
    else:
        assert None not in row_of(view)["hours"]
