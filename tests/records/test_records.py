"""Records come back from the table as they were written."""

import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.full_record import as_line, full_record
from tests.support.simulated_logs import hour_of
from tokentach.records.reading import read_logs
from tokentach.records.selection import Selection
from tokentach.records.table import Traits


@pytest.fixture
def read(tmp_path):
    def read(lines, **options):
        (tmp_path / "log").write_text("\n".join(lines), "utf-8")
        return read_logs([str(tmp_path / "log")], Selection(), **options)

    return read


def test_every_field_comes_back_in_order_of_start(read):
    records = [full_record(number) for number in range(5)]
    log = read(map(as_line, [*reversed(records), records[2]]), conversations=True)
    assert list(log.records()) == [replace(each, rate_limit_remaining=None) for each in records]


def test_ids_follow_their_rows(read):
    requests = read(json.dumps(each) for each in hour_of(0, 99, request_id=str, ttft_s=float)).requests
    later = requests.rows(requests["ttft_s"] >= 50)
    assert [each.request_id for each in later.identifiers(np.array([48, 0]))] == ["98", "50"]


def test_an_identifier_of_the_wrong_type_costs_only_itself(read):
    [line] = hour_of(0, 1, request_id=7, trace_id="t", fingerprint={"turns": "many"})
    [record] = read([json.dumps(line)], conversations=True).records()
    assert (record.request_id, record.trace_id, record.fingerprint) == (None, "t", None)


def test_a_log_of_release_0_2_0_opens_whole():
    """Every later release must pass this. The file was written by that release: never change it."""
    path = Path(__file__).parent / "logs" / "release-0.2.0.jsonl"
    written = sorted(map(json.loads, path.read_text().splitlines()), key=lambda each: each["time"])
    read = list(read_logs([str(path)], Selection(), conversations=True).records())
    assert len(read) == len(written) == 4
    for record, fields in zip(read, written, strict=True):
        del fields["rate_limit_remaining"]
        assert {name: getattr(record, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("fields", "at_fault"),
    [
        ({"outcome": "http_error", "status": 429}, True),
        ({"outcome": "http_error", "status": 401}, False),
        ({"status": 503}, True),
        ({"outcome": "client_closed"}, False),
        ({"outcome": "client_closed", "stalled": True}, True),
        ({"outcome": "shutdown"}, False),
        ({"outcome": "unknown"}, False),
        ({"outcome": "from a later release"}, True),
    ],
)
def test_whose_fault_a_failure_is(fields, at_fault):
    assert Traits(**fields).failed_upstream == at_fault
