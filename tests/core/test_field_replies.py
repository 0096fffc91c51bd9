"""Scripted replies shaped after public bug reports, and recordings of the newer APIs."""

import json

import yaml
from msgspec.structs import asdict
from pytest import approx

from tests.support.corpus import each_field_case
from tests.support.streams import measure, split_bytewise
from tokentach.config.schema import Objectives


def replay(case, reads):
    path = case["path"].partition("?")[0]
    options = {"status": case["status"], "headers": case["headers"], "request": case["request"]}
    options["objectives"] = Objectives(ttft_seconds=1)
    options["prices"] = yaml.safe_load(case.get("config", "{}")).get("prices")
    record = measure(reads, path, **options)
    assert measure(split_bytewise(reads), path, **options) == record
    return record


@each_field_case("replies", "more-replies", "must-keep-passing")
def test_a_scripted_reply_gives_its_expected_values(file):
    case = json.loads(file.read_text())
    encoding = "latin-1" if "amazon" in case["headers"].get("content-type", "") else "utf-8"
    now, reads = 0.001, []
    for step in case["steps"]:
        if isinstance(step, str):
            reads.append((now, step.encode(encoding)))
        else:
            now += step
    record = replay(case, reads)
    assert {name: asdict(record)[name] for name in case["expect"]} == approx(case["expect"], abs=0.002)
    assert record.cost == approx(case["expect"].get("cost", record.cost))


@each_field_case("recordings")
def test_a_recording_gives_the_providers_total(file):
    case = json.loads(file.read_text())
    record = replay(case, [(1, case["body"].encode())])
    total = json.JSONDecoder().raw_decode(case["body"].rpartition('"total_tokens":')[2].lstrip())[0]
    assert (record.outcome, record.input_tokens + record.output_tokens) == ("ok", total)
    assert not (record.input_estimated or record.output_estimated)
