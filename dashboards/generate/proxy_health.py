"""Can the numbers on the other dashboards be trusted?"""

from grafana_foundation_sdk.builders import stat, timeseries
from grafana_foundation_sdk.models import dashboard as model

from dashboards.generate import figures, variables
from dashboards.generate import series as s
from dashboards.generate.panels import (
    COUNT,
    MODEL_LEGEND,
    PER_MINUTE,
    SECONDS,
    SHARE,
    board,
    chart,
    coloured,
    in_words,
    query,
    tile,
    up_to_now,
)
from dashboards.generate.promql import BY_MODEL, BY_POD, Period
from dashboards.generate.thresholds import DEFAULTS

_NO_PROXY = "No proxy seen"
_ESTIMATED = s.ANSWERED.where('estimated="true"')
_NOT_REPORTED = "Not reported"


def _skipped(period: Period, by: str = "") -> str:
    share = f"{period.total(s.SPEED_SKIPPED, by)} / on () group_left () ({period.total(s.GENERATIONS)} > 0)"
    return f"clamp_max({share}, 1)"


def _lag_by_pod(period: Period) -> str:
    return period.quantile(0.99, s.LOOP_LAG, BY_POD)


def _tiles(period: Period) -> list[stat.Panel]:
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
                period.share(_ESTIMATED, s.ANSWERED),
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
                period.count(s.OBSERVER_ERRORS),
                COUNT,
                empty=_NO_PROXY,
            ),
            1,
        ),
        (
            tile(
                "Telemetry dropped",
                "Log lines, spans and body inspections that were given up to protect traffic.",
                period.count(s.DROPPED),
                COUNT,
                empty=_NO_PROXY,
            ),
            1,
        ),
    ]
    running = tile(
        "Proxies reporting now",
        "Proxies that Prometheus is scraping.",
        f"count({s.BUILD_INFO.text()})",
        COUNT,
        empty="None",
    )
    tiles = [coloured(panel, [(0, "green"), (warning, "orange")]) for panel, warning in warned]
    return [*tiles, up_to_now(running), *_state_tiles(period)]


def _blocked_by_pod(period: Period) -> str:
    return f"clamp_max(rate({period.over(s.LOOP_BLOCKED)}), 1)"


def _state_tiles(period: Period) -> list[stat.Panel]:
    blocked = tile(
        "Time lost, worst pod",
        "The share of time for which the proxy was paused or too busy to read, as under a CPU limit.",
        f"max({_blocked_by_pod(period)})",
        SHARE,
        empty=_NOT_REPORTED,
    ).decimals(1)
    pressure = tile(
        "Memory pressure, worst pod",
        "Near its memory limit a proxy first stops inspecting bodies, and then refuses new requests.",
        f"max(max_over_time({period.over(s.MEMORY_PRESSURE)}))",
        "none",
        empty=_NOT_REPORTED,
    )
    stale = tile(
        "Proxies whose last reload failed",
        "Proxies that still run their previous configuration, because the new one was not valid.",
        f"sum(1 - {s.RELOAD_SUCCESSFUL.text()})",
        COUNT,
        empty=_NOT_REPORTED,
    )
    webhook = tile(
        "Webhook replicas up now",
        "With none, new pods start without the sidecar and go unmeasured.",
        f"sum({s.WEBHOOK_UP.text({})}) or 0 * {figures.webhook_down()}",
        COUNT,
        empty="No webhook",
    )
    pressure.mappings(in_words({0: "Normal", 1: "Stopped inspecting", 2: "Refused requests"}))
    tiles = (
        coloured(blocked, [(0, "green"), (0.01, "orange"), (DEFAULTS["proxyBlockedRatio"], "red")]),
        coloured(pressure, [(0, "green"), (1, "orange"), (2, "red")]),
        up_to_now(coloured(stale, [(0, "green"), (1, "orange")])),
        up_to_now(coloured(webhook, [(0, "orange"), (1, "green")])),
    )
    return [each.span(6) for each in tiles]


def _worst_and_mean(title: str, description: str, unit: str, by_pod: str) -> timeseries.Panel:
    """Two lines, however many pods there are."""
    worst, mean = query(f"max({by_pod})", "Highest pod"), query(f"avg({by_pod})", "Mean of pods")
    return chart(title, description, unit, worst, mean, empty=_NO_PROXY)


def _measurement_charts(period: Period) -> list[timeseries.Panel]:
    return [
        _worst_and_mean(
            "Event-loop lag, p99",
            "How late each proxy's event loop ran a timer, which delays streams and blurs their time stamps.",
            SECONDS,
            _lag_by_pod(period),
        ),
        chart(
            "Token counts estimated",
            "The share of successful generation requests whose tokens the provider did not count.",
            SHARE,
            query(period.share(_ESTIMATED, s.ANSWERED, BY_MODEL), MODEL_LEGEND),
        ),
        chart(
            "Requests without a speed, by reason",
            "The share of generation requests that the figures for stream speed leave out, for each reason.",
            SHARE,
            query(_skipped(period, "reason"), "{{reason}}"),
        ),
        chart(
            "Time to connect upstream, p95",
            "Time to open a new connection, DNS and TLS included, which is part of that request's TTFT.",
            SECONDS,
            query(period.quantile(0.95, s.CONNECT, "route"), "route {{route}}"),
            empty="No new connections",
        ),
        chart(
            "Measuring faults, by stage",
            "Faults in parsing, counting or exporting per minute, which cost measurements but no traffic.",
            PER_MINUTE,
            query(period.per_minute(s.OBSERVER_ERRORS, "stage"), "{{stage}}"),
            empty=_NO_PROXY,
        ).axis_soft_max(1),
        chart(
            "Telemetry dropped",
            "Log lines, spans and body inspections per minute that were given up to protect traffic.",
            PER_MINUTE,
            query(period.per_minute(s.DROPPED, "what"), "{{what}}"),
            empty=_NO_PROXY,
        ).axis_soft_max(1),
    ]


def _process_charts(period: Period) -> list[timeseries.Panel]:
    return [
        _worst_and_mean(
            "Time lost to pauses",
            "The share of time for which each proxy was paused or too busy to read.",
            SHARE,
            _blocked_by_pod(period),
        ).no_value(_NOT_REPORTED),
        chart(
            "Proxies under memory pressure",
            "Proxies that were near their memory limit, and so stopped inspecting or refused new requests.",
            COUNT,
            *(
                query(f"sum(max_over_time({period.over(s.MEMORY_PRESSURE)}) == bool {level})", name)
                for level, name in ((1, "Not inspecting"), (2, "Refusing"))
            ),
            empty=_NOT_REPORTED,
        )
        .decimals(0)
        .axis_soft_max(5),
        _worst_and_mean(
            "CPU, share of one core",
            "CPU time per second of each proxy, which relays on one core and so is full at 100%.",
            SHARE,
            f"rate({period.over(s.CPU)})",
        ),
        _worst_and_mean(
            "Memory",
            "The peak resident memory of each proxy.",
            "bytes",
            f"max_over_time({period.over(s.RESIDENT_MEMORY)})",
        ),
        chart(
            "Proxies reporting, by version",
            "Proxies that Prometheus was scraping, where a gap is also a gap in every other figure.",
            COUNT,
            query(f"count by (version) ({s.BUILD_INFO.text()})", "{{version}}"),
            empty=_NO_PROXY,
        )
        .decimals(0)
        .axis_soft_max(5),
        chart(
            "Requests resent",
            "Requests per minute that were sent again because a reused connection was already dead.",
            PER_MINUTE,
            query(period.per_minute(s.RESENT, "route"), "route {{route}}"),
            empty="None recorded",
        ).axis_soft_max(1),
    ]


def build(native: bool) -> model.Dashboard:
    return (
        board(
            "proxy-health",
            "proxy health",
            "Can the numbers on the other tokentach dashboards be trusted?",
            "6h",
            [*variables.filters(), *variables.rolling_window()],
            [
                "Can the numbers be trusted? The whole time range; orange deserves a look",
                *_tiles(variables.whole_range(native)),
                "Measuring: each point covers the $window_minutes minutes before it",
                *_measurement_charts(variables.rolling(native)),
                "The proxies",
                *_process_charts(variables.rolling(native)),
            ],
        )
        .refresh("1m")
        .build()
    )
