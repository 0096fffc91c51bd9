"""The verdict against a planted cause. `python -m benchmarks.report_verdicts` runs every world 100 times."""

from collections import Counter

import numpy as np
import pytest

from tests.support.simulated_logs import (
    CAUSES,
    START,
    WORLDS,
    World,
    as_dictionaries,
    as_table,
    hour_of,
    simulate,
)
from tokentach.record import format_time
from tokentach.report.build import analyse
from tokentach.report.options import Options

SMALL = World(hours=12, quiet=35, busy=120)
SELDOM_PRESENT = ("request_stream", "resent", "longest_stall_at_s", "objective_met")


def analysis(cause, seed, world):
    return next(analyse(as_table(simulate(cause, seed, world)), Options()))


@pytest.mark.parametrize("cause", CAUSES)
def test_right_in_19_of_20_runs_with_heavy_tails_and_small_quiet_hours(cause):
    said = Counter(analysis(cause, seed, SMALL).verdict for seed in range(40))
    assert said[cause] >= 38, said


def test_too_little_data_is_said_in_95_of_100_runs():
    world = World(hours=6, quiet=5, busy=20)
    said = Counter(analysis(CAUSES[seed % 4], seed, world).verdict for seed in range(100))
    assert said["not_enough_data"] >= 95, said


@pytest.mark.parametrize("cause", CAUSES)
def test_right_across_other_kinds_of_log(cause):
    quick = {name: world for name, world in WORLDS.items() if world.hours * world.busy < 10_000}
    wrong = {
        name: said for name, world in quick.items() if (said := analysis(cause, 0, world).verdict) != cause
    }
    assert len(wrong) <= 1, wrong


def test_a_log_so_large_that_it_is_sampled():
    result = analysis("not_your_load", 0, World(hours=48, quiet=2_000, busy=6_000, slow_hours=0, effect=1.5))
    assert (result.verdict, len(result.group.slow_windows)) == ("not_your_load", 1)
    assert result.group.effects[0].requests < 0.8 * len(result.requests)


def test_the_effect_is_the_planted_one_when_sizes_rise_too():
    world = World(also_heavier=True, quiet=100, busy=300)
    effects = [analysis("capacity", seed, world).group.effects[0] for seed in range(10)]
    assert {(effect.measure, effect.part) for effect in effects} == {("ttft", "typical")}
    assert sum(effect.like_for_like.low < 2 < effect.like_for_like.high for effect in effects) >= 8
    assert np.mean([effect.like_for_like.value for effect in effects]) == pytest.approx(2, rel=0.05)
    assert min(effect.as_they_came.value for effect in effects) > 3


@pytest.mark.parametrize("cause", CAUSES)
def test_from_a_log_of_whole_records(group, cause):
    records = as_dictionaries(simulate(cause, 1, SMALL))
    for record in records:
        for name in SELDOM_PRESENT:
            del record[name]
    result = group(records)
    assert result["verdict"] == cause
    assert result["evidence"]
    assert result["advice"]


@pytest.mark.parametrize("timing", ["ttft_s", "output_tps", "duration_s", "e2e_tps"])
def test_from_records_with_a_single_timing(group, timing):
    columns = simulate("capacity", 1, SMALL)
    pairs = zip(columns["time"], columns[timing], strict=True)
    result = group(
        [{"v": 1, "time": format_time(time), "route": "r", timing: value} for time, value in pairs]
    )
    assert result["verdict"] == "capacity"
    assert any("no prompt sizes" in warning for warning in result["warnings"])


def day(loads, **fields):
    """A field that is a function is given the hour and the index of each record."""
    records = []
    for hour, count in enumerate(loads):
        own = {name: (lambda i, of=of, hour=hour: of(hour, i)) for name, of in fields.items()}
        records += hour_of(hour, count, **own)
    return records


LOADS = [40, 35, 45, 60, 90, 130, 150, 140, 100, 70, 50, 42]


def test_min_gap_sets_what_counts_as_steady(group):
    records = day(LOADS, ttft_s=lambda hour, _: 1 + 0.15 * (LOADS[hour] - 35) / 115)
    assert group(records)["verdict"] == "steady"
    assert group(records, "--min-gap", 10)["verdict"] == "capacity"


def test_retries_and_requests_in_flight_are_not_load(group):
    records = day(
        LOADS, ttft_s=lambda hour, _: 3 if hour == 2 else 1, in_flight=lambda hour, _: 1 + 50 * (hour == 2)
    )
    result = group(records + hour_of(2, 400, retry=True, ttft_s=3))
    assert result["verdict"] == "not_your_load"
    assert result["slow_windows"] == ["2026-03-02T02:00:00Z"]


def test_an_incident_at_night_does_not_hide_capacity(group):
    result = group(day(LOADS, ttft_s=lambda hour, _: 8 if hour == 1 else 1 + LOADS[hour] / 150))
    assert result["verdict"] == "capacity"
    assert result["slow_windows"] == ["2026-03-02T01:00:00Z"]


def test_nor_do_incidents_that_are_just_as_slow_as_the_peak(group):
    result = group(day(LOADS, ttft_s=lambda hour, _: 2 if hour in (0, 1) or LOADS[hour] > 120 else 1))
    assert result["verdict"] == "capacity"
    assert result["slow_windows"] == ["2026-03-02T00:00:00Z", "2026-03-02T01:00:00Z"]


def test_heavy_requests_in_quiet_hours_are_not_the_providers_fault(group):
    def prompt(hour, index):
        return (500 + 40 * (index % 30)) * (6 if hour in (1, 2) and index % 5 else 1)

    records = day(LOADS, input_tokens=prompt, ttft_s=lambda *at: 0.1 + prompt(*at) / 2_000)
    assert group(records)["verdict"] == "heavier_requests"


def test_hours_with_no_size_in_common_get_no_verdict(group):
    def busy(hour):
        return LOADS[hour] > 80

    records = day(
        LOADS, input_tokens=lambda h, _: 8_000 if busy(h) else 500, ttft_s=lambda h, _: 1 + 2 * busy(h)
    )
    result = group(records)
    assert result["verdict"] == "not_enough_data"
    assert "cannot tell load from request size" in result["summary"]


def test_constant_load_is_steady_and_says_what_it_cannot_show(group):
    result = group(day([50] * 8))
    assert result["verdict"] == "steady"
    assert "Load hardly differed" in result["evidence"][0]


def test_a_model_is_slowed_by_its_neighbours_on_the_route(group):
    own = day([40] * 12, ttft_s=lambda hour, _: LOADS[hour] / 50)
    assert group(own + day(LOADS, request_model=lambda *_: "other"), "--model", "m")["verdict"] == "capacity"


def test_a_model_with_busy_hours_of_its_own(group):
    own = day(LOADS, ttft_s=lambda hour, _: LOADS[hour] / 50)
    other = day([400 - 2 * load for load in LOADS], request_model=lambda *_: "other")
    assert group(own + other, "--model", "m")["verdict"] == "capacity"


def reply_at(now, duration, tokens):
    timings = {"duration_s": duration, "output_tps": tokens / duration}
    return {"v": 1, "time": format_time(START + now), "route": "r"} | timings


def test_a_load_tester_on_a_saturated_server(group):
    """Eight workers start no more requests than one did, because each takes eight times as long."""
    random, records = np.random.default_rng(0), []
    for minute, workers in enumerate([1, 1, 1, 8, 8, 8]):
        for _ in range(workers):
            now = minute * 60.0
            while now < minute * 60 + 60 - workers:
                duration = workers * random.uniform(0.8, 1.2)
                records.append(reply_at(now, duration, tokens=40))
                now += duration + 0.002
    result = group(records, "--window", "1m")
    assert result["verdict"] == "capacity"
    assert any("number of workers" in warning for warning in result["warnings"])


def test_workers_that_are_added_within_each_window_are_the_load(group):
    random, records = np.random.default_rng(0), []
    joins = [0, *(60 * np.log2(np.arange(2, 33)) + 30)]
    for now in joins:
        while now < 420:
            duration = np.searchsorted(joins, now, "right") * random.uniform(0.4, 0.6)
            records.append(reply_at(now, duration, tokens=40))
            now += duration + 0.002
    result = group(records, "--window", "1m")
    assert result["verdict"] == "capacity"
    assert any("number of workers" in warning for warning in result["warnings"])


def test_agents_that_pile_up_in_an_incident_are_not_load(group):
    """Each makes its calls back to back. As many start in the slow hours as in the others."""
    random, records = np.random.default_rng(0), []
    for now in random.uniform(0, 8 * 3_600, 600):
        for _ in range(6):
            duration = (30 if 2 <= now / 3_600 < 4 else 10) * random.uniform(0.8, 1.2)
            records.append(reply_at(now, duration, tokens=400))
            now += duration + 0.01
    result = group(records)
    assert result["verdict"] == "not_your_load"
    assert result["slow_windows"] == ["2026-03-02T02:00:00Z", "2026-03-02T03:00:00Z"]


def test_in_short_windows_slowness_may_trail_the_peak(group):
    loads = [40, 40, 160, 40, 40, 40, 160, 40, 40]
    records = []
    for minute, count in enumerate(loads):
        backlog = (count + 2 * loads[minute - 1]) / 120
        records += hour_of(0, count, (minute, minute + 1), ttft_s=backlog, duration_s=lambda i: 15 + i / 7)
    result = group(records, "--window", "1m")
    assert result["verdict"] == "capacity"
    assert "the window before" in result["evidence"][0]


def test_not_enough_data_says_how_much_more(group):
    result = group(hour_of(0, 50) + hour_of(1, 18))
    assert (result["verdict"], result["quiet"]) == ("not_enough_data", None)
    assert (result["needs"]["windows"], result["needs"]["requests"]) == (1, 12)
    assert "12 more requests" in result["summary"]
    assert group(hour_of(0, 50) + hour_of(1, 30))["verdict"] == "steady"


def test_a_short_log_is_given_a_window_that_works(group):
    records = hour_of(0, 200, minutes=(10, 15)) + hour_of(0, 900, minutes=(15, 20), ttft_s=2)
    assert group(records)["verdict"] == "capacity"
    window = group(records, "--window", "1h")["needs"]["try_window"]
    assert group(records, "--window", window)["verdict"] == "capacity"
