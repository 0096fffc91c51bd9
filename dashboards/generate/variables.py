"""The variables that the dashboards share."""

from grafana_foundation_sdk.builders.dashboard import DatasourceVariable, QueryVariable
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    VariableHide,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from dashboards.generate.promql import POD_FILTER, ROUTE_FILTER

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


def computed(name: str, promql: str) -> QueryVariable:
    """A hidden whole number."""
    variable = (
        from_query(name, f"query_result({promql})").regex(r"/\} (\d+) /").hide(VariableHide.HIDE_VARIABLE)
    )
    # Kept out of the address, or a shared link would pin a value that belongs to another range.
    variable.build().skip_url_sync = True
    return variable


def _filter(label: str, series: str) -> QueryVariable:
    return (
        from_query(label, f"label_values({series}, {label})")
        .label(label.capitalize())
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(VariableOption(text=["All"], value=["$__all"]))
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
