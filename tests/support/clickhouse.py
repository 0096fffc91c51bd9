"""The real ClickHouse engine, as chDB, with the tables that the Collector and deploy/clickhouse make."""

import json
import re
import socket
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.process import free_port, wait_for
from tests.support.programs import background, from_pypi

DEPLOY = Path(__file__).parents[2] / "deploy" / "clickhouse"
PASSWORD = "s3cret p@ss/word"

# The columns, order and partitions of the Collector's table, without its codecs and text indexes.
_OTEL_LOGS = """
CREATE TABLE otel_logs (
    Timestamp DateTime64(9), TraceId String, SpanId String, TraceFlags UInt8,
    SeverityText LowCardinality(String), SeverityNumber UInt8, ServiceName LowCardinality(String),
    Body String, ResourceAttributes Map(LowCardinality(String), String), ScopeName String,
    LogAttributes Map(LowCardinality(String), String), EventName String
) ENGINE = MergeTree
PARTITION BY toDate(Timestamp) ORDER BY (toStartOfFiveMinutes(Timestamp), ServiceName, Timestamp)
"""
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ClickHouse:
    def __init__(self, folder, port, process):
        self._process = psutil.Process(process.pid)
        self.folder, self.port, self.url = folder, port, f"http://127.0.0.1:{port}"

    def cpu_seconds(self):
        return sum(self._process.cpu_times()[:2])

    def sql(self, text):
        try:
            with _DIRECT.open(self.url, text.encode(), timeout=3_600) as reply:
                return reply.read().decode()
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def in_database(self, database, *statements):
        self.sql(f"CREATE DATABASE IF NOT EXISTS {database}")
        self.sql(f"USE {database}")
        try:
            return [self.sql(each) for each in statements]
        finally:
            self.sql("USE default")

    def create_otel_logs(self, database):
        self.in_database(database, _OTEL_LOGS)

    def create_typed_table(self, database, retention=False):
        """The simulated logs have fixed dates, which the retention would one day expire."""
        text = (DEPLOY / "table.sql").read_text()
        self.in_database(database, *statements_of(text if retention else re.sub(r"(?m)^TTL .*", "", text)))

    def insert_logs(self, database, logs):
        """Each log is its timestamp, in seconds since 1970, and its body."""
        path = self.folder / "logs.jsonl"
        path.write_text("".join(json.dumps({"at": at, "body": body}) + "\n" for at, body in logs))
        self.sql(
            f"INSERT INTO {database}.otel_logs (Timestamp, Body) SELECT toDateTime64(at, 9), body "
            f"FROM file('{path}', JSONEachRow, 'at Float64, body String')"
        )


def statements_of(text):
    return [each for each in re.sub(r"(?m)^--.*", "", text).split(";") if each.strip()]


@contextmanager
def running_clickhouse(folder):
    python, port = from_pypi("chdb", "chdb==4.6.0") / "python", free_port()
    folder.mkdir(parents=True, exist_ok=True)
    command = [python, "-P", Path(__file__).with_name("chdb_server.py"), folder / "data", port]
    with background(command, folder / "chdb.log", env={"PASSWORD": PASSWORD}) as process:

        def listening():
            assert process.poll() is None, (folder / "chdb.log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_for(listening, 120, "chDB to start")
        yield ClickHouse(folder, port, process)
