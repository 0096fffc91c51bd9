"""A table with one query for each column, and its worst row first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models import common as option
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.generate.panels import BLANK, Steps, query, settings, with_queries

_WHEN_NOT_A_NUMBER = [
    {"type": "special", "options": {"match": "null+nan", "result": {"text": BLANK, "color": "transparent"}}},
    {"type": "value", "options": {"Infinity": {"text": "up from 0"}}},
]


def coloured_cell(steps: Steps) -> dict[str, Any]:
    """A column's style. A healthy or empty cell stays plain, so that the others stand out."""
    shades = {"red": "dark-red", "orange": "dark-orange"}
    levels = [(None, "transparent"), *((value, shades.get(colour, "transparent")) for value, colour in steps)]
    return {
        "custom.cellOptions": {"type": "color-background", "mode": "basic"},
        "color": {"mode": "thresholds"},
        "thresholds": {
            "mode": "absolute",
            "steps": [{"value": value, "color": colour} for value, colour in levels],
        },
    }


@dataclass(frozen=True)
class Quotient:
    """Of two other columns, by title. Grafana divides them, where PromQL would compute both again."""

    numerator: str
    denominator: str


@dataclass(frozen=True)
class Column:
    title: str
    source: str | Quotient
    unit: str
    decimals: int | None = None
    empty: str = BLANK
    style: Mapping[str, Any] = field(default_factory=dict)
    hidden: bool = False
    width: int | None = None  # the least, in pixels


def grid(
    title: str,
    description: str,
    labels: Mapping[str, tuple[str, int]],
    columns: Sequence[Column],
    empty: str,
    worst: Column | None = None,
) -> table.Panel:
    """A row for each combination of `labels`, which maps a label to its heading and width.

    `worst` is the first column, and its highest value the first row. It must be a query with a finite value
    for every row: Grafana sorts by subtracting, so one NaN, as a Quotient can be, misplaces other rows too.
    """
    columns = [worst, *columns] if worst else columns
    queried = [column for column in columns if isinstance(column.source, str)]
    queries = [query(str(column.source)).instant().format(PromQueryFormat.TABLE) for column in queried]
    field_names = {column.title: column.title for column in columns}
    field_names |= {column.title: f"Value #{ascii_uppercase[n]}" for n, column in enumerate(queried)}
    divisions = []
    for column in columns:
        if isinstance(column.source, Quotient):
            left, right = field_names[column.source.numerator], field_names[column.source.denominator]
            binary = {"left": left, "operator": "/", "right": right}
            divisions.append(("calculateField", {"mode": "binary", "binary": binary, "alias": column.title}))
    headings = {label: heading for label, (heading, _) in labels.items()}
    headings |= {name: heading for heading, name in field_names.items()}
    order = [{"field": label} for label in reversed(list(labels))]
    if worst:
        order.append({"field": field_names[worst.title], "desc": True})
    hidden = {field_names[column.title]: True for column in columns if column.hidden}
    steps = [
        ("merge", {}),
        *divisions,
        *(("sortBy", {"sort": [each]}) for each in order),
        (
            "organize",
            {
                "excludeByName": {"Time": True, **hidden},
                "indexByName": {name: index for index, name in enumerate(headings)},
                "renameByName": headings,
            },
        ),
    ]
    panel = (
        with_queries(table.Panel(), title, description, queries)
        .transformations(
            [model.DataTransformerConfig(id_val=name, options=options) for name, options in steps]
        )
        .no_value(empty)
        .min_width(50)
        .cell_height(option.TableCellHeight.SM)
    )
    for heading, width in labels.values():
        panel.override_by_name(heading, settings({"custom.width": width, "noValue": BLANK}))
    for column in columns:
        look = {
            "unit": column.unit,
            "decimals": column.decimals,
            "noValue": column.empty,
            "custom.align": "right",
            "custom.minWidth": column.width,
        }
        if isinstance(column.source, Quotient):
            look["mappings"] = _WHEN_NOT_A_NUMBER
        panel.override_by_name(column.title, settings(look | dict(column.style)))
    return panel
