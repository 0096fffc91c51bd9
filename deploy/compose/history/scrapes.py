"""Plays requests through the proxy's metrics code, and writes what Prometheus would have scraped."""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import itemgetter
from pathlib import Path

from tokentach.config.schema import LabelSettings, MetricsSettings
from tokentach.export.metrics import Metrics, catalogue
from tokentach.export.metrics.declaration import Metric
from tokentach.export.metrics.store import Distribution, Number, Store

from .traffic import PROVIDER, Request

# These would describe this program, not the simulated proxy.
_NOT_SIMULATED = (catalogue.CPU, catalogue.RESIDENT_MEMORY)

_Event = tuple[float, Callable[[], None]]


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


def _events(request: Request, metrics: Metrics, in_flight: dict[str, int]) -> Iterator[_Event]:
    record = request.record

    def add_in_flight(change: int) -> None:
        route = str(record.route)
        in_flight[route] = in_flight.get(route, 0) + change
        metrics.set_in_flight(PROVIDER, route, in_flight[route])

    def add_overdue(change: int) -> None:
        metrics.series_of(record).add_overdue(change)

    yield request.began, partial(metrics.count_started, record)
    yield request.began, partial(add_in_flight, 1)
    if overdue := request.overdue:
        yield overdue[0], partial(add_overdue, 1)
        yield overdue[1], partial(add_overdue, -1)
    yield request.ended, partial(add_in_flight, -1)
    yield request.ended, partial(metrics.add_record, record)


def replay(proxy: Proxy, scrape_seconds: int, *, exponential: bool = False) -> Iterator[tuple[int, Store]]:
    """The moment of each scrape, and the proxy's series as they stand then."""
    labels = {name: LabelSettings(header=name) for each in proxy.requests for name in each.record.labels}
    metrics = Metrics(MetricsSettings(), labels, exponential=exponential)
    metrics.store.read(catalogue.START_TIME)[0].value = proxy.started
    in_flight: dict[str, int] = {}
    events = (_events(request, metrics, in_flight) for request in proxy.requests)
    pending = list(heapq.merge(*events, key=itemgetter(0)))[::-1]
    for now in range(int(proxy.started) + scrape_seconds, int(proxy.stopped) + 1, scrape_seconds):
        while pending and pending[-1][0] <= now:
            pending.pop()[1]()
        if not proxy.unscraped[0] <= now < proxy.unscraped[1]:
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
