"""--clickhouse against the real engine, on the Collector's table and on the typed one."""

import json
import socket
import threading
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support.clickhouse import DEPLOY, PASSWORD, running_clickhouse, statements_of
from tests.support.fleet import CALLS, assert_agree, fleet_records
from tests.support.full_record import as_line, full_record
from tests.support.process import running_proxy, wait_for
from tests.support.simulated_logs import START, hour_of
from tests.support.streams import as_json, chat, chat_end, chat_request
from tests.tasks.test_command import day_of_tasks
from tokentach.cli import main
from tokentach.record import format_time
from tokentach.records.clickhouse.address import parse_address
from tokentach.records.clickhouse.reading import read_table
from tokentach.records.selection import Selection

RECORDS = fleet_records()
OTHER_SERVICES = [
    "GET /healthz 200",
    '{"v": 4, "ts": 1772409600, "msg": "from klog"}',
    '{"v": 0, "time": "2026-03-02T00:10:00Z", "msg": "from Bunyan"}',
    '{"v": 1, "time": "never", "route": [], "ttft_s": "x"',
    '{"v": 1, "time": 1772410200000, "level": 30, "route": "/users", "msg": "from pino"}',
    '{"v": 1, "time": "2026-03-02T00:10:00Z", "route": "/cart", "duration_s": 0.2}',
    '{"v": 3, "time": "2026-03-02T00:10:00Z", "outcome": "paid"}',
]
LIMIT = ("--max-records", "4000", "--window", "1h")
both_tables = pytest.mark.parametrize("table", ["otel_logs", "tokentach_requests"])


def as_logs(records):
    return [
        (datetime.fromisoformat(each["time"]).timestamp() + each.get("duration_s", 0), json.dumps(each))
        for each in records
    ]


def fill(server, database, logs):
    """Half of the logs are there before the typed table, and half come through its view."""
    server.create_otel_logs(database)
    server.insert_logs(database, logs[::2])
    server.create_typed_table(database)
    server.insert_logs(database, logs[1::2])
    return f"{server.url}/{database}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_clickhouse(tmp_path_factory.mktemp("clickhouse")) as server:
        fill(server, "otel", as_logs(RECORDS) + [(START + 600, body) for body in OTHER_SERVICES])
        yield server


def run(*arguments, stdin=None, password=None):
    environment = {"CLICKHOUSE_PASSWORD": password, "CLICKHOUSE_USER": None, "NO_PROXY": "127.0.0.1"}
    return CliRunner().invoke(main, arguments, stdin, environment, catch_exceptions=False)


def from_clickhouse(url, *flags, command="report"):
    result = run(command, "--clickhouse", url, "--format=json", *flags)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def from_file(records, *flags, command="report"):
    return json.loads(
        run(command, "-", "--format=json", *flags, stdin="\n".join(map(json.dumps, records))).stdout
    )


def results(output):
    return {key: value for key, value in output.items() if key != "input"}


@both_tables
def test_below_the_limit_the_report_is_that_of_the_file(server, table):
    url = f"{server.url}/otel/{table}"
    ours, theirs = from_clickhouse(url), from_file(RECORDS)
    assert ours == theirs | {"input": theirs["input"] | {"sources": [url]}}
    for command, flags in (
        ("report", ("--since", "2026-03-02T01:00", "--until", "2026-03-02T04:00", "--by", "label:team")),
        ("compare", ("--at", "2026-03-02T03:00", "--model", "m")),
    ):
        ours, theirs = (
            from_clickhouse(url, *flags, command=command),
            from_file(RECORDS, *flags, command=command),
        )
        assert results(ours) == results(theirs)


@both_tables
def test_a_trace_is_whole_though_the_table_is_above_the_limit(server, table):
    ours = run("export", "--clickhouse", f"{server.url}/otel/{table}", "--max-records", "5000")
    assert len(RECORDS) > 5_000
    assert ours.exit_code == 0, ours.stderr
    assert ours.stdout == run("export", "-", stdin="\n".join(map(json.dumps, RECORDS))).stdout


@both_tables
@pytest.mark.parametrize("flags", [(), ("--by", "team", "--workload", "chat", "--timezone", "+05:30")])
def test_above_it_counts_and_load_are_exact(server, table, flags):
    sampled = from_clickhouse(f"{server.url}/otel/{table}", *LIMIT, *flags)
    assert_agree(sampled, from_file(RECORDS, "--window", "1h", *flags))
    assert 1_800 < sampled["input"]["sample"]["kept"] < 2_200
    assert sampled == from_clickhouse(f"{server.url}/otel/{table}", *LIMIT, *flags)


@both_tables
def test_conversations_are_kept_whole(server, table):
    log = read_table(
        parse_address(f"{server.url}/otel/{table}"), Selection(max_records=4_000), conversations=True
    )
    calls = Counter(record.request_id.partition("-")[0] for record in log.records())
    assert set(calls.values()) == {CALLS - 1, CALLS}  # some begin with an embedding
    assert 1_600 < calls.total() < 2_400


def test_tasks_are_those_of_the_file(server):
    records = msgspec.to_builtins(day_of_tasks())
    url, expected = fill(server, "agents", as_logs(records)), results(from_file(records, command="tasks"))
    for table in ("otel_logs", "tokentach_requests"):
        assert results(from_clickhouse(f"{url}/{table}", command="tasks")) == expected


def test_a_trace_holds_every_request_of_the_heaviest_hour_of_a_long_log(server):
    flags = ("--format=mooncake", "--max-records=5000")
    ours = run("export", "--clickhouse", f"{server.url}/otel", *flags)
    theirs = run("export", "-", flags[0], stdin="\n".join(map(json.dumps, RECORDS)))
    assert len(ours.stdout.splitlines()) > 3_000, ours.stderr
    assert ours.stdout == theirs.stdout


def test_the_queries_run_for_an_account_that_is_read_only(tmp_path):
    with running_clickhouse(tmp_path) as server:
        url = fill(server, "otel", as_logs(RECORDS[:1_200]))
        server.sql("SET readonly = 1")
        assert from_clickhouse(url, "--max-records=1000")["input"]["records"] == 1_200


def test_a_batch_that_the_collector_sent_twice_counts_once(server):
    twice = RECORDS + RECORDS[5_000:5_512]
    url = fill(server, "twice", as_logs(twice))
    assert_agree(from_clickhouse(url, *LIMIT), from_file(twice, "--window", "1h"))
    assert from_clickhouse(url)["input"]["duplicates"] == 512


def test_repeats_do_not_take_a_table_above_the_limit(server):
    """As when records arrive both as OTLP logs and from the pods' standard output."""
    twice = RECORDS[:1_000] * 2
    ours = from_clickhouse(fill(server, "both_ways", as_logs(twice)), "--max-records=1500")
    assert (ours["input"]["sample"], ours["input"]["duplicates"]) == (None, 1_000)
    assert results(ours) == results(from_file(twice))


def test_a_quiet_night_is_no_missing_log_but_the_start_of_the_table_is(server):
    url = fill(server, "nights", as_logs(hour_of(12, 60) + hour_of(36, 60) + hour_of(60, 60)))
    for table in ("otel_logs", "tokentach_requests"):
        day = from_clickhouse(f"{url}/{table}", "--since=2026-03-03", "--until=2026-03-04")
        assert day["input"]["caveats"] == []
        week = from_clickhouse(f"{url}/{table}", "--since=2026-02-25", "--until=2026-03-04")
        assert "under 22% of the period" in week["input"]["caveats"][0]


def test_the_table_of_an_older_collector_is_read_by_its_own_key(server):
    server.in_database(
        "older",
        "CREATE TABLE otel_logs (Timestamp DateTime64(9), ServiceName String, Body String, "
        "TimestampTime DateTime DEFAULT toDateTime(Timestamp)) ENGINE = MergeTree "
        "PARTITION BY toDate(TimestampTime) ORDER BY (ServiceName, TimestampTime, Timestamp)",
    )
    server.insert_logs("older", as_logs(RECORDS[:600]))
    server.sql("SET force_index_by_date = 1")  # refuses a query that would read every day
    try:
        assert results(from_clickhouse(f"{server.url}/older")) == results(from_file(RECORDS[:600]))
    finally:
        server.sql("SET force_index_by_date = 0")


def test_every_field_comes_back_from_either_table(server):
    records = [full_record(number) for number in range(4)]
    url = fill(server, "fields", [(START + 9, as_line(each)) for each in records])
    for table in ("otel_logs", "tokentach_requests"):
        log = read_table(parse_address(f"{url}/{table}"), Selection(), conversations=True)
        assert list(log.records()) == [replace(each, rate_limit_remaining=None) for each in records]


def test_a_request_belongs_to_the_period_of_its_start(server):
    url = fill(server, "long", as_logs(hour_of(0, 10, duration_s=7_200) + hour_of(1, 20, duration_s=1)))
    for flags, count in ((("--until", "2026-03-02T01:00"), 10), (("--since", "2026-03-02T01:00"), 20)):
        assert from_clickhouse(f"{url}/otel_logs", *flags)["input"]["records"] == count


def test_a_table_of_an_earlier_release_is_read_and_upgraded(server):
    url = fill(server, "earlier", as_logs(RECORDS[:1_500]))
    before = from_clickhouse(url)
    assert before["input"]["sources"] == [f"{url}/tokentach_requests"]
    dropped = ", ".join(
        f"DROP COLUMN {name}" for name in ("backend", "session_id", "conditions", "fingerprint")
    )
    server.in_database(
        "earlier", "DROP VIEW tokentach_requests_from_logs", f"ALTER TABLE tokentach_requests {dropped}"
    )
    assert from_clickhouse(url) == before
    assert from_clickhouse(url, "--max-records=1000", "--by=backend")["input"]["sample"]
    server.create_typed_table("earlier")
    server.create_typed_table("earlier")
    server.insert_logs("earlier", as_logs(hour_of(9, 2, backend="b", stream="stdout")))
    assert server.sql("SELECT count(), count(backend) FROM earlier.tokentach_requests") == "1502\t2\n"


def test_the_retention_drops_old_records(server):
    server.create_otel_logs("old")
    server.create_typed_table("old", retention=True)
    days = [hour_of(0, 1, time=format_time(time.time() - 86_400 * day))[0] for day in (1, 89, 92)]
    server.insert_logs("old", as_logs(days))
    server.sql("OPTIMIZE TABLE old.tokentach_requests FINAL")
    assert server.sql("SELECT count() FROM old.tokentach_requests") == "2\n"


def test_the_form_for_a_cluster_parses(server):
    """chDB is one server, so this is all that can be checked of it."""
    for statement in statements_of((DEPLOY / "cluster.sql").read_text()):
        assert server.sql(f"SELECT formatQuerySingleLine($sql${statement}$sql$)").startswith(
            statement.split()[0]
        )


def test_names_are_never_sql(server):
    odd = "a' OR 1=1 --\\ {x:String}`"
    url = fill(server, "odd", as_logs(hour_of(0, 1_200, workload=odd, labels={odd: odd}, request_model=odd)))
    [group] = from_clickhouse(url, "--workload", odd, "--by", odd, "--max-records=1000")["groups"]
    assert (group["model"], group["by"], group["context"]["requests"]) == (odd, {f"label:{odd}": odd}, 1_200)


def failure(url, *flags, password=None):
    result = run("report", "--clickhouse", url, *flags, password=password)
    assert (result.exit_code, result.stdout) == (1, "")
    assert not password or password not in result.stderr
    return result.stderr


def test_logging_in(server):
    url = f"http://reader@127.0.0.1:{server.port}/otel"
    result = run("report", "--clickhouse", url, password=f"{PASSWORD}\n")
    assert (result.exit_code, PASSWORD in result.output) == (0, False)
    assert "refused the login of the user reader" in failure(url, password="not this one")
    assert "CLICKHOUSE_PASSWORD, which is not set" in failure(url)


def test_a_wrong_table_or_period_is_explained(server):
    assert "no table absent in the database otel" in failure(f"{server.url}/otel/absent")
    assert f"It has {server.url}/" in failure(f"{server.url}/absent")
    assert "is neither the Collector's table" in failure(f"{server.url}/system/numbers")
    assert "between --since and --until" in failure(f"{server.url}/otel", "--since", "2026-04-01")
    assert "not valid UTF-8" in failure(f"{server.url}/otel", "--workload", "\udcff")
    assert "Upgrade tokentach" in failure(fill(server, "newer", as_logs(hour_of(0, 2, v=2))))


def test_a_server_that_is_not_there():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "Cannot reach ClickHouse" in failure(f"http://127.0.0.1:{unused.getsockname()[1]}")


@contextmanager
def serving(answer):
    """`answer` is given each request and its body, and returns the reply's body and its stated length."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, length = answer(self, self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}"
        listener.shutdown()


ERROR = b"Code: 241. DB::Exception: Memory limit exceeded. (MEMORY_LIMIT_EXCEEDED)\n"
FAULTS = {
    "broke": lambda reply: (reply[: len(reply) // 2], len(reply)),
    "Memory limit": lambda reply: (cut := reply[: len(reply) // 2] + ERROR, len(cut)),
    "less than the server counted": lambda reply: (cut := reply[: len(reply) // 128 * 64], len(cut)),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("query", "flags"), [(b"first_attempts", ()), (b"Raw", ()), (b"Raw", LIMIT), (b"RowBinary", LIMIT)]
)
def test_half_a_reply_never_gives_a_report(server, fault, query, flags):
    direct, paths = urllib.request.build_opener(urllib.request.ProxyHandler({})), []

    def answer(request, body):
        paths.append(request.path)
        with direct.open(server.url + request.path, body) as response:
            reply = response.read()
        return FAULTS[fault](reply) if query in body else (reply, len(reply))

    with serving(answer) as url:
        assert fault in failure(f"{url}/otel", *flags)
    assert "readonly=1" in paths[-1]


def test_a_sample_of_conversations_that_ends_between_two_lines_gives_no_result(server):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def answer(request, body):
        with direct.open(server.url + request.path, body) as response:
            reply = response.read()
        if b"{share:" in body and b"Raw" in body:
            reply = reply[: reply.index(b"\n", len(reply) // 2) + 1]
        return reply, len(reply)

    with serving(answer) as url:
        result = run("compare", "--clickhouse", f"{url}/otel", "--at=2026-03-02T03:00", *LIMIT)
    assert (result.exit_code, result.stdout, "is incomplete" in result.stderr) == (1, "", True)


def test_records_that_the_proxy_sent_as_otlp_logs(server, tmp_path):
    logs, reply = [], chat("Hello") + chat(" there") + chat_end(2)

    def collect(_, body):
        for resource in ExportLogsServiceRequest.FromString(body).resource_logs:
            for scope in resource.scope_logs:
                logs.extend((each.time_unix_nano / 1e9, each.body.string_value) for each in scope.log_records)
        return b"", 0

    with serving(collect) as collector, serving(lambda *_: (reply, len(reply))) as upstream:
        settings = {"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"{collector}/v1/logs", "OTEL_LOGS_EXPORTER": "otlp"}
        with running_proxy(tmp_path, config={"routes": {"r": {"upstream": upstream}}}, env=settings) as proxy:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for _ in range(12):
                direct.open(f"{proxy.url}/r/v1/chat/completions", as_json(chat_request())).read()
            written = proxy.records(12)
            wait_for(lambda: len(logs) == 12)
    url = fill(server, "real", logs)
    for table in ("otel_logs", "tokentach_requests"):
        ours = from_clickhouse(f"{url}/{table}")
        assert (ours["input"]["records"], results(ours)) == (12, results(from_file(written)))
