"""`tokentach compare` against planted differences."""

import re

import numpy as np
import pytest

from tests.support.changes import CHANGES
from tests.support.scenarios import Scenario, daily_traffic
from tests.support.simulated_logs import hour_of
from tests.support.simulated_servers import SERVERS
from tests.support.two_sides import NOON, compare, run, side
from tokentach.report.compare.gate import exit_status
from tokentach.report.compare.matching import Pair
from tokentach.report.compare.ratios import ratio_of_shares
from tokentach.report.compare.regression import Levels, difference


def assert_near(ratio, truth, within=0.06):
    assert ratio["low"] < ratio["value"] < ratio["high"]
    assert ratio["value"] == pytest.approx(truth, rel=within)


def test_a_backlog_left_by_the_peak_is_not_blamed_on_a_deploy():
    traffic = daily_traffic(0, hours=8)
    log = Scenario("own server at 120%", SERVERS["fixed slots"], traffic).served().as_dictionaries()
    ttft = compare(log, "--at", "2026-03-02T04:00")["comparisons"][0]["ttft"]
    assert ttft["low"] < 1 < ttft["high"]


def test_a_deploy_that_made_it_slower():
    log = side(0, range(12), failing=0.05) + side(1, range(12, 24), slower=1.8, failing=0.15)
    result = compare(log, "--at", NOON)
    [after] = result["comparisons"]
    assert (result["v"], result["baseline"], after["name"]) == (1, "before", "after")
    for key, truth in {
        "ttft": 1.8,
        "output_tps": 1 / 1.8,
        "chars_per_s": 1 / 1.8,
        "duration": 1.8,
        "cost": 1,
    }.items():
        assert_near(after[key], truth)
    assert after["failures"]["low"] < 3 < after["failures"]["high"]
    assert_near(compare(log, "--at", NOON, "--baseline", "after")["comparisons"][0]["ttft"], 1 / 1.8)


def test_bigger_prompts_are_not_a_slower_server():
    result = compare(side(0, range(12)) + side(1, range(12, 24), prompt=3_000), "--at", NOON)
    before, after = (each["typical"]["ttft"] for each in result["sides"])
    assert after > 2 * before
    assert_near(result["comparisons"][0]["ttft"], 1)
    assert "no clear difference" in result["comparisons"][0]["summary"]


def test_more_busy_hours_are_not_a_slower_server():
    def rate(hour):
        return 300 if hour in (4, 5) or 12 <= hour < 20 else 60

    assert_near(compare(side(0, range(24), rate), "--at", NOON)["comparisons"][0]["ttft"], 1)


@pytest.mark.parametrize(
    ("by", "fields"),
    [
        ("route", lambda name: {"route": name}),
        ("model", lambda name: {"request_model": name}),
        ("response-model", lambda name: {"request_model": "m", "response_model": name}),
        ("workload", lambda name: {"workload": name}),
        ("version", lambda name: {"labels": {"version": name}}),
        ("condition:gpu", lambda name: {"conditions": {"gpu": name}}),
    ],
)
def test_by_a_field(by, fields):
    log = side(0, range(4), **fields("a")) + side(1, range(4), slower=0.7, prompt=2_000, **fields("b"))
    result = compare(log, "--by", by, "--baseline", "a")
    assert (result["baseline"], result["comparisons"][0]["name"]) == ("a", "b")
    assert_near(result["comparisons"][0]["ttft"], 0.7)


def test_the_earlier_version_is_the_baseline():
    log = side(0, range(2), response_model="old") + side(1, range(2, 8), response_model="new")
    assert compare(log, "--by", "response_model")["baseline"] == "old"


@pytest.mark.parametrize("after", [{"prompt": 100_000}, {"rate": lambda hour: 600}, {"rate": lambda hour: 3}])
def test_sides_with_too_little_in_common_get_no_ratio(after):
    [found] = compare(side(0, range(8, 12)) + side(1, range(12, 16), **after), "--at", NOON)["comparisons"]
    assert (found["comparable"], found["ttft"]) == (False, None)
    assert re.search("too little in common|too few requests", found["summary"])


def test_unanswered_requests_count_against_their_side():
    gave_up = {
        "outcome": "client_closed",
        "ttft_s": None,
        "output_tps": None,
        "duration_s": 30,
        "unanswered": True,
    }
    log = side(0, range(4), route="a") + side(1, range(4), route="b")
    log += [each for hour in range(4) for each in hour_of(hour, 20, route="b", request_model=None, **gave_up)]
    [found] = compare(log, "--by", "route", "--baseline", "a")["comparisons"]
    assert found["ttft"]["low"] > 1.5
    assert "Failed or unanswered: 20% against 0%" in found["summary"]


def test_intervals_hold_the_truth_though_each_period_has_its_own_level():
    random, period, covered = np.random.default_rng(1), np.repeat(np.arange(16), 60), np.zeros(2)
    pair = Pair(period >= 8, np.zeros(len(period), dtype=int), period)
    for _ in range(200):
        level = random.lognormal(0, 0.2, 16) * np.repeat([1, 2], 8)
        means = np.log(level) + random.normal(0, 0.04, 16)
        timing = difference(Levels(np.arange(16), np.repeat([0.0, 1], 8), means, np.full(16, 0.04**2)), [], 0)
        share = ratio_of_shares(pair, (random.random(len(period)) < 0.1 * level[period]) * 1.0)
        covered += [timing.low < np.log(2) < timing.high, share.low < 2 < share.high]
    assert all(184 <= count <= 199 for count in covered), covered


@pytest.mark.parametrize("name", [name for name in CHANGES if name != "Our own server"])
def test_a_change_is_found_and_none_is_made_up(name):
    change = CHANGES[name]
    equal, slower = (change.compared(change.tuning[0], 0, factor, "ttft>1.2") for factor in (1, 2))
    assert "no clear difference" in equal.comparisons[0].summary
    assert exit_status(equal) != 3
    assert slower.comparisons[0].ttft.value == pytest.approx(2, rel=0.15)
    assert exit_status(slower) == 3


def test_a_ratio_that_is_large_but_uncertain_is_never_called_no_difference():
    log = [
        each
        for hour in range(8)
        for each in side(hour, [hour], slower=[1, 3][hour % 2] * (1 + hour // 4 / 2))
    ]
    [found] = compare(log, "--at", "2026-03-02T04:00")["comparisons"]
    assert found["ttft"]["value"] > 1.2
    assert "too uncertain to tell" in found["summary"]


def canary():
    """One request in eight waits 10 s longer."""
    new = side(1, range(8), route="new")
    for record in new[::8]:
        record["ttft_s"] += 10
        record["duration_s"] += 10
    return side(0, range(8), route="old") + new


def test_the_tail_is_given_beside_the_typical_request():
    result = compare(canary(), "--by", "route", "--baseline", "old")
    [found], (old, new) = result["comparisons"], result["sides"]
    assert found["ttft"]["value"] < 1.5
    assert_near(found["ttft_p95"], new["ttft_p95_s"] / old["ttft_p95_s"], within=0.1)
    assert re.search(r"p95 TTFT is \d.\d\d. as long \(1\d.\d s against 1.\d\d s\)", found["summary"])


@pytest.mark.parametrize("hits", [0, 0.63])
def test_a_broken_cache_is_compared_and_named(hits):
    log = side(0, range(8, 16), prompt=20_000)
    for record in log:
        share = 0.96 if record["time"] < NOON else hits
        record["cached_input_tokens"] = int(share * record["input_tokens"])
        record["ttft_s"] *= 1.1 - share
    [found] = compare(log, "--at", NOON)["comparisons"]
    assert_near(found["ttft"], (1.1 - hits) / 0.14)
    assert f"Cache hits fell from 96% to {hits:.0%}" in found["summary"]
    assert re.search(rf"Prompt tokens cached +96% +{hits:.0%}", run(log, "--at", NOON).stdout)


def test_more_reasoning_is_named():
    log = side(0, range(8, 12), reasoning_tokens=20) + side(1, range(12, 16), reasoning_tokens=300)
    text = " ".join(run(log, "--at", NOON).stdout.split())
    assert "Reasoning rose from 20 to 300 tokens" in text
    assert "Reasoning tokens, mean 20 300" in text
    assert "no clear difference" not in text


@pytest.mark.parametrize(
    ("marked", "silence_s", "share"), [(True, 60, 0.25), (False, 60, 0.25), (False, 0, 0)]
)
def test_streams_that_stall_are_failures_and_those_stopped_are_not(marked, silence_s, share):
    log = side(0, range(8, 12)) + (after := side(1, range(12, 16)))
    for record in after[::4]:
        record |= {"outcome": "client_closed", "output_tps": None} | ({"stalled": True} if marked else {})
        record["duration_s"] += silence_s
    result = compare(log, "--at", NOON)
    assert result["sides"][1]["stalled_share"] == result["sides"][1]["typical"]["failures"] == share
    assert ("stalled or unanswered: 25% against 0%" in result["comparisons"][0]["summary"]) == bool(share)


def test_a_cost_names_its_unpriced_share():
    log = side(0, range(8, 12)) + side(1, range(12, 15)) + side(2, [15], cost=None)
    result = compare(log, "--at", NOON)
    assert [each["unpriced_share"] for each in result["sides"]] == [0, 0.25]
    assert any(
        "25% of a side's requests have no price" in each for each in result["comparisons"][0]["warnings"]
    )


def test_a_load_test_whose_rate_fell_with_its_speed_is_compared():
    change = CHANGES["Two load tests"]
    result = change.compared({}, 0, 6, "ttft>2", "ttft>20")
    assert result.comparisons[0].ttft.value == pytest.approx(6, rel=0.15)
    assert [check.result for check in result.checks] == ["failed", "undecided"]


def test_text_and_html_show_the_ratios_and_escape_the_names():
    name = "<script>[red]\x1b"
    log = side(0, range(4), route="a") + side(1, range(3), slower=2, route=name)
    wanted = f"{compare(log, '--by', 'route')['comparisons'][0]['ttft']['value']:.2f}"
    text, html = (run(log, "--by", "route", "--format", form).stdout for form in ("text", "html"))
    assert re.search(rf"TTFT .* {wanted}\u00d7 ", text)
    assert "<script>[red]\\x1b" in text
    assert f"{wanted}&#215;" in html
    assert not re.search(r"https?:|<script|\x1b", html)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "either --at TIME or --by FIELD"),
        (["--at", "2026-04-01"], 1, "No requests lie after --at"),
        (["--by", "colour"], 1, "label:team"),
        (["--by", "route"], 1, "nothing to compare"),
        (["--at", "2026-03-02T00:30", "--baseline", "x"], 1, "none of: before, after"),
    ],
)
def test_a_mistake_says_how_to_put_it_right(arguments, status, message):
    result = run(hour_of(0, 40, labels={"team": "a"}), *arguments)
    assert result.exit_code == status
    assert message in result.stderr
