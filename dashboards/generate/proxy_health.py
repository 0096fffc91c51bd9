"""Can the numbers on the other dashboards be trusted?"""

from grafana_foundation_sdk.builders import dashboard, stat, timeseries
from grafana_foundation_sdk.models import dashboard as model

from dashboards.generate import promql as q
from dashboards.generate import variables
from dashboards.generate.panels import (
    COUNT,
    MODEL_LEGEND,
    PER_MINUTE,
    SECONDS,
    SHARE,
    board,
    chart,
    query,
    tile,
)
from dashboards.generate.promql import BY_MODEL, POD_FILTER, ROLLING, WHOLE_RANGE, Window

_NO_PROXY = "No proxy seen"
_SUCCESSES = q.GENERATIONS.where('outcome="ok"')


def _warning_from(panel: stat.Panel, warning: float) -> stat.Panel:
    # The lowest step is plain, so that a tile without data is not green.
    steps = [model.Threshold(None, "text"), model.Threshold(0, "green"), model.Threshold(warning, "yellow")]
    return panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS)).thresholds(
        dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)
    )


def _skipped(window: Window, by: str = "") -> str:
    share = f"{window.total(q.SPEED_SKIPPED, by)} / on () group_left () ({window.total(q.GENERATIONS)} > 0)"
    return f"clamp_max({share}, 1)"


def _lag_by_pod(window: Window) -> str:
    return window.quantile(0.99, q.LOOP_LAG, "job, instance, pod")


def _tiles() -> list[stat.Panel]:
    period = WHOLE_RANGE
    warned = [
        (
            tile(
                "Timing error, worst pod",
                "p99 of how late the event loop ran a timer, which is how late a time stamp may be.",
                f"max({_lag_by_pod(period)})",
                SECONDS,
                empty=_NO_PROXY,
            ),
            0.025,
        ),
        (
            tile(
                "Token counts estimated",
                "The share of successful generation requests whose tokens the provider did not count.",
                period.share(_SUCCESSES, 'estimated="true"'),
                SHARE,
                empty="No requests",
            ).decimals(1),
            0.2,
        ),
        (
            tile(
                "Requests without a speed",
                "The share of generation requests that the figures for stream speed leave out.",
                _skipped(period),
                SHARE,
                empty="No requests",
            ).decimals(1),
            0.2,
        ),
        (
            tile(
                "Measuring faults",
                "Faults in parsing, counting or exporting, each of which cost a measurement but no traffic.",
                period.count(q.OBSERVER_ERRORS),
                COUNT,
                empty=_NO_PROXY,
            ),
            1,
        ),
        (
            tile(
                "Telemetry dropped",
                "Log lines, spans and body inspections that were given up to protect traffic.",
                period.count(q.DROPPED),
                COUNT,
                empty=_NO_PROXY,
            ),
            1,
        ),
    ]
    running = tile(
        "Proxies reporting now",
        "Proxies that Prometheus was scraping at the end of the range.",
        f"count({q.BUILD_INFO})",
        COUNT,
        empty="None",
    )
    return [*(_warning_from(panel, warning) for panel, warning in warned), running]


def _worst_and_mean(title: str, description: str, unit: str, by_pod: str) -> timeseries.Panel:
    """Two lines, however many pods there are."""
    worst, mean = query(f"max({by_pod})", "Highest pod"), query(f"avg({by_pod})", "Mean of pods")
    return chart(title, description, unit, worst, mean, empty=_NO_PROXY)


def _measurement_charts() -> list[timeseries.Panel]:
    return [
        _worst_and_mean(
            "Event-loop lag, p99",
            "How late each proxy's event loop ran a timer, which delays streams and blurs their time stamps.",
            SECONDS,
            _lag_by_pod(ROLLING),
        ),
        chart(
            "Token counts estimated",
            "The share of successful generation requests whose tokens the provider did not count.",
            SHARE,
            query(ROLLING.share(_SUCCESSES, 'estimated="true"', BY_MODEL), MODEL_LEGEND),
        ),
        chart(
            "Requests without a speed, by reason",
            "The share of generation requests that the figures for stream speed leave out, for each reason.",
            SHARE,
            query(_skipped(ROLLING, "reason"), "{{reason}}"),
        ),
        chart(
            "Time to connect upstream, p95",
            "Time to open a new connection, DNS and TLS included, which is part of that request's TTFT.",
            SECONDS,
            query(ROLLING.quantile(0.95, q.CONNECT, "route"), "route {{route}}"),
            empty="No new connections",
        ),
        chart(
            "Measuring faults, by stage",
            "Faults in parsing, counting or exporting per minute, which cost measurements but no traffic.",
            PER_MINUTE,
            query(ROLLING.per_minute(q.OBSERVER_ERRORS, "stage"), "{{stage}}"),
            empty=_NO_PROXY,
        ).axis_soft_max(1),
        chart(
            "Telemetry dropped",
            "Log lines, spans and body inspections per minute that were given up to protect traffic.",
            PER_MINUTE,
            query(ROLLING.per_minute(q.DROPPED, "what"), "{{what}}"),
            empty=_NO_PROXY,
        ).axis_soft_max(1),
    ]


def _process_charts() -> list[timeseries.Panel]:
    cpu = ROLLING.over(f"process_cpu_seconds_total{{{POD_FILTER}}}")
    memory = ROLLING.over(f"process_resident_memory_bytes{{{POD_FILTER}}}")
    return [
        _worst_and_mean(
            "CPU, share of one core",
            "CPU time per second of each proxy, which relays on one core and so is full at 100%.",
            SHARE,
            q.of_proxies(f"rate({cpu})"),
        ).span(6),
        _worst_and_mean(
            "Memory",
            "The peak resident memory of each proxy.",
            "bytes",
            q.of_proxies(f"max_over_time({memory})"),
        ).span(6),
        chart(
            "Proxies reporting, by version",
            "Proxies that Prometheus was scraping, where a gap is also a gap in every other figure.",
            COUNT,
            query(f"count by (version) ({q.BUILD_INFO})", "{{version}}"),
            empty=_NO_PROXY,
        )
        .decimals(0)
        .axis_soft_max(5)
        .span(6),
        chart(
            "Requests resent",
            "Requests per minute that were sent again because a reused connection was already dead.",
            PER_MINUTE,
            query(ROLLING.per_minute(q.RESENT, "route"), "route {{route}}"),
            empty="None recorded",
        )
        .axis_soft_max(1)
        .span(6),
    ]


def build() -> model.Dashboard:
    return (
        board(
            "proxy-health",
            "proxy health",
            "Can the numbers on the other tokentach dashboards be trusted?",
            "6h",
            [*variables.filters(), *variables.rolling_window()],
            [
                "Can the numbers be trusted? The whole time range; yellow deserves a look",
                *_tiles(),
                "Measuring: each point covers the $window_minutes minutes before it",
                *_measurement_charts(),
                "The proxies",
                *_process_charts(),
            ],
        )
        .refresh("1m")
        .build()
    )
