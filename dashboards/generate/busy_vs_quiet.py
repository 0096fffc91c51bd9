"""Is it slower when we are busy, and by how much? One dashboard has every route, and one a route's detail."""

from collections.abc import Callable

from grafana_foundation_sdk.builders import common, stat, timeseries
from grafana_foundation_sdk.models import common as option
from grafana_foundation_sdk.models import dashboard as model

from dashboards.generate import figures, hours, overview_tiles, side_by_side, variables
from dashboards.generate import series as s
from dashboards.generate.hours import BUSY, HOURS_OF_RANGE, IN_RANGE, MINIMUM, QUIET
from dashboards.generate.panels import (
    GREY,
    MODEL_LEGEND,
    SECONDS,
    SHARE,
    TOKENS_PER_SECOND,
    board,
    chart,
    coloured,
    fixed_colour,
    logarithmic,
    query,
    settings,
    tile,
    up_to_now,
)
from dashboards.generate.promql import BY_MODEL, Period, labelled, only_if, ratio
from dashboards.generate.thresholds import DEFAULTS

# Enough for a point every 15 minutes over 100 days.
_MOST_POINTS = 10_000


def _notice() -> stat.Panel:
    """The first sentence that holds. Every list of hours has "none" in it, unless its query failed."""
    none = labelled("vector(1)", "key", "none")
    found = " and ".join(hours.matching(none, f"${each.name}") for each in (BUSY, QUIET))
    whole_hours = "floor(vector(time()) / 3600) - ceil(vector(${__from:date:seconds}) / 3600)"
    sentences = {
        "A query for the hours failed, so the table is wrong. Reload, or select less.": (
            f"vector(1) unless on () ({found})"
        ),
        "The quiet and the busy hour are each route's own. For causes, run tokentach report.": (
            f"0 * group({QUIET.start} and {BUSY.start})"
        ),
        "Nothing compared: widen the time range to hold two whole clock hours.": f"group({whole_hours} < 2)",
        "Too early to compare: that takes two whole clock hours of measuring.": (
            f"group(ceil((min({hours.FIRST_SEEN}) - 300) / 3600) * 3600 + 7200 > time())"
        ),
        f"Nothing compared: two different hours need {MINIMUM} requests each.": "vector(1)",
    }
    first = "\nor on () ".join(labelled(holds, "text", text) for text, holds in sentences.items())
    panel = tile(
        "The comparison",
        "Whether there are two hours to compare, and what to change if not.",
        first,
        "none",
        empty="A query failed. Reload, or select less.",
        legend="{{text}}",
    )
    return (
        coloured(panel, [(0, "transparent"), (1, GREY)])
        .text_mode(option.BigValueTextMode.NAME)
        .text(common.VizTextDisplayOptions().value_size(14))
    )


def _worst_hour(hour: Period) -> stat.Panel:
    """An outage need not fall in either of the two hours."""
    failed = f"{hour.count(s.FAILURES, 'route')} >= {figures.FEWEST_HARMED}"
    shares = only_if(ratio(failed, hour.total(s.REQUESTS, "route")), IN_RANGE)
    panel = tile(
        "Errors in the worst hour",
        "The highest share of a route's requests that failed, froze or were unanswered in any hour.",
        f"topk(1, clamp_max(max_over_time(({shares}){HOURS_OF_RANGE}), 1))",
        SHARE,
        empty="Few or none",
        legend="{{route}}",
    )
    return (
        coloured(panel.decimals(1), [(0, "green"), (DEFAULTS["errorRatio"], "orange")])
        .text_mode(option.BigValueTextMode.VALUE_AND_NAME)
        .text(common.VizTextDisplayOptions().title_size(14).value_size(24))
    )


def _as_it_was(hourly: str) -> str:
    """Each point takes the value of the UTC hour in which it lies."""
    return f"last_over_time(({hourly})[59m:1h] offset -50m)"


def _on_a_typical_day(hourly: str) -> str:
    """Each point takes the mean of the range's hours at the same time of day."""
    by_time_of_day = f'({hourly}) * on () group_left (hour) count_values("hour", hour(vector(time())))'
    means = f"avg_over_time(({by_time_of_day})[${{range_s}}s:1h] @ $range_end)"
    return f'max without (hour) ({means} and on (hour) count_values("hour", hour(vector(time() + 3599))))'


def _hourly_charts(
    hour: Period, prefix: str, line: Callable[[str], str], wait: tuple[str, Callable[..., str]]
) -> list[timeseries.Panel]:
    """Grafana aligns points with the viewer's time zone, which may be 30 or 45 minutes off UTC's hours."""
    statistic, of = wait
    charts = (
        chart(
            f"{prefix}: requests started",
            "Generation requests that started on the route in each hour, without retries.",
            "short",
            query(line(hour.count(s.FIRST_ATTEMPTS, "route")), "route {{route}}"),
        ),
        logarithmic(
            chart(
                f"{prefix}: time to first token, {statistic}",
                "The wait for a stream's first content or an unstreamed reply, unanswered requests included.",
                SECONDS,
                query(line(of(s.STREAM_WAITS, BY_MODEL)), MODEL_LEGEND),
                query(line(of(s.UNSTREAMED_WAITS, BY_MODEL)), f"{MODEL_LEGEND}, unstreamed"),
            )
        ),
        chart(
            f"{prefix}: speed of one stream, mean",
            "Tokens per second of a stream after its first tokens arrived.",
            TOKENS_PER_SECOND,
            query(line(hour.mean(s.OUTPUT_TPS, BY_MODEL)), MODEL_LEGEND),
            empty="No streams",
        ),
    )
    return [_in_steps(each) for each in charts]


def _in_steps(panel: timeseries.Panel) -> timeseries.Panel:
    steps = option.LineInterpolation.STEP_BEFORE
    return panel.interval("15m").max_data_points(_MOST_POINTS).line_interpolation(steps).height(9)


def _with_bands(panel: timeseries.Panel) -> timeseries.Panel:
    for chosen in (QUIET, BUSY):
        band = query(_as_it_was(f"group({chosen.ends_now}) or vector(0)"), f"{chosen.name.capitalize()} hour")
        look = {
            "color": fixed_colour(chosen.colour),
            "unit": "none",
            "min": 0,
            "max": 1,
            "custom.scaleDistribution": {"type": "linear"},
            "custom.axisPlacement": "hidden",
            "custom.lineWidth": 0,
            "custom.fillOpacity": 25,
            "custom.hideFrom": {"tooltip": True, "legend": False, "viz": False},
        }
        panel.with_target(band.range().ref_id(chosen.name)).override_by_query(chosen.name, settings(look))
    return panel.span(12).height(7)


def build(native: bool) -> model.Dashboard:
    hour = hours.each_hour(native)
    # Means, because percentiles would read every bucket of every pod over the whole range.
    typical_day = _hourly_charts(hour, "Typical day", _on_a_typical_day, ("mean", hour.mean))
    return board(
        "busy-vs-quiet",
        "busy hour against quiet hour",
        "Is it slower when we are busy, and by how much?",
        "24h",
        [*variables.filters(), *hours.all_variables(native)],
        [
            *(each.span(3) for each in overview_tiles.suffering(Period("300", native))),
            _worst_hour(hour).span(4),
            _notice().span(8),
            side_by_side.summary(hour).height(10),
            *(up_to_now(each, "24h") for each in typical_day),
        ],
    ).build()


def build_detail(native: bool) -> model.Dashboard:
    hour = hours.each_hour(native)
    p95 = ("p95", lambda histogram, by: hour.quantile(0.95, histogram, by))
    failures = chart(
        "By hour: errors",
        "The share of the requests that finished in each hour that failed, froze or were unanswered.",
        SHARE,
        query(_as_it_was(figures.failure_share(hour, BY_MODEL)), MODEL_LEGEND),
    )
    charts = [*_hourly_charts(hour, "By hour", _as_it_was, p95), _in_steps(failures)]
    return board(
        "busy-detail",
        "busy hour in detail",
        "How a route's busy hour differs from its quiet hour, and from the others.",
        "24h",
        [*variables.filters(), *hours.all_variables(native)],
        [side_by_side.summary(hour).height(6), *map(_with_bands, charts), *side_by_side.details(hour)],
    ).build()
