"""Every metric, declared once."""

import platform
from collections.abc import Iterator, Sequence
from typing import Final, TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.exposition import generate_latest as as_text
from prometheus_client.openmetrics.exposition import generate_latest as as_openmetrics
from prometheus_client.registry import Collector

from tokentach import __version__
from tokentach.config.schema import MetricsSettings
from tokentach.export.histogram import Histogram
from tokentach.measure.gaps import GAP_BOUNDS

PREFIX: Final = "tokentach_"

_C = TypeVar("_C", bound=Collector)

_END: Final = b"# EOF\n"
_BY_ROUTE: Final = ("provider", "route")
_BY_MODEL: Final = (*_BY_ROUTE, "model")
_STALL_BOUNDS: Final = (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60)
_CONNECT_BOUNDS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_LAG_BOUNDS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Catalogue:
    def __init__(self, settings: MetricsSettings) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._collectors: list[Collector] = []
        times, speeds = settings.time_buckets, settings.speed_buckets

        self.ttft = self._histogram(
            "time_to_first_token_seconds",
            "Time from the request's start to the first content of a stream.",
            (*_BY_MODEL, "prompt_size"),
            times,
        )
        self.first_answer = self._histogram(
            "time_to_first_answer_token_seconds",
            "Time from the request's start to the first content of a stream that is not reasoning.",
            _BY_MODEL,
            times,
        )
        self.duration = self._histogram(
            "request_duration_seconds",
            "Time from the request's start to the last byte of a successful reply.",
            (*_BY_MODEL, "stream"),
            times,
        )
        self.output_tps = self._histogram(
            "output_tokens_per_second",
            "Tokens per second of one stream, after its first arrival.",
            _BY_MODEL,
            speeds,
        )
        self.e2e_tps = self._histogram(
            "end_to_end_tokens_per_second",
            "All output tokens of a reply divided by its duration.",
            _BY_MODEL,
            speeds,
        )
        self.chars_per_s = self._histogram(
            "output_characters_per_second",
            "Characters per second of one stream, after its first arrival.",
            _BY_MODEL,
            # A token is several characters, so these go a decade further.
            (*speeds, *(bound * 10 for bound in speeds if bound * 10 > speeds[-1])),
        )
        self.longest_stall = self._histogram(
            "longest_stall_seconds",
            "Longest gap in one stream between reads that carry content.",
            _BY_MODEL,
            _STALL_BOUNDS,
        )
        self.inter_chunk = self._histogram(
            "inter_chunk_seconds", "Gaps between reads that carry content.", _BY_MODEL, GAP_BOUNDS
        )

        self.requests = self._counter(
            "requests_total",
            "Finished requests.",
            (*_BY_MODEL, "operation", "outcome", "status", "response_model", "estimated"),
        )
        self.output_tokens = self._counter(
            "output_tokens_total", "Output tokens, reasoning included; rises while streams run.", _BY_MODEL
        )
        self.input_tokens = self._counter(
            "input_tokens_total", "Input tokens, cache reads and writes included.", _BY_MODEL
        )
        self.cached_input_tokens = self._counter(
            "cached_input_tokens_total", "Input tokens read from the provider's cache.", _BY_MODEL
        )
        self.reasoning_tokens = self._counter(
            "reasoning_tokens_total", "Output tokens that the provider reported as reasoning.", _BY_MODEL
        )
        self.cost = self._counter("cost_total", "Cost, in the currency of the configured prices.", _BY_MODEL)
        self.speed_skipped = self._counter(
            "speed_skipped_total", "Generation requests with no output speed.", (*_BY_MODEL, "reason")
        )
        self.objective = self._counter(
            "objective_requests_total",
            "Streams, by whether they met the TTFT and speed objectives.",
            (*_BY_MODEL, "met"),
        )

        self.started = self._counter(
            "requests_started_total", "Requests, counted as they start.", (*_BY_ROUTE, "operation", "retry")
        )
        self.in_flight = self._gauge("requests_in_flight", "Requests being relayed.", _BY_ROUTE)
        self.connect = self._histogram(
            "upstream_connect_seconds",
            "Time to open a connection to the upstream, DNS and TLS included.",
            _BY_ROUTE,
            _CONNECT_BOUNDS,
        )
        self.resent = self._counter(
            "requests_resent_total", "Requests sent again because a reused connection was dead.", _BY_ROUTE
        )

        self.loop_lag = self._histogram(
            "event_loop_lag_seconds",
            "How late the event loop ran a timer: the error bar on every stamp.",
            (),
            _LAG_BOUNDS,
        )
        self.observer_errors = self._counter(
            "observer_errors_total", "Faults in measuring. Traffic was not affected.", ("stage",)
        )
        self.dropped = self._counter(
            "dropped_total", "Log lines, spans and inspections given up to protect traffic.", ("what",)
        )
        build_info = self._gauge("build_info", "The running version.", ("version", "python"))
        build_info.labels(__version__, platform.python_version()).set(1)
        self._add(ProcessCollector(registry=None))

    def exposition(self, *, openmetrics: bool) -> Iterator[bytes]:
        """A scrape, in parts that each take little time to make."""
        for collector in self._collectors:
            if isinstance(collector, Histogram):
                yield from collector.exposition(with_exemplars=openmetrics)
            elif openmetrics:
                yield as_openmetrics(collector).removesuffix(_END)  # type: ignore[no-untyped-call]
            else:
                yield as_text(collector)
        if openmetrics:
            yield _END

    def _counter(self, name: str, documentation: str, labels: Sequence[str]) -> Counter:
        return self._add(Counter(PREFIX + name, documentation, labels, registry=None))

    def _gauge(self, name: str, documentation: str, labels: Sequence[str]) -> Gauge:
        return self._add(Gauge(PREFIX + name, documentation, labels, registry=None))

    def _histogram(
        self, name: str, documentation: str, labels: Sequence[str], bounds: Sequence[float]
    ) -> Histogram:
        return self._add(Histogram(PREFIX + name, documentation, labels, bounds))

    def _add(self, collector: _C) -> _C:
        self.registry.register(collector)
        self._collectors.append(collector)
        return collector
