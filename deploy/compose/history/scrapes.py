"""Plays requests through the proxy's metrics code, and writes what Prometheus would have scraped."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from tokentach.config.schema import MetricsSettings
from tokentach.export.catalogue import PREFIX
from tokentach.export.metrics import Metrics

from .traffic import PROVIDER, Request


@dataclass(frozen=True)
class Proxy:
    """One run of one process. A restart is a second Proxy with the same labels."""

    labels: Mapping[str, str]
    started: float
    stopped: float
    requests: Sequence[Request]
    unscraped: tuple[float, float] = (0, 0)


def write_openmetrics(path: Path, proxies: Iterable[Proxy], scrape_seconds: int) -> None:
    """The input of `promtool tsdb create-blocks-from openmetrics`. Restarts must come in order."""
    with path.open("w") as file:
        for proxy in proxies:
            file.writelines(_scrapes(proxy, scrape_seconds))
        file.write("# EOF\n")


def _scrapes(proxy: Proxy, scrape_seconds: int) -> Iterator[str]:
    metrics = Metrics(MetricsSettings())
    by_start = sorted(proxy.requests, key=attrgetter("began"))
    by_end = sorted(proxy.requests, key=attrgetter("ended"))
    series = _SeriesNames(proxy.labels)
    begun = ended = 0
    for now in range(int(proxy.started) + scrape_seconds, int(proxy.stopped) + 1, scrape_seconds):
        begun_before, begun = begun, bisect_right(by_start, now, key=attrgetter("began"))
        ended_before, ended = ended, bisect_right(by_end, now, key=attrgetter("ended"))
        for request in by_start[begun_before:begun]:
            record = request.record
            metrics.count_started(record.provider, record.route, record.operation, record.retry)
        for request in by_end[ended_before:ended]:
            metrics.add_record(request.record)
        if begun:
            metrics.set_in_flight(PROVIDER, str(by_start[0].record.route), begun - ended)
        if proxy.unscraped[0] <= now < proxy.unscraped[1]:
            continue
        # The registry's own process metrics describe this program, not the simulated proxy.
        yield f"{series['process_start_time_seconds', ()]} {proxy.started} {now}\n"
        for family in metrics.catalogue.registry.collect():
            if family.name.startswith(PREFIX):
                for sample in family.samples:
                    yield f"{series[sample.name, tuple(sample.labels.items())]} {sample.value} {now}\n"


class _SeriesNames(dict[tuple[str, tuple[tuple[str, str], ...]], str]):
    """Formats each series once. The proxy's label values never need escaping."""

    def __init__(self, target_labels: Mapping[str, str]) -> None:
        self._target_labels = tuple(target_labels.items())

    def __missing__(self, key: tuple[str, tuple[tuple[str, str], ...]]) -> str:
        name, labels = key
        pairs = ",".join(f'{label}="{value}"' for label, value in labels + self._target_labels)
        self[key] = f"{name}{{{pairs}}}"
        return self[key]
