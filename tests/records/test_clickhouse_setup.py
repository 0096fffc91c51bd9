"""What can be checked of --clickhouse without the engine. tests/stack/test_clickhouse.py has the rest."""

import sys

import pytest

from deploy.clickhouse.generate import files
from tests.support.clickhouse import DEPLOY
from tokentach.records.clickhouse.address import Address, parse_address


def test_the_sql_files_are_current():
    found = {name: (DEPLOY / name).read_text() for name in files()}
    assert found == files(), "Run: python -m deploy.clickhouse.generate"


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("http://db", Address("http", "db", 8123, "default", None, None)),
        (" HTTPS://me%40x@DB/otel/ ", Address("https", "db", 8443, "me@x", "otel", None)),
        ("http://[::1]:80/otel/logs", Address("http", "::1", 80, "default", "otel", "logs")),
        ("http://db/otel.logs", Address("http", "db", 8123, "default", "otel", "logs")),
        ("http://db?database=otel&table=logs&user=me", Address("http", "db", 8123, "me", "otel", "logs")),
    ],
)
def test_urls(url, address, monkeypatch):
    monkeypatch.delenv("CLICKHOUSE_USER", raising=False)
    assert parse_address(url) == address


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://me:hunter2@127.0.0.1", "CLICKHOUSE_PASSWORD"),
        ("http://127.0.0.1?password=hunter2", "CLICKHOUSE_PASSWORD"),
        ("http://me:hunter2/x@127.0.0.1", "needs a URL"),
        ("http://me:12/hunter2@127.0.0.1", "has more in it"),
        ("me:hunter2@127.0.0.1", "HTTP interface"),
        ("tcp://127.0.0.1:9000", "HTTP interface"),
        ("", "HTTP interface"),
    ],
)
def test_a_bad_url_is_explained_and_not_repeated(run, url, message):
    result = run("--clickhouse", url)
    assert (result.exit_code, message in result.stderr, "hunter2" in result.output) == (1, True, False)


@pytest.mark.parametrize("arguments", [(), ("-", "--clickhouse", "http://127.0.0.1")])
def test_it_is_files_or_clickhouse(run, arguments):
    result = run(*arguments)
    assert (result.exit_code, "either LOG files" in result.stderr) == (2, True)


def test_without_the_extra_it_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokentach.records.clickhouse.reading", None)
    assert "pip install clickhouse-connect" in run("--clickhouse", "http://127.0.0.1").stderr
