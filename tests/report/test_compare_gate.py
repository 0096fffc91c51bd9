"""`tokentach compare --fail-if` exits 0 only when the data rule the regression out."""

import json

import pytest

from tests.support.two_sides import NOON, run, side


def deploy(rate=80, **after):
    return side(0, range(8, 12), lambda _: rate) + side(1, range(12, 16), lambda _: rate, **after)


def gate(log, *conditions, flags=("--at", NOON)):
    return run(log, *flags, *(part for each in conditions for part in ("--fail-if", each)))


@pytest.mark.parametrize(
    ("after", "conditions", "status"),
    [
        ({}, ["ttft>1.2", " TTFT_p95 >= 1.5x ", "tps<.8", "failures>2", "cost>1.1"], 0),
        ({"slower": 0.5}, ["ttft>1.2"], 0),
        ({"slower": 1.5}, ["ttft>1.2"], 3),
        ({"slower": 1.5}, ["ttft>2", "task_duration>2", "output_tps<0.8"], 3),
        ({"slower": 1.2}, ["ttft>1.2"], 4),
        ({"rate": 5}, ["ttft>1.2"], 4),
        ({"rate": 5}, ["failures>2"], 4),
        ({"rate": 10}, ["ttft_p95>3"], 4),
        ({"prompt": 100_000}, ["ttft>1.2"], 4),
        ({"ttft_s": None}, ["ttft>1.2"], 4),
        ({"cost": None}, ["cost>1.2"], 4),
        ({}, ["task_duration>1.2"], 4),
        ({"failing": 0.2}, ["failures>2"], 3),
        ({"failing": 1}, ["failures>2"], 3),
        ({"failing": 1}, ["ttft>1.2"], 4),
        ({"failing": 0.006}, ["failures>2"], 4),
    ],
)
def test_exit_status(after, conditions, status):
    result = gate(deploy(**after), *conditions)
    assert result.exit_code == status, result.output
    assert {0: "Passed: ", 3: "Failed: ", 4: "Undecided: "}[status] in result.stdout


@pytest.mark.parametrize("model", ["small", "new"])
def test_a_regression_of_one_model_is_not_lost_among_the_others(model):
    log = side(0, range(8, 16), lambda _: 300, request_model="large")
    log += side(1, range(8, 12), lambda _: 20, request_model="small")
    log += side(2, range(12, 16), lambda _: 20, slower=2, request_model=model)
    result = gate(log, "ttft>1.2")
    assert result.exit_code == {"small": 3, "new": 4}[model]
    assert f"r / {model}" in result.stdout


def test_every_side_must_pass():
    flags = ("--by", "route", "--baseline", "a")
    log = side(0, range(4), route="a") + side(1, range(4), route="b")
    assert gate(log, "ttft>1.2", flags=flags).exit_code == 0
    assert gate(log + side(2, [0], lambda _: 5, route="c"), "ttft>1.2", flags=flags).exit_code == 4
    assert gate(log + side(2, range(4), slower=2, route="c"), "ttft>1.2", flags=flags).exit_code == 3


def test_sides_that_were_left_out_do_not_pass():
    log = [each for number in range(21) for each in side(0, [0], lambda _: 40, route=f"r{number}")]
    result = gate(log, "failures>2", flags=("--by", "route"))
    assert result.exit_code == 4
    assert "for 1 other side" in result.stdout


def test_a_slow_canary_does_not_pass_by_being_taken_for_the_baseline():
    log = side(0, range(4), route="stable") + side(1, range(4), lambda _: 90, slower=2, route="canary")
    result = gate(log, "ttft>1.2", flags=("--by", "route"))
    assert result.exit_code == 4
    assert "--baseline" in result.stdout
    assert gate(log, "ttft>1.2", flags=("--by", "route", "--baseline", "stable")).exit_code == 3


def test_a_side_with_no_requests_is_an_error():
    assert gate(side(0, range(4)), "ttft>1.2").exit_code == 1


def test_the_result_is_written_and_the_reason_goes_to_standard_error(tmp_path):
    result = gate(deploy(slower=2), "ttft>1.2", flags=("--at", NOON, "-o", str(tmp_path / "out.json")))
    [check] = json.loads((tmp_path / "out.json").read_text())["checks"]
    assert (result.exit_code, check["result"], check["condition"]) == (3, "failed", "ttft>1.2")
    assert "Failed: ttft>1.2 for after" in result.stderr


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        *(
            (each, "Put it in quotes")
            for each in ("ttft", "", "ttft>20%", "ttft>1.2s", "ttft>nan", "ttft>1,2")
        ),
        ("latency>1.2", "Choose from: ttft"),
        ("output_tps>1.2", "Try 'output_tps<0.8'"),
        ("ttft<1.2", "Try 'ttft>1.2'"),
        ("failures>0.05", "no share"),
        ("output_tps<0", "above 0"),
    ],
)
def test_a_bad_condition_is_refused_before_the_log_is_read(condition, message):
    result = gate([], condition)
    assert result.exit_code == 2
    assert message in result.stderr
