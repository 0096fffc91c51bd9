"""What counts as unhealthy. These are chart values for the alerts, and fixed for the dashboards' colours."""

from dashboards.generate.panels import Steps

# By their names under `prometheusRule.thresholds` in the chart's values.
DEFAULTS = {
    "errorRatio": 0.05,
    "stallSeconds": 10,
    "stallRatio": 0.05,
    "frozenRatio": 0.05,
    "unansweredRatio": 0.1,
    "objectiveTarget": 0.99,
    "burnRate": 14.4,
    "rateLimitRemainingRatio": 0.1,
    "proxyLagSeconds": 0.05,
    "proxyBlockedRatio": 0.05,
}
# No one value suits every model. Unless the user sets these, the proxy must find the model slow as well.
SLOW_UNLESS_SET = {"firstTokenSeconds": 5, "outputTokensPerSecond": 10}

BURNING = round(DEFAULTS["burnRate"] * (1 - DEFAULTS["objectiveTarget"]), 3)

ERRORS: Steps = [(0.01, "orange"), (DEFAULTS["errorRatio"], "red")]
OBJECTIVE_MET: Steps = [(0, "red"), (1 - BURNING, "orange"), (0.95, "green")]
RATE_LIMIT_REMAINING: Steps = [(0, "orange"), (DEFAULTS["rateLimitRemainingRatio"], "green")]
