"""How fast are the models now, and what is going wrong?"""

from dataclasses import replace

from grafana_foundation_sdk.builders import stat, table, timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.generate import promql as q
from dashboards.generate import variables
from dashboards.generate.panels import (
    COUNT,
    MODEL_LEGEND,
    PER_MINUTE,
    SECONDS,
    SHARE,
    TOKENS_PER_SECOND,
    Column,
    board,
    chart,
    grid,
    in_shades_of,
    query,
    tile,
)
from dashboards.generate.promql import BY_MODEL, Metric, Window

_NEW_PODS = "new_pods"
_LATEST = Window("300", new_pods=f"${_NEW_PODS}")
ROLLING = replace(q.ROLLING, new_pods=f"${_NEW_PODS}")
WHOLE_RANGE = replace(q.WHOLE_RANGE, new_pods=f"${_NEW_PODS}")
_HISTOGRAMS = (
    q.TTFT,
    q.FIRST_ANSWER,
    q.DURATION,
    q.OUTPUT_TPS,
    q.END_TO_END_TPS,
    q.CHARACTERS_PER_SECOND,
    q.LONGEST_STALL,
)
_STALL_SECONDS = 2
_NO_STREAMS = "No streams"


def _tiles() -> list[stat.Panel]:
    return [
        tile(
            "First token, p95",
            "The time from a request's start to its first content that 1 stream in 20 exceeded.",
            _LATEST.quantile(0.95, q.TTFT),
            SECONDS,
            empty=_NO_STREAMS,
        ),
        tile(
            "Stream speed, median",
            "Tokens per second of one stream after its first tokens arrived.",
            _LATEST.quantile(0.5, q.OUTPUT_TPS),
            TOKENS_PER_SECOND,
            empty="Not measured",
        ).decimals(0),
        tile(
            "Throughput",
            "Output tokens per second, summed over all requests and pods.",
            _LATEST.per_second(q.OUTPUT_TOKENS),
            TOKENS_PER_SECOND,
            empty="No output",
        ),
        tile(
            "Requests",
            "Requests of any kind that finished, per minute.",
            _LATEST.per_minute(q.REQUESTS),
            PER_MINUTE,
            empty="None",
        ).decimals(1),
        tile(
            "Errors",
            "The share of finished requests that failed, not counting callers who gave up.",
            _LATEST.share(q.REQUESTS, q.FAILED),
            SHARE,
            empty="No requests",
        ).decimals(1),
        tile(
            "Objective met",
            "The share of streams that met both their TTFT and their speed objective.",
            _LATEST.share(q.OBJECTIVE, 'met="true"'),
            SHARE,
            empty=_NO_STREAMS,
        ).decimals(1),
    ]


def _percentile(
    title: str, description: str, quantile: float, histogram: Metric, unit: str
) -> timeseries.Panel:
    target = query(ROLLING.quantile(quantile, histogram, BY_MODEL), MODEL_LEGEND).exemplar(True)
    return chart(title, description, unit, target, empty="Nothing measured")


def _by_model(
    title: str, description: str, unit: str, expression: str, empty: str = "No requests"
) -> timeseries.Panel:
    return chart(title, description, unit, query(expression, MODEL_LEGEND), empty=empty)


def _speed_charts() -> list[timeseries.Panel]:
    return [
        _percentile(
            "Time to first token, p95",
            "The time from a request's start to its first content that 1 stream in 20 exceeded.",
            0.95,
            q.TTFT,
            SECONDS,
        ),
        _percentile(
            "Speed of one stream, median",
            "Tokens per second of one stream after its first tokens arrived.",
            0.5,
            q.OUTPUT_TPS,
            TOKENS_PER_SECOND,
        ),
        _by_model(
            "Throughput: each model's requests added up",
            "Output tokens per second, summed over all requests and pods, counted while streams run.",
            TOKENS_PER_SECOND,
            ROLLING.per_second(q.OUTPUT_TOKENS, BY_MODEL),
        ),
        _percentile(
            "Time to first token, median",
            "The median time from a request's start to the first content of its stream.",
            0.5,
            q.TTFT,
            SECONDS,
        ),
        _percentile(
            "Speed of one stream, slowest 5%",
            "The tokens per second that 1 stream in 20 fell below.",
            0.05,
            q.OUTPUT_TPS,
            TOKENS_PER_SECOND,
        ),
        _by_model(
            "Requests finished",
            "Requests of any kind that finished, per minute, retries included.",
            PER_MINUTE,
            ROLLING.per_minute(q.REQUESTS, BY_MODEL),
        ),
    ]


def _waiting_charts() -> list[timeseries.Panel]:
    return [
        _percentile(
            "Duration, p95",
            "The time from a request's start to the last byte that 1 successful reply in 20 exceeded.",
            0.95,
            q.DURATION,
            SECONDS,
        ),
        _percentile(
            "Time to first answer token, p95",
            "The time to the first content that is not reasoning, which 1 stream in 20 exceeded.",
            0.95,
            q.FIRST_ANSWER,
            SECONDS,
        ),
        _percentile(
            "End-to-end speed, median",
            "A reply's output tokens divided by its whole duration, which unstreamed replies have too.",
            0.5,
            q.END_TO_END_TPS,
            TOKENS_PER_SECOND,
        ),
        in_shades_of(
            "purple",
            chart(
                "Requests in flight (all models)",
                "Requests being relayed on each route at the moment of the scrape, summed over pods.",
                COUNT,
                query(f"sum by (route) ({q.IN_FLIGHT})", "route {{route}}"),
            )
            .decimals(0)
            .axis_soft_max(5),
        ),
        _by_model(
            f"Streams that stalled for over {_STALL_SECONDS} s",
            f"The share of streams with a gap of more than {_STALL_SECONDS} s between two pieces of content.",
            SHARE,
            ROLLING.share_above(_STALL_SECONDS, q.LONGEST_STALL, BY_MODEL),
            _NO_STREAMS,
        ),
        _by_model(
            "Objective met",
            "The share of streams that met both their TTFT and their speed objective.",
            SHARE,
            ROLLING.share(q.OBJECTIVE, 'met="true"', BY_MODEL),
            _NO_STREAMS,
        ).max(1),
    ]


def _outcome_charts() -> list[timeseries.Panel]:
    failures = ROLLING.per_minute(q.REQUESTS.where(q.FAILED), "outcome, status")
    return [
        _by_model(
            "Errors",
            "The share of finished requests that failed, not counting callers who gave up.",
            SHARE,
            ROLLING.share(q.REQUESTS, q.FAILED, BY_MODEL),
        ),
        in_shades_of(
            "red",
            chart(
                "Errors by outcome and status",
                "Failed requests per minute, by how they ended and the HTTP status that the caller was sent.",
                PER_MINUTE,
                query(failures, "{{outcome}} (status {{status}})"),
                empty="No errors recorded",
            ).axis_soft_max(1),
        ),
        _by_model(
            "Callers who gave up",
            "The share of requests whose caller closed the connection before the reply ended.",
            SHARE,
            ROLLING.share(q.REQUESTS, 'outcome="client_closed"', BY_MODEL),
        ),
    ]


def _comparison() -> table.Panel:
    by, period = f"provider, {BY_MODEL}", WHOLE_RANGE
    unmeasured = period.total(q.SPEED_SKIPPED, by)
    attempts = period.total(q.GENERATIONS, by)
    cost = q.ratio(f"1e6 * {period.total(q.COST, by)}", period.total(q.OUTPUT_TOKENS, by))
    return (
        grid(
            "Models and providers",
            "Each model over the whole range, where speeds are medians, characters per second compares"
            " across tokenizers, and cost is all spending, input included, per million output tokens.",
            {"model": ("Model", 200), "provider": ("Provider", 110), "route": ("Route", 100)},
            [
                Column("Requests", f"{period.count(q.REQUESTS, by)} > 0", COUNT, 0),
                Column("TTFT p50", period.quantile(0.5, q.TTFT, by), SECONDS),
                Column("TTFT p95", period.quantile(0.95, q.TTFT, by), SECONDS),
                Column("Speed", period.quantile(0.5, q.OUTPUT_TPS, by), TOKENS_PER_SECOND, 1),
                Column("Slowest 5%", period.quantile(0.05, q.OUTPUT_TPS, by), TOKENS_PER_SECOND, 1),
                Column("Characters", period.quantile(0.5, q.CHARACTERS_PER_SECOND, by), "suffix: chars/s", 0),
                Column("Unmeasured", f"clamp_max({q.ratio(unmeasured, attempts)}, 1)", SHARE, 1),
                Column("End to end", period.quantile(0.5, q.END_TO_END_TPS, by), TOKENS_PER_SECOND, 1),
                Column("Errors", period.share(q.REQUESTS, q.FAILED, by), SHARE, 1),
                Column("Objective met", period.share(q.OBJECTIVE, 'met="true"', by), SHARE, 1),
                Column("Cost / 1M out", cost, "none", 2, "no price"),
            ],
            "No requests",
        )
        .span(24)
        .height(7)
    )


def build() -> Dashboard:
    # The first points look back beyond the range's start.
    new_pods = Window("${looked_at}").pods_with_new_series(_HISTOGRAMS)
    return (
        board(
            "overview",
            "overview",
            "Time to first token, speed and throughput of each model, and what is going wrong.",
            "6h",
            [
                *variables.filters(),
                *variables.rolling_window(),
                variables.computed("looked_at", "vector(${__range_s} + 2 * $window)"),
                variables.pod_list(_NEW_PODS, new_pods),
            ],
            [
                "The last 5 minutes of the range, all selected models together",
                *_tiles(),
                "Speed: each point covers the $window_minutes minutes before it",
                *_speed_charts(),
                "Waiting",
                *_waiting_charts(),
                "Outcomes",
                *_outcome_charts(),
                "The whole time range",
                _comparison(),
            ],
        )
        .refresh("1m")
        .build()
    )
