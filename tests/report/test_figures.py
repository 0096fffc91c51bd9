"""Which hours are compared, and the figures and conditions shown for them."""

import json
import re

import numpy as np
import pytest

from tests.support.simulated_logs import START, World, as_dictionaries, hour_of, simulate
from tokentach.records.table import quantile_by_bin
from tokentach.report.analysis.figures import percentile, ratio


def hours(result):
    return result["busy"]["start"][11:16], result["quiet"]["start"][11:16]


def warning(result, words):
    return next((warning for warning in result["warnings"] if words in warning), None)


def test_percentiles_equal_numpys(group):
    columns = simulate("capacity", 0, World(hours=4))
    records = as_dictionaries(columns)
    result = group(records)
    hour = ((columns["time"] - START) // 3_600).astype(int)
    for side, chosen in (("busy", np.bincount(hour).argmax()), ("quiet", np.bincount(hour).argmin())):
        own = [records[row] for row in np.flatnonzero(hour == chosen)]
        assert result[side]["start"] == f"2026-03-02T{chosen:02}:00:00Z"
        assert result[side]["requests"] == result[side]["samples"]["ttft_p95_s"] == len(own)
        for key, field, percent in (
            ("ttft_p50_s", "ttft_s", 50),
            ("ttft_p95_s", "ttft_s", 95),
            ("first_answer_p95_s", "first_answer_s", 95),
            ("duration_p95_s", "duration_s", 95),
            ("output_tps_p50", "output_tps", 50),
            ("output_tps_p5", "output_tps", 5),
            ("e2e_tps_p50", "e2e_tps", 50),
            ("chars_per_s_p50", "chars_per_s", 50),
            ("input_tokens_p95", "input_tokens", 95),
        ):
            assert result[side][key] == np.percentile([record[field] for record in own], percent), key


def test_quantiles_of_many_bins_equal_numpys():
    random = np.random.default_rng(0)
    values, bins = random.standard_cauchy(500) * 100, random.integers(1, 9, 500)
    values[::7] = np.nan
    expected = [np.nan] + [np.nanquantile(values[bins == each], 0.95) for each in range(1, 9)] + [np.nan]
    np.testing.assert_allclose(quantile_by_bin(values, bins, 10, 0.95), expected, rtol=1e-9)


@pytest.mark.parametrize(("percent", "quiet_count"), [(50, 30), (95, 100)])
def test_an_interval_holds_the_true_ratio_about_95_times_in_100(percent, quiet_count):
    random, held = np.random.default_rng(0), 0
    for seed in range(200):
        busy, quiet = 2 * random.lognormal(0, 1, 300), random.lognormal(0, 1, quiet_count)
        found = ratio(percentile(busy, percent), percentile(quiet, percent), seed)
        held += found.low < 2 < found.high
    assert 182 <= held <= 198


def test_the_same_log_in_any_order_and_the_same_seed_give_the_same_report(group):
    records = as_dictionaries(simulate("capacity", 0, World(hours=3)))
    assert group(records) == group(records[::-1])
    assert group(records)["ratios"] != group(records, "--seed", 1)["ratios"]


def test_shares_totals_and_unknowns(group):
    busy = (
        hour_of(1, 80, duration_s=2, output_tokens=90, cost=0.01, objective_met=lambda i: i < 60)
        + hour_of(1, 15, outcome="http_error", status=429, duration_s=0.1, ttft_s=None, output_tps=None)
        + hour_of(1, 5, outcome="client_closed", duration_s=9, output_tps=None)
    )
    result = group(hour_of(0, 60) + busy)
    wanted = {
        "requests": 100,
        "error_share": 0.15,
        "objective_met_share": 0.75,
        "cost": 0.8,
        "throughput_tps": 2,
    }
    assert {key: result["busy"][key] for key in wanted} == pytest.approx(wanted)
    assert (result["busy"]["duration_p95_s"], result["busy"]["samples"]["ttft_p50_s"]) == (2, 85)
    assert [result["quiet"][key] for key in ("cost", "throughput_tps", "objective_met_share")] == [None] * 3
    assert result["ratios"]["cost"] is result["ratios"]["error_share"] is None
    assert "15 met a rate limit" in warning(result, "failed")


def test_throughput_counts_tokens_when_they_were_generated(group):
    straddles = hour_of(0, 1, minutes=(50, 50), ttft_s=0, duration_s=2_400, output_tokens=14_400)
    result = group(hour_of(0, 50, output_tokens=0) + straddles + hour_of(1, 40, output_tokens=0))
    assert (result["busy"]["throughput_tps"], result["quiet"]["throughput_tps"]) == pytest.approx((1, 3))


BASE = hour_of(1, 100) + hour_of(2, 60) + hour_of(3, 80)
FAILED = {"outcome": "unreachable", "ttft_s": None, "output_tps": None}


@pytest.mark.parametrize(
    "extra",
    [
        pytest.param(hour_of(2, 300, retry=True), id="retries"),
        pytest.param(hour_of(2, 300, operation="embeddings"), id="embeddings"),
        pytest.param(hour_of(2, 300, route="elsewhere"), id="another route"),
        pytest.param(hour_of(4, 29), id="too few to judge"),
        pytest.param(hour_of(0, 35, minutes=(35, 60)), id="the log begins mid-hour"),
        pytest.param(hour_of(4, 35, minutes=(0, 25)), id="the log ends mid-hour"),
        pytest.param(hour_of(4, 35, minutes=(0, 25)) + hour_of(9, 70), id="the log breaks off mid-hour"),
        pytest.param(hour_of(4, 35, **FAILED), id="an outage"),
    ],
)
def test_what_never_picks_an_hour(group, extra):
    assert hours(group(BASE + extra, "--route", "r")) == ("01:00", "02:00")


def test_the_route_picks_the_hours_even_when_one_model_is_asked_for(group):
    result = group(BASE + hour_of(2, 300, request_model="other"), "--model", "m")
    assert hours(result) == ("02:00", "03:00")
    assert (result["busy"]["requests"], result["busy"]["route_requests"]) == (60, 360)


def test_a_model_absent_from_the_busiest_hour_says_so(group):
    result = group(BASE + hour_of(4, 300, request_model="other"), "--model", "m")
    assert hours(result) == ("01:00", "02:00")
    assert warning(result, "too few requests in the route's busiest hour")


def test_since_and_until(group):
    records = hour_of(0, 500) + BASE + hour_of(4, 31)
    assert hours(group(records, "--since", "2026-03-02T01:00", "--until", "2026-03-02T04:00Z")) == (
        "01:00",
        "02:00",
    )
    local = ("--timezone", "Europe/Berlin", "--since", "2026-03-02 02:00", "--until", "2026-03-02 05:00")
    assert hours(group(records, *local)) == ("01:00", "02:00")


def test_an_hour_cut_by_until_is_not_whole(group):
    assert hours(group(BASE + hour_of(4, 50), "--until", "2026-03-02T04:58")) == ("01:00", "02:00")


def test_clock_hours_follow_the_time_zone(group):
    records = [record for hour, count in enumerate([60, 200, 40]) for record in hour_of(hour + 0.5, count)]
    assert hours(group(records, "--timezone", "Asia/Kolkata")) == ("01:30", "02:30")


def test_the_hour_that_repeats_when_summer_time_ends_is_told_apart(run):
    night = 237 * 24  # 2026-10-25
    records = hour_of(night, 90) + hour_of(night + 1, 40) + hour_of(night + 2, 60)
    text = run("-", "--timezone", "Europe/Berlin", stdin="\n".join(map(json.dumps, records))).stdout
    assert re.search(r"02:00 CEST +02:00 CET ", text)
    assert "2026-10-25 03:59 Europe/Berlin" in text


def test_the_conditions_stand_beside_the_figures(group):
    fields = {
        "instance": lambda i: f"pod-{i % 2}",
        "region": "eastus",
        "service_tier": "flex",
        "response_model": "m-1",
        "conditions": {"gpu": "H100", "replicas": 2},
        "input_tokens": 1_000,
        "cached_input_tokens": 250,
        "in_flight": 3,
        "tools": lambda i: i % 4 == 0,
        "reasoning": lambda i: "hidden" if i % 10 == 0 else "none",
        "output_estimated": lambda i: i % 5 == 0,
        "output_tps": lambda i: None if i % 2 else 50,
        "speed_skipped": lambda i: "burst" if i % 2 else None,
    }
    result = group(hour_of(0, 40, **fields) + hour_of(1, 60, **fields))
    wanted = {
        "first": "2026-03-02T00:00:45Z",
        "last": "2026-03-02T01:59:30Z",
        "regions": ["eastus"],
        "service_tiers": ["flex"],
        "conditions": {"gpu": ["H100"], "replicas": ["2"]},
        "input_tokens": {"p50": 1_000, "p95": 1_000},
        "output_tokens": None,
        "in_flight": {"p50": 3, "p95": 3},
        "cached_input_share": 0.25,
        "tools_share": 0.25,
        "reasoning_share": 0.1,
        "tokens_estimated_share": 0.2,
        "speed_skipped_share": 0.5,
        "speed_skipped_reasons": {"burst": 50},
    }
    assert {key: result["context"][key] for key in wanted} == wanted
    assert [pod["name"] for pod in result["context"]["pods"]] == ["pod-0", "pod-1"]
    assert not any(warning(result, words) for words in ("unequal", "version", "mix"))


def test_a_rotated_log_is_pointed_out(group):
    whole = [record for hour in range(5) for record in hour_of(hour, 40, instance="old")]
    rotated = [record for hour in range(2, 5) for record in hour_of(hour, 40, instance="rotated")]
    text = warning(group(whole + rotated), "unequal periods")
    assert "rotated covers only 2026-03-02 02:00 to 04:59" in text
    assert "--since 2026-03-02T02:00:45Z" in text


def test_a_new_model_version_or_tier_is_pointed_out(group):
    before = hour_of(0, 40, response_model="m-jan", service_tier="default")
    result = group(before + hour_of(1, 60, response_model="m-feb", service_tier="flex"))
    assert "m-jan (2026-03-02 00:00 to 00:59); m-feb (2026-03-02 01:00" in warning(result, "version changed")
    assert "default, flex" in warning(result, "service tier")


def test_the_heaviest_and_the_slowest_hour_stand_beside_the_others(run, group):
    sizes = {"input_tokens": 1_000, "output_tokens": 100}
    records = (
        hour_of(0, 200, **sizes)
        + hour_of(1, 40, **sizes)
        + hour_of(2, 100, input_tokens=3_000, cached_input_tokens=500, output_tokens=200)
        + hour_of(3, 60, ttft_s=7, **sizes)
        + hour_of(3, 300, retry=True, ttft_s=7, **sizes)
    )
    result = group(records)
    assert [result[name]["start"][11:13] for name in ("busy", "quiet", "heaviest", "slowest")] == [
        "00",
        "01",
        "02",
        "03",
    ]
    assert result["heaviest"]["route_token_load"] == 100 * (2_500 + 5 * 200)
    assert "7.00 s" in result["summary"]
    assert re.search("Heaviest +Slowest", run("-", stdin="\n".join(map(json.dumps, records))).stdout)


def test_identical_nightly_jobs_have_the_same_throughput(group):
    job = {"minutes": (0, 0.7), "output_tokens": 100, "duration_s": 2}
    result = group([record for night in range(3) for record in hour_of(24 * night + 2, 200, **job)])
    assert (result["verdict"], result["ratios"]["throughput_tps"]["value"]) == ("steady", 1)


def test_where_the_wait_went_and_how_close_the_limits_came(group):
    fields = {
        "ttft_s": 2,
        "connect_s": lambda i: None if i % 4 else 0.4,
        "server_queue_s": 1.5,
        "server_prefill_s": 0.25,
        "rate_limit_remaining": lambda i: {"requests": 0.5, "tokens": 0.05 + i / 100},
    }
    result = group(hour_of(0, 40) + hour_of(1, 80, **fields))
    wanted = {
        "wait_mean_s": 2,
        "connect_mean_s": 0.1,
        "server_queue_mean_s": 1.5,
        "rate_limit_remaining": 0.05,
    }
    assert {key: result["busy"][key] for key in wanted} == pytest.approx(wanted)
    assert result["busy"]["server_load_mean_s"] is None
    assert "server's queue 1.50 s" in result["evidence"][-1]
    assert result["context"]["rate_limit_remaining"] == {"tokens": 0.05, "requests": 0.5}
    assert warning(result, "rate limit on tokens")


def test_by_and_workload_split_a_model_and_keep_the_routes_load(report, group):
    records = [record | {"workload": "api", "labels": {"feature": "chat"}} for record in BASE]
    records += hour_of(2, 300, workload="batch", ttft_s=9)
    groups = report(records, "--by", "feature")["groups"]
    assert [(each["by"], each["context"]["requests"]) for each in groups] == [
        ({"label:feature": None}, 300),
        ({"label:feature": "chat"}, 240),
    ]
    busy = group(records, "--workload", "api")["busy"]
    assert (busy["requests"], busy["route_requests"], busy["ttft_p95_s"]) == (60, 360, 0.5)
