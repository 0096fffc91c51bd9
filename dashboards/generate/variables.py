"""The variables that the dashboards share."""

from grafana_foundation_sdk.builders.dashboard import DatasourceVariable, QueryVariable
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    VariableHide,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from dashboards.generate.promql import POD_FILTER, ROUTE_FILTER, labelled

DATASOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")

# Charts ask for this many points at most. The window is longer than the step that Grafana derives from
# that, even when it rounds up, so no request falls between two points.
CHART_POINTS = 200
_WINDOWS_PER_RANGE = 72
_SHORTEST_WINDOW_MINUTES = 5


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


def pod_list(name: str, promql: str) -> QueryVariable:
    """A hidden pattern for the `instance` labels of the result. Grafana versions differ on an empty list."""
    never_empty = f"{promql} or {labelled('vector(1)', 'instance', 'none')}"
    return _with_all_chosen(_hidden(name, never_empty, '/instance="([^"]+)"/'))


def _filter(label: str, series: str) -> QueryVariable:
    return (
        _with_all_chosen(from_query(label, f"label_values({series}, {label})"))
        .label(label.capitalize())
        .all_value(".*")
        .sort(VariableSort.ALPHABETICAL_ASC)
    )


def filters() -> list[DatasourceVariable | QueryVariable]:
    started = "tokentach_requests_started_total"
    return [
        DatasourceVariable("datasource").label("Data source").type("prometheus"),
        _filter("namespace", "tokentach_build_info"),
        _filter("workload", 'tokentach_build_info{namespace=~"$namespace"}'),
        _filter("provider", f"{started}{{{POD_FILTER}}}"),
        _filter("route", f'{started}{{{POD_FILTER}, provider=~"$provider"}}'),
        _filter("model", f"tokentach_requests_total{{{ROUTE_FILTER}}}"),
    ]


def rolling_window() -> list[QueryVariable]:
    """The length of the charts' window: in minutes for titles, in seconds for queries."""
    minutes = f"ceil(vector(${{__range_s}} / 60 / {_WINDOWS_PER_RANGE}))"
    return [
        computed("window_minutes", f"clamp_min({minutes}, {_SHORTEST_WINDOW_MINUTES})"),
        computed("window", "vector($window_minutes * 60)"),
    ]
