"""The overview's tiles. One row says whether users are suffering, the other how much is going on."""

from grafana_foundation_sdk.builders import stat

from dashboards.generate import figures, thresholds
from dashboards.generate import series as s
from dashboards.generate.panels import (
    PER_MINUTE,
    SECONDS,
    SHARE,
    TOKENS_PER_SECOND,
    coloured,
    in_words,
    tile,
    up_to_now,
)
from dashboards.generate.promql import Period
from dashboards.generate.thresholds import DEFAULTS

_NOT_REPORTED = "Not reported"


def _harmed(period: Period, title: str, description: str, red: float, *harms: figures.Harm) -> stat.Panel:
    """Red on the same terms as the alert. A share that rests on too few requests stays just under that."""
    few = round(red - 1e-6, 6)
    unsure = f"clamp_max({figures.worst(period, *harms, at_least=0)}, {few})"
    share = f"max({figures.worst(period, *harms)} >= {red}\nor {unsure})"
    # No harm seen is no all-clear where nothing could be read, so there a share of 0 gives way to -1.
    unread = figures.no_outcome_is_known(period)
    panel = tile(
        title,
        f"{description}, as a share of the last 5 minutes' requests, for the model and workload that have it"
        " worst.",
        f"{share}\n> (0 * {unread} or vector(-1))\nor -{unread}",
        SHARE,
        empty="None finished",
    )
    panel.decimals(1).mappings(in_words({-1: "Not known", 0: "None", few: "A few"}))
    return up_to_now(coloured(panel, [(0, "green"), (round(red / 2, 6), "orange"), (red, "red")]))


def suffering(period: Period) -> list[stat.Panel]:
    return [
        _harmed(
            period,
            "Unanswered now",
            "Requests without content past both their objective and their model's usual wait",
            DEFAULTS["unansweredRatio"],
            figures.UNANSWERED,
        ),
        _harmed(
            period,
            "Frozen now",
            "Streams that had content, and have been silent since or ended so",
            DEFAULTS["frozenRatio"],
            figures.FROZEN,
        ),
        _harmed(
            period,
            "Errors now",
            "Requests that ended in an error, frozen or unanswered",
            DEFAULTS["errorRatio"],
            *figures.ERRORS,
        ),
        _harmed(
            period,
            "Off objective now",
            "Finished streams that failed, or were too slow for the work asked",
            thresholds.BURNING,
            figures.MISSED,
        ),
    ]


def warnings(period: Period) -> list[stat.Panel]:
    headroom = tile(
        "Rate limit left",
        "The smallest share left of any limit that a provider reported.",
        f"min(min_over_time({period.over(s.RATE_LIMIT_REMAINING)}))",
        SHARE,
        empty=_NOT_REPORTED,
    )
    measuring = tile(
        "Measuring",
        "Whether the proxies lost measurements, or new pods start without one, which proxy health explains.",
        f"2 * {figures.webhook_down()} or sum({figures.lost_measurements(period, 'workload')}) > bool 0",
        "none",
        empty="No proxy seen",
    ).mappings(in_words({0: "Complete", 1: "Losing data", 2: "Webhook down"}))
    return [
        up_to_now(coloured(headroom.decimals(0), thresholds.RATE_LIMIT_REMAINING)),
        up_to_now(coloured(measuring, [(0, "green"), (1, "orange")])),
    ]


def volume(period: Period) -> list[stat.Panel]:
    """These have no colour: what is slow for one model is usual for another."""
    tiles = [
        tile(
            "First token, p95",
            "The wait for its first content that 1 finished stream in 20 exceeded, unanswered ones included.",
            period.quantile(0.95, s.STREAM_WAITS),
            SECONDS,
            empty="No streams",
        ),
        tile(
            "Stream speed, median",
            "Tokens per second of one stream after its first tokens arrived.",
            period.quantile(0.5, s.OUTPUT_TPS),
            TOKENS_PER_SECOND,
            empty="Not measured",
        ).decimals(0),
        tile(
            "Throughput",
            "Output tokens per second, summed over all requests and pods.",
            period.per_second(s.OUTPUT_TOKENS),
            TOKENS_PER_SECOND,
            empty="No output",
        ).decimals(0),
        tile(
            "Requests",
            "Requests of any kind that finished, per minute.",
            period.per_minute(s.REQUESTS),
            PER_MINUTE,
            empty="None",
        ).decimals(1),
        tile(
            "Spend",
            "Cost per hour at this pace, in the currency of the configured prices.",
            f"{period.per_second(s.COST)} * 3600",
            "suffix:/h",
            empty="No prices",
        ).decimals(2),
        tile(
            "Requests missing from spend",
            "The share of accepted requests that are unpriced: their model has no price, or their usage is"
            " unknown.",
            figures.unpriced_share(period),
            SHARE,
            empty="No requests",
        ).decimals(1),
    ]
    return [up_to_now(each) for each in tiles]
