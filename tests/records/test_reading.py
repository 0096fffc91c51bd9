"""Logs as people really have them."""

import codecs
import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.support.simulated_logs import hour_of
from tokentach.errors import UserError
from tokentach.records.reading import read_logs
from tokentach.records.selection import Selection

RECORDS = hour_of(0, 40, request_model="modèle") + hour_of(
    1, 90, request_model="modèle", ttft_s=lambda i: 1 + i / 7
)
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
TEXT = "\n".join(LINES) + "\n"
PLAIN = TEXT.encode()
WINDOWS = TEXT.replace("\n", "\r\n")


def each_line(change):
    return "".join(f"{change(line)}\n" for line in LINES).encode()


FORMS = {
    "CRLF": WINDOWS.encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "BOM": codecs.BOM_UTF8 + PLAIN,
    "files with a BOM joined": each_line(lambda line: f"\ufeff{line}"),
    "UTF-16 from PowerShell": WINDOWS.encode("utf-16"),
    "UTF-16, big-endian": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "UTF-16 without a BOM": TEXT.encode("utf-16-le"),
    "UTF-32": TEXT.encode("utf-32"),
    "gzip": gzip.compress(PLAIN),
    "gzip files joined": gzip.compress(PLAIN[:999]) + gzip.compress(PLAIN[999:]),
    "gzip of UTF-16": gzip.compress(WINDOWS.encode("utf-16")),
    "no final newline": PLAIN.rstrip(),
    "an array, from jq -s": json.dumps(RECORDS, indent=2).encode(),
    "an array on one line": json.dumps(RECORDS).encode(),
    "indented, from jq .": "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    "blank lines": each_line(lambda line: f"  {line} \n"),
    "commas between records": each_line(lambda line: f"{line},"),
    "timestamps": each_line(lambda line: f"2026-03-02T00:00:00.123456789Z {line}"),
    "Compose, in colour": each_line(lambda line: f"\x1b[36mtokentach-1  |\x1b[0m {line}\x1b[0m"),
    "a node's log": each_line(lambda line: f"2026-03-02T00:00:00.1Z stdout F {line}"),
    "Docker's log": each_line(lambda line: json.dumps({"log": f"{line}\n", "stream": "stdout"})),
    "unknown fields": each_line(lambda line: line[:-1] + ', "new": {"a": [1]}, "message": "hello"}'),
    "nulls": each_line(lambda line: line[:-1] + ', "conditions": null, "stream": null, "cost": NaN}'),
    "numbers as strings": PLAIN.replace(b'"output_tps": 50', b'"output_tps": "50"'),
    "times with an offset": PLAIN.replace(b"T01:", b"T03:")
    .replace(b"T00:", b"T02:")
    .replace(b'Z"', b'+02:00"'),
    "times with no zone": PLAIN.replace(b'Z"', b'"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_plain_one(report, form):
    plain = report(PLAIN)
    assert (plain["input"]["records"], plain["groups"][0]["model"]) == (130, "modèle")
    assert report(FORMS[form]) == plain


def test_kubectls_prefix_names_the_pod_when_the_record_does_not(group):
    log = each_line(lambda line: f"[pod/api-7d9f/tokentach] 2026-03-02T00:00:00.123456789Z {line}")
    assert [(pod["name"], pod["requests"]) for pod in group(log)["context"]["pods"]] == [("api-7d9f", 130)]


def test_several_files_in_any_order_that_overlap(run, report, tmp_path):
    (tmp_path / "late.gz").write_bytes(gzip.compress("\n".join(LINES[50:]).encode()))
    (tmp_path / "early").write_text("\n".join(LINES[:70]), "utf-16")
    (tmp_path / "empty").touch()
    result = json.loads(
        run(*(tmp_path / name for name in ("late.gz", "empty", "early")), "--format=json").stdout
    )
    assert result["groups"] == report(PLAIN)["groups"]
    assert (result["input"]["records"], result["input"]["duplicates"]) == (130, 20)


def test_within_one_stream_only_repeated_ids_show_an_overlap(report):
    assert report(RECORDS * 2)["input"]["records"] == 260
    assert report(hour_of(0, 40, response_id=str) * 2)["input"]["records"] == 40


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"INFO Traffic http://127.0.0.1:8642", "is not JSON"),
        (b"WARNING routes {a, b} are slow", "is not one whole JSON object"),
        (PLAIN[:60], "is cut short"),
        (b'{"level": "info", "time": "2026-03-02T00:00:00Z"}', 'it has no "v"'),
        (b'{"v": 4, "ts": 1772409600, "msg": "from klog"}', "not a request record"),
        (b'{"v": 1, "time": "2026-03-02T00:00:00Z", "level": 30, "msg": "hi"}', "not a request record"),
        (b'{"v": 1, "route": "r"}', "`time`"),
        (b'{"v": 1, "route": "r", "time": "yesterday"}', "`time`"),
        (b'{"v": 1, "route": "r", "time": "0001-01-01T00:00:00Z"}', "impossible date"),
        (b'{"v": 1, "route": "r", "time": "2026-03-02T00:00:00Z", "ttft_s": -1}', "`ttft_s`"),
        (b'{"v": 1, "route": "r", "time": "2026-03-02T00:00:00Z", "ttft_s": "inf"}', "`ttft_s`"),
        pytest.param(b'{"v": 1, "x": ' + b"[" * 50_000, "is cut short", id="deep"),
        pytest.param(b"\xff\x00" * 1_500_000, "is not JSON", id="long and binary"),
    ],
)
def test_skipped_lines_are_counted_and_the_first_explained(report, line, reason):
    found = report(PLAIN + line + b"\nand one more\n")["input"]
    assert (found["records"], found["skipped_lines"], found["first_skipped"]["line"]) == (130, 2, 131)
    assert reason in found["first_skipped"]["reason"]


def test_a_gzip_file_cut_short_gives_what_it_holds(report):
    packed = gzip.compress(PLAIN)
    found = report(packed[: len(packed) * 3 // 4])["input"]
    assert 60 < found["records"] < 130
    assert "cut short" in found["warnings"][0]


def test_bytes_that_are_not_utf8_cost_a_character_and_not_the_record(group):
    assert group(TEXT.encode("cp1252"))["model"] == "mod\ufffdle"


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (b"", "No request records in standard input. There was nothing to read."),
        (b"hello\nworld\n", "Line 1 of standard input is not JSON (2 skipped in all)"),
        (json.dumps([{"a": 1}], indent=1).encode(), "one JSON object a line"),
        (PLAIN + b'{"v": 2, "started": 5}\n', "Line 131 of standard input has log format version 2"),
        (PLAIN.replace(b'"v": 1', b'"v": 2'), "Upgrade tokentach"),
        (b"PK\x03\x04rest", "unzip -p FILE | tokentach report -"),
        (b"\x1f\x8bnot really gzip", "damaged gzip"),
        (json.dumps(hour_of(0, 1, operation="embeddings")[0]).encode(), "no chat or completion request"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_log_that_cannot_be_used_is_a_clear_error(run, log, message):
    result = run("-", stdin=log)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_workers_read_a_large_file_as_one_process_does(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    path, progress = tmp_path / "log", []
    path.write_bytes(codecs.BOM_UTF8 + PLAIN + b"junk\n" + PLAIN.replace(b'"r"', b'"s"') + PLAIN[:50])
    alone, shared = (
        read_logs([str(path)], Selection()),
        read_logs([str(path)], Selection(), progress.append, span_bytes=1_000),
    )
    assert shared.input == alone.input
    assert (shared.input.records, shared.input.skipped_lines, shared.input.first_skipped.line) == (
        260,
        2,
        131,
    )
    assert len(progress) > 20
    assert sum(progress) == path.stat().st_size
    np.testing.assert_equal(shared.requests.columns, alone.requests.columns)
    assert [shared.requests.kinds[each] for each in shared.requests.kind] == [
        alone.requests.kinds[each] for each in alone.requests.kind
    ]


@pytest.mark.parametrize(("name", "message"), [("absent", "No such file"), (".", "is a folder")])
def test_a_path_that_is_no_file(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        read_logs([str(tmp_path / name)], Selection())


def test_an_unknown_outcome_is_named(group):
    misspelt = group(RECORDS + hour_of(1, 3, request_model="modèle", outcome="OK"))
    assert any("outcome (OK) in 3 records" in each for each in misspelt["warnings"])
    assert not any("outcome" in each for each in group(RECORDS)["warnings"])


def test_a_version_1_log_opens_whole(run):
    """Every later release must pass this. Add a file for a new version, and never change this one."""
    path = Path(__file__).parent / "logs" / "version-1.jsonl"
    result = json.loads(run(path, "--format", "json", "--min-requests", 5).stdout)
    found = result["input"]
    assert (found["records"], found["skipped_lines"], found["not_generation"]) == (28, 0, 3)
    groups = {(group["route"], group["model"]): group for group in result["groups"]}
    assert {name: group["context"]["requests"] for name, group in groups.items()} == {
        ("vllm", "sim-large"): 24,
        ("anthropic", "sim-thinking"): 1,
    }
    busy, quiet = (groups["vllm", "sim-large"][side] for side in ("busy", "quiet"))
    assert (busy["start"], busy["requests"], busy["retries"]) == ("2026-03-02T01:00:00Z", 18, 1)
    assert (busy["ttft_p50_s"], busy["output_tps_p50"], busy["error_share"]) == (1.2, 25, 7 / 18)
    assert (quiet["ttft_p50_s"], quiet["output_tps_p50"], quiet["cost"]) == (0.3, 50, pytest.approx(0.0012))
