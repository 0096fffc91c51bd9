"""From records to series, costs and objectives."""

import json
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from prometheus_client import ProcessCollector
from prometheus_client import parser as text_parser
from prometheus_client.openmetrics import parser as openmetrics_parser

from tokentach.config.schema import LabelSettings, MetricsSettings
from tokentach.export.metrics import Metrics
from tokentach.export.metrics.catalogue import METRICS, PREFIX
from tokentach.export.metrics.declaration import Level
from tokentach.export.metrics.scrape import exposition
from tokentach.export.request_log import readable_line
from tokentach.measure.gaps import Gaps
from tokentach.measure.judgement import Trouble
from tokentach.record import Record, prompt_size

DOCS = Path(__file__).parents[2] / "docs" / "metrics.md"
GOLDEN_SCRAPE = Path(__file__).with_name("golden_scrape.txt")


def assert_current(path, text):
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert path.read_text() == text, "if the change is meant, run this test with UPDATE_GOLDEN=1"


def record(**fields):
    usual = {
        "provider": "p",
        "route": "r",
        "operation": "chat",
        "request_model": "m",
        "status": 200,
        "first_byte_s": 0.1,
    }
    return Record(**{"time": "2026-01-02T03:04:05.678Z", "outcome": "ok", "stream": True} | usual | fields)


def waiting(**fields):
    """A stream that has had no reply."""
    no_reply = {"status": None, "first_byte_s": None, "stream": False, "request_stream": True}
    return record(**no_reply | {"outcome": "client_closed"} | fields)


def samples(metrics):
    scrape = b"".join(exposition(metrics.store, openmetrics=False)).decode()
    return [each for family in text_parser.text_string_to_metric_families(scrape) for each in family.samples]


def total(metrics, name, **labels):
    named = (sample for sample in samples(metrics) if sample.name == f"tokentach_{name}")
    return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


def test_series_stay_capped_and_typos_take_no_slot():
    metrics = Metrics(MetricsSettings())
    for number in range(100):
        metrics.add_record(record(request_model=f"typo-{number}", status=404, outcome="http_error"))
    for number in range(10_000):
        metrics.add_record(record(request_model=f"m{number}", response_model=f"v{number}", ttft_s=1))
    labels = [sample.labels for sample in samples(metrics) if "model" in sample.labels]
    assert {label["model"] for label in labels} == {"other", *(f"m{number}" for number in range(32))}
    assert len({label.get("response_model") for label in labels}) < 45
    assert total(metrics, "requests_total") == 10_100


@pytest.mark.parametrize(
    ("status", "label"), [(200, "m"), (429, "m"), (503, "m"), (400, "other"), (401, "other")]
)
def test_which_replies_give_a_model_its_slot(status, label):
    metrics = Metrics(MetricsSettings())
    metrics.add_record(record(status=status))
    assert total(metrics, "requests_total", model=label) == 1


def test_an_overshoot_of_the_live_count_is_taken_off_later_streams():
    metrics = Metrics(MetricsSettings())
    metrics.series("p", "r", "m", 200).add_output_tokens(30)
    metrics.add_record(record(output_tokens=20), tokens_counted_live=30)
    assert total(metrics, "output_tokens_total") == 30
    metrics.add_record(record(output_tokens=100))
    assert total(metrics, "output_tokens_total") == 120


def test_gaps_add_up_over_requests():
    metrics, gaps = Metrics(MetricsSettings()), Gaps()
    gaps.counts[2], gaps.counts[-1], gaps.total = 3, 1, 20.06
    for _ in range(2):
        metrics.add_record(record(), gaps)
    buckets = [total(metrics, "inter_chunk_seconds_bucket", le=bound) for bound in ("0.01", "0.025", "+Inf")]
    assert (buckets, total(metrics, "inter_chunk_seconds_sum")) == ([0, 6, 8], 40.12)


def test_only_successes_have_a_duration_and_other_operations_have_nothing():
    metrics = Metrics(MetricsSettings())
    for fields in ({}, {"outcome": "truncated"}, {"operation": "other"}):
        metrics.add_record(record(duration_s=1, **fields))
    assert (total(metrics, "requests_total"), total(metrics, "request_duration_seconds_count")) == (3, 1)


def test_prometheus_client_reads_the_same_from_both_formats():
    metrics = Metrics(MetricsSettings())
    for ttft in (0, 0.1, 0.11, 5000):
        metrics.add_record(record(provider='a "b" \\c', ttft_s=ttft, output_tps=40, trace_id="ab" * 16))
    scrape = b"".join(exposition(metrics.store, openmetrics=True)).decode()
    families = openmetrics_parser.text_string_to_metric_families(scrape)
    rich = [sample for family in families for sample in family.samples if "tokentach" in sample.name]
    plain = [sample for sample in samples(metrics) if "tokentach" in sample.name]
    assert [sample[:3] for sample in rich] == [sample[:3] for sample in plain]
    assert {sample.labels.get("provider") for sample in plain} == {None, 'a "b" \\c'}
    assert any(sample.exemplar for sample in rich) and not any(sample.exemplar for sample in plain)
    bounds = ("0.02", "0.1", "0.125", "1000.0", "+Inf")
    assert [total(metrics, "time_to_first_token_seconds_bucket", le=le) for le in bounds] == [1, 2, 3, 3, 4]


def test_the_default_buckets():
    settings = MetricsSettings()
    assert settings.time_buckets[:8] == (0.02, 0.025, 0.0315, 0.04, 0.05, 0.063, 0.08, 0.1)
    assert (settings.time_buckets[-1], settings.speed_buckets[0], settings.speed_buckets[-1]) == (
        1000,
        1,
        5000,
    )


def test_prompt_sizes():
    sizes = [prompt_size(tokens) for tokens in (None, 999, 1000, 8000, 32_000)]
    assert sizes == ["unknown", "0-1k", "1k-8k", "8k-32k", "32k+"]


def test_the_docs_name_every_field_and_show_a_valid_record():
    text = DOCS.read_text()
    assert set(Record.__struct_fields__) <= set(re.findall(r"`(\w+)`", text))
    [example] = re.findall(r"```json\n(.*?)```", text, re.DOTALL)
    assert set(json.loads(example)) <= set(Record.__struct_fields__)
    msgspec.json.decode(example, type=Record)


def test_the_docs_tables_follow_from_the_declarations():
    text = DOCS.read_text()
    for level in get_args(Level):
        rows = [
            f"| `{metric.name.removeprefix(PREFIX)}` | {metric.type} "
            f"| {', '.join(f'`{label}`' for label in metric.labels)} | {metric.help} |\n"
            for metric in METRICS
            if metric.level == level
        ]
        table = "".join(["| Metric | Type | Further labels | Meaning |\n|---|---|---|---|\n", *rows])
        start, end = f"<!-- generated: {level} -->\n", "<!-- end -->"
        before, _, rest = text.partition(start)
        text = before + start + table + end + rest.partition(end)[2]
    assert_current(DOCS, text)


def test_the_golden_scrape():
    """Any change in a name, label, bucket or format shows here, as it would break somebody's query."""
    metrics, gaps = Metrics(MetricsSettings()), Gaps()
    gaps.counts[2], gaps.total = 3, 0.06
    times = {
        "connect_s": 0.03,
        "ttft_s": 0.5,
        "first_answer_s": 0.75,
        "duration_s": 3.5,
        "longest_stall_s": 0.2,
    }
    speeds = {"output_tps": 40, "e2e_tps": 35, "chars_per_s": 160, "first_audio_s": 0.6, "audio_speed": 2}
    counts = {"input_tokens": 2000, "cached_input_tokens": 1500, "output_tokens": 121, "reasoning_tokens": 10}
    server = {"server_queue_s": 0.1, "server_prefill_s": 0.25, "server_load_s": 0}
    others = {"response_model": "m-1", "cost": 0.25, "objective_met": True, "resent": True}
    limits = {"rate_limit_remaining": {"tokens": 0.05}}
    answered = record(**times | speeds | counts | server | others | limits)
    metrics.count_started(answered)
    metrics.set_in_flight("p", "r", 1)
    metrics.add_record(answered, gaps)
    metrics.add_record(
        waiting(unanswered=True, duration_s=60, objective_met=False, speed_skipped="incomplete")
    )
    metrics.observe_lag(0.002, 0.1)
    lines = b"".join(exposition(metrics.store, openmetrics=False)).decode().splitlines(keepends=True)
    varying = re.compile(r"process_|^tokentach_(start_time|build_info)")
    assert_current(GOLDEN_SCRAPE, "".join(line for line in lines if not varying.search(line)))


def test_a_model_that_has_never_answered_is_named_and_its_rare_series_start_at_zero():
    metrics = Metrics(MetricsSettings())
    series = metrics.series_of(waiting())
    series.add_trouble(Trouble.OVERDUE, +1)
    at_zero = {(sample.name, sample.labels.get("reason")) for sample in samples(metrics) if sample.value == 0}
    assert ("tokentach_unanswered_wait_seconds_count", None) in at_zero
    assert {("tokentach_requests_failed_total", reason) for reason in ("unanswered", "timeout")} <= at_zero
    assert total(metrics, "requests_overdue", model="m") == 1
    series.add_trouble(Trouble.OVERDUE, -1)
    metrics.add_record(waiting(unanswered=True, duration_s=60))
    assert total(metrics, "requests_overdue") == 0
    assert total(metrics, "unanswered_wait_seconds_sum", model="m", stream="true") == 60


def test_models_that_have_never_answered_leave_room_for_those_that_do():
    metrics = Metrics(MetricsSettings())
    for number in range(100):
        metrics.add_record(waiting(request_model=f"hung-{number}", unanswered=True, duration_s=9))
    for number in range(100):
        metrics.add_record(record(request_model=f"real-{number}"))
    named = {sample.labels["model"] for sample in samples(metrics) if "model" in sample.labels}
    assert Counter(name.partition("-")[0] for name in named) == {"hung": 8, "real": 24, "other": 1}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, None),
        ({"outcome": "client_closed"}, None),
        ({"outcome": "client_closed", "unanswered": True}, "unanswered"),
        ({"outcome": "timeout", "unanswered": True}, "timeout"),
        ({"outcome": "http_error", "status": 429}, "rate_limited"),
        ({"outcome": "http_error", "status": 529}, "server_error"),
        ({"outcome": "http_error", "status": 401}, "client_error"),
        ({"outcome": "http_error", "status": 500, "operation": "other"}, None),
    ],
)
def test_a_request_fails_for_at_most_one_reason(fields, reason):
    metrics = Metrics(MetricsSettings())
    metrics.add_record(record(**fields))
    risen = [each.labels["reason"] for each in samples(metrics) if "failed" in each.name and each.value]
    assert risen == ([reason] if reason else [])


@pytest.mark.parametrize("interval_s", [0.002, 0.03, 0.1])
def test_a_pause_weighs_as_the_time_that_it_took(interval_s):
    metrics = Metrics(MetricsSettings())
    for _ in range(round(9 / interval_s)):
        metrics.observe_lag(0, interval_s)
    metrics.observe_lag(1, interval_s)
    taken = total(metrics, "event_loop_lag_seconds_count")
    assert taken == pytest.approx(100, abs=1)
    assert taken - total(metrics, "event_loop_lag_seconds_bucket", le="0.05") == 10
    assert total(metrics, "event_loop_blocked_seconds_total") == 0.99


def test_a_very_long_pause_keeps_its_weight():
    metrics = Metrics(MetricsSettings())
    metrics.observe_lag(86_400, 0.1)
    assert total(metrics, "event_loop_lag_seconds_count") == pytest.approx(864_000, abs=1)


def test_a_rate_limit_is_the_latest_reading_until_it_is_stale(monkeypatch):
    metrics, later = Metrics(MetricsSettings()), time.time() + 200
    metrics.add_record(record(rate_limit_remaining={"tokens": 0.1}, duration_s=1))
    metrics.add_record(record(rate_limit_remaining={"tokens": 0.9}, duration_s=90))  # its head came earlier
    assert total(metrics, "rate_limit_remaining_ratio", model="m", limit="tokens") == 0.1
    monkeypatch.setattr(time, "time", lambda: later)
    assert b"rate_limit_remaining" not in b"".join(exposition(metrics.store, openmetrics=False))


def test_the_users_labels_are_capped_singly_and_together():
    labels = {"a": LabelSettings(header="a"), "b": LabelSettings(header="b"), "v": LabelSettings(value="2")}
    metrics = Metrics(MetricsSettings(), labels)
    metrics.add_record(record(labels={"v": "2"}))
    for number in range(10_000):
        metrics.add_record(record(labels={"a": str(number % 17), "b": str(number % 101), "v": "2"}))
    found = [sample.labels for sample in samples(metrics) if sample.name == "tokentach_requests_total"]
    assert {each["a"] for each in found} == {"unknown", "other", *map(str, range(16))}
    assert ({each["v"] for each in found}, len(found)) == ({"2"}, 64 + 1)
    assert total(metrics, "requests_total") == 10_001


def test_reloads_and_memory_pressure():
    metrics = Metrics(MetricsSettings())
    assert total(metrics, "config_last_reload_successful") == 1
    metrics.note_reload(False)
    metrics.set_memory_pressure(2)
    assert total(metrics, "config_last_reload_successful") == 0
    assert (total(metrics, "config_reloads_total", result="failure"), total(metrics, "memory_pressure")) == (
        1,
        2,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_process_metrics_are_those_of_prometheus_client():
    ours = {
        each.name: each.value
        for each in samples(Metrics(MetricsSettings()))
        if each.name.startswith("process_")
    }
    families = ProcessCollector(registry=None).collect()
    theirs = {each.name: each.value for family in families for each in family.samples}
    assert ours == pytest.approx(theirs, rel=0.05, abs=1)
    assert ours["process_start_time_seconds"] == theirs["process_start_time_seconds"]


def test_the_line_for_a_terminal_marks_estimates():
    line = readable_line(
        record(ttft_s=0.25, output_tps=40, speed_estimated=True, input_tokens=9, duration_s=2)
    )
    assert line == "03:04:05Z  r  m  200  TTFT 0.250 s  ~40.0 tokens/s  9 in  total 2.00 s"


def test_accepted_requests_are_counted_by_whether_their_cost_is_known():
    metrics = Metrics(MetricsSettings())
    for each in (record(cost=0.0), record(), record(), record(status=429, outcome="http_error"), waiting()):
        metrics.add_record(each)
    assert [total(metrics, "cost_requests_total", priced=flag) for flag in ("true", "false")] == [1, 2]
