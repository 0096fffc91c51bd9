"""The few kinds of panel that the dashboards are made of: core panels, with options from Grafana 10."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as option
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import QueryEditorMode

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

# The colour from each value upward. Red means that users are suffering, and orange deserves a look.
Steps = Sequence[tuple[float, str]]

GREY = "#6e6e6e"
MODEL_LEGEND = "{{model}} on {{route}}"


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


def with_queries(builder: Any, title: str, description: str, queries: Sequence[prometheus.Dataquery]) -> Any:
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
        with_queries(stat.Panel(), title, description, [query(expression, legend).instant()])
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


def up_to_now(panel: Any, length: str = "5m") -> Any:
    """A range such as Today ends in the future, where nothing is found. Fixed dates still apply."""
    return panel.time_from(length).hide_time_override(True)


def in_words(words: Mapping[float, str]) -> list[Any]:
    """Value mappings that show some values as text."""
    results = {str(value): model.ValueMappingResult(text=text) for value, text in words.items()}
    return [model.ValueMap(options=results)]


def coloured(panel: stat.Panel, steps: Steps) -> stat.Panel:
    """The lowest step is grey, so that a tile without data is not green."""
    levels = [model.Threshold(None, GREY), *(model.Threshold(*step) for step in steps)]
    return (
        panel.color_mode(option.BigValueColorMode.BACKGROUND_SOLID)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels))
    )


def chart(
    title: str, description: str, unit: str, *queries: prometheus.Dataquery, empty: str = "No requests"
) -> timeseries.Panel:
    # By name, a model has one colour in every chart. By position, the first few colours differ more.
    by_model = any(MODEL_LEGEND in (target.build().legend_format or "") for target in queries)
    modes = model.FieldColorModeId
    palette = modes.PALETTE_CLASSIC_BY_NAME if by_model else modes.PALETTE_CLASSIC
    panel = (
        with_queries(timeseries.Panel(), title, description, [target.range() for target in queries])
        .unit(unit)
        .min(0)
        .no_value(empty)
        .max_data_points(CHART_POINTS)
        .color_scheme(dashboard.FieldColor().mode(palette))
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


def logarithmic(panel: timeseries.Panel) -> timeseries.Panel:
    """A model that takes 25 s would otherwise flatten the line of one that takes 0.3 s."""
    scale = common.ScaleDistributionConfig().type(option.ScaleDistribution.LOG).log(2)
    panel.build().field_config.defaults.min_val = None  # type: ignore[union-attr]
    return panel.scale_distribution(scale)


def with_colours(panel: timeseries.Panel, colours: Mapping[str, str]) -> timeseries.Panel:
    """For lines that have a meaning of their own, by legend."""
    for name, colour in colours.items():
        panel.override_by_name(name, settings({"color": fixed_colour(colour)}))
    return panel


@dataclass(frozen=True)
class CollapsedRow:
    """Grafana runs its panels' queries only when the reader opens it."""

    title: str
    panels: Sequence[Any]


def board(
    uid: str, title: str, description: str, since: str, variables: Sequence[Any], contents: Sequence[Any]
) -> dashboard.Dashboard:
    """`contents` holds panels, collapsed rows, and a title where an open row begins."""
    others = (
        dashboard.DashboardLink("tokentach")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags([_TAG])
        .include_vars(True)
        .keep_time(True)
    )
    # The SDK's default moves the links into a menu, where Grafana 12.3 is reported to hide them.
    others.build().placement = None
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
    ids = count(1)
    for item in contents:
        if isinstance(item, str):
            builder.with_row(dashboard.Row(item).id(next(ids)))
        elif isinstance(item, CollapsedRow):
            row = dashboard.Row(item.title).id(next(ids)).collapsed(True)
            for panel in item.panels:
                row.with_panel(panel.id(next(ids)))
            builder.with_row(row)
        else:
            builder.with_panel(item.id(next(ids)))
    builder.build().schema_version = _GRAFANA_10_SCHEMA
    return builder
