"""A log that is cut short must not pass for a whole one."""

import gzip
import json
import time

import pytest
from click.testing import CliRunner

from tests.support.simulated_logs import hour_of
from tokentach.cli import main
from tokentach.record import format_time

RECORDS = hour_of(0, 40) + hour_of(1, 60)
LINES = [json.dumps(record) for record in RECORDS]


def insights(lines, matched=None, **more):
    results = [[{"field": "@message", "value": line}] for line in lines]
    statistics = {} if matched is None else {"statistics": {"recordsMatched": float(matched)}}
    return json.dumps({"results": results, "status": "Complete"} | statistics | more, indent=1).encode()


def events(lines, **more):
    return json.dumps({"events": [{"message": line} for line in lines]} | more).encode()


def loki(lines):
    streams = [{"values": [["1", line] for line in lines]}]
    return json.dumps({"status": "success", "data": {"result": streams}}).encode()


def ten_thousand():
    return [json.dumps(record) for record in hour_of(0, 10_000)]


CUT = {
    "only 100 of the 30,000": lambda: insights(LINES, 30_000),
    "token for a next page": lambda: insights(LINES, nextToken="abc"),
    "next page": lambda: events(LINES, NextToken="abc"),
    "which is missing": lambda: events([line + " " * 10_000 for line in LINES], nextForwardToken="f/1"),
    "status Running": lambda: insights(LINES, 100, status="Running"),
    "exactly 10,000": lambda: insights(ten_thousand()),
    "where Logs Insights stops": lambda: json.dumps([{"@message": each} for each in ten_thousand()]).encode(),
    "where Loki stops": lambda: loki(LINES),
    "JSON that is cut short": lambda: json.dumps([{"textPayload": line} for line in LINES]).encode()[:-50],
    "gzip file that was cut short": lambda: gzip.compress("\n".join(LINES).encode())[:-40],
}
WHOLE = {
    "all that matched": lambda: insights(LINES, 100),
    "ten thousand that were all that matched": lambda: insights(ten_thousand(), 10_000),
    "pages": lambda: insights(LINES[:60], 100, nextToken="abc") + b"\n" + insights(LINES[60:], 100),
    "pages of events": lambda: events(LINES[:60], nextToken="abc") + b"\n" + events(LINES[60:]),
    "a token that is always there": lambda: events(LINES, nextForwardToken="f/1"),
    "Loki": lambda: loki(LINES[1:]),
    "a file that is still being written": lambda: "\n".join(LINES).encode()[:-20],
}


@pytest.mark.parametrize("sign", CUT)
def test_an_export_that_is_cut_short_is_named_beside_the_verdict(report, sign):
    result = report(CUT[sign]())
    [caveat] = result["input"]["caveats"]
    assert sign in caveat
    assert result["groups"][0]["warnings"][0] == caveat


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_export_is_not_doubted(report, name):
    assert report(WHOLE[name]())["input"]["warnings"] == []


def test_pages_may_be_in_several_files_in_any_order(run, tmp_path):
    (tmp_path / "1").write_bytes(insights(LINES[:60], 100, nextToken="abc"))
    (tmp_path / "2").write_bytes(insights(LINES[60:], 100))
    assert "incomplete" not in run(tmp_path / "2", tmp_path / "1").stdout
    assert "incomplete" in run(tmp_path / "2").stdout


@pytest.mark.parametrize("command", [["report"], ["compare", "--at", "2026-03-02T01:00"]])
@pytest.mark.parametrize("form", ["text", "json", "html"])
def test_every_format_says_so(command, form):
    result = CliRunner().invoke(main, [*command, "-", "--format", form], input=insights(LINES, 30_000))
    assert "The log is incomplete" in result.stdout.partition("<footer>")[0]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--since", "2026-02-24"], "under 2%"),
        (["--since", "2026-03-02", "--until", "2026-03-03"], "under 9%"),
        (["--since", "2026-03-02"], None),
        (["--since", "2026-03-01T23:50", "--until", "2026-03-02T02:05"], None),
        (["--since", "2026-03-02T01:00"], None),
        (["--until", "2026-04-01"], None),
    ],
)
def test_a_log_that_covers_much_less_than_was_asked_for(report, flags, said):
    caveats = report(RECORDS, *flags)["input"]["caveats"]
    assert [said in each and "2026-03-02 00:00 to 01:59" in each for each in caveats] == [True] * bool(said)


@pytest.mark.parametrize(
    ("hours_ago", "short"), [(range(24), False), (range(3), True), (range(20, 24), True)]
)
def test_so_long_ago_asks_for_everything_up_to_now(report, hours_ago, short):
    times = [time.time() - 3_600 * hour - 60 * minute for hour in hours_ago for minute in range(1, 59, 3)]
    log = hour_of(0, len(times), time=lambda index: format_time(times[index]))
    assert bool(report(log, "--since", "24h")["input"]["caveats"]) == short
