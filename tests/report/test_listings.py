"""The slowest requests, the spend, and the headroom of an idle server."""

import json

import pytest

from tests.support.simulated_logs import hour_of

IDS = {"request_id": lambda i: f"req_{i:060}", "trace_id": lambda i: f"{i:032x}"}


def as_log(records):
    return "\n".join(map(json.dumps, records))


def test_the_ten_slowest_of_the_worst_hour_have_their_ids_in_every_format(run, group):
    hung = {
        "outcome": "timeout",
        "unanswered": True,
        "ttft_s": None,
        "duration_s": 90,
        "request_id": "<hung>",
    }
    log = hour_of(0, 100, ttft_s=lambda i: 500 if i == 0 else 1) + hour_of(
        1, 40, ttft_s=lambda i: 2 + i, **IDS
    )
    log += hour_of(1, 1, **hung)
    listed = group(log)["slowest_requests"]
    assert [each["request_id"] for each in listed] == ["<hung>", *(f"req_{i:060}" for i in range(39, 30, -1))]
    assert (listed[0]["wait_s"], listed[0]["ttft_s"]) == (90, None)
    assert (listed[1]["trace_id"], listed[1]["ttft_s"]) == (f"{39:032x}", 41)
    for form, escaped in (("text", "<hung>"), ("html", "&lt;hung&gt;")):
        shown = run("-", "--format", form, stdin=as_log(log)).stdout
        assert all(each in shown for each in (escaped, f"req_{39:060}", f"{39:032x}"))


SPENDING = (
    hour_of(0, 40, cost=0.5, workload="api", labels={"feature": "chat"})
    + hour_of(1, 30, cost=1, workload="batch", request_model="other")
    + hour_of(1, 20, workload="api", labels={"feature": "search"})
    + hour_of(1, 10, cost=0.1, workload="api", operation="embeddings")
    + hour_of(1, 20, workload="api", outcome="http_error", status=429)
)


def test_spend_adds_up_over_models_and_operations_and_names_its_unpriced_share(report, run):
    spend = report(SPENDING)["spend"]
    assert spend["total"] == {
        "value": None,
        "cost": pytest.approx(51),
        "requests": 100,
        "unpriced_share": 0.2,
    }
    costs = {field: [(each["value"], each["cost"]) for each in rows] for field, rows in spend["by"].items()}
    assert costs == {
        "workload": [("batch", 30), ("api", pytest.approx(21))],
        "label:feature": [(None, pytest.approx(31)), ("chat", 20), ("search", None)],
    }
    assert "leaving out the 20% of requests that have no price" in run("-", stdin=as_log(SPENDING)).stdout


def test_spend_follows_the_filters_and_is_unknown_without_prices(report):
    assert report(SPENDING, "--workload", "batch")["spend"]["total"]["cost"] == 30
    assert report(hour_of(0, 40))["spend"] is None


def test_an_hours_cost_names_its_unpriced_share(group):
    busy = group(hour_of(0, 40) + hour_of(1, 80, cost=lambda i: 0.5 if i % 4 else None))["busy"]
    assert (busy["cost"], busy["unpriced_share"]) == (30, 0.25)


def test_an_idle_server_does_not_read_as_nearly_full(run):
    log = hour_of(0, 60, objective_met=True) + hour_of(1, 120, objective_met=True)
    text = " ".join(run("-", stdin=as_log(log)).stdout.split())
    assert "No limit was reached" in text
    assert "tokentach export" in text
    assert "today's traffic" not in text
