"""Days in which the obvious explanation is wrong. `python -m benchmarks.report_verdicts` has many more."""

import json
import re

import numpy as np
import pytest

from tests.support import worlds
from tests.support.simulated_logs import hour_of
from tests.support.world_checks import CHECKS, judged, said

# These take longest to simulate, so the benchmark alone has them, or a test below has a smaller one.
HEAVY = ("autoscaler", "ramp", "429s", "our own server", "Full replicas", "fifth")


def world(make, seed=0, **parameters):
    return make(np.random.default_rng(seed), **parameters)


@pytest.mark.parametrize("name", [name for name in CHECKS if not any(word in name for word in HEAVY)])
def test_the_truth_is_found(name):
    check = CHECKS[name]
    log = check.log(check.tuning[0], seed=1)
    group = judged(log)
    assert check.is_right(group, log.truth), group["summary"]


def test_an_unmarked_step_has_its_time_and_size(group):
    log = world(worlds.deploy, busy=200)
    result = group(log.as_dictionaries())
    [change] = result["changes"]
    assert (change["field"], change["like_for_like"]) == (None, pytest.approx(2, rel=0.1))
    assert f"became slower in one step at 2026-03-02 {change['time'][11:16]}" in result["summary"]
    assert f"--at {change['time'][:19]}Z" in result["advice"][0]


def test_slowness_that_comes_with_growth_is_ours():
    result = judged(world(worlds.autoscaler, busy=1_500, ramp_s=3_600))
    assert (said(result), result["growth"]["factor"] > 1.5) == ("your_traffic", True)
    assert "grows" in result["summary"]


def test_a_full_server_is_blamed_on_no_replica_step_or_growth():
    result = judged(world(worlds.own_replicas, busy=600, utilisation=0.9))
    assert (said(result), result["slow_parts"], result["changes"]) == ("your_traffic", [], [])
    assert result["growth"] is None


def test_429s_that_end_tasks_are_ours_only_at_a_real_limit():
    # The seed is one on which detrending within blocks alone sees a response.
    assert said(judged(world(worlds.agents, seed=6, busy=20, turns=50))) == "steady"
    assert said(judged(world(worlds.agents, busy=30, refused=0, quota=0.5))) == "your_traffic"


def test_a_small_part_of_our_own_traffic_is_not_called_other_traffic():
    log = world(worlds.partial, busy=2_500, utilisation=0.5, kept=0.05, design="processor sharing")
    assert said(judged(log)) in ("your_traffic", "unknown")


def test_other_traffic_may_be_our_own_pods():
    result = judged(world(worlds.drifting, busy=300, peak=2, spread=0.02))
    assert said(result) == "other_traffic"
    assert "your own pods" in result["advice"][0]


@pytest.mark.parametrize("marked", [False, True], ids=["inferred", "marked"])
def test_frozen_streams_count_against_the_hour_and_lead_the_report(group, marked):
    result = group(world(worlds.frozen, busy=200, marked=marked).as_dictionaries())
    busy = result["busy"]
    assert busy["stalled_share"] == busy["error_share"] == pytest.approx(0.28, abs=0.07)
    assert busy["objective_met_share"] == pytest.approx(1 - busy["stalled_share"])
    assert re.search(r"At 2026-03-02 1\d:00, \d\d% of requests stalled, against 0%", result["summary"])
    assert all(each["stalled"] for each in result["slowest_requests"])


def test_a_caller_who_leaves_in_one_of_the_models_usual_pauses_is_no_stall(group):
    usual = {"output_tokens": 100, "duration_s": lambda i: 2.5 + 40 * (i % 5 == 0)}
    left = {"outcome": "client_closed", "output_tps": None, "output_tokens": 50, "duration_s": 30}
    log = hour_of(0, 50, **usual) + hour_of(1, 70, **usual) + hour_of(1, 30, **left)
    assert group(log)["busy"]["stalled_share"] == 0


def test_a_slow_backend_is_named_with_its_figures(group):
    result = group(world(worlds.slow_replica, busy=200).as_dictionaries())
    [part] = result["slow_parts"]
    assert (part["value"], part["like_for_like"]) == ("replica-1", pytest.approx(3.5, rel=0.1))
    assert "backend replica-1" in result["summary"]


def test_the_rows_of_cache_hits_and_of_reasoning():
    evicted = judged(world(worlds.evicted, busy=300, whole=False))
    shares = [evicted[hour]["cached_input_share"] for hour in ("busy", "quiet")]
    assert shares == pytest.approx([0.63, 0.96], abs=0.03)
    thinking = judged(world(worlds.hidden_thinking, busy=300))
    assert thinking["busy"]["reasoning_tokens_mean"] is None
    assert thinking["busy"]["uncounted_reasoning_tokens_mean"] == pytest.approx(3 * np.exp(5.18), rel=0.15)


def test_the_headline_cites_the_hour_and_figure_behind_its_cause(group):
    """The longest wait is at night, and has nothing to do with the peak's slow writing."""
    loads = [40, 35, 45, 60, 90, 130, 150, 140, 100, 70, 50, 42]
    log = [
        record
        for hour, count in enumerate(loads)
        for record in hour_of(hour, count, output_tps=3_000 / count, ttft_s=0.55 if hour == 0 else 0.5)
    ]
    summary = group(log)["summary"]
    assert "At 2026-03-02 06:00 the median speed was 20.0 tokens/s" in summary
    assert "against 85.7 tokens/s (slowest 5% 85.7) at 01:00" in summary


@pytest.mark.parametrize(
    ("log", "flags", "seconds"),
    [
        (hour_of(0, 2_000, (10, 20)), [], 30),
        (hour_of(0, 2_000, (10, 20)), ["--window", "1h"], 3_600),
        (hour_of(-5, 1) + hour_of(0, 2_000, (10, 20)), [], 30),
        (hour_of(0, 600) + hour_of(1, 600), [], 300),
        (hour_of(0, 200) + hour_of(1, 1_000), [], 3_600),
        (hour_of(0, 600, (0, 180)), [], 3_600),
        (hour_of(0, 600, (0, 4 * 1_440)), [], 21_600),
    ],
    ids=["short", "given", "a stray request", "two level hours", "a quiet and a busy hour", "long", "thin"],
)
def test_the_window_suits_the_log(report, log, flags, seconds):
    assert report(log, *flags)["settings"]["window_s"] == seconds


def test_a_chosen_window_is_named_in_the_text(run):
    text = run("-", stdin="\n".join(map(json.dumps, hour_of(0, 600, (10, 20))))).stdout
    assert "The busiest window of 30s" in text


def _day_with_a_step(loads, at):
    """Half as fast from minute 30 of hour `at`."""
    return [
        record
        for hour, count in enumerate(loads)
        for half in (0, 1)
        for record in hour_of(
            hour,
            count // 2,
            (30 * half, 30 * half + 30),
            output_tps=25 if (hour, half) > (at, 0) else 50,
        )
    ]


@pytest.mark.parametrize(
    ("loads", "at"),
    [([100, 160, 240, 340, 460, 560, 620, 600, 520], 3), ([100, 200, 300, 300, 200, 150, 100, 100, 90], 7)],
    ids=["on the morning ramp", "shortly before the log ends"],
)
def test_a_clean_step_needs_no_hours_of_like_load(group, loads, at):
    result = group(_day_with_a_step(loads, at))
    assert said(result) == "not_your_load"
    [change] = result["changes"]
    assert change["like_for_like"] == pytest.approx(2, rel=0.05)
    assert change["time"][11:16] in (f"0{at}:29", f"0{at}:30")


def test_a_step_that_comes_with_a_jump_in_load_is_not_clean(group):
    result = group(_day_with_a_step([100, 104, 98, 102, 200, 300, 306, 298, 304], 4))
    assert (result["verdict"], result["changes"]) == ("capacity", [])


def test_stalls_are_not_blamed_on_other_traffic():
    result = judged(world(worlds.frozen, busy=600))
    assert said(result) == "unknown"
    assert result["summary"].startswith("Streams stall at your peak, and the cause is unknown")


def test_lost_cache_hits_lead_the_headline_when_they_also_make_a_queue(group):
    random, free, log = np.random.default_rng(0), 0, []
    for hour, count in enumerate([150, 160, 250, 500, 800, 850, 780, 400, 200, 150]):
        for time in np.sort(hour * 3_600 + random.uniform(0, 3_600, count)):
            cached = 19_400 * (random.random() > (0.35 if count > 700 else 0.01))
            free = max(free, time) + (20_000 - cached) / 6_000 * random.lognormal(0, 0.15)
            sizes = {"input_tokens": 20_000, "cached_input_tokens": cached, "output_tokens": 100}
            timings = {"ttft_s": free - time, "duration_s": free - time + 2, "objective_met": True}
            log += hour_of(0, 1, (time / 60, time / 60), **sizes, **timings)
    result = group(log)
    assert said(result) == "your_traffic"
    assert result["summary"].startswith("Cache hits fell at your peak")
    assert result["summary"].endswith("before you buy capacity. The objective still held in every hour.")


def test_a_verdict_that_rests_on_bunches_cites_them(group):
    random, free, log = np.random.default_rng(0), 0, []
    for time in np.sort(random.uniform(0, 4 * 3_600, 2_400)):
        free = max(free, time) + 2 * random.lognormal(0, 0.2)
        log += hour_of(0, 1, (time / 60, time / 60), ttft_s=free - time, duration_s=free - time + 2)
    assert re.search(r"after a bunch of requests, the next ones wait \d\.\d+. as long", group(log)["summary"])


def test_waits_that_a_timeout_holds_level_are_no_step(group):
    """Just past its capacity, the server's queue fills at once and stays as long as callers will wait."""
    random, free, log = np.random.default_rng(0), 0, []
    for hour, count in enumerate([150, 200, 250, 300, 350, 550, 700, 850, 900, 900]):
        for time in np.sort(hour * 3_600 + random.uniform(0, 3_600, count)):
            if (wait := max(free - time, 0) + 0.5) > 30:
                ended = {"outcome": "client_closed", "unanswered": True, "ttft_s": None, "output_tps": None}
                log += hour_of(0, 1, (time / 60, time / 60), **ended, duration_s=30)
            else:
                free = time + wait + 8
                log += hour_of(0, 1, (time / 60, time / 60), ttft_s=wait, duration_s=wait + 8)
    result = group(log)
    assert (said(result), result["changes"]) == ("your_traffic", [])
