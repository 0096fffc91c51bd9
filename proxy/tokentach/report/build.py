"""Builds the report: a group for each route and model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tokentach.records.log import Log
from tokentach.records.table import Requests, Traits
from tokentach.report.analysis.choice import default_window
from tokentach.report.analysis.group import Analysis, Route
from tokentach.report.analysis.load import Arrivals
from tokentach.report.analysis.spend import spend_of
from tokentach.report.model import Report, Settings
from tokentach.report.options import Options
from tokentach.report.selection import check_filters, resolve_field


def analyse(requests: Requests, options: Options) -> Iterator[Analysis]:
    """Sorts `requests` in place. Those that the flags leave out still count as load."""

    def part(kind: Traits) -> tuple[bool, str]:
        return options.chooses(kind), (options.by and kind.value_of(options.by)) or ""

    names, codes = requests.encode(lambda kind: (kind.route_name, kind.model, part(kind)))
    rank = {name: position for position, name in enumerate(sorted(names))}
    requests.keep(np.lexsort((requests["time"], np.array([rank[name] for name in names])[codes])))

    routes = dict(requests.runs(lambda kind: kind.route_name))
    arrivals = {name: Arrivals.of(traffic) for name, traffic in routes.items()}
    # A log that spans an upgrade names the upstream only in its newer records.
    servers = {
        name: max((bool(kind.upstream), kind.server) for kind in traffic.kinds)
        for name, traffic in routes.items()
    }
    for name, traffic in routes.items():
        others = {
            other: arrivals[other] for other in routes if other != name and servers[other] == servers[name]
        }
        route = Route(name, traffic, arrivals[name], others, options)
        for model, own in traffic.runs(lambda kind: kind.model):
            own_arrivals = Arrivals.of(own) if len(own) < len(traffic) else None
            for (chosen, value), rows in own.runs(part):
                if chosen:
                    by = {options.by: value or None} if options.by else {}
                    yield Analysis(route, model, by, rows, own_arrivals)


def with_window(requests: Requests, options: Options) -> Options:
    """Unless a window was given, one that suits the largest group. A report has one length throughout."""
    if options.window_given:
        return options
    chosen = requests.where(lambda kind: options.chooses(kind) and not kind.retry)
    _, codes = requests.encode(
        lambda kind: (kind.route_name, kind.model, options.by and kind.value_of(options.by))
    )
    time = requests["time"][chosen & (codes == np.bincount(codes, chosen).argmax())]
    return (
        replace(options, window_seconds=default_window(time, options.min_requests)) if len(time) else options
    )


def build_report(log: Log, options: Options) -> tuple[Report, list[Analysis]]:
    """The groups, and the analyses behind them, come largest first."""
    check_filters(log, options)
    if options.by:
        options = replace(options, by=resolve_field(options.by, log.requests.kinds))
    options = with_window(log.requests, options)
    analyses = sorted(analyse(log.requests, options), key=lambda analysis: -analysis.requests.count())
    for analysis in analyses:
        analysis.group.warnings[:0] = log.input.caveats
    settings = Settings(
        str(options.timezone),
        options.window_seconds,
        options.min_requests,
        options.min_gap_percent,
        options.seed,
    )
    spend = spend_of([log.requests, log.other_operations], options)
    groups = [analysis.group for analysis in analyses]
    return Report(groups=groups, spend=spend, input=log.input, settings=settings), analyses
