"""The overview's rankings: of models, of workloads, and of the values of a label."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from grafana_foundation_sdk.builders import table

from dashboards.generate import figures, thresholds
from dashboards.generate import series as s
from dashboards.generate.panels import COUNT, SECONDS, SHARE, TOKENS_PER_SECOND
from dashboards.generate.promql import BY_MODEL, Period, added, labelled, ratio
from dashboards.generate.tables import Column, coloured_cell, grid


def _health(period: Period, by: str) -> list[Column]:
    met = figures.objective_met(period, by)
    return [
        Column("Requests", f"{period.count(s.REQUESTS, by)} > 0", COUNT, 0),
        Column("Errors", figures.failure_share(period, by), SHARE, 1, style=coloured_cell(thresholds.ERRORS)),
        Column("Objective met", met, SHARE, 1, style=coloured_cell(thresholds.OBJECTIVE_MET), width=115),
        Column("TTFT p95", period.quantile(0.95, s.STREAM_WAITS, by), SECONDS),
        Column("Speed", period.quantile(0.5, s.OUTPUT_TPS, by), TOKENS_PER_SECOND, 1),
    ]


def _spend(period: Period, by: str, title: str, cost: str) -> list[Column]:
    return [
        Column(title, cost, "none", 2, "no price", width=115),
        Column("Unpriced", figures.unpriced_share(period, by), SHARE, 1),
    ]


def _rank(period: Period, by: str, *ongoing: str) -> Column:
    """Failures and missed objectives for each request."""
    harmed = added(by, *(period.total(each, by) for each in (s.FAILURES, s.OBJECTIVE_MISSED)), *ongoing)
    requests = added(by, period.total(s.REQUESTS, by), *ongoing)
    return Column("Rank", f"{ratio(harmed, requests)}\nor 0 * {requests}", "none", hidden=True)


def _ranking(
    title: str, description: str, labels: Mapping[str, tuple[str, int]], columns: Sequence[Column]
) -> table.Panel:
    """The first of `columns` is the rank."""
    description += ", with the most failures and missed objectives first."
    return grid(title, description, labels, columns[1:], "No requests", columns[0]).span(24)


def models_now(period: Period) -> table.Panel:
    overdue, stalled = (f"(sum by ({BY_MODEL}) ({each.text()}) > 0)" for each in (s.OVERDUE, s.STALLED))
    any_is_odd = coloured_cell([(1, "orange")])
    return _ranking(
        "Models in the last 5 minutes, worst first",
        "Each model, where errors and percentiles are of finished requests, unanswered ones included",
        {"model": ("Model", 220), "route": ("Route", 130)},
        [
            _rank(period, BY_MODEL, overdue, stalled),
            Column("Overdue now", overdue, COUNT, 0, style=any_is_odd),
            Column("Stalled now", stalled, COUNT, 0, style=any_is_odd),
            *_health(period, BY_MODEL),
            Column("Unstreamed p95", period.quantile(0.95, s.UNSTREAMED_WAITS, BY_MODEL), SECONDS),
        ],
    )


def models(period: Period) -> table.Panel:
    by = f"provider, {BY_MODEL}"
    cost = ratio(f"1e6 * {period.total(s.COST, by)}", period.total(s.OUTPUT_TOKENS, by))
    return _ranking(
        "Models and providers",
        "Each model over the whole range, where speeds are medians, characters per second compares across"
        " tokenizers, and cost is all spending, input included, per million output tokens",
        {"model": ("Model", 180), "provider": ("Provider", 100), "route": ("Route", 100)},
        [
            _rank(period, by),
            *_health(period, by),
            *_spend(period, by, "Cost / 1M out", cost),
            Column("TTFT p50", period.quantile(0.5, s.STREAM_WAITS, by), SECONDS),
            Column("TTFT p99", period.quantile(0.99, s.STREAM_WAITS, by), SECONDS),
            Column("Slowest 5%", period.quantile(0.05, s.OUTPUT_TPS, by), TOKENS_PER_SECOND, 1),
            Column("Characters", period.quantile(0.5, s.CHARACTERS_PER_SECOND, by), "suffix: chars/s", 0),
            Column("End to end", period.quantile(0.5, s.END_TO_END_TPS, by), TOKENS_PER_SECOND, 1),
        ],
    )


def _usage(period: Period, by: str) -> list[Column]:
    return [
        _rank(period, by),
        *_health(period, by),
        Column("Prompt tokens", period.count(s.INPUT_TOKENS, by), "short"),
        Column("Output tokens", period.count(s.OUTPUT_TOKENS, by), "short"),
        *_spend(period, by, "Spend", period.total(s.COST, by)),
    ]


def _with_label(columns: Sequence[Column], label: str, source: str) -> list[Column]:
    """Grafana merges the columns by their labels, so every row needs one, even where `source` is absent."""

    def named(expression: object) -> str:
        default = labelled(str(expression), label, "(none)")
        return f'max by ({label}) (label_replace({default}, "{label}", "$1", "{source}", "(.+)"))'

    return [replace(column, source=named(column.source)) for column in columns]


def workloads(period: Period) -> table.Panel:
    def qualified(column: Column) -> Column:
        name = f'label_join({column.source}, "name", "/", "namespace", "workload")'
        return replace(column, source=f'label_replace({name}, "name", "$1", "name", "/(.*)")')

    columns = [qualified(column) for column in _usage(period, "namespace, workload")]
    return _ranking(
        "Workloads",
        "Each namespace and workload over the whole range",
        {"group": ("Workload", 260)},
        _with_label(columns, "group", "name"),
    )


def by_label(period: Period) -> table.Panel:
    return _ranking(
        "By $rank_by",
        "Each value of the label that is named under Rank by, over the whole range",
        {"group": ("Value", 260)},
        _with_label(_usage(period, "$rank_by"), "group", "$rank_by"),
    )
