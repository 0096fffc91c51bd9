"""Are users suffering now, how fast are the models, and who uses them?"""

from dataclasses import replace

from grafana_foundation_sdk.builders import common, timeseries
from grafana_foundation_sdk.models.common import GraphDrawStyle, StackingMode
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.generate import figures, overview_tables, overview_tiles, variables
from dashboards.generate import series as s
from dashboards.generate.panels import (
    COUNT,
    GREY,
    MODEL_LEGEND,
    PER_MINUTE,
    SECONDS,
    SHARE,
    TOKENS_PER_SECOND,
    CollapsedRow,
    board,
    chart,
    logarithmic,
    query,
    up_to_now,
    with_colours,
)
from dashboards.generate.promql import BY_MODEL, Period, Source, ratio
from tokentach.tasks.task import PARTS

# The commonest reasons, which the palette would begin to colour green.
_FAILURE_COLOURS = {
    "unanswered": "red",
    "stalled": "purple",
    "rate_limited": "orange",
    "client_error": "yellow",
    "server_error": "dark-red",
}
_PART_COLOURS = ("orange", "purple", "green", "blue", "red", GREY)


def _percentile(
    period: Period, title: str, description: str, quantile: float, histogram: Source, unit: str = SECONDS
) -> timeseries.Panel:
    target = query(period.quantile(quantile, histogram, BY_MODEL), MODEL_LEGEND).exemplar(True)
    return logarithmic(chart(title, description, unit, target, empty="Nothing measured"))


def _by_model(
    title: str, description: str, unit: str, expression: str, empty: str = "No requests"
) -> timeseries.Panel:
    return chart(title, description, unit, query(expression, MODEL_LEGEND), empty=empty)


def _first_token(period: Period, name: str, quantile: float) -> timeseries.Panel:
    return _percentile(
        period,
        f"Time to first token, {name}",
        f"The {name} time from a stream's start to its first content, or to its end if it was unanswered.",
        quantile,
        s.STREAM_WAITS,
    )


def _flow_charts(period: Period) -> list[timeseries.Panel]:
    waiting = chart(
        "In flight, overdue and stalled",
        "Requests being relayed at the moment of the scrape, of any model, and those among them that have"
        " waited too long for their first content or have gone silent after it.",
        COUNT,
        query(f"sum({s.IN_FLIGHT.text()})", "In flight"),
        query(f"sum({s.OVERDUE.text()})", "Overdue"),
        query(f"sum({s.STALLED.text()})", "Stalled"),
    )
    failures = chart(
        "Errors by reason",
        "Requests per minute that failed, froze or were unanswered.",
        PER_MINUTE,
        query(f"{period.per_minute(s.FAILED, 'reason')} > 0", "{{reason}}"),
        query(f"{period.per_minute(s.FAILED_UNMEASURED)} > 0", "calls that are not measured"),
        empty="No errors",
    )
    unstreamed = query(period.quantile(0.95, s.UNSTREAMED_WAITS, BY_MODEL), f"{MODEL_LEGEND}, unstreamed")
    colours = {"In flight": "blue", "Overdue": "red", "Stalled": "purple"}
    return [
        with_colours(waiting.decimals(0).axis_soft_max(5), colours),
        with_colours(_in_bars(failures.axis_soft_max(1)), _FAILURE_COLOURS),
        _first_token(period, "p95", 0.95).with_target(unstreamed.range().ref_id("B")),
    ]


def _waiting_charts(period: Period) -> list[timeseries.Panel]:
    return [
        _first_token(period, "median", 0.5),
        _percentile(
            period,
            "Time to first answer token, p95",
            "The time to the first content that is not reasoning, which 1 stream in 20 exceeded.",
            0.95,
            (s.FIRST_ANSWER, s.STREAM_WAITS[1]),
        ),
        _percentile(
            period,
            "Server queue time, p95",
            "The time that 1 request in 20 spent queued, by the account of a server that reports it.",
            0.95,
            s.SERVER_QUEUE,
        ).no_value("Not reported"),
    ]


def _speed_charts(period: Period) -> list[timeseries.Panel]:
    speeds = (
        ("median", "Tokens per second of one stream after its first tokens arrived.", 0.5),
        ("slowest 5%", "The tokens per second that 1 stream in 20 fell below.", 0.05),
    )
    return [
        *(
            _percentile(period, f"Speed of one stream, {name}", text, q, s.OUTPUT_TPS, TOKENS_PER_SECOND)
            for name, text, q in speeds
        ),
        _by_model(
            "Throughput: each model's requests added up",
            "Output tokens per second, summed over all requests and pods, counted while streams run.",
            TOKENS_PER_SECOND,
            period.per_second(s.OUTPUT_TOKENS, BY_MODEL),
        ),
    ]


def _in_bars(panel: timeseries.Panel) -> timeseries.Panel:
    stacked = common.StackingConfig().mode(StackingMode.NORMAL)
    return panel.draw_style(GraphDrawStyle.BARS).stacking(stacked).line_width(1).fill_opacity(100)


def _task_charts(period: Period) -> list[timeseries.Panel]:
    seconds = period.total(s.TASK_SECONDS, "part")
    parts = chart(
        "Where a task's time goes",
        "Each part's share of the time of the tasks that ended, where outside is tools and the application.",
        SHARE,
        query(f"{seconds}\n/ on () group_left () ({period.total(s.TASK_SECONDS)} > 0)", "{{part}}"),
        empty="No tasks",
    )
    missed = chart(
        "Prompt tokens that missed the cache, by cause",
        "Tokens per minute that the previous call sent too and that were not read from the provider's cache,"
        " by what had changed.",
        PER_MINUTE,
        query(f"{period.per_minute(s.CACHE_MISSED_TOKENS, 'cause')} > 0", "{{cause}}"),
        empty="None, or not reported",
    )
    duration = _percentile(
        period,
        "Task duration, median and p95",
        "The time from a user's message to the answer that asks for no more tools.",
        0.5,
        s.TASK_DURATION,
    )
    p95 = query(period.quantile(0.95, s.TASK_DURATION, BY_MODEL), f"{MODEL_LEGEND}, p95")
    return [
        duration.with_target(p95.range().ref_id("B")).no_value("No tasks"),
        with_colours(_in_bars(parts).max(1), dict(zip(PARTS, _PART_COLOURS, strict=True))),
        _in_bars(missed),
    ]


def _usage_charts(period: Period) -> list[timeseries.Panel]:
    cached = ratio(period.total(s.CACHED_INPUT_TOKENS, BY_MODEL), period.total(s.INPUT_TOKENS, BY_MODEL))
    limits = f"min by ({BY_MODEL}, limit) (min_over_time({period.over(s.RATE_LIMIT_REMAINING)}))"
    return [
        _by_model(
            "Requests finished",
            "Requests of any kind that finished, per minute, retries included.",
            PER_MINUTE,
            period.per_minute(s.REQUESTS, BY_MODEL),
        ),
        _by_model(
            "Prompt tokens",
            "Input tokens per second, cached ones included.",
            TOKENS_PER_SECOND,
            period.per_second(s.INPUT_TOKENS, BY_MODEL),
        ),
        _by_model(
            "Prompt tokens read from cache",
            "The share of input tokens that the provider read from its cache.",
            SHARE,
            f"clamp_max({cached}, 1)",
            "Not reported",
        ),
        _by_model(
            "Spend",
            "Cost per hour, in the currency of the configured prices.",
            "suffix:/h",
            f"{period.per_second(s.COST, BY_MODEL)} * 3600",
            "No prices",
        ),
        _by_model(
            "Requests missing from spend",
            "The share of accepted requests that are unpriced.",
            SHARE,
            figures.unpriced_share(period, BY_MODEL),
        ),
        chart(
            "Rate limit left",
            "The smallest share left of each limit that the provider reports in its replies' headers.",
            SHARE,
            query(limits, f"{MODEL_LEGEND}: {{{{limit}}}}"),
            empty="Not reported",
        ).max(1),
    ]


def build(native: bool) -> Dashboard:
    latest, rolling, whole_range = (
        replace(period, small_pods=variables.SMALL_PODS)
        for period in (Period("300", native), variables.rolling(native), variables.whole_range(native))
    )
    return (
        board(
            "overview",
            "overview",
            "Whether users are suffering now, how fast each model is, and who uses it.",
            "6h",
            [
                *variables.filters(),
                variables.text_box(
                    "rank_by", "Rank by", "feature", "The name of a label, such as one of your own, or pod."
                ),
                *variables.rolling_window(),
                *variables.small_pods(native),
            ],
            [
                "Are users suffering now? Shares of the last 5 minutes, for the model that has it worst",
                *overview_tiles.suffering(latest),
                *overview_tiles.warnings(latest),
                *overview_tiles.volume(latest),
                *_flow_charts(rolling),
                up_to_now(overview_tables.models_now(latest)).height(9),
                "How fast is it? Each point covers the $window_minutes minutes before it",
                *_speed_charts(rolling),
                *_waiting_charts(rolling),
                "Agents' tasks",
                *_task_charts(rolling),
                CollapsedRow("Usage and spend", _usage_charts(rolling)),
                CollapsedRow(
                    "Models, workloads and labels over the whole time range, worst first",
                    [
                        overview_tables.models(whole_range).height(12),
                        overview_tables.workloads(whole_range).height(10),
                        overview_tables.by_label(whole_range).height(10),
                    ],
                ),
            ],
        )
        .refresh("1m")
        .build()
    )
