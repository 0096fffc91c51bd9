"""Every query of the dashboards, on real Prometheus servers, over history with planted hours and causes."""

import math

import numpy as np
import pytest

from tests.support.alert_rules import rules
from tests.support.comparison import COMPARISON, DETAIL, TIMES, row_of, summary
from tests.support.grafana import NAMES, View, panels
from tests.support.planted import at
from tests.support.promql_names import exported_labels, unknown_names
from tokentach.record import prompt_size


@pytest.fixture
def services(stores):
    return stores.services


@pytest.fixture
def prometheus(stores):
    return stores["prometheus3"]


@pytest.fixture
def compare(prometheus):
    def open_view(route="fleet", start=at(0), end=at(11, 5), name=COMPARISON, **chosen):  # noqa: B008
        return View(prometheus, name, start, end, route=route, **chosen)

    return open_view


def exact(records, name, percent):
    return np.percentile(
        [value for record in records if (value := getattr(record, name)) is not None], percent
    )


def failed_share(records):
    return np.mean([record.failure_reason is not None for record in records])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("start", "end", "chosen"),
    [
        pytest.param(at(-30), at(-20), {}, id="no data"),
        pytest.param(at(2), at(2, 25), {"route": "newborn"}, id="idle series"),
        pytest.param(at(5), at(5, 40), {"route": "fleet"}, id="outage"),
    ],
)
def test_nothing_is_nan_when_there_is_little_to_show(prometheus, name, start, end, chosen):
    view = View(prometheus, name, start, end, **chosen)
    for panel in panels(view.dashboard):
        values = [value for series in view.run(panel) for _, points in series for value in points.values()]
        assert all(map(math.isfinite, values)), panel["title"]


def test_queries_name_only_what_the_proxy_exports(prometheus):
    queries = [rule["expr"] for rule in rules()]
    for name in NAMES:
        view = View(prometheus, name, at(-30), at(-20), **({"rank_by": "pod"} if name == "overview" else {}))
        for panel in panels(view.dashboard):
            view.run(panel)
        queries += view.sent
    exported = exported_labels()
    assert set().union(*(unknown_names(prometheus, promql, exported) for promql in queries)) == set()


@pytest.mark.parametrize(
    ("promql", "wrong"),
    [
        ("sum(rate(tokentach_tokens_total[5m]))", "tokentach_tokens_total"),
        ('tokentach_requests_in_flight{model=~".*"}', "model"),
        ("sum by (region) (tokentach_requests_total)", "region"),
        ("tokentach_requests_total and on (node) tokentach_build_info", "node"),
    ],
)
def test_a_name_that_is_not_exported_is_caught(prometheus, promql, wrong):
    assert unknown_names(prometheus, promql, exported_labels()) == {wrong}


def test_planted_hours_are_found_despite_outage_retries_embeddings_and_restarts(compare):
    assert [row_of(compare(), model)["hours"] for model in ("sim-small", "sim-large")] == [(3, 8)] * 2


def test_a_service_with_a_request_a_minute_outside_kubernetes(compare):
    row = row_of(compare("small"))
    assert row["hours"] == (1, 2)
    assert row["Calls quiet"] == pytest.approx(48, abs=2)
    assert row["verdict"] in ("Worse", "Much worse")


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        pytest.param(at(1, 30), at(3, 30), (None, 2), id="one whole hour"),
        pytest.param(at(1), at(3), (1, 2), id="exactly two"),
        pytest.param(at(1, 1), at(4), (3, 2), id="quiet hour cut off"),
        pytest.param(at(0), at(48), (1, 2), id="runs past the data"),
        pytest.param(at(2, 10), at(2, 50), (None, None), id="under an hour"),
    ],
)
def test_only_hours_inside_the_range_count(compare, start, end, expected):
    view = compare("steady", start, end)
    assert row_of(view)["hours"] == expected
    assert ("widen the time range" in view.text("The comparison")) == (None in expected)


def test_the_minimum_can_be_changed(compare):
    assert row_of(compare("small", min_requests="55"))["hours"] in ((0, 2), (3, 2))
    view = compare("steady", min_requests="5000")
    assert (row_of(view)["hours"], row_of(view)["verdict"]) == ((None, None), "Too few requests")
    assert "need 5000 requests each" in view.text("The comparison")


def test_either_hour_can_be_chosen(compare):
    listed = list(compare().options["busy_hour"])
    assert listed[:3] == ["Automatic", "2026-01-01 10:00 UTC", "2026-01-01 09:00 UTC"]
    assert row_of(compare(busy_hour="2026-01-01 09:00 UTC"))["hours"] == (3, 9)
    assert row_of(compare(quiet_hour="2026-01-01 02:00 UTC"))["hours"] == (2, 8)
    assert row_of(compare(quiet_hour="2026-01-01 08:00 UTC"))["hours"] == (3, 8), "not the busy hour again"


@pytest.mark.parametrize(
    ("route", "verdict", "ttft", "speed"),
    [
        ("steady", "Not clearly worse", 1, 1),
        ("mix", "Not clearly worse", 1, 1),
        ("generation", "Worse", 1, 0.5),
        ("rejected", "Much worse", 1, 1),
        ("fleet", "Much worse", 2.5, 1 / 1.6),
    ],
)
def test_verdicts(compare, route, verdict, ttft, speed):
    row = row_of(compare(route))
    assert row["verdict"] == verdict
    assert (row[f"TTFT {TIMES}"], row[f"Tok/s {TIMES}"]) == pytest.approx((ttft, speed), rel=0.15)


@pytest.mark.parametrize("variable", ["busy", "quiet"])
def test_a_failed_query_for_the_hours_is_no_lack_of_traffic(compare, variable):
    assert "each route's own" in compare("steady").text("The comparison")
    view = compare("steady", failing={variable})
    assert "failed" in view.text("The comparison")
    assert row_of(view)["verdict"] != "Not clearly worse"


def test_rows_that_cannot_be_compared_come_last_and_misplace_no_other(compare):
    rows = summary(compare(None, at(0), at(4, 5)), "route", "model")
    scores = [row["When busy"] for row in rows.values()]
    assert scores == sorted(scores, reverse=True)
    assert any(math.isnan(row[f"TTFT {TIMES}"]) for row in rows.values())
    assert rows["newborn sim-large"]["verdict"] == "Too few requests"


@pytest.mark.parametrize("model", ["sim-small", "sim-large"])
def test_the_tables_are_within_a_tenth_of_the_exact_figures(compare, services, model):
    def mean_of(name):
        return lambda records: np.mean([v for record in records if (v := getattr(record, name)) is not None])

    figures = {
        "Worst first": {
            "TTFT": lambda records: exact(records, "ttft_s", 95),
            "Tok/s": lambda records: exact(records, "output_tps", 50),
            "Slow": lambda records: exact(records, "output_tps", 5),
            "Total": lambda records: sum(record.output_tokens or 0 for record in records) / 3600,
            "Calls": len,
            "Failed": failed_share,
        },
        "Median time to first token, p95 duration, and objective met": {
            "TTFT": lambda records: exact(records, "ttft_s", 50),
            "Duration": lambda records: exact([r for r in records if r.outcome == "ok"], "duration_s", 95),
            "Met": mean_of("objective_met"),
        },
        "Were requests heavier? Mean tokens": {
            "Prompt": mean_of("input_tokens"),
            "Output": mean_of("output_tokens"),
        },
    }
    view = compare(name=DETAIL)
    hours = [services["fleet"].records(hour, model) for hour in (3, 8)]
    for title, columns in figures.items():
        row = view.table(title, "model")[model]
        for name, figure in columns.items():
            shown = [row[f"{name} quiet"], row[f"{name} busy"]]
            assert shown == pytest.approx(list(map(figure, hours)), rel=0.1), name


def test_p95_within_each_prompt_size(compare, services):
    rows = compare("prompts", name=DETAIL).table(
        "p95 time to first token at equal prompt size", "prompt_size"
    )
    assert sorted(rows) == ["0-1k", "1k-8k", "32k+", "8k-32k"]
    for size in ("0-1k", "1k-8k"):
        for name, hour in (("quiet", 1), ("busy", 2)):
            records = [r for r in services["prompts"].records(hour) if prompt_size(r.input_tokens) == size]
            assert rows[size][f"TTFT {name}"] == pytest.approx(exact(records, "ttft_s", 95), rel=0.11)
    assert "TTFT quiet" not in rows["32k+"]


def test_what_a_pod_counted_before_its_first_scrape_is_shown(prometheus, services):
    records = services["newborn"].records(2)
    view = View(prometheus, "overview", at(1), at(2, 4), route="newborn")
    assert view.colour("Errors now") != "green"
    assert view.tile("Requests") == pytest.approx(len(records) / 5)
    assert view.tile("Throughput") == pytest.approx(sum(r.output_tokens or 0 for r in records) / 300)
    assert view.tile("Stream speed, median") == pytest.approx(exact(records, "output_tps", 50), rel=0.15)
    [[(_, failures_per_minute)], _] = view.run(view.panel("Errors by reason"))
    assert max(failures_per_minute.values()) * 5 == pytest.approx(failed_share(records) * len(records))


def test_a_range_that_ends_in_the_future_still_shows_the_present(prometheus):
    today, so_far = (
        View(prometheus, "overview", at(0), end, now=at(2, 30), route="steady") for end in (at(24), at(2, 30))
    )
    for title in ("Errors now", "Requests", "First token, p95"):
        assert today.tile(title) == pytest.approx(so_far.tile(title))


def test_a_gap_in_scraping_is_no_spike(prometheus):
    view = View(prometheus, "overview", at(7, 30), at(8, 30), route="fleet", model="sim-large")
    [[(_, per_minute)]] = view.run(view.panel("Requests finished"))
    assert max(per_minute.values()) == pytest.approx(3000 / 2 / 60, rel=0.35)


def test_the_table_of_models_over_a_range_with_restarts(prometheus, services):
    records = [record for hour in range(6, 10) for record in services["fleet"].records(hour)]
    row = View(prometheus, "overview", at(6), at(10), route="fleet").table("Models and providers", "model")[
        "sim-large"
    ]
    cost = 1e6 * sum(r.cost or 0 for r in records) / sum(r.output_tokens or 0 for r in records)
    assert row["Requests"] == pytest.approx(len(records), rel=0.03)
    assert row["Cost / 1M out"] == pytest.approx(cost, rel=0.03)
    assert row["Characters"] == pytest.approx(exact(records, "chars_per_s", 50), rel=0.1)
