"""The few kinds of panel that the dashboards are made of: core panels, with options from Grafana 10."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as option
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode

from dashboards.generate.variables import CHART_POINTS, DATASOURCE

_GRAFANA_10_SCHEMA = 38
_TAG = "tokentach"

SECONDS = "s"
SHARE = "percentunit"
COUNT = "locale"
TOKENS_PER_SECOND = "suffix: tok/s"
PER_MINUTE = "suffix:/min"
TIMES = "suffix:\N{MULTIPLICATION SIGN}"
BLANK = "\N{EN DASH}"

MODEL_LEGEND = "{{model}} on {{route}}"

_WHEN_NOT_A_NUMBER = [
    {"type": "special", "options": {"match": "null+nan", "result": {"text": BLANK, "color": "transparent"}}},
    {"type": "value", "options": {"Infinity": {"text": "up from 0"}}},
]


def settings(values: Mapping[str, Any]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value) for name, value in values.items() if value is not None]


def fixed_colour(colour: str) -> dict[str, str]:
    return {"mode": "fixed", "fixedColor": colour}


def query(expression: str, legend: str = "") -> prometheus.Dataquery:
    return (
        prometheus.Dataquery()
        .datasource(DATASOURCE)
        .editor_mode(QueryEditorMode.CODE)
        .expr(expression)
        .legend_format(legend)
    )


def _panel(builder: Any, title: str, description: str, queries: Sequence[prometheus.Dataquery]) -> Any:
    for name, target in zip(ascii_uppercase, queries, strict=False):
        builder.with_target(target.ref_id(name))
    return builder.title(title).description(description).datasource(DATASOURCE)


def tile(
    title: str,
    description: str,
    expression: str,
    unit: str,
    *,
    empty: str,
    legend: str = "",
    colour: str = "text",
) -> stat.Panel:
    return (
        _panel(stat.Panel(), title, description, [query(expression, legend).instant()])
        .unit(unit)
        .no_value(empty)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(colour))
        .color_mode(option.BigValueColorMode.VALUE)
        .graph_mode(option.BigValueGraphMode.NONE)
        .text_mode(option.BigValueTextMode.VALUE)
        .text(common.VizTextDisplayOptions().value_size(28))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .span(4)
        .height(3)
    )


def chart(
    title: str, description: str, unit: str, *queries: prometheus.Dataquery, empty: str = "No requests"
) -> timeseries.Panel:
    panel = (
        _panel(timeseries.Panel(), title, description, [target.range() for target in queries])
        .unit(unit)
        .min(0)
        .no_value(empty)
        .max_data_points(CHART_POINTS)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .line_width(2)
        .show_points(option.VisibilityMode.NEVER)
        .legend(
            common.VizLegendOptions()
            .show_legend(True)
            .display_mode(option.LegendDisplayMode.LIST)
            .placement(option.LegendPlacement.BOTTOM)
        )
        .tooltip(
            common.VizTooltipOptions().mode(option.TooltipDisplayMode.MULTI).sort(option.SortOrder.DESCENDING)
        )
        .span(8)
        .height(7)
    )
    # Without this, an all-zero share gets an axis up to 10,000%.
    return panel.axis_soft_max(0.05) if unit == SHARE else panel


def in_shades_of(colour: str, panel: timeseries.Panel) -> timeseries.Panel:
    """For a chart that is not by model, whose lines would otherwise wear the models' colours."""
    shades = dashboard.FieldColor().mode(model.FieldColorModeId.SHADES).fixed_color(colour)
    return panel.color_scheme(shades).fill_opacity(15)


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


def grid(
    title: str, description: str, labels: Mapping[str, tuple[str, int]], columns: Sequence[Column], empty: str
) -> table.Panel:
    """A row for each combination of `labels`, which maps a label to its heading and width."""
    queries, divisions, field_names = [], [], {}
    for column in columns:
        if isinstance(column.source, Quotient):
            left, right = field_names[column.source.numerator], field_names[column.source.denominator]
            binary = {"left": left, "operator": "/", "right": right}
            divisions.append(("calculateField", {"mode": "binary", "binary": binary, "alias": column.title}))
            field_names[column.title] = column.title
        else:
            field_names[column.title] = f"Value #{ascii_uppercase[len(queries)]}"
            queries.append(query(column.source).instant().format(PromQueryFormat.TABLE))
    headings = {label: heading for label, (heading, _) in labels.items()}
    headings |= {name: heading for heading, name in field_names.items()}
    steps = [
        ("merge", {}),
        *divisions,
        *(("sortBy", {"sort": [{"field": label}]}) for label in reversed(list(labels))),
        (
            "organize",
            {
                "excludeByName": {"Time": True},
                "indexByName": {name: index for index, name in enumerate(headings)},
                "renameByName": headings,
            },
        ),
    ]
    panel = (
        _panel(table.Panel(), title, description, queries)
        .transformations(
            [model.DataTransformerConfig(id_val=name, options=options) for name, options in steps]
        )
        .no_value(empty)
        .min_width(80)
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
        }
        if isinstance(column.source, Quotient):
            look["mappings"] = _WHEN_NOT_A_NUMBER
        panel.override_by_name(column.title, settings(look | dict(column.style)))
    return panel


def board(
    uid: str, title: str, description: str, since: str, variables: Sequence[Any], contents: Sequence[Any]
) -> dashboard.Dashboard:
    """`contents` holds panels, and a row's title where a row begins."""
    others = (
        dashboard.DashboardLink("tokentach")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags([_TAG])
        .include_vars(True)
    )
    builder = (
        dashboard.Dashboard(f"tokentach: {title}")
        .uid(f"tokentach-{uid}")
        .description(description)
        .tags([_TAG])
        .time(f"now-{since}", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables(list(variables))
        .link(others)
    )
    for number, item in enumerate(contents, 1):
        if isinstance(item, str):
            builder.with_row(dashboard.Row(item).id(number))
        else:
            builder.with_panel(item.id(number))
    builder.build().schema_version = _GRAFANA_10_SCHEMA
    return builder
