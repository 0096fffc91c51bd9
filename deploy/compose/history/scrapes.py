"""Plays requests through the proxy's judge, linker and metrics, and writes what Prometheus would scrape."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import itemgetter
from pathlib import Path

import msgspec

from tokentach.config.schema import LabelSettings, MetricsSettings, Objectives
from tokentach.export.metrics import Metrics, catalogue
from tokentach.export.metrics.declaration import Metric
from tokentach.export.metrics.store import Distribution, Number, Store
from tokentach.export.metrics.tasks import TaskMetrics
from tokentach.measure.judgement import Judge

from .traffic import PROVIDER, Request

# These would describe this program, not the simulated proxy.
_NOT_SIMULATED = (catalogue.CPU, catalogue.RESIDENT_MEMORY)
_DEFAULT_OBJECTIVES = Objectives()


@dataclass(frozen=True)
class Proxy:
    """One run of one process. A restart is a second Proxy with the same labels."""

    labels: Mapping[str, str]
    started: float
    stopped: float
    requests: Sequence[Request]
    unscraped: tuple[float, float] = (0, 0)
    without: Collection[Metric] = ()  # metrics that it does not export

    @property
    def metrics(self) -> list[Metric]:
        return [each for each in catalogue.METRICS if each not in (*_NOT_SIMULATED, *self.without)]


class _Replay:
    """Stands in for the part of the proxy that follows a request from its start to its end."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._judge = Judge()
        self._tasks = TaskMetrics(metrics)
        self._in_flight: dict[int, Request] = {}
        self._routes: Counter[str] = Counter()

    def start(self, request: Request) -> None:
        self._in_flight[id(request)] = request
        self._metrics.count_started(request.record)
        self._move_in_flight(request, 1)

    def end(self, request: Request) -> None:
        del self._in_flight[id(request)]
        self._move_in_flight(request, -1)
        record, after_s = request.record, request.record.duration_s or 0
        self._judge.conclude(
            record, _DEFAULT_OBJECTIVES, request.progress(after_s), request.delivery, after_s
        )
        self._metrics.add_record(record)
        self._tasks.add(record)

    def set_gauges(self, now: float) -> None:
        for gauge in (catalogue.OVERDUE, catalogue.STALLED):
            for series in self._metrics.store.read(gauge):
                series.value = 0
        for request in self._in_flight.values():
            after_s = now - request.began
            trouble = self._judge.trouble(
                request.record, _DEFAULT_OBJECTIVES, request.progress(after_s), after_s
            )
            if trouble:
                of_model = self._metrics.series_of(msgspec.structs.replace(request.record, duration_s=None))
                of_model.add_trouble(trouble, 1)

    def _move_in_flight(self, request: Request, change: int) -> None:
        route = str(request.record.route)
        self._routes[route] += change
        self._metrics.set_in_flight(PROVIDER, route, self._routes[route])


def replay(proxy: Proxy, scrape_seconds: int, *, exponential: bool = False) -> Iterator[tuple[int, Store]]:
    """The moment of each scrape, and the proxy's series as they stand then."""
    labels = {name: LabelSettings(header=name) for each in proxy.requests for name in each.record.labels}
    metrics = Metrics(MetricsSettings(), labels, exponential=exponential)
    metrics.store.read(catalogue.START_TIME)[0].value = proxy.started
    played = _Replay(metrics)
    events = [(each.began, played.start, each) for each in proxy.requests]
    events += [(each.ended, played.end, each) for each in proxy.requests]
    pending = sorted(events, key=itemgetter(0))[::-1]
    for now in range(int(proxy.started) + scrape_seconds, int(proxy.stopped) + 1, scrape_seconds):
        while pending and pending[-1][0] <= now:
            _, handle, request = pending.pop()
            handle(request)
        if not proxy.unscraped[0] <= now < proxy.unscraped[1]:
            played.set_gauges(now)
            yield now, metrics.store
        # These readings expire by the real clock, which hardly moves here.
        for reading in metrics.store.read(catalogue.RATE_LIMIT_REMAINING):
            reading.read_at = -math.inf


def write_openmetrics(path: Path, proxies: Iterable[Proxy], scrape_seconds: int) -> None:
    """The input of `promtool tsdb create-blocks-from openmetrics`. Restarts must come in order."""
    with path.open("w") as file:
        for proxy in proxies:
            file.writelines(openmetrics_lines(proxy, scrape_seconds))
        file.write("# EOF\n")


def openmetrics_lines(proxy: Proxy, scrape_seconds: int) -> Iterator[str]:
    names: dict[Number | Distribution, list[str]] = {}
    exported = proxy.metrics
    for now, store in replay(proxy, scrape_seconds):
        for metric in exported:
            for series in store.read(metric):
                if series not in names:
                    names[series] = _sample_names(metric, series, proxy.labels)
                samples = zip(names[series], _sample_values(series), strict=True)
                yield "".join([f"{name} {value} {now}\n" for name, value in samples])


def _sample_names(metric: Metric, series: Number | Distribution, target: Mapping[str, str]) -> list[str]:
    """Simulated label values never need escaping."""
    pairs = ",".join(f'{label}="{value}"' for label, value in {**series.labels, **target}.items())
    if isinstance(series, Number):
        return [f"{metric.name}{{{pairs}}}"]
    buckets = [
        f'{metric.name}_bucket{{{pairs},le="{bound}"}}' for bound in (*map(float, series.bounds), "+Inf")
    ]
    return [*buckets, f"{metric.name}_count{{{pairs}}}", f"{metric.name}_sum{{{pairs}}}"]


def _sample_values(series: Number | Distribution) -> list[float]:
    if isinstance(series, Number):
        return [series.value]
    return [*accumulate(series.counts), sum(series.counts), series.total]
