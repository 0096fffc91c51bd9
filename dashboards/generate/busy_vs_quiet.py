"""Is it slower when we are busy, by how much, and is the cause capacity or bigger prompts?"""

from grafana_foundation_sdk.builders import common, stat, timeseries
from grafana_foundation_sdk.models import common as option
from grafana_foundation_sdk.models import dashboard as model

from dashboards.generate import hours, reading, side_by_side, variables
from dashboards.generate import promql as q
from dashboards.generate.hours import BUSY, EACH_HOUR, QUIET
from dashboards.generate.panels import (
    BLANK,
    COUNT,
    MODEL_LEGEND,
    SECONDS,
    TOKENS_PER_SECOND,
    board,
    chart,
    fixed_colour,
    query,
    settings,
    tile,
)
from dashboards.generate.promql import BY_MODEL, Window
from dashboards.generate.side_by_side import BUSY_COLOUR, QUIET_COLOUR

_HOURS = (("Quiet", QUIET, QUIET_COLOUR), ("Busy", BUSY, BUSY_COLOUR))
_HOUR_FORMAT = "time:ddd D MMM, HH:mm [(UTC]Z[)]"
_MOST_HOURS = 2400


def _reading() -> stat.Panel:
    headlines = {
        str(verdict.code): model.ValueMappingResult(text=verdict.headline, color=verdict.colour)
        for verdict in reading.Verdict
    }
    return (
        tile(
            "Reading",
            "The first of these that is clearly worse in the busy hour for any model: p95 TTFT at equal"
            " prompt size, median speed, failures, p95 TTFT over all sizes.",
            reading.query(),
            "none",
            empty=reading.Verdict.TOO_LITTLE.headline,
            legend="{{evidence}}",
        )
        .mappings([model.ValueMap(options=headlines)])
        .text_mode(option.BigValueTextMode.VALUE_AND_NAME)
        .text(common.VizTextDisplayOptions().title_size(16).value_size(28))
        .justify_mode(option.BigValueJustifyMode.CENTER)
        .wide_layout(False)
        .span(24)
        .height(4)
    )


def _hour_tiles(name: str, hour: Window, colour: str) -> list[stat.Panel]:
    rule = "the most" if hour is BUSY else "the fewest, given the minimum and no outage,"
    return [
        tile(
            f"{name} hour begins",
            f"The clock hour in the range in which {rule} generation requests started on the selected routes,"
            " unless you chose one above.",
            f"((vector({hour.end}) > 0) - 3600) * 1000",
            _HOUR_FORMAT,
            empty="None found",
            colour=colour,
        )
        .text(common.VizTextDisplayOptions().value_size(24))
        .span(8),
        tile(
            f"{name} hour: requests started",
            "Generation requests that started in that hour on the selected routes, of any model, without"
            " retries.",
            hour.count(q.DEMAND),
            COUNT,
            empty=BLANK,
            colour=colour,
        ).text(common.VizTextDisplayOptions().value_size(24)),
    ]


def _timeline(title: str, description: str, unit: str, expression: str, legend: str) -> timeseries.Panel:
    """One step for each clock hour, with the two that are compared shaded."""
    bands = [
        query(f"(vector(time()) > bool {hour.end} - 3600) * (time() <= bool {hour.end})", f"{name} hour")
        for name, hour, _ in _HOURS
    ]
    panel = (
        chart(title, description, unit, query(expression, legend), *bands)
        .interval("1h")
        .max_data_points(_MOST_HOURS)
        .line_interpolation(option.LineInterpolation.STEP_BEFORE)
        .show_points(option.VisibilityMode.AUTO)  # or an hour between two empty ones would not be drawn
        .axis_width(80)
        .span(24)
        .height(6)
    )
    for name, _, colour in _HOURS:
        band = {
            "color": fixed_colour(colour),
            "unit": "none",
            "max": 1,
            "custom.axisPlacement": "hidden",
            "custom.lineWidth": 0,
            "custom.showPoints": "never",
            "custom.fillOpacity": 25,
            "custom.hideFrom": {"tooltip": True, "legend": False, "viz": False},
        }
        panel.override_by_name(f"{name} hour", settings(band))
    return panel


def _timelines() -> list[timeseries.Panel]:
    """Means, because percentiles would read every bucket of every pod over the whole range."""
    load = "Requests started"
    return [
        _timeline(
            "Load: requests started per hour",
            "Generation requests that started in the hour up to each point on the selected routes, of any"
            " model, without retries.",
            COUNT,
            EACH_HOUR.count(q.DEMAND),
            load,
        ).override_by_name(load, settings({"color": fixed_colour("text")})),
        _timeline(
            "Time to first token, mean (lower is better)",
            "The mean time from a request's start to its first content, in the hour up to each point.",
            SECONDS,
            EACH_HOUR.mean(q.TTFT, BY_MODEL),
            MODEL_LEGEND,
        ),
        _timeline(
            "Tokens per second of one stream, mean (higher is better)",
            "The mean speed of a stream after its first tokens arrived, in the hour up to each point.",
            TOKENS_PER_SECOND,
            EACH_HOUR.mean(q.OUTPUT_TPS, BY_MODEL),
            MODEL_LEGEND,
        ),
    ]


def build() -> model.Dashboard:
    return board(
        "busy-vs-quiet",
        "busy hour against quiet hour",
        "Is it slower when we are busy, by how much, and is the cause capacity or bigger prompts?",
        "24h",
        [*variables.filters(), *hours.variables(), reading.variable()],
        [
            _reading(),
            *(panel for hour in _HOURS for panel in _hour_tiles(*hour)),
            f"By how much? Ratios are busy divided by quiet; red is {reading.CHANGE} times worse, or more",
            *side_by_side.speed_tables(),
            "Was it load, or heavier requests?",
            *side_by_side.size_tables(),
            "Hour by hour",
            *_timelines(),
        ],
    ).build()
