"""The record as ClickHouse columns. The typed table has them, and queries make them from `otel_logs`."""

from collections.abc import Iterable
from typing import Final

from tokentach.records.fields import FIELDS, Field

STOCK_TABLE: Final = "otel_logs"
TYPED_TABLE: Final = "tokentach_requests"

# Equal for two copies of one record, and spread evenly enough to sample by.
IDENTITY: Final = (
    "cityHash64(time, ifNull(instance, ''), ifNull(request_id, ''), ifNull(response_id, ''), "
    "ifNull(duration_s, 0), ifNull(ttft_s, 0))"
)

_SCALARS: Final = {str: "String", bool: "Bool", int: "Int64", float: "Float64"}

# Other services' JSON lines share `otel_logs`, and some have `v`, `time` and even `route`. The proxy always
# writes these keys, if only with null.
_OWN_KEYS: Final = ['"request_model"', '"ttft_s"']
# As `lines.is_record` has it.
_NAMES_SOMETHING: Final = ("route", "outcome", "request_model", "ttft_s", "duration_s")


def is_json(field: Field) -> bool:
    """A struct is kept as its JSON text, so that it can gain parts with no change to the table."""
    return not field.items and field.type not in _SCALARS


def _value_type(field: Field) -> str:
    if field.items:
        return f"{'Array(' if field.type is list else 'Map(String, '}{_SCALARS[field.items]})"
    return f"Nullable({_SCALARS.get(field.type, 'String')})"


def _column_type(field: Field) -> str:
    repeats = field.role == "trait" and field.type is str
    return f"LowCardinality({_value_type(field)})" if repeats else _value_type(field)


COLUMNS: Final = {"v": "UInt32", "time": "DateTime64(3, 'UTC')"} | {
    name: _column_type(field) for name, field in FIELDS.items()
}


def from_bodies(table: str, names: Iterable[str], more: str = "") -> str:
    """A query for these fields of each record in a table of OTLP logs. Nothing in a body can make it fail."""
    wanted = {*names, *_NAMES_SOMETHING}
    fields = [field for name, field in FIELDS.items() if name in wanted]
    types = ["v UInt32", "time String", *(f"{field.name} {_value_type(field)}" for field in fields)]
    columns = [
        "parsed.v AS v",
        "parseDateTime64BestEffortOrZero(parsed.time, 3, 'UTC') AS time",
        *(f"parsed.{field.name} AS {field.name}" for field in fields),
        *filter(None, [more]),
    ]
    named = " OR ".join(f"{name} IS NOT NULL" for name in _NAMES_SOMETHING)
    indented = ",\n    ".join
    return (
        f"WITH JSONExtract(Body, 'Tuple(\n    {indented(types)}\n)') AS parsed\n"
        f"SELECT\n    {indented(columns)}\nFROM {table}\n"
        f"WHERE multiSearchAny(Body, {_OWN_KEYS}) AND v > 0 AND toYear(time) > 1970\n    AND ({named})"
    )
