"""Builds the report: a group for each route and model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokentach.errors import UserError
from tokentach.record import GENERATION_OPERATIONS
from tokentach.report import words
from tokentach.report.choice import choose_windows, shortfall
from tokentach.report.context import context_warnings, coverage_warnings, describe_context, error_warnings
from tokentach.report.figures import Slice, describe_hour, estimate_all, ratio
from tokentach.report.model import Group, Report, Settings, Shortfall, Verdict, moment
from tokentach.report.options import Options
from tokentach.report.reading import Log
from tokentach.report.table import Floats, Requests
from tokentach.report.text_safety import printable
from tokentach.report.verdict.decision import Decision, decide
from tokentach.report.verdict.loads import Load, model_loads, route_loads
from tokentach.report.verdict.wording import Wording
from tokentach.report.windows import Windows, concurrency, cut_into_windows, throughput


@dataclass(frozen=True)
class _Route:
    name: str
    requests: Requests
    windows: Windows
    loads: list[Load]
    options: Options

    @cached_property
    def warnings(self) -> list[str]:
        return list(coverage_warnings(self.requests, self.options))


class Analysis:
    """One model on one route. `requests` is in order of time."""

    def __init__(self, route: _Route, model: str, requests: Requests) -> None:
        self._route, self._model, self._options = route, model, route.options
        self.requests, self.windows = requests, route.windows
        self.choice = choose_windows(requests, self.windows, self._options)

    @cached_property
    def _decision(self) -> Decision | None:
        if self.choice.quiet is None:
            return None
        loads = self._route.loads + model_loads(self.requests, self.windows)
        return decide(self.requests, self.windows, loads, self._options)

    @property
    def verdict(self) -> Verdict:
        return self._decision.verdict if self._decision else "not_enough_data"

    @cached_property
    def throughput(self) -> Floats:
        return throughput(self.requests, self.windows)

    @cached_property
    def _concurrency(self) -> Floats:
        return concurrency(self.requests, self.windows)

    def slice(self, index: int) -> Slice:
        start = self.windows.start[index]
        rows = slice(*np.searchsorted(self.requests["time"], [start, start + self.windows.seconds]))
        rates = float(self.throughput[index]), float(self._concurrency[index])
        return Slice(self.requests.rows(rows), self.windows, index, *rates)

    @cached_property
    def group(self) -> Group:
        context = describe_context(self.requests)
        group = Group(route=self._route.name, model=self._model, verdict=self.verdict, context=context)
        self._add_verdict(group)
        self._add_comparison(group)
        group.warnings += [*self._route.warnings, *context_warnings(context, self._options)]
        return group

    def _add_verdict(self, group: Group) -> None:
        if self._decision is None:
            group.needs, group.summary, group.advice = shortfall(
                self.requests, self.windows, self.choice, self._options
            )
            return
        wording = Wording(self._decision, self.windows, self._options)
        group.summary, group.evidence, group.advice = wording.summary(), wording.evidence(), wording.advice()
        group.effects = wording.effects()
        group.slow_windows = [moment(start) for start in self.windows.start[wording.slow_windows()]]
        group.warnings += wording.warnings()
        if group.verdict == "not_enough_data":
            # Requests that share their sizes are missing, at each end of the load.
            group.needs = Shortfall(2, 2 * self._options.min_requests)

    def _add_comparison(self, group: Group) -> None:
        name = self._options.window_name
        busy = self.slice(self.choice.busy)
        busy_figures = estimate_all(busy)
        group.busy = describe_hour(busy, busy_figures)
        if self.choice.quiet is None:
            return
        quiet = self.slice(self.choice.quiet)
        quiet_figures = estimate_all(quiet)
        group.quiet = describe_hour(quiet, quiet_figures)
        group.ratios = {
            key: ratio(busy_figures[key], quiet_figures[key], self._options.seed) for key in busy_figures
        }
        group.warnings += error_warnings(
            busy.requests, (group.busy, group.quiet), group.ratios["error_share"], name
        )
        if not group.busy["whole"]:
            group.warnings.append(
                f"The log covers only part of the busiest {name}, so its totals fall short."
            )
        if self.windows.started[busy.index] < self.windows.started.max():
            group.warnings.append(
                f"This model had too few requests in the route's busiest {name}. "
                "The one shown is the busiest in which it had enough."
            )


def analyse(requests: Requests, options: Options) -> Iterator[Analysis]:
    """Sorts `requests` in place. Other models still count towards a route's load when one is asked for."""
    names, codes = requests.encode(lambda kind: (kind.route_name, kind.model))
    rank = {name: position for position, name in enumerate(sorted(names))}
    requests.keep(np.lexsort((requests["time"], np.array([rank[name] for name in names])[codes])))
    for name, traffic in requests.runs(lambda kind: kind.route_name):
        if options.routes and name not in options.routes:
            continue
        windows = cut_into_windows(traffic, options)
        route = _Route(name, traffic, windows, route_loads(traffic, windows), options)
        for model, own in traffic.runs(lambda kind: kind.model):
            if not options.models or model in options.models:
                yield Analysis(route, model, own)


def build_report(log: Log, options: Options) -> tuple[Report, list[Analysis]]:
    """The groups, and the analyses behind them, come largest first."""
    _keep_generation(log)
    _keep_period(log.requests, options)
    analyses = sorted(analyse(log.requests, options), key=lambda analysis: -len(analysis.requests))
    if not analyses:
        present = sorted(
            {f"{kind.route_name} / {kind.model}" for kind in log.requests.rows(slice(None)).kinds}
        )
        raise UserError(
            printable(
                "No requests match --route and --model. The log has (route / model): "
                f"{words.listed(present, 20)}."
            )
        )
    for flag, asked, found in (
        ("--route", options.routes, {analysis.group.route for analysis in analyses}),
        ("--model", options.models, {analysis.group.model for analysis in analyses}),
    ):
        log.input.warnings += (f"No requests match {flag} {name}." for name in asked if name not in found)
    settings = Settings(
        str(options.timezone),
        options.window_seconds,
        options.min_requests,
        options.min_gap_percent,
        options.seed,
    )
    return Report(
        groups=[analysis.group for analysis in analyses], input=log.input, settings=settings
    ), analyses


def _keep_generation(log: Log) -> None:
    generation = log.requests.where(
        lambda kind: kind.operation is None or kind.operation in GENERATION_OPERATIONS
    )
    log.input.not_generation = int((~generation).sum())
    if not generation.any():
        raise UserError(
            f"The log has {words.counted(len(generation), 'record')}, but no chat or completion request. "
            "Embeddings and other calls generate no tokens, so the report leaves them out."
        )
    if log.input.not_generation:
        log.requests.keep(generation)


def _keep_period(requests: Requests, options: Options) -> None:
    if options.since == -math.inf and options.until == math.inf:
        return
    time = requests["time"]
    inside = (time >= options.since) & (time < options.until)
    if not inside.any():
        covered = words.period(moment(time.min()), moment(time.max()), options)
        raise UserError(
            f"No requests lie between --since and --until. The log covers {covered} ({options.timezone})."
        )
    requests.keep(inside)
