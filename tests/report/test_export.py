"""`tokentach export` writes the load that was asked for, and nothing else."""

import json
from collections import Counter, defaultdict
from itertools import pairwise
from random import Random

import pytest
from click.testing import CliRunner

from tests.support.scripted_agent import Habits, run_tasks
from tests.support.simulated_logs import hour_of
from tokentach.cli import main

SIZES = {"input_tokens": 1_000, "output_tokens": 100}


@pytest.fixture
def run(tmp_path):
    def run(log, *arguments, piped=False):
        (path := tmp_path / "log.jsonl").write_text(text := "\n".join(map(json.dumps, log)))
        command = ["export", "-" if piped else str(path), "--format", "mooncake", *arguments]
        return CliRunner().invoke(main, command, input=text, catch_exceptions=False)

    return run


@pytest.fixture
def export(run):
    def export(log, *arguments):
        result = run(log, *arguments)
        assert result.exit_code == 0, result.stderr
        rows = [json.loads(line) for line in result.stdout.splitlines()]
        assert_well_formed(rows)
        return rows

    return export


def assert_well_formed(rows):
    """An id stands for one block, of one length, after one prefix."""
    seen = {}
    for row in rows:
        assert set(row) == {"timestamp", "input_length", "output_length", "hash_ids", "conversation"}
        assert len(row["hash_ids"]) == -(-row["input_length"] // 512)
        for number, (before, block) in enumerate(pairwise([None, *row["hash_ids"]])):
            place = before, min(row["input_length"] - 512 * number, 512)
            assert seen.setdefault(block, place) == place
    times = [row["timestamp"] for row in rows]
    assert times == sorted(times)
    assert times[0] == 0


def conversations(rows):
    found = defaultdict(list)
    for row in rows:
        found[row["conversation"]].append(row)
    return list(found.values())


def shared(one, other):
    return len(set(one["hash_ids"]) & set(other["hash_ids"]))


def day(count=100):
    """The busiest hour is the first, and the heaviest the second."""
    heavy = hour_of(1, count, input_tokens=lambda index: 9_000 + index, output_tokens=100)
    return hour_of(0, 2 * count, **SIZES) + heavy + hour_of(2, count, **SIZES)


def test_the_heaviest_hour_keeps_its_arrivals_and_sizes(export):
    rows = export(day())
    assert [(row["timestamp"], row["input_length"]) for row in rows] == [
        (36_000 * index, 9_000 + index) for index in range(100)
    ]


def test_a_period_that_is_asked_for_is_written_whole(export):
    assert len(export(day(), "--since", "2026-03-02T00:30", "--until", "2026-03-02T02:30")) == 250
    assert len(export(day(), "--since", "2026-03-02T00:30", "--window", "30m")) == 50


def test_filters_choose_the_hour_and_the_requests(export, run):
    log = day() + hour_of(2, 7, request_model="other", **SIZES)
    assert len(export(log, "--model", "other")) == 7
    assert "mixes r / m, r / other" in run(log, "--since", "2026-03-02").stderr


def test_a_long_log_is_never_written_as_a_sample(export, run):
    log = day(900)
    assert export(log, "--max-records", "1000") == export(log)
    piped = run(log, "--max-records", "1000", piped=True)
    whole = run(log, "--max-records", "1000", "--since", "2026-03-02")
    assert (piped.exit_code, piped.stdout, whole.exit_code, whole.stdout) == (1, "", 1, "")
    assert "--since 2026-03-02T01:00:00.000Z --until 2026-03-02T02:00:00.000Z" in piped.stderr
    assert "3,600 requests" in whole.stderr


def test_conversations_extend_their_prefix_and_share_the_system_prompt(export):
    found = conversations(export(run_tasks(Random(0), 8)))
    assert len(found) == 8
    for calls in found:
        assert all(shared(one, later) == (one["input_length"] - 1) // 512 for one, later in pairwise(calls))
    assert {shared(one[-1], other[-1]) for one, other in pairwise(found)} == {4_096 // 512}


def test_a_broken_cache_stays_broken(export):
    rows = export(run_tasks(Random(0), 3, habits=Habits(clock_in_prompt=True)))
    assert max(Counter(block for row in rows for block in row["hash_ids"]).values()) == 1


def test_a_log_without_fingerprints_keeps_its_cache_hits(export):
    rows = export(hour_of(0, 10, input_tokens=3_000, cached_input_tokens=2_048, output_tokens=9))
    assert {shared(one, other) for one, other in pairwise(rows)} == {4}


def test_a_retry_is_no_load_but_gives_its_first_attempt_a_size(export):
    log = run_tasks(Random(0), 8, habits=Habits(refused=0.3))
    answered = [(each["input_tokens"], each["output_tokens"]) for each in log if each["status"] == 200]
    assert len(answered) < len(log)
    assert sorted((row["input_length"], row["output_length"]) for row in export(log)) == sorted(answered)


def test_requests_that_got_no_answer_are_load_and_invalid_ones_are_not(export):
    log = hour_of(0, 10, **SIZES) + hour_of(0, 4, retry=True, **SIZES)
    log += hour_of(0, 3, outcome="http_error", status=503) + hour_of(0, 2, outcome="http_error", status=401)
    assert [row["input_length"] for row in export(log)] == [1_000] * 13


@pytest.mark.parametrize("scale", [0.5, 1.5, 3])
def test_scale_multiplies_whole_conversations_over_the_same_time(export, scale):
    log = run_tasks(Random(0), 20)
    plain, rows = export(log), export(log, "--scale", str(scale))
    assert len(rows) == pytest.approx(scale * len(plain), abs=3)
    assert rows[-1]["timestamp"] == pytest.approx(plain[-1]["timestamp"], rel=0.1)
    shapes = [[row["input_length"] for row in calls] for calls in conversations(plain)]
    assert all([row["input_length"] for row in calls] in shapes for calls in conversations(rows))
    lasts = [calls[-1] for calls in conversations(rows)]
    assert {shared(one, other) for one in lasts for other in lasts if one is not other} == {8}
    assert len({row["timestamp"] for row in rows}) > 0.95 * len(rows)


@pytest.mark.parametrize(
    ("log", "arguments", "status", "message"),
    [
        *((day(), ["--scale", each], 2, "above 0") for each in ("0", "-1", "nan", "inf")),
        (day(), ["--scale", "1e9"], 1, "more than --max-records"),
        (day(), ["--scale", "0.0001"], 1, "leaves none"),
        (day(), ["--model", "x"], 1, "No requests match"),
        (hour_of(0, 5), [], 1, "token counts"),
    ],
)
def test_a_mistake_says_how_to_put_it_right(run, log, arguments, status, message):
    result = run(log, *arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
