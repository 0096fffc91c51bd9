"""What the first screen and the alerts say about histories that are easy to misread."""

import json
import os
from pathlib import Path

import msgspec
import numpy as np
import pytest

from dashboards.generate.panels import GREY
from tests.support import incidents, planted
from tests.support.alert_rules import firings
from tests.support.comparison import COMPARISON, DETAIL, TIMES, row_of, summary
from tests.support.grafana import View
from tests.support.incidents import HANG_BEGINS
from tests.support.planted import at
from tests.support.process import run_tokentach
from tests.support.prometheus import backfill, running_prometheus

HEALTH_TILES = ("Unanswered now", "Frozen now", "Errors now", "Off objective now")
MODELS_NOW = "Models in the last 5 minutes, worst first"
NOT_ANSWERING = "TokentachProviderNotAnswering"


@pytest.fixture
def prometheus(stores):
    return stores["prometheus3"]


@pytest.fixture
def fired(prometheus):
    def alerts(workload, hour=0):
        return firings(prometheus, workload, at(hour), at(hour, 40))

    return alerts


@pytest.fixture
def compare(prometheus):
    def open_view(workload, end=at(4, 5), name=COMPARISON, **chosen):  # noqa: B008
        return View(prometheus, name, end - 86_400, end, workload=workload, **chosen)

    return open_view


@pytest.fixture
def overview(prometheus):
    def open_view(workload, end, **chosen):
        return View(prometheus, "overview", end - 3600, end, workload=workload, **chosen)

    return open_view


def colours(view):
    return [view.colour(title) for title in HEALTH_TILES]


def test_a_hang_turns_both_first_screens_red_within_two_minutes(overview, compare):
    assert colours(overview("hang", HANG_BEGINS - 30)) == ["green"] * 4
    view = overview("hang", HANG_BEGINS + 120)
    assert (
        view.colour("Unanswered now") == compare("hang", HANG_BEGINS + 120).colour("Unanswered now") == "red"
    )
    assert (
        view.table(MODELS_NOW, "model")["sim-large"]["Overdue now"] >= 0.9 * 20 * 1.25
    )  # as of the last scrape


@pytest.mark.parametrize("workload", ["hang", "sparse-hang", "partial-hang"])
def test_a_hang_fires_long_before_it_ends(fired, workload):
    assert HANG_BEGINS < fired(workload)[NOT_ANSWERING][0] <= HANG_BEGINS + 240


def test_too_few_harmed_requests_for_an_alert_are_no_all_clear(prometheus):
    view = View(prometheus, "overview", HANG_BEGINS, HANG_BEGINS + 600, workload="sparse-hang")
    assert {"green", "red"} <= set(view.colours("Unanswered now", 30).values())
    view = View(prometheus, "overview", HANG_BEGINS + 600, HANG_BEGINS + 900, workload="sparse-hang")
    shown = [colour for colour in view.colours("Errors now", 30).values() if colour != "green"]
    assert (shown[0], shown[-1]) == ("orange", "red")


@pytest.mark.parametrize("workload", ["no-usage", "unread"])
def test_a_few_failures_among_streams_that_cannot_be_judged_are_a_few(overview, fired, workload):
    view = overview(workload, at(0, 7))
    assert [view.tile("Errors now"), view.tile("Off objective now")] == pytest.approx([0.02] * 2, abs=0.005)
    assert "Objective met" not in view.table(MODELS_NOW, "model")["sim-thinker"]
    assert fired(workload) == {}


def test_outcomes_that_are_all_unknown_are_no_all_clear(overview, compare):
    assert colours(overview("no-usage", at(0, 15))) == ["green"] * 4
    assert colours(overview("unread", at(0, 15))) == colours(compare("unread", at(0, 15))) == [GREY] * 4


def test_two_hours_without_an_answer(fired, compare, overview):
    for alert in (NOT_ANSWERING, "TokentachErrors"):
        assert at(3) < fired("outage", 3)[alert][0] <= at(3, 4)
    now = overview("outage", at(4))
    assert colours(now) == ["red", "green", "red", "red"]
    assert now.tile("Errors now") == pytest.approx(1)
    assert now.tile("First token, p95") == pytest.approx(60, rel=0.1)

    view = compare("outage", at(6, 5))
    assert row_of(view)["hours"] == (1, 2)
    assert view.tile("Errors in the worst hour") == pytest.approx(1)


def test_callers_who_give_up_are_failures_and_their_waits_are_in_the_percentiles(fired, compare):
    row = row_of(compare("giving-up"))
    assert row["verdict"] == "Much worse"
    assert row["TTFT busy"] == pytest.approx(10, rel=0.05)
    assert row["Failed busy"] == pytest.approx(0.37, abs=0.03)
    expected = {NOT_ANSWERING, "TokentachErrors", "TokentachErrorBudgetBurn", "TokentachSlowFirstToken"}
    assert fired("giving-up", 2).keys() == expected


def test_the_route_that_is_slow_at_its_own_peak_is_the_first_row(compare):
    rows = summary(compare("six-routes", at(6, 5)), "route")
    assert {route: row["hours"] for route, row in rows.items()} == {f"r{n}": (n, 5 - n) for n in range(6)}
    (route, first), *others = rows.items()
    assert (route, first["verdict"]) == ("r4", "Much worse")
    ratios = [first[f"{name} {TIMES}"] for name in ("TTFT", "Tok/s", "Slow")]
    assert ratios == pytest.approx([3, 1 / 3, 1 / 3], rel=0.15)
    assert {row["verdict"] for _, row in others} == {"Not clearly worse"}


def report_hours(service, folder):
    """For each model, the quietest, the busiest and the heaviest hour."""
    log = folder / "requests.jsonl"
    records = sorted(service.all_records(), key=lambda record: record.time)
    log.write_bytes(msgspec.json.Encoder().encode_lines(records))
    return {
        group["model"]: tuple(
            (np.datetime64(group[name]["start"][:19]).astype(int) - planted.START) / 3600
            for name in ("quiet", "busy", "heaviest")
        )
        for group in json.loads(run_tokentach("report", log, "--format", "json").stdout)["groups"]
    }


def dashboard_hours(prometheus, service):
    by_default, by_tokens = (
        summary(
            View(prometheus, COMPARISON, at(0), at(service.hours, 5), workload=service.name, **chosen),
            "model",
        )
        for chosen in ({}, {"busy_by_tokens": "Token load"})
    )
    return {model: (*row["hours"], by_tokens[model]["hours"][1]) for model, row in by_default.items()}


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        ("long-requests", {"sim-large": (1, 3, 2)}),
        ("two-models", {"sim-large": (1, 2, 2), "sim-small": (1, 3, 3)}),
    ],
)
def test_the_hours_are_those_of_the_report(stores, prometheus, tmp_path, workload, expected):
    service = stores.services[workload]
    assert dashboard_hours(prometheus, service) == report_hours(service, tmp_path) == expected


def test_the_hours_of_recorded_traffic_are_those_of_the_report(tmp_path):
    folder = Path(os.environ.get("TRAFFIC") or Path(__file__).parents[3] / "shared/traffic")
    if not (trace := folder / "servegen-m-mid.csv.gz").exists():
        pytest.skip("set TRAFFIC to a folder with the traffic traces")
    service = incidents.recorded_traffic(trace, day=1, slots=1)
    planted.write_history(tmp_path / "history.txt", [service])
    backfill(tmp_path / "history.txt", tmp_path / "data")
    with running_prometheus(tmp_path, {}) as prometheus:
        assert dashboard_hours(prometheus, service) == report_hours(service, tmp_path)


def test_a_fresh_installation_is_told_to_wait(compare):
    assert compare("fresh", at(0, 38)).text("The comparison").startswith("Too early")


def test_the_hour_with_most_errors_shows(compare):
    view = compare("bad-key")
    assert view.tile("Errors in the worst hour") == pytest.approx(1 / 7, rel=0.1)
    assert compare("steady").tile("Errors in the worst hour") is None


@pytest.mark.parametrize("utc_offset", [0, 5.5 * 3600, 5.75 * 3600, -3.5 * 3600])
def test_the_bands_cover_the_compared_hours_in_any_time_zone(compare, utc_offset):
    view = compare("steady", name=DETAIL, utc_offset=int(utc_offset))
    [(_, load)], *bands = view.run(view.panel("By hour: requests started"))
    for [(_, band)], hour, requests in zip(bands, (1, 2), (400, 2000), strict=True):
        shaded = [moment for moment, value in band.items() if value]
        assert shaded == [at(hour, minute) for minute in (15, 30, 45, 60)]
        assert [load[moment] for moment in shaded] == pytest.approx([requests] * 4, rel=0.04)


def test_the_typical_day_is_the_mean_of_the_days_in_the_range(prometheus):
    view = View(prometheus, COMPARISON, at(-1), at(27), now=at(27), workload="two-days")
    [[(_, load)]] = view.run(view.panel("Typical day: requests started"))
    assert [load[at(hour, 30)] for hour in (24, 25)] == pytest.approx([200, 90], rel=0.05)


def test_the_unpriced_share_stands_beside_the_spend(stores, overview):
    view = overview("unpriced", at(0, 19))
    assert view.tile("Spend") > 0
    assert view.tile("Requests missing from spend") == pytest.approx(0.75, abs=0.03)
    assert view.table("Workloads", "group")["shop/unpriced"]["Unpriced"] == pytest.approx(0.75, abs=0.02)


def test_an_agents_missed_tokens_are_put_down_to_its_system_prompt(stores, overview):
    before, after = (overview("everything", at(hour)) for hour in (3, 4))
    title = "Prompt tokens that missed the cache, by cause"
    assert before.run(before.panel(title)) == [[]]
    [[(labels, per_minute)]] = after.run(after.panel(title))
    later_calls = [r for r in stores.services["everything"].records(3, "sim-agent") if r.fingerprint.turns]
    resent = sum(record.input_tokens - 1500 for record in later_calls)
    assert labels == {"cause": "system"}
    assert sum(per_minute.values()) * 30 / 60 == pytest.approx(resent, rel=0.2)  # a point every 30 s

    [parts] = after.run(after.panel("Where a task's time goes"))
    shares = {labels["part"]: points[max(points)] for labels, points in parts}
    assert sum(shares.values()) == pytest.approx(1)
    assert {part for part, share in shares.items() if share} == {
        "first_token",
        "reasoning",
        "writing",
        "outside",
    }


def test_forty_pods_with_one_slow_request_each_fire(fired):
    assert "TokentachSlowFirstToken" in fired("forty-pods")
    assert NOT_ANSWERING not in fired("forty-pods")


def test_a_rate_limit_that_is_nearly_used_up(fired, overview):
    assert fired("rate-limit").keys() == {"TokentachRateLimitNearlyUsed"}
    view = overview("rate-limit", at(0, 15))
    assert (view.tile("Rate limit left"), view.colour("Rate limit left")) == (0.04, "orange")


def test_healthy_histories_fire_nothing(fired):
    assert fired("steady", 2) == fired("mix", 1) == fired("fresh") == {}


def test_rankings_by_label_and_by_workload_put_the_worst_first(stores, prometheus, overview):
    rows = overview("everything", at(2)).table("By $rank_by", "group")
    assert next(iter(rows)) == "search"
    assert rows.keys() == {"search", "chat", "unknown"}
    searches = [r for r in stores.services["everything"].records(1) if r.labels == {"feature": "search"}]
    assert rows["search"]["Spend"] == pytest.approx(sum(r.cost or 0 for r in searches), rel=0.05)

    workloads = list(View(prometheus, "overview", at(3, 10), at(4)).table("Workloads", "group"))
    assert workloads[0] == "shop/outage"
    assert {"shop/steady", "(none)"} <= set(workloads)
