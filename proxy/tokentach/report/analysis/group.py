"""One model on one route: its hours, verdict and headroom, gathered into a `model.Group`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Requests
from tokentach.report import words
from tokentach.report.analysis.basis import basis_of
from tokentach.report.analysis.choice import choose_windows, shortfall
from tokentach.report.analysis.context import (
    context_warnings,
    coverage_warnings,
    describe_context,
    error_warnings,
    outcome_warnings,
)
from tokentach.report.analysis.figures import Estimates, WindowData, describe_hour, estimate_all, ratio
from tokentach.report.analysis.headroom import Blocks, blocks_of, estimate_headroom
from tokentach.report.analysis.load import Arrivals
from tokentach.report.analysis.slowest import slowest_requests
from tokentach.report.analysis.waits import waits_for_first_token, with_fair_timings
from tokentach.report.analysis.windows import Windows, concurrency, cut_into_windows, throughput
from tokentach.report.model import Group, Headroom, Hour, Shortfall, Verdict, moment
from tokentach.report.options import Options
from tokentach.report.sentences import headline
from tokentach.report.sentences.evidence import Evidence, about_the_wait
from tokentach.report.verdict.decision import Decision, decide
from tokentach.report.verdict.loads import Load, loads_of, route_loads

_MOSTLY_LAGGED: Final = 0.5


@dataclass(frozen=True)
class Route:
    """What the models on a route have in common. `neighbours` are the other routes to its upstream."""

    name: str
    requests: Requests
    arrivals: Arrivals
    neighbours: dict[str, Arrivals]
    options: Options

    @cached_property
    def windows(self) -> Windows:
        return cut_into_windows(self.requests, self.options)

    @cached_property
    def upstream(self) -> Arrivals | None:
        return Arrivals.merged([self.arrivals, *self.neighbours.values()]) if self.neighbours else None

    @cached_property
    def loads(self) -> list[Load]:
        loads = route_loads(self.requests, self.arrivals, self.windows)
        return loads_of("upstream", self.upstream, self.windows, loads) if self.upstream else loads

    @cached_property
    def token_load(self) -> Floats | None:
        return self.arrivals.by_window("tokens", self.windows).round() if self.arrivals.has_sizes else None

    @cached_property
    def warnings(self) -> list[str]:
        return list(coverage_warnings(self.requests, self.options))


class Analysis:
    """`requests` is in order of time. `arrivals` are the model's own, if the route has other models too."""

    def __init__(
        self,
        route: Route,
        model: str,
        by: dict[str, str | None],
        requests: Requests,
        arrivals: Arrivals | None,
    ) -> None:
        self._route, self._model, self._by, self._options = route, model, by, route.options
        self._own_arrivals, self.windows = arrivals, route.windows
        self.requests = with_fair_timings(requests, self.windows.of(requests))
        self.choice = choose_windows(self.requests, self.windows, route.token_load, self._options)

    @cached_property
    def _decision(self) -> Decision | None:
        route, own = self._route, self._own_arrivals
        # An hour in which nothing was answered is not the quiet one, but it can be compared with others.
        if self.choice.quiet is None and np.sum(self._judged >= self._options.min_requests) < 2:
            return None
        # Providers limit each model by itself, so a model is tested on its own load too.
        loads = loads_of("model", own, self.windows, route.loads) if own else route.loads
        sources = [arrivals for arrivals in (route.arrivals, route.upstream, own) if arrivals]
        return decide(self.requests, self.windows, loads, sources, self._options)

    @cached_property
    def _judged(self) -> Floats:
        unserved = self.windows.count(self.requests, self.requests["unserved"] == 1)
        counts = np.minimum(self.choice.started, self.choice.timed + unserved)
        return np.asarray(counts * self.windows.whole * bool(self.choice.timed.any() and unserved.any()))

    @property
    def verdict(self) -> Verdict:
        return self._decision.findings[0].verdict if self._decision else "not_enough_data"

    @cached_property
    def arrivals(self) -> Arrivals:
        """The load that slows this model: whichever its speed responds to, or else the upstream's."""
        if self._decision and self._decision.cause == "your_traffic" and self._decision.response:
            return self._decision.response.arrivals
        return self._route.upstream or self._route.arrivals

    @cached_property
    def blocks(self) -> Blocks:
        return blocks_of(self.requests, self.arrivals, self.windows)

    @cached_property
    def throughput(self) -> Floats:
        return throughput(self.requests, self.windows)

    @cached_property
    def _concurrency(self) -> Floats:
        return concurrency(self.requests, self.windows)

    def _data(self, index: int) -> WindowData:
        start, tokens = self.windows.start[index], self._route.token_load
        rows = slice(*np.searchsorted(self.requests["time"], [start, start + self.windows.seconds]))
        rates = float(self.throughput[index]), float(self._concurrency[index])
        token_load = None if tokens is None else float(tokens[index])
        return WindowData(self.requests.rows(rows).evenly(), self.windows, index, *rates, token_load)

    @cached_property
    def group(self) -> Group:
        options, context = self._options, describe_context(self.requests)
        group = Group(
            route=self._route.name, model=self._model, by=self._by, verdict=self.verdict, context=context
        )
        group.shares_load_with = sorted(self._route.neighbours)
        self._add_hours(group)
        streamed = waits_for_first_token(self.requests)
        if self._decision is None:
            group.headroom = self._headroom(group)
            group.needs, missing, group.advice = shortfall(self.requests, self.windows, self.choice, options)
            group.summary = f"{headline.worst_wait(group, options, streamed=streamed)} {missing}".strip()
        else:
            self._add_verdict(group, self._decision, streamed=streamed)
        group.slowest_requests_by, group.slowest_requests = slowest_requests(
            group, self._decision, self.requests
        )
        group.evidence += about_the_wait(group, options)
        if others := group.shares_load_with:
            group.evidence.append(
                f"The load of these routes to the same upstream counts too: {words.listed(others, 4)}."
            )
        group.warnings += outcome_warnings(self.requests)
        group.warnings += [*context_warnings(context, options), *self._route.warnings]
        return group

    def _add_verdict(self, group: Group, decision: Decision, *, streamed: bool) -> None:
        evidence = Evidence(decision, self.requests, self.windows, self._options)
        group.caused_by = decision.cause if group.verdict == "capacity" else None
        group.evidence, group.effects = evidence.sentences(), evidence.effects()
        group.bunching, group.changes = evidence.bunching(), evidence.changes()
        group.slow_parts, group.growth = evidence.slow_parts(), evidence.growth()
        group.basis = basis_of(decision, self.requests, self.windows, self.choice)
        group.slow_windows = [moment(start) for start in self.windows.start[evidence.slow_windows()]]
        group.headroom = self._headroom(group)
        group.warnings += evidence.warnings()
        situation = headline.situation_of(group, decision.findings[0], evidence, self._options)
        group.summary = headline.summary(group, situation, self._options, streamed=streamed)
        lag_known = not np.isnan(self.requests["lag_s"]).all()
        group.advice = headline.advice(group, situation, self._options, lag_known=lag_known)
        if group.caused_by == "your_traffic" and (minute := self.arrivals.scheduled_minute()) is not None:
            group.warnings.append(
                f"Your requests bunch at {minute} minutes past most hours (UTC), which is not chance. If "
                "other people's jobs start then too, their load can pass for yours. Move yours by a few "
                "minutes, and see whether the slowdown moves with them."
            )
        if group.verdict == "not_enough_data":
            # Requests that share their sizes are missing, at each end of the load.
            group.needs = Shortfall(2, 2 * self._options.min_requests)

    def _headroom(self, group: Group) -> Headroom:
        for hour in (group.busy, group.heaviest):
            if hour and hour["lag_set_aside_share"] > _MOSTLY_LAGGED:
                return Headroom("unknown", reason="the proxy itself was running late at the peak")
        ordinary = ~np.isin(self.windows.start, [start.timestamp() for start in group.slow_windows])
        ours = self._decision is not None and self._decision.cause == "your_traffic"
        return estimate_headroom(
            self.requests, self.blocks, self.arrivals, self.windows, ordinary, self._options, ours=ours
        )

    def _add_hours(self, group: Group) -> None:
        choice, name = self.choice, self._options.window_name
        estimates: dict[int, Estimates] = {}
        hours: dict[int | None, Hour] = {}
        for index in {choice.busy, choice.quiet, choice.heaviest, choice.slowest}:
            if index is not None:
                data = self._data(index)
                estimates[index] = estimate_all(data)
                hours[index] = describe_hour(data, estimates[index])
        group.busy, group.quiet = hours[choice.busy], hours.get(choice.quiet)
        group.heaviest, group.slowest = hours.get(choice.heaviest), hours.get(choice.slowest)
        if choice.quiet is None:
            return
        busy, quiet = estimates[choice.busy], estimates[choice.quiet]
        group.ratios = {key: ratio(busy[key], quiet[key], self._options.seed) for key in busy}
        if not self.windows.mostly_covered[choice.busy]:
            # The rate of a few minutes says nothing beside the mean of a whole hour.
            group.ratios |= {"throughput_tps": None, "concurrency": None}
        group.warnings += error_warnings(
            self._data(choice.busy).requests,
            (group.busy, hours[choice.quiet]),
            group.ratios["error_share"],
            name,
        )
        if not group.busy["whole"]:
            group.warnings.append(
                f"The log covers only part of the busiest {name}, so its totals fall short."
            )
        if self.windows.started[choice.busy] < self.windows.started.max():
            group.warnings.append(
                f"This model had too few requests in the route's busiest {name}. "
                "The one shown is the busiest in which it had enough."
            )
