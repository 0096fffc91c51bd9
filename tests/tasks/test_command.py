"""`tokentach tasks` on written logs, and what `report` makes of unmarked retries."""

import json
import random
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from tests.support.agents import World
from tests.support.task_list import conversations, run_tasks, tasks_in
from tokentach.cli import main
from tokentach.records.reading import read_logs
from tokentach.records.selection import Selection

OLD_LOG = Path(__file__).parents[1] / "records" / "logs" / "version-1.jsonl"


def written(records, path):
    path.write_bytes(msgspec.json.Encoder().encode_lines(records))
    return path


def day_of_tasks(*, clock=True, noise_only=False):
    """40 tasks in one hour and 12 in the next, of three calls. The first hour's tools are slow."""
    world, rng = World(), random.Random(0)
    for number in range(52):
        world.now = number * 90 if number < 40 else 3_600 + (number - 40) * 320
        agent = world.agent(f"t{number}-")
        for turn, act in enumerate((agent.use_tool, agent.use_tool, agent.answer)):
            agent.system += "!" * (clock and turn == 2)
            cached = 10_000 if turn == 1 or (turn and not clock) else 0
            record = act(tokens=10_000, cached=cached).record
            record.ttft_s = rng.uniform(0.2, 0.3) + (0 if noise_only else (10_000 - cached) / 20_000)
            record.cost, record.cache_miss_price = 0.002 if cached else 0.02, 1.8e-6
            world.now += 7 * (number < 40)
    return world.records


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return written(day_of_tasks(), tmp_path_factory.mktemp("tasks") / "log.jsonl")


@pytest.mark.parametrize("form", ["text", "html", "json"])
def test_it_opens_with_the_median_task_and_the_worst_break(log, form):
    shown = " ".join(run_tasks(log, "--format", form).split())

    assert "The median task took 19.0 s over 3 calls: 84% tools, 9." in shown
    assert "A changing system prompt loses the cache on 33% of calls, which is 43% of spend." in shown


def test_the_figures(log):
    found = json.loads(run_tasks(log, "--format", "json"))

    [misses] = found["summary"]["cache"]
    assert (misses["cause"], misses["calls"], misses["tokens"]) == ("system", 52, 520_000)
    assert misses["cost"] == pytest.approx(52 * 0.018)
    assert found["tasks"][0]["calls"][2]["missed_ttft_s"] == pytest.approx(0.5, abs=0.03)
    assert [found[hour]["figures"]["duration_s"]["p50"] for hour in ("busy", "quiet")] == [19, 5]
    assert found["tasks"][0]["start"] == "2026-03-02T09:00:00.000Z"


def test_waits_that_do_not_grow_with_the_prompt_give_no_estimate(tmp_path):
    tasks = tasks_in(written(day_of_tasks(noise_only=True), tmp_path / "log"))

    assert tasks[0]["calls"][2]["missed_ttft_s"] is None


def test_no_miss_is_claimed_only_where_the_provider_gives_counts(tmp_path):
    records = day_of_tasks(clock=False)
    assert "No call missed the prompt cache" in " ".join(run_tasks(written(records, tmp_path / "a")).split())

    for record in records[3:]:
        record.cached_input_tokens = None
    assert "cover 2 of 104 follow-up calls" in " ".join(run_tasks(written(records, tmp_path / "c")).split())

    for record in records:
        record.cached_input_tokens = None
    assert "reports no cache counts" in " ".join(run_tasks(written(records, tmp_path / "b")).split())


def test_shuffled_lines_in_overlapping_files_give_the_same_tasks(log, tmp_path):
    lines = log.read_bytes().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    (tmp_path / "a").write_bytes(b"".join(lines[:100]))
    (tmp_path / "b").write_bytes(b"".join(lines[80:]))

    assert tasks_in(tmp_path / "a", tmp_path / "b") == tasks_in(log)


@pytest.mark.parametrize("written_as", [b'"turns":"1"', b'"turns":1.0'])
def test_a_log_store_may_rewrite_a_fingerprints_number(log, tmp_path, written_as):
    (tmp_path / "log").write_bytes(log.read_bytes().replace(b'"turns":1', written_as))

    assert tasks_in(tmp_path / "log") == tasks_in(log)


def test_a_task_cut_by_since_or_by_a_failure_is_in_no_percentile(tmp_path):
    world = World()
    world.agent("a").use_tool().answer(), world.agent("b", "Other").fail()
    shown = run_tasks(written(world.records, tmp_path / "log"), "--since", "2026-03-02T09:00:01")

    assert "No task was seen from its start to its answer, out of 2." in shown


@pytest.mark.parametrize(("answered", "log_goes_on_s", "whole"), [(2, 0, 2), (2, 3_600, 4), (0, 0, 2)])
def test_a_task_that_the_logs_end_cut_short_is_in_no_percentile(tmp_path, answered, log_goes_on_s, whole):
    world = World()
    world.agent("a").use_tool(), world.agent("b").use_tool()
    world.now += log_goes_on_s
    for number in range(answered):
        world.agent(f"c{number}").use_tool().answer()
    found = json.loads(run_tasks(written(world.records, tmp_path / "log"), "--format", "json"))["summary"]

    assert (found["all"]["tasks"], found["partly_seen_tasks"]) == (whole, 2 + answered - whole)


def test_a_models_name_stays_text(tmp_path):
    world = World()
    world.agent("a").answer().record.request_model = "<script>[bold]\x1b[2J\x9b"
    log = written(world.records, tmp_path / "log")

    assert "<script>" not in run_tasks(log, "--format", "html")
    assert "<script>[bold]" in run_tasks(log)
    assert not {"\x1b", "\x9b"} & set(run_tasks(log) + run_tasks(log, "--format", "json"))


def test_a_log_without_fingerprints_says_that_it_has_nothing_to_link():
    result = CliRunner().invoke(main, ["tasks", str(OLD_LOG)])

    assert result.exit_code == 1
    assert "nothing to link" in result.stderr


def test_a_retry_is_no_load_whoever_finds_it(tmp_path):
    world = World()
    world.agent("a", "One").fail().answer()  # through two replicas, so that neither saw it
    world.agent("b", "Two").answer().record.unmarked_retry = True
    world.agent("c", "Three").fail(x_stainless_retry_count="0")
    world.agent("d", "Three").answer(x_stainless_retry_count="0")
    logs = [str(written(world.records[start::2], tmp_path / str(start))) for start in (1, 0)]

    retry = read_logs(logs, Selection()).requests.where(lambda kind: kind.retry)
    assert retry.tolist() == [False, True, True, False, False]
    assert conversations(tasks_in(*logs)) == ["a0 a1*", "b0*", "c0", "d0"]
