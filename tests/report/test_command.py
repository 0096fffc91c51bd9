"""The command's flags and its three outputs."""

import base64
import json
import os
import pty
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tests.support.process import clean_environment
from tests.support.simulated_logs import World, as_records, hour_of, simulate, write_log
from tokentach.report import words

ODD = "<script>x</script>[bold red]$\\frac{$\x1b[2J\x9b\u202e{{7*7}}:smile:"
ODD_AS_TEXT = "<script>x</script>[bold red]$\\frac{$\\x1b[2J\\x9b\\u202e{{7*7}}:smile:"
ODD_FIELDS = ("route", "request_model", "response_model", "instance", "region", "service_tier", "provider")


def as_log(records):
    return "\n".join(map(json.dumps, records))


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    columns = simulate("capacity", 0, World(hours=12, busy=120))
    return write_log(
        tmp_path_factory.mktemp("report") / "requests.jsonl", as_records(columns, region="eastus")
    )


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_text_shows_the_figures_of_the_json_with_their_conditions(run, log):
    [group] = json.loads(run(log, "--format", "json").stdout)["groups"]
    text = run(log).stdout
    busy, quiet = (words.seconds(group[side]["ttft_p95_s"]) for side in ("busy", "quiet"))
    assert re.search(
        rf"TTFT, p95 +{busy} +{quiet} +{words.times(group['ratios']['ttft_p95_s']['value'])}", text
    )
    for wanted in ("Verdict: capacity", "eastus", "simulated=true", "chat-api-2", "sim-large-2026-01-15"):
        assert wanted in text
    assert "association, not proof" in " ".join(text.split())
    assert "\x1b" not in text


def test_html_is_one_file_with_its_plots(run, log, tmp_path):
    assert run(log, "--output", tmp_path / "report.html").stdout == ""
    html = (tmp_path / "report.html").read_text("ascii")
    page = Page(html)
    assert [image["alt"].removeprefix("Plot: ") for image in page.all("img")] == [
        "TTFT and load over time",
        "Objective against load",
        "TPS against load",
        "Total throughput against load",
        "TTFT against prompt size",
        "TTFT by hour of day",
    ]
    for image in page.all("img"):
        svg = base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert len(ElementTree.fromstring(svg).findall(".//{*}path")) > 5
    assert not re.search(r"https?:|url\(|@import|<script|<link", html)
    assert "Requests of the same size are slower" in page.text


def test_unstreamed_traffic_is_plotted_by_what_it_has(run, tmp_path):
    path = write_log(tmp_path / "log", as_records(simulate("steady", 0, World(hours=3, streamed=False))))
    page = Page(run(path, "--format", "html", "--window", "20m", "--min-requests", 5).stdout)
    assert {"Plot: Duration against prompt size", "Plot: End-to-end TPS against load"} <= {
        image["alt"] for image in page.all("img")
    }


def test_text_from_the_log_stays_text(run):
    log = as_log(hour_of(0, 3, conditions={ODD: ODD}, **dict.fromkeys(ODD_FIELDS, ODD)) + hour_of(0, 2))
    text, html, as_json = (run("-", "--format", form, stdin=log).stdout for form in ("text", "html", "json"))
    assert text.count(ODD_AS_TEXT) >= len(ODD_FIELDS)
    assert Page(html).text.count(ODD_AS_TEXT) >= len(ODD_FIELDS)
    assert not Page(html).all("script")
    assert json.loads(as_json)["groups"][0]["model"] == ODD
    error = run("-", "--model", "absent", stdin=log).stderr
    assert ODD_AS_TEXT in error
    assert not re.search("[\x1b\x9b\u202e]", text + html + as_json + error)


@pytest.mark.parametrize("form", ["text", "json", "html"])
@pytest.mark.parametrize(
    "records",
    [
        pytest.param([{"v": 1, "time": "2026-03-02T00:00:00Z", "outcome": "ok"}], id="one bare record"),
        pytest.param(hour_of(0, 40, outcome="timeout", ttft_s=None, output_tps=None) * 2, id="all failed"),
        pytest.param(
            [
                *hour_of(0, 40, ttft_s=0, output_tps=0, input_tokens=0),
                *hour_of(-400_000, 50, ttft_s=0, cost=0),
            ],
            id="zeros, decades apart",
        ),
    ],
)
# Importing matplotlib 3.9 sets off deprecation warnings in pyparsing, which are UserWarnings too.
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning", "default::DeprecationWarning")
def test_next_to_nothing_still_makes_a_report(run, records, form):
    result = run("-", "--format", form, stdin=as_log(records))
    assert result.exit_code == 0
    assert not re.search(r"\b(nan|inf|None)\b", re.sub(r'"data:[^"]*"', "", result.stdout))


def test_times_are_shown_in_the_time_zone(run):
    text = run("-", "--timezone", "America/New_York", stdin=as_log(hour_of(14, 90) + hour_of(15, 40))).stdout
    assert re.search(r"Times in America/New_York +09:00 +10:00", text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--window", "5"], "like 30s, 5m or 1h"),
        (["--window", "0s"], "from 1s"),
        (["--timezone", "Berlin"], "like Europe/Berlin"),
        (["--timezone", "../x"], "not a known time zone"),
        (["--since", "03/02/2026"], "like 2026-03-02"),
        (["--since", "2026-03-03", "--until", "2026-03-02"], "is not before"),
        (["--until", "2020-01-01"], "The log covers 2026-03-02 00:0"),
        (["--until", "36500d"], "No requests lie between"),
        (["--route", "demi"], "demo / sim-large"),
        (["--min-gap", "nan"], "needs a percentage"),
        (["--output", "absent/folder/report.txt"], "Cannot write"),
    ],
)
def test_a_mistaken_flag_says_how_to_put_it_right(run, log, arguments, message):
    result = run(log, *arguments)
    assert result.exit_code == 1
    assert message in result.stderr


def test_the_output_never_replaces_a_log(run, log):
    assert "would be overwritten" in run(log, "--output", log).stderr


def python(script, *arguments, **options):
    script += "\nfrom tokentach.cli import main; main()"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=clean_environment(TERM="xterm"), text=True, timeout=100, **options)


def test_without_its_libraries_help_works_and_report_says_what_is_missing(log):
    lean = "import sys; sys.modules.update(dict.fromkeys(['numpy', 'matplotlib', 'jinja2', 'rich']))"
    assert re.search(r"report +Compare", python(lean, "--help", capture_output=True).stdout)
    result = python(lean, "report", log, capture_output=True)
    assert result.returncode == 1
    assert "pip install numpy matplotlib jinja2 rich" in result.stderr
    assert "Traceback" not in result.stderr


def test_progress_goes_to_the_terminal_and_not_into_the_report(log):
    ours, theirs = pty.openpty()
    at_once = "import tokentach.records.progress as bar; bar._SECONDS_BEFORE_PROGRESS = 0"
    result = python(at_once, "report", log, "--format", "json", stdout=subprocess.PIPE, stderr=theirs)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert b"Reading" in terminal.read(65_536)
    assert json.loads(result.stdout)["v"] == 1


@pytest.mark.parametrize(
    ("shown", "wanted"),
    [
        (words.seconds(0.9996), "1.00 s"),
        (words.seconds(0.0424), "42 ms"),
        (words.number(99.96), "100"),
        (words.number(9.996), "10.0"),
        (words.number(0.00049), "0.000490"),
        (words.share(0.0004), "<0.1%"),
        (words.share(0.9996), ">99.9%"),
        (words.share(0.996), "99.6%"),
    ],
)
def test_rounding_never_misleads(shown, wanted):
    assert shown == wanted


def test_a_mistyped_name_beside_a_right_one_is_pointed_out(run):
    log = as_log(hour_of(0, 40, request_model="m"))
    report = json.loads(run("-", "--model", "m", "--model", "n", "--format", "json", stdin=log).stdout)
    assert [group["model"] for group in report["groups"]] == ["m"]
    assert report["input"]["warnings"] == ["No requests match --model n."]
