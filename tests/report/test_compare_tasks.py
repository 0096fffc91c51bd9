"""`tokentach compare` names the part of a scripted agent's tasks that was made worse."""

from random import Random

import pytest

from tests.support.scripted_agent import REGRESSIONS, run_tasks, two_runs
from tests.support.two_sides import compare, run

BY_VERSION = ("--by", "version", "--baseline", "old")
WORDS = {"outside": "tools", "cache": "the cache", "calls": "more calls", "first_token": "first tokens"}


def parts(found):
    return [move["part"] for move in found["tasks"]["moved"]]


@pytest.mark.parametrize("regression", [None, *REGRESSIONS])
@pytest.mark.parametrize(("count", "together"), [(10, False), (25, True)])
def test_the_part_that_moved_is_named_and_no_other(regression, count, together):
    log, at = two_runs(Random(3), count, regression, together)
    [found] = compare(log, *(BY_VERSION if together else ("--at", at)))["comparisons"]
    assert [side["tasks"] for side in found["tasks"]["sides"]] == [count, count]
    if regression:
        assert parts(found) == [regression]
        assert f"What moved: {WORDS.get(regression, regression)}, from" in found["summary"]
    else:
        assert parts(found) == []
        assert "no clear difference" in found["summary"]


@pytest.mark.parametrize("regression", ["reasoning", "cache"])
def test_unstreamed_calls_have_their_cause_named_too(regression):
    log, at = two_runs(Random(0), 10, regression, streamed=False)
    assert parts(compare(log, "--at", at)["comparisons"][0]) == [regression]


def test_without_noise_the_figures_are_exact():
    log, at = two_runs(Random(0), 10, "outside", noise=0, tool_calls=(4, 4))
    [found] = compare(log, "--at", at)["comparisons"]
    before, after = found["tasks"]["sides"]
    assert found["tasks"]["moved"][0]["seconds"] == pytest.approx(4 * 2, abs=0.01)
    assert (before["calls"], sum(before["time_s"].values())) == (5, pytest.approx(before["duration_s"]))
    assert found["task_duration"]["value"] == pytest.approx(1 + 8 / before["duration_s"], rel=0.001)
    assert after["cost"] == pytest.approx(sum(each["cost"] for each in log[50:]) / 10)


def test_tasks_can_be_gated_and_are_shown():
    log, at = two_runs(Random(0), 10, "cache")
    result = run(log, "--at", at, "--fail-if", "task_cost>1.5")
    assert result.exit_code == 3
    for text in (result.stdout, run(log, "--at", at, "--format", "html").stdout):
        assert all(row in text for row in ("Task duration", "Time on tools", "Prompt tokens missed"))


def test_tasks_that_the_logs_end_cut_short_are_left_out():
    log, at = two_runs(Random(0), 10)
    assert compare(log[:-1], "--at", at)["comparisons"][0]["tasks"]["sides"][1]["tasks"] == 9


def test_tasks_whose_calls_are_spread_over_the_sides_are_not_compared():
    random = Random(0)
    log = [each | {"backend": random.choice("ab")} for each in run_tasks(random, 30)]
    [found] = compare(log, "--by", "backend")["comparisons"]
    assert found["tasks"] is None
    assert any("spread over the sides" in each for each in found["warnings"])


def test_a_log_without_fingerprints_is_compared_request_by_request():
    log, at = two_runs(Random(0), 10, "first_token")
    [found] = compare([each | {"fingerprint": None} for each in log], "--at", at)["comparisons"]
    assert (found["tasks"], found["task_duration"]) == (None, None)
    assert found["ttft"]["low"] > 1.3
    assert "task" not in " ".join([found["summary"], *found["warnings"]]).lower()
