"""The SQL. Whatever the user typed reaches the engine as a parameter, and never as part of this text."""

import math
from collections.abc import Collection
from typing import Any, Final

from tokentach.record import GENERATION_OPERATIONS
from tokentach.records.clickhouse.schema import COLUMNS, IDENTITY, from_bodies, is_json
from tokentach.records.fields import FIELDS
from tokentach.records.identifiers import CHAINED_DIALECT, SLICE_S
from tokentach.records.selection import Selection

_TABLE: Final = "{database:Identifier}.{table:Identifier}"
_LAST_SECOND: Final = 4e9  # about the latest that all of the engine's types of time can hold
# An OTLP log's timestamp is the request's end, and `time` is its start.
_LONGEST_REQUEST_S: Final = 86_400
_CLOCK_ERROR_S: Final = 600
# Older Collectors' tables are sorted and partitioned by the second. Without it, every query reads every day.
_LOG_TIMES: Final = ("Timestamp", "TimestampTime")

_GENERATES: Final = f"(ifNull(operation, 'chat') IN {GENERATION_OPERATIONS})"
_FIRST_ATTEMPT: Final = f"{_GENERATES} AND NOT (ifNull(retry, false) OR ifNull(unmarked_retry, false))"
_SUCCEEDED: Final = "if(ifNull(outcome, '') != '', outcome = 'ok', ifNull(status, 200) < 400)"
_ROUTE: Final = "coalesce(nullIf(route, ''), 'unknown')"
_MODEL: Final = "coalesce(nullIf(request_model, ''), nullIf(response_model, ''), 'unknown')"
_MODEL_KEY: Final = f"cityHash64({_ROUTE}, {_MODEL})"
_NAMED: Final = "has({workloads:Array(String)}, ifNull(workload, ''))"
_SECOND: Final = "intDiv(toUnixTimestamp64Milli(time), 1000)"
_NESTED: Final = """'"{name}":', if(startsWith({name}, '{{'), assumeNotNull({name}), 'null'), ',', """
_OPENING: Final = "JSONExtractString(ifNull(fingerprint, ''), 'opening')"
# As `identifiers.conversation_keys` has it.
_CONVERSATION: Final = (
    f"multiIf(session_id IS NOT NULL, cityHash64(assumeNotNull(session_id)), dialect = '{CHAINED_DIALECT}', "
    f"cityHash64(intDiv({_SECOND}, {SLICE_S})), {_OPENING} != '', cityHash64({_OPENING}), {IDENTITY})"
)
_IN_CONVERSATIONS: Final = f"{_CONVERSATION} / pow(2, 64) < {{share:Float64}}"


class Queries:
    """`columns` are those of the table, which is either the Collector's or a typed one of any release."""

    def __init__(self, database: str, table: str, columns: Collection[str], selection: Selection) -> None:
        self._columns = columns
        self.parameters: dict[str, Any] = {
            "database": database,
            "table": table,
            **period_parameters(selection.since, selection.until),
            "workloads": list(selection.workloads),
            "period": selection.period_seconds,
        }
        self._group = f"[{', '.join(map(self._value_of, selection.fields))}]"
        self._period = f"intDiv({_SECOND}, {{period:UInt32}})"

    def _value_of(self, field: str) -> str:
        family, _, name = field.partition(":")
        if name:
            self.parameters[family] = name
            return f"{family}s[{{{family}:String}}]"
        return _MODEL if field == "model" else f"ifNull({field}, '')"

    def _select(self, what: str, where: str, *, distinct: bool = False) -> str:
        """Only the fields that the query names are parsed, which is most of the work on `otel_logs`."""
        text = f"{what} {where} {IDENTITY * distinct}"
        names = [name for name in FIELDS if name in text]
        if "Body" in self._columns:
            earliest, latest = _moment("since", -_CLOCK_ERROR_S), _moment("until", _LONGEST_REQUEST_S)
            records = from_bodies(_TABLE, names, "Body") + "".join(
                f" AND {name} >= {earliest} AND {name} < {latest}"
                for name in _LOG_TIMES
                if name in self._columns
            )
        else:
            absent = "defaultValueOfTypeName('{}') AS {}".format
            columns = (name if name in self._columns else absent(COLUMNS[name], name) for name in names)
            records = f"SELECT v, time, {', '.join(columns)} FROM {_TABLE}"
        once = f" LIMIT 1 BY {IDENTITY}" * distinct
        inside = f"time >= {_moment('since')} AND time < {_moment('until')}"
        return f"SELECT {what} FROM (SELECT * FROM ({records}) WHERE {inside} AND {where}{once})"

    def counts(self, *, distinct: bool) -> str:
        """A row for each of `sampling`'s strata."""
        what = (
            f"{self._group} AS `values`, {_NAMED} AS named, {_GENERATES} AS generates, "
            f"{self._period} AS period, {_ROUTE} AS route_name, {_MODEL} AS model, {_MODEL_KEY} AS key, "
            f"count() AS records, countIf({_FIRST_ATTEMPT}) AS first_attempts, max(v) AS version, "
            "toUnixTimestamp64Milli(min(time)) / 1000 AS first, "
            "toUnixTimestamp64Milli(max(time)) / 1000 AS last"
        )
        return f"{self._select(what, 'true', distinct=distinct)} GROUP BY 1, 2, 3, 4, 5, 6, 7"

    def bins(self, *, distinct: bool) -> str:
        """The model's key, and then the fields of `bins.BIN`."""
        cached = "if(input_tokens IS NULL, NULL, least(ifNull(cached_input_tokens, 0), input_tokens))"
        output = f"if({_SUCCEEDED}, output_tokens, NULL)"
        sums = (
            *("count()", "count(input_tokens)", f"sum(input_tokens - {cached})", f"sum({cached})"),
            *(f"count({output})", f"sum({output})"),
        )
        what = ", ".join((_MODEL_KEY, _SECOND, *(f"toFloat64(ifNull({each}, 0))" for each in sums)))
        return f"{self._select(what, _FIRST_ATTEMPT, distinct=distinct)} GROUP BY 1, 2"

    def any_record(self) -> str:
        return f"{self._select('v', 'true')} LIMIT 1"

    def all_lines(self) -> str:
        return self._lines("true")

    def lines_of_each_hour(self) -> str:
        """About `quota` of each stratum."""
        stratum = f"cityHash64({self._group}, {_NAMED}, {_GENERATES}, {self._period})"
        sizes = f"{self._select(f'{stratum} AS id, count() AS size', 'true')} GROUP BY 1"
        size = f"transform({stratum}, sizes.1, sizes.2, toUInt64(1))"
        return (
            f"WITH assumeNotNull((SELECT (groupArray(id), groupArray(size)) FROM ({sizes}))) AS sizes "
            + self._lines(f"{IDENTITY} / pow(2, 64) * {size} < {{quota:Float64}}")
        )

    def lines_of_conversations(self) -> str:
        return self._lines(_IN_CONVERSATIONS)

    def count_of_conversation_lines(self) -> str:
        return self._select("toFloat64(count()) AS lines", _IN_CONVERSATIONS)

    def _lines(self, where: str) -> str:
        """As a request log has them, so that everything after this is the same as for files."""
        line = "replaceAll(Body, '\\n', ' ')"
        if "Body" not in self._columns:
            fields = [field for name, field in FIELDS.items() if name in self._columns]
            plain = ", ".join(field.name for field in fields if not is_json(field))
            nested = "".join(_NESTED.format(name=field.name) for field in fields if is_json(field))
            line = (
                "concat('{\"v\":', toString(v), ',\"time\":\"', toString(time, 'UTC'), 'Z\",', "
                f"{nested}substring(formatRowNoNewline('JSONEachRow', {plain}), 2))"
            )
        return self._select(line, where)


def period_parameters(since: float, until: float) -> dict[str, int]:
    since, until = (min(max(each, 0), _LAST_SECOND) for each in (since, until))
    return {"since": math.floor(since * 1000), "until": math.ceil(until * 1000)}


def _moment(parameter: str, later_s: int = 0) -> str:
    return f"fromUnixTimestamp64Milli(toInt64({{{parameter}:Int64}} + {later_s * 1000}), 'UTC')"
