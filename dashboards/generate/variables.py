"""The variables that the dashboards share."""

from grafana_foundation_sdk.builders.dashboard import DatasourceVariable, QueryVariable, TextBoxVariable
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    VariableHide,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from dashboards.generate import series as s
from dashboards.generate.promql import Period, labelled

DATASOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")

# Charts ask for this many points at most. The window is longer than the step that Grafana derives from
# that, even when it rounds up, so no request falls between two points.
CHART_POINTS = 200
_WINDOWS_PER_RANGE = 72
_SHORTEST_WINDOW_MINUTES = 5
# A longer list would take a query past the 16 KiB that VictoriaMetrics accepts.
_MOST_LISTED = 8
_FEWEST_REQUESTS_OF_A_LARGE_POD = 100
# The last, empty alternative is for proxies without the label `workload`.
SMALL_PODS = "$small_pods|$many_small_pods|"


def from_query(name: str, query: str) -> QueryVariable:
    # Grafana reads the inside of query_result() with a pattern that stops at a line's end.
    one_line = " ".join(query.split())
    return (
        QueryVariable(name)
        .datasource(DATASOURCE)
        .query(one_line)
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def _hidden(name: str, promql: str, regex: str) -> QueryVariable:
    variable = from_query(name, f"query_result({promql})").regex(regex).hide(VariableHide.HIDE_VARIABLE)
    # Kept out of the address, or a shared link would pin a value that belongs to another range.
    variable.build().skip_url_sync = True
    return variable


def _with_all_chosen(variable: QueryVariable) -> QueryVariable:
    return variable.multi(True).include_all(True).current(VariableOption(text=["All"], value=["$__all"]))


def computed(name: str, promql: str) -> QueryVariable:
    """A hidden whole number."""
    return _hidden(name, promql, r"/\} (\d+) /")


def computed_pattern(name: str, promql: str, label: str) -> QueryVariable:
    """A hidden pattern for the values of `label` and "none": Grafana versions differ on an empty list."""
    with_none = f"{promql} or {labelled('vector(1)', label, 'none')}"
    return _with_all_chosen(_hidden(name, with_none, f'/{label}="([^"]+)"/'))


def text_box(name: str, label: str, default: str, description: str) -> TextBoxVariable:
    return (
        TextBoxVariable(name)
        .label(label)
        .description(description)
        .default_value(default)
        .current(VariableOption(text=default, value=default))
    )


def small_pods(native: bool) -> list[QueryVariable]:
    """For SMALL_PODS: the workloads, such as Jobs, whose pods serve few requests or were scraped once."""
    requests = whole_range(native).over(s.REQUESTS)
    pods = f"group by (workload, instance) (present_over_time({requests}))"
    found = f"sum by (workload, instance) (increase({requests}))"
    few = f"avg by (workload) ({found}) < {_FEWEST_REQUESTS_OF_A_LARGE_POD}"
    small = f"(group by (workload) ({pods} unless {found}) or {few})"
    too_many = f"(count({small}) > {_MOST_LISTED})"
    # `unless vector(1)` leaves out the group that has no label.
    every_one = f"{labelled(too_many, 'workload', '.*')} or on () {labelled('vector(1)', 'workload', 'none')}"
    return [
        computed_pattern("small_pods", f"{small} unless on () {too_many} unless vector(1)", "workload"),
        _hidden("many_small_pods", every_one, '/workload="([^"]+)"/'),
    ]


def _filter(label: str, series: s.Selector) -> QueryVariable:
    """It offers what the filters before it leave."""
    labels = list(s.VARIABLE_FILTERS)
    earlier = {each: s.VARIABLE_FILTERS[each] for each in labels[: labels.index(label)]}
    return (
        _with_all_chosen(from_query(label, f"label_values({series.text(earlier)}, {label})"))
        .label(label.capitalize())
        .all_value(".*")
        .sort(VariableSort.ALPHABETICAL_ASC)
    )


def filters() -> list[DatasourceVariable | QueryVariable]:
    return [
        DatasourceVariable("datasource")
        .label("Data source")
        .type("prometheus")
        .current(VariableOption(text="default", value="default")),
        _filter("namespace", s.BUILD_INFO),
        _filter("workload", s.BUILD_INFO),
        _filter("provider", s.STARTED),
        _filter("route", s.STARTED),
        _filter("model", s.REQUESTS),
    ]


def whole_range(native: bool) -> Period:
    return Period("${__range_s}", native)


def rolling(native: bool) -> Period:
    """Not $__rate_interval: a period's length is needed as a number, which Grafana 10.0 does not give."""
    return Period("${window}", native)


def rolling_window() -> list[QueryVariable]:
    """The length of the charts' window: in minutes for titles, in seconds for queries."""
    minutes = f"ceil(vector(${{__range_s}} / 60 / {_WINDOWS_PER_RANGE}))"
    return [
        computed("window_minutes", f"clamp_min({minutes}, {_SHORTEST_WINDOW_MINUTES})"),
        computed("window", "vector($window_minutes * 60)"),
    ]
