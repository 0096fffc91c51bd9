"""Finds the busy and the quiet clock hour of every route and model, by the rule of `tokentach.busy_hour`.

A subquery with a step of 1h is evaluated on the hour, so each of its points stands for the hour that ends
there. PromQL's `@` takes one moment for all series, and routes have different hours. So a variable lists
the chosen hours as `route;model;hour`, and a query keeps the points of a subquery that are in that list.
"""

from dataclasses import dataclass

from grafana_foundation_sdk.builders.dashboard import CustomVariable, QueryVariable, TextBoxVariable
from grafana_foundation_sdk.models.dashboard import VariableOption, VariableSort

from dashboards.generate import figures, variables
from dashboards.generate import series as s
from dashboards.generate.promql import BY_MODEL, Period, labelled, only_if, or_zero
from dashboards.generate.variables import computed, computed_pattern, from_query, text_box
from tokentach.busy_hour import MIN_REQUESTS, OUTPUT_TOKEN_WEIGHT

MINIMUM = "$min_requests"
HOURS_OF_RANGE = "[${__range_s}s:1h]"
IN_RANGE = "vector(time()) >= ${__from:date:seconds} + 3600"
# The routes and models that have a row.
MODELS = f"group by ({BY_MODEL}) (present_over_time({s.GENERATIONS.text()}[${{__range_s}}s]))"

_MODELS_OF_HOUR = f"group by ({BY_MODEL}) (present_over_time({s.GENERATIONS.text()}[1h]))"
_SCRAPED = f"group by (route) (present_over_time({s.FIRST_ATTEMPTS.text()}[5m]))"
# It looks far enough back to tell a new installation from a short time range.
FIRST_SEEN = f"min_over_time(({_SCRAPED} * time())[${{looked_at}}s:5m] @ $range_end)"

# A score and its hour's number since 1970 share one value, so one pass finds both an extreme and its hour.
_SHIFT = "1e6"


def _keyed(expression: str) -> str:
    return f'label_join({expression},"key",";","route","model","hour")'


def matching(expression: str, pattern: str) -> str:
    """The series whose label `key` matches. Only a selector can filter by a pattern directly."""
    marked = f'label_replace({expression},"hit","1","key","{pattern}")'
    return f"({marked}\nand on (hit) {labelled('vector(1)', 'hit', '1')})"


def _span(name: str, ends_now: str) -> list[QueryVariable]:
    """The end and the length of the shortest subquery that has all those hours."""
    first, last = (f"{f}({f}_over_time(({ends_now} * time()){HOURS_OF_RANGE}))" for f in ("min", "max"))
    return [
        computed(f"{name}_end", f"{last} or vector($range_end)"),
        computed(f"{name}_span", f"60 + {or_zero(f'${name}_end - {first}')}"),
    ]


@dataclass(frozen=True)
class ChosenHour:
    name: str  # of its variable
    colour: str

    def only(self, hourly: str) -> str:
        """For use on the hour: those series of `hourly` whose chosen hour has just ended."""
        numbered = f'({hourly})\n* on () group_left (hour) count_values("hour", vector(time() / 3600))'
        return f"max without (hour, key, hit) {matching(_keyed(numbered), f'${self.name}')}"

    def value(self, hourly: str) -> str:
        """It reads from the earliest chosen hour to the latest, which for one route is usually one hour."""
        return f"last_over_time({self.only(hourly)}[${{{self.name}_span}}s:1h] @ ${self.name}_end)"

    @property
    def ends_now(self) -> str:
        return self.only(_MODELS_OF_HOUR)

    @property
    def start(self) -> str:
        return self.value(f"{_MODELS_OF_HOUR} * (time() - 3600)")

    def variables(self, scores: str, taken: str = "") -> list[QueryVariable]:
        """The hour with the highest score, a whole number up to 1e8, or the latest of those that tie.

        An hour that the user chose comes first, unless it begins at `taken`.
        """
        ranked = f"({only_if(scores, IN_RANGE)}) * {_SHIFT} + time() / 3600"
        by_hand = f"{MODELS} * ${self.name}_hour / 3600 > 0"
        by_hand += f" unless {taken} + 3600 == ${self.name}_hour" if taken else ""
        hours = f"{by_hand} or max_over_time(({ranked}){HOURS_OF_RANGE}) % {_SHIFT}"
        return [
            computed_pattern(self.name, _keyed(f'count_values by ({BY_MODEL}) ("hour", {hours})'), "key"),
            *_span(self.name, self.ends_now),
        ]


QUIET = ChosenHour("quiet", "blue")
BUSY = ChosenHour("busy", "orange")
BOTH_HOURS = "[${both_span}s:1h] @ $both_end"


def each_hour(native: bool) -> Period:
    return Period("3600", native, small_pods=variables.SMALL_PODS, counters_too=True)


def _for_each_model(hour: Period, of_route: str) -> str:
    enough = f"group by ({BY_MODEL}) ({hour.count(s.GENERATIONS, BY_MODEL)} >= {MINIMUM} > 0)"
    return f"{enough}\n* on (route) group_left () ({of_route})"


def _busy_scores(hour: Period) -> str:
    starts = f"({hour.count(s.FIRST_ATTEMPTS, 'route')} >= {MINIMUM} > 0)"
    tokens = f"{figures.token_load_per_request(hour.of_all_models())} * {starts}"
    load = f"{only_if(tokens, 'vector($busy_by_tokens) == 1')} or {starts}"
    return _for_each_model(hour, f"round(ln(1 + ({load})) * 1e6)")


def _quiet_scores(hour: Period) -> str:
    """An hour is quiet for the wrong reason if the provider, the proxies or Prometheus were down in it.

    The pods of a CronJob are down for part of most hours, so there an hour need not be scraped throughout.
    """
    throughout = f"(count_over_time({_SCRAPED}[3601s:5m]) >= bool 13)"
    always_on = f"(avg_over_time({throughout}{HOURS_OF_RANGE} @ $range_end) >= bool 0.5)"
    whole = f"{throughout} >= {always_on} and {FIRST_SEEN} <= time() - 3300"
    fewest = f"1e8 - ({hour.count(s.FIRST_ATTEMPTS, 'route')} >= {MINIMUM} > 0) and {whole}"
    answered = f"{hour.count(s.ANSWERED, BY_MODEL)} >= {MINIMUM} / 2"
    return f"{_for_each_model(hour, fewest)} and {answered} unless {BUSY.ends_now}"


def _choice(hour: Period, chosen: ChosenHour, description: str) -> QueryVariable:
    """The range's hours that had traffic. An entry's text is the hour's start, its value the end."""
    start = "vector(time() - 3600)"
    digits = f"year({start}) * 1e6 + month({start}) * 1e4 + day_of_month({start}) * 100 + hour({start})"
    had_traffic = only_if(f"{hour.count(s.FIRST_ATTEMPTS)} > 0", IN_RANGE)
    one_series = f'count_values("hour", {only_if(digits, had_traffic)})'
    hours = f"max_over_time(({one_series} * time()){HOURS_OF_RANGE})"
    named = f'label_replace({hours}, "hour", "$1-$2-$3 $4:00 UTC", "hour", "(....)(..)(..)(..)")'
    automatic = labelled("vector(0)", "hour", "Automatic")
    return (
        from_query(f"{chosen.name}_hour", f"query_result({automatic} or {named})")
        .label(f"{chosen.name.capitalize()} hour")
        .description(description)
        .regex(r'/hour="(?<text>[^"]+)"\} (?<value>\d+) /')
        .sort(VariableSort.ALPHABETICAL_DESC)
        .current(VariableOption(text="Automatic", value="0"))
    )


def all_variables(native: bool) -> list[QueryVariable | TextBoxVariable | CustomVariable]:
    hour = each_hour(native)
    return [
        CustomVariable("busy_by_tokens")
        .label("Busy by")
        .description(
            f"Token load is uncached input tokens plus {OUTPUT_TOKEN_WEIGHT} times the output tokens."
        )
        .values("Requests : 0, Token load : 1")
        .current(VariableOption(text="Requests", value="0")),
        text_box(
            "min_requests",
            "Minimum requests",
            str(MIN_REQUESTS),
            "A number: the fewest requests that an hour, or a percentile, may rest on.",
        ),
        *variables.small_pods(native),
        _choice(hour, BUSY, "Automatic is each route's hour with the most load."),
        _choice(hour, QUIET, "Automatic is each route's whole hour with the fewest requests."),
        computed("range_s", "vector(${__range_s})"),
        computed("range_end", "floor(vector(time()))"),
        computed("looked_at", "vector(${__range_s} + 3 * 3600)"),
        *BUSY.variables(_busy_scores(hour)),
        *QUIET.variables(_quiet_scores(hour), taken=BUSY.start),
        *_span("both", f"({BUSY.ends_now} or {QUIET.ends_now})"),
    ]
