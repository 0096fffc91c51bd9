"""Makes the same `Log` of a table as `records.reading` does of files."""

import math
import sys
from dataclasses import replace
from itertools import chain
from typing import Final

import msgspec
import numpy as np

from tokentach import __version__
from tokentach.errors import UserError
from tokentach.record import FORMAT_VERSION
from tokentach.records.account import Input
from tokentach.records.bins import BIN, Load
from tokentach.records.clickhouse.address import Address
from tokentach.records.clickhouse.connection import Connection, connected
from tokentach.records.clickhouse.queries import Queries, period_parameters
from tokentach.records.clickhouse.schema import STOCK_TABLE, TYPED_TABLE
from tokentach.records.coverage import check_coverage, short_share
from tokentach.records.log import Log, sampled_log
from tokentach.records.reading import account_for
from tokentach.records.reduction import Reduction
from tokentach.records.sampling import Strata, Stratum, quota_for
from tokentach.records.selection import Selection
from tokentach.records.sources import split_lines
from tokentach.records.table import Requests
from tokentach.records.text_safety import printable

_KEYED_BIN: Final = np.dtype([("key", "<u8"), ("bin", BIN)])
_BINS_AT_ONCE: Final = 100_000
_LONGEST_QUIET_S: Final = 7 * 86_400  # looking further could read all of a large `otel_logs`
_TABLES: Final = (
    "SELECT database, table AS name, database = currentDatabase() AS is_default, "
    "groupArray(c.name) AS columns FROM system.columns AS c WHERE has({names:Array(String)}, table) "
    "GROUP BY database, table"
)


class _Table(msgspec.Struct):
    database: str
    name: str
    is_default: int
    columns: set[str]


class _Count(msgspec.Struct):
    values: tuple[str, ...]
    named: bool
    generates: bool
    period: int
    route_name: str
    model: str
    key: int
    records: int
    first_attempts: int
    version: int
    first: float
    last: float


def _total(counts: list[_Count]) -> int:
    return sum(each.records for each in counts)


def read_table(address: Address, selection: Selection, *, conversations: bool) -> Log:
    with connected(address) as connection:
        return _Reader(connection, _find_table(connection), selection).read(conversations=conversations)


def _find_table(connection: Connection) -> _Table:
    address = connection.address
    names = [address.table] if address.table else [TYPED_TABLE, STOCK_TABLE]
    tables = sorted(
        connection.rows(_TABLES, {"names": names}, _Table), key=lambda each: names.index(each.name)
    )
    here = [
        each
        for each in tables
        if each.database == address.database or (each.is_default and not address.database)
    ]
    if not address.database and len({each.database for each in tables}) == 1:
        here = tables
    if not here:
        others = ", ".join(f"{address.server}/{each.database}/{each.name}" for each in tables[:5])
        database = f"the database {address.database}" if address.database else "its default database"
        raise UserError(
            printable(
                f"ClickHouse at {address.server} has no table {' or '.join(names)} in {database} "
                f"that the user {address.user} may read. "
                + (f"It has {others}." if others else "Name it as /DATABASE/TABLE.")
            )
        )
    if not (here[0].columns >= {"Timestamp", "Body"} or here[0].columns >= {"v", "time", "route"}):
        raise UserError(
            printable(
                f"The table {here[0].database}.{here[0].name} is neither the Collector's table of logs, "
                "which has Timestamp and Body, nor the typed table from deploy/clickhouse."
            )
        )
    return here[0]


class _Reader:
    def __init__(self, connection: Connection, table: _Table, selection: Selection) -> None:
        self._connection, self._selection = connection, selection
        self._name = f"{connection.address.server}/{table.database}/{table.name}"
        self._queries = Queries(table.database, table.name, table.columns, selection)

    def read(self, *, conversations: bool) -> Log:
        counts = self._counts(distinct=False)
        # Records go on arriving, and every query must see the same period.
        self._queries.parameters["until"] = round(max(each.last for each in counts) * 1000) + 1
        is_long = _total(counts) > self._selection.max_records
        return self._sampled(counts, conversations) if is_long else self._whole(counts, conversations)

    def _whole(self, counts: list[_Count], conversations: bool) -> Log:
        reduction = self._reduction(conversations)
        self._feed(reduction, self._queries.all_lines(), at_least=_total(counts))
        return reduction.finish(self._extent(counts))

    def _reduction(self, conversations: bool) -> Reduction:
        """One that keeps all it is given, since the engine has done any sampling."""
        everything = replace(self._selection, max_records=sys.maxsize)
        return Reduction(everything, Input(sources=[self._name]), conversations=conversations)

    def _counts(self, *, distinct: bool) -> list[_Count]:
        counts = self._connection.rows(
            self._queries.counts(distinct=distinct), self._queries.parameters, _Count
        )
        if not counts:
            narrowed = self._selection.since > -math.inf or self._selection.until < math.inf
            raise UserError(
                printable(f"No request records in {self._name}{' between --since and --until' * narrowed}. ")
                + "The proxy sends them to the Collector when OTEL_LOGS_EXPORTER is otlp."
            )
        if (version := max(each.version for each in counts)) > FORMAT_VERSION:
            raise UserError(
                f"{printable(self._name)} has records of format version {version}, which is newer than "
                f"tokentach {__version__} can read. Upgrade tokentach to the release that wrote them."
            )
        return counts

    def _extent(self, counts: list[_Count]) -> tuple[float, float]:
        """What the table covers of the period. A quiet start or end is covered if records lie beyond it."""
        first, last = min(each.first for each in counts), max(each.last for each in counts)
        since, until = self._selection.since, self._selection.until
        inside = sum(each.records for each in counts if each.generates)
        if short_share(self._selection, first, last, inside) is None:
            return first, last
        return (
            since if self._has_records(since - _LONGEST_QUIET_S, since) else first,
            until if self._has_records(until, until + _LONGEST_QUIET_S) else last,
        )

    def _has_records(self, since: float, until: float) -> bool:
        parameters = self._queries.parameters | period_parameters(since, until)
        return bool(self._connection.rows(self._queries.any_record(), parameters, dict))

    def _feed(self, reduction: Reduction, query: str, at_least: float, **more: float) -> None:
        collector, end = reduction.collector, b""
        chunks = self._connection.chunks(query, self._queries.parameters | more, "TabSeparatedRaw")
        for batch in split_lines(chunks):
            collector.add(batch)
            reduction.keep_up()
            end = (end + b"".join(batch[-8:]))[-(1 << 16) :]
        # Behind a gateway, a reply that broke off can look whole to HTTP.
        if collector.lines < at_least or end.rstrip()[-1:] not in (b"}", b""):
            raise self._connection.incomplete(end)
        account_for(self._name, collector, reduction.found)

    def _sampled(self, counts: list[_Count], conversations: bool) -> Log:
        reduction = self._reduction(conversations=False)
        size, sizes = self._selection.sample_size, [each.records for each in counts]
        quota = quota_for(sizes, size)
        expected = sum(min(each, quota) for each in sizes)
        self._feed(
            reduction, self._queries.lines_of_each_hour(), expected - 6 * math.sqrt(expected), quota=quota
        )
        sample, found, stored = reduction.take(), reduction.found, counts
        # The Collector sends a batch again if it missed the answer. Leaving repeats out is costly for the
        # engine, so it is done only if the sample has some.
        if distinct := bool(found.duplicates):
            counts = self._counts(distinct=True)
            if _total(counts) <= self._selection.max_records:
                return self._whole(stored, conversations)
        strata = Strata(self._selection)
        for each in counts:
            strata.counts[Stratum(each.values, each.named, each.generates, each.period)] += each.records
        found.records = strata.counts.total()
        found.duplicates = max(_total(stored) - found.records, 0)
        found.not_generation = found.records - strata.generating
        check_coverage(found, self._selection, *self._extent(counts), strata.generating)
        # The engine drew by a hash of its own. `Requests.evenly` needs each draw to be under its threshold.
        sample.columns["draw"] = sample["draw"] / strata.weights(sample)
        whole = self._conversations(size / strata.counts.total()) if conversations else None
        return sampled_log(sample, whole, strata, self._load(counts, distinct=distinct), found)

    def _conversations(self, share: float) -> Requests:
        """A few keys can hold most of the calls, so the client may have to thin them further."""
        reduction = Reduction(self._selection, Input(), conversations=True)
        query, parameters = self._queries.count_of_conversation_lines(), self._queries.parameters
        [count] = self._connection.rows(query, parameters | {"share": share}, dict[str, float])
        self._feed(reduction, self._queries.lines_of_conversations(), count["lines"], share=share)
        return reduction.take_conversations()

    def _load(self, counts: list[_Count], *, distinct: bool) -> Load:
        models = {each.key: (each.route_name, each.model) for each in counts}
        load, waiting, attempts = Load(), bytearray(), 0.0
        chunks = self._connection.chunks(
            self._queries.bins(distinct=distinct), self._queries.parameters, "RowBinary"
        )
        for chunk in chain(chunks, [None]):
            waiting += chunk or b""
            if chunk is None and b"DB::Exception" in waiting:
                raise self._connection.incomplete(bytes(waiting))
            if chunk is None or len(waiting) > 2 * _BINS_AT_ONCE * _KEYED_BIN.itemsize:
                count = _BINS_AT_ONCE if chunk else len(waiting) // _KEYED_BIN.itemsize
                rows = np.frombuffer(waiting[: count * _KEYED_BIN.itemsize], _KEYED_BIN)
                del waiting[: rows.nbytes]
                for key in models.keys() & np.unique(rows["key"]).tolist():
                    load.add(models[key], bins := rows["bin"][rows["key"] == key])
                    attempts += bins["requests"].sum()
        if waiting or attempts < sum(each.first_attempts for each in counts):
            raise self._connection.incomplete(b"")
        return load
