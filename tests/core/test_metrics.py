"""From records to series, costs and objectives."""

import re
from pathlib import Path

import pytest
from prometheus_client import parser as text_parser
from prometheus_client.openmetrics import parser as openmetrics_parser

from tokentach.config.schema import MetricsSettings, Objectives, Price
from tokentach.export.metrics import Metrics
from tokentach.export.request_log import readable_line
from tokentach.measure.gaps import Gaps
from tokentach.measure.judgement import cost, objective_met
from tokentach.record import Record, prompt_size

DOCS = Path(__file__).parents[2] / "docs" / "metrics.md"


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


def samples(metrics):
    return [sample for family in metrics.catalogue.registry.collect() for sample in family.samples]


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


@pytest.mark.parametrize("parser", [text_parser, openmetrics_parser])
def test_a_scrape_says_what_prometheus_client_would(parser):
    def essence(families):
        found = (sample for family in families if "tokentach" in family.name for sample in family.samples)
        return [(sample.name, sample.labels, sample.value) for sample in found]

    metrics = Metrics(MetricsSettings())
    for ttft in (0, 0.1, 0.11, 5000):
        metrics.add_record(record(provider='a "b" \\c', ttft_s=ttft, output_tps=40, trace_id="ab" * 16))
    scrape = b"".join(metrics.catalogue.exposition(openmetrics=parser is openmetrics_parser)).decode()
    assert essence(parser.text_string_to_metric_families(scrape)) == essence(
        metrics.catalogue.registry.collect()
    )
    assert ("trace_id" in scrape) == (parser is openmetrics_parser)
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


def test_the_docs_name_every_metric_and_field():
    documented = set(re.findall(r"`(\w+)`", DOCS.read_text()))
    families = [
        family
        for family in Metrics(MetricsSettings()).catalogue.registry.collect()
        if "tokentach" in family.name
    ]
    names = {
        family.name.removeprefix("tokentach_") + "_total" * (family.type == "counter") for family in families
    }
    assert names | set(Record.__struct_fields__) <= documented


def test_cost():
    used = record(input_tokens=1000, cached_input_tokens=600, cache_write_input_tokens=100, output_tokens=50)
    assert cost(used, Price(input=2, output=10)) == 0.0025
    assert cost(used, Price(input=2, output=10, cache_read=0, cache_write=3)) == 0.0014
    assert cost(record(operation="embeddings", input_tokens=1000), Price(input=2)) == 0.002
    assert cost(used, None) is None
    assert cost(record(input_tokens=1000), Price(input=2, output=10)) is None


@pytest.mark.parametrize(
    ("fields", "met"),
    [
        ({"ttft_s": 1, "output_tps": 20}, True),
        ({"ttft_s": 0.5}, True),
        ({"ttft_s": 1.1, "output_tps": 90}, False),
        ({"ttft_s": 0.5, "output_tps": 19}, False),
        ({"ttft_s": 0.5, "outcome": "truncated"}, False),
        ({"stream": False}, None),
        ({"outcome": "client_closed", "stream": False, "request_stream": True, "duration_s": 5}, False),
        ({"outcome": "client_closed", "duration_s": 0.2}, None),
        ({"outcome": "client_closed", "ttft_s": 0.2, "chunks": 9, "duration_s": 5}, None),
        ({"outcome": "client_closed", "stream": False, "request_stream": False, "duration_s": 5}, None),
        ({"outcome": "http_error", "stream": False, "request_stream": True, "status": 429}, False),
        ({"outcome": "http_error", "stream": False, "request_stream": True, "status": 401}, None),
    ],
)
def test_the_objective(fields, met):
    assert objective_met(record(**fields), Objectives(1, 20)) is met


def test_the_line_for_a_terminal_marks_estimates():
    line = readable_line(
        record(ttft_s=0.25, output_tps=40, speed_estimated=True, input_tokens=9, duration_s=2)
    )
    assert line == "03:04:05Z  r  m  200  TTFT 0.250 s  ~40.0 tokens/s  9 in  total 2.00 s"
