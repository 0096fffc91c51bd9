"""Finds the busiest and the quietest clock hour, as dashboard variables.

A subquery with a step of 1h is evaluated on the hour, so each of its points stands for the hour that
ends there. The variables `busy_end` and `quiet_end` hold such a moment, or 0 when no hour qualifies.
"""

from grafana_foundation_sdk.builders.dashboard import QueryVariable, TextBoxVariable
from grafana_foundation_sdk.models.dashboard import VariableOption, VariableSort

from dashboards.generate.promql import DEMAND, DURATION, OUTPUT_TPS, TTFT, Window, labelled
from dashboards.generate.variables import computed, from_query, pod_list

BUSY = Window("3600", "$busy_end", "$new_when_busy")
QUIET = Window("3600", "$quiet_end", "$new_when_quiet")
EACH_HOUR = Window("3600")
MINIMUM = "$min_requests"

_HISTOGRAMS = (TTFT, DURATION, OUTPUT_TPS)

# A count and its hour's number since 1970 share one value, so one pass finds both an extreme and its hour.
_SHIFT = "1e6"

_SCRAPED = f"count(last_over_time({DEMAND}[5m]))"
_LAST_SCRAPED = f"max_over_time(timestamp({_SCRAPED})[${{__range_s}}s:5m] @ end())"
_COMPLETE = f"vector(time()) >= ${{__from:date:seconds}} + 3600 <= scalar({_LAST_SCRAPED})"
# An hour is quiet for the wrong reason if the proxies, or Prometheus, were down for part of it.
_WHOLE = f"count_over_time({_SCRAPED}[3601s:5m]) == 13"
_STARTED = f"{EACH_HOUR.count(DEMAND)} and on () ({_COMPLETE})"
_ENOUGH = f"({_STARTED}) >= {MINIMUM} > 0"


def _busiest() -> str:
    """The latest, if several tie."""
    ranked = f"({_ENOUGH}) * {_SHIFT} + time() / 3600"
    return f"max_over_time(({ranked})[${{__range_s}}s:1h]) % {_SHIFT} * 3600"


def _quietest() -> str:
    """The latest, if several tie."""
    candidates = f"{_ENOUGH} and on () {_WHOLE} and on () (vector(time()) != $busy_end)"
    ranked = f"({candidates}) * {_SHIFT} - time() / 3600"
    return f"({_SHIFT} - min_over_time(({ranked})[${{__range_s}}s:1h]) % {_SHIFT}) * 3600"


def _choice(name: str, label: str, description: str) -> QueryVariable:
    """The range's hours that had traffic. An entry's text is the hour's start, its value the end."""
    start = "vector(time() - 3600)"
    digits = f"year({start}) * 1e6 + month({start}) * 1e4 + day_of_month({start}) * 100 + hour({start})"
    one_series = f'count_values("hour", {digits} and on () (({_STARTED}) > 0))'
    hours = f"max_over_time(({one_series} * time())[${{__range_s}}s:1h])"
    named = f'label_replace({hours}, "hour", "$1-$2-$3 $4:00 UTC", "hour", "(....)(..)(..)(..)")'
    return (
        from_query(name, f"query_result({labelled('vector(0)', 'hour', 'Automatic')} or {named})")
        .label(label)
        .description(description)
        .regex(r'/hour="(?<text>[^"]+)"\} (?<value>\d+) /')
        .sort(VariableSort.ALPHABETICAL_DESC)
        .current(VariableOption(text="Automatic", value="0"))
    )


def variables() -> list[QueryVariable | TextBoxVariable]:
    return [
        TextBoxVariable("min_requests")
        .label("Minimum requests")
        .description("A number: the fewest requests that an hour, or a percentile, may rest on.")
        .default_value("30")
        .current(VariableOption(text="30", value="30")),
        _choice("busy_hour", "Busy hour", "Automatic is the hour in which most requests started."),
        _choice(
            "quiet_hour", "Quiet hour", "Automatic is the whole hour with the fewest, given the minimum."
        ),
        computed("busy_end", f"vector($busy_hour) > 0 or {_busiest()} or vector(0)"),
        computed("quiet_end", f"vector($quiet_hour) > 0 or {_quietest()} or vector(0)"),
        pod_list("new_when_busy", BUSY.pods_with_new_series(_HISTOGRAMS)),
        pod_list("new_when_quiet", QUIET.pods_with_new_series(_HISTOGRAMS)),
    ]
