"""A log of more than --max-records."""

import json
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.fleet import CALLS, assert_agree, fleet_records
from tests.support.simulated_logs import hour_of
from tokentach.cli import main
from tokentach.records import bins
from tokentach.records.reading import read_logs
from tokentach.records.selection import Selection

RECORDS = fleet_records()
LIMIT = ("--max-records", 4_000)


@pytest.fixture
def read(tmp_path):
    def read(records, limit=2_000):
        (tmp_path / "log").write_text("\n".join(map(json.dumps, records)))
        return read_logs([str(tmp_path / "log")], Selection(max_records=limit), conversations=True)

    return read


@pytest.mark.parametrize(
    "flags", [(), ("--by", "team", "--timezone", "+05:30"), ("--workload", "batch", "--window", "2h")]
)
def test_counts_and_load_stay_exact(report, flags):
    flags = ("--window", "1h", *flags)
    assert_agree(report(RECORDS, *LIMIT, *flags), report(RECORDS, *flags))


def test_the_order_of_the_log_and_overlaps_change_nothing(report):
    once, again = report(RECORDS, *LIMIT), report(RECORDS[::-1] + RECORDS[:5_000], *LIMIT)
    assert again["input"]["duplicates"] == 5_000
    assert again["groups"] == once["groups"]
    assert 1_800 < once["input"]["sample"]["kept"] < 2_200


@pytest.mark.parametrize("form", ["text", "html"])
def test_the_listings_say_that_they_are_of_a_sample(form):
    log = "\n".join(map(json.dumps, hour_of(0, 1_200, cost=0.01)))
    shown = CliRunner().invoke(main, ["report", "-", "--max-records=1000", "--format", form], log).stdout
    assert "Spend, estimated from a sample" in shown
    assert "among those in the sample" in shown


def test_a_period_within_the_limit_is_not_sampled(report):
    assert report(RECORDS, *LIMIT, "--until", "2026-03-02T02:00")["input"]["sample"] is None


def test_a_rare_model_keeps_all_its_requests(read):
    requests = read(RECORDS).requests
    assert set(requests.weights[requests.where(lambda kind: kind.model == "rare")]) == {1}


def test_a_figure_over_many_hours_does_not_favour_the_quiet_ones(read):
    sample, whole = read(RECORDS).requests, read(RECORDS, 20_000).requests
    truth = np.nanmedian(whole["ttft_s"])
    assert np.nanmedian(sample["ttft_s"]) < 0.8 * truth
    assert np.nanmedian(sample.evenly()["ttft_s"]) == pytest.approx(truth, rel=0.08)


def test_conversations_are_kept_whole(read):
    chats = [each | {"operation": "chat"} for each in RECORDS]
    log = read(chats)
    calls = Counter(record.request_id.partition("-")[0] for record in log.records())
    assert set(calls.values()) == {CALLS}
    assert calls.total() == pytest.approx(len(chats) * log.input.sample.conversation_share)


def test_calls_that_only_name_the_one_before_are_kept_by_slices_of_time(read):
    records = [each for hour in range(8) for each in hour_of(hour, 400, dialect="openai-responses")]
    quarters = Counter((each.time[:13], int(each.time[14:16]) // 15) for each in read(records).records())
    assert set(quarters.values()) == {100}


def test_one_session_id_for_all_traffic_spoils_no_figure(report):
    shared = [each | {"session_id": "all"} for each in RECORDS]
    assert report(shared, *LIMIT)["groups"] == report(RECORDS, *LIMIT)["groups"]


def test_conversations_that_cannot_be_sampled_are_refused():
    log = "\n".join(json.dumps(each) for each in hour_of(0, 1_200, session_id="all"))
    result = CliRunner().invoke(main, ["tasks", "-", "--max-records=1000"], log)
    assert (result.exit_code, "too many share one session id" in result.stderr) == (1, True)


def test_bins_widen_rather_than_grow_without_bound(report, monkeypatch):
    monkeypatch.setattr(bins, "_MOST_BINS", 2_500)
    sampled = report(RECORDS, *LIMIT, "--window", "1h")
    assert sampled["input"]["sample"]["load_bin_s"] == 12
    assert_agree(sampled, report(RECORDS, "--window", "1h"))


def test_other_operations_are_kept_apart_for_their_cost(read):
    log, count = read(RECORDS), sum(each["operation"] == "embeddings" for each in RECORDS)
    assert (log.other_operations.count(), log.requests.count()) == (count, len(RECORDS) - count)
