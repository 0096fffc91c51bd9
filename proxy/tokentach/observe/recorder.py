"""Opens a record when a request starts, keeps the live metrics meanwhile, and hands it to the sinks."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from time import perf_counter
from typing import Final

from yarl import URL

from tokentach.config.load import Config
from tokentach.config.routes import Route
from tokentach.export.metrics import ModelSeries
from tokentach.export.sink import Finished
from tokentach.export.telemetry import Telemetry
from tokentach.measure.judgement import cost, objective_met, overdue_after
from tokentach.measure.lag import NOTICEABLE_S, discount_lag
from tokentach.measure.meter import Meter, seconds
from tokentach.observe.faults import ReportFault
from tokentach.observe.headers import HeaderReader
from tokentach.record import GENERATION_OPERATIONS, Operation, Record, format_time
from tokentach.resources.loop_lag import LagMonitor

_FIRST_ARRIVAL_S: Final = 0.006  # the most by which a plain stream's window opens after its first content


@dataclass(slots=True, eq=False)
class OpenRecord:
    record: Record
    route: Route | None
    config: Config  # the one it started with, whatever is reloaded meanwhile
    started_at: float
    trace_headers: Mapping[str, str]
    lost_at_start: float  # the lag monitor's total
    lost_while_sending: float = 0
    in_flight: bool = True
    tokens_counted_live: int = 0
    live_series: ModelSeries | None = None
    overdue_series: ModelSeries | None = None  # set while it counts as overdue


@lru_cache(maxsize=256)
def _host_and_port(url: URL) -> str:
    return f"{url.host_subcomponent}:{url.port}"


class Recorder:
    """The life of a record is `open`, any number of `follow`, `close`, and then `publish` or `abandon`."""

    def __init__(self, config: Config, telemetry: Telemetry, lag: LagMonitor, report: ReportFault) -> None:
        self.config = config
        self.unpublished: set[OpenRecord] = set()
        self._telemetry = telemetry
        self._metrics = telemetry.metrics
        self._lag = lag
        self._report = report
        self._headers = HeaderReader(config.settings)
        self._in_flight: Counter[tuple[str, str]] = Counter()

    def open(
        self,
        route: Route | None,
        operation: Operation,
        dialect: str | None,
        headers: Mapping[str, str],
        started_at: float,
    ) -> OpenRecord:
        config = self.config
        record = Record(
            time="",
            instance=config.instance,
            workload=config.settings.workload,
            namespace=config.settings.namespace,
            operation=operation,
            dialect=dialect,
            outcome="ok",
        )
        self._headers.read_request(record, headers)
        trace_headers = self._telemetry.trace_headers(headers)
        if route:
            record.route, record.provider, record.region = route.name, route.provider, route.region
            record.conditions = route.settings.conditions
            record.upstream = None if route.problem else _host_and_port(route.upstream)
        self._metrics.count_started(record)
        if route:
            record.in_flight = self._move_in_flight(route, +1)
        opened = OpenRecord(record, route, config, started_at, trace_headers, self._lag.lost_s())
        self.unpublished.add(opened)
        return opened

    def note_sent(self, opened: OpenRecord) -> None:
        """Until now, each of the proxy's delays held the request up. Later ones only delay timestamps."""
        opened.lost_while_sending = self._lag.lost_s() - opened.lost_at_start

    def note_reply(self, opened: OpenRecord, at: float, status: int, headers: Mapping[str, str]) -> None:
        opened.record.status, opened.record.first_byte_s = status, seconds(at - opened.started_at)
        self._headers.read_reply(opened.record, headers)

    def follow(self, opened: OpenRecord, model: str | None, tokens_so_far: int, *, overdue: bool) -> None:
        """Keeps the token counter and the gauge of overdue requests current, for a request in flight."""
        opened.record.request_model = model
        if tokens_so_far > opened.tokens_counted_live:
            opened.live_series = opened.live_series or self._metrics.series_of(opened.record)
            opened.live_series.add_output_tokens(tokens_so_far - opened.tokens_counted_live)
            opened.tokens_counted_live = tokens_so_far
        self._set_overdue(opened, overdue)

    def is_past_limit(self, opened: OpenRecord, model: str | None, *, stream: bool) -> bool:
        """Whether a generation has waited too long for its first content, the proxy's own delay aside."""
        record = opened.record
        if opened.route is None or record.operation not in GENERATION_OPERATIONS:
            return False
        if opened.in_flight:
            waited = perf_counter() - opened.started_at - self._lag_so_far(opened)
        else:
            waited = (record.duration_s or 0) - (record.lag_s or 0)
        return waited > overdue_after(opened.config.objectives(opened.route, model), stream=stream)

    def close(self, opened: OpenRecord) -> None:
        """The request has ended, though its record may still have to be filled in."""
        if opened.in_flight:
            opened.in_flight = False
            if opened.route:
                self._move_in_flight(opened.route, -1)
            self._set_overdue(opened, False)
            opened.record.lag_s = seconds(self._lag_so_far(opened))

    def publish(self, opened: OpenRecord, meter: Meter | None) -> None:
        """`meter` has filled the record. Each sink fails alone."""
        self.abandon(opened)
        record, route = opened.record, opened.route
        started_ns = time.time_ns() - round((perf_counter() - opened.started_at) * 1e9)
        record.time = format_time(started_ns / 1e9)
        gaps = None
        if meter:
            first_content_at = opened.started_at + (meter.content.first_at or 0)
            lag = min(self._lag.worst_since(first_content_at), record.lag_s or 0)
            discount_lag(record, meter.speed_window_s, lag, lambda: self._lag_at_ends(opened, meter))
            # The gaps between reads are the provider's only if neither the client nor we held them up.
            held_up = record.speed_skipped == "slow_client" or lag > NOTICEABLE_S
            gaps = meter.content.gaps if record.stream and record.chunks and not held_up else None
            self._judge(opened)
        try:
            span = self._telemetry.span_ids(opened.trace_headers)
        except Exception as error:
            span = None
            self._report("export", error)
        record.trace_id = f"{span.trace_id:032x}" if span else None
        upstream = route.upstream if route else None
        finished = Finished(record, started_ns, upstream, span, gaps, opened.tokens_counted_live)
        for sink in self._telemetry.sinks:
            try:
                sink.export(finished)
            except Exception as error:
                self._report("export", error)

    def abandon(self, opened: OpenRecord) -> None:
        self.unpublished.discard(opened)
        self.close(opened)

    def _judge(self, opened: OpenRecord) -> None:
        record, prices = opened.record, opened.config.settings.prices
        if prices:
            price = prices.get(record.request_model or "") or prices.get(record.response_model or "")
            record.cost = cost(record, price)
        if opened.route and (record.stream or record.request_stream):
            objectives = opened.config.objectives(opened.route, record.request_model)
            record.objective_met = objective_met(record, objectives)

    def _lag_at_ends(self, opened: OpenRecord, meter: Meter) -> float:
        first = opened.started_at + (meter.content.first_at or 0)
        last = opened.started_at + meter.content.last_at
        opening = last - (meter.speed_window_s or 0)
        if abs(opening - first) > _FIRST_ARRIVAL_S:
            # The window has pauses in it, or there are several, so its ends can be anywhere.
            return self._lag.worst_between(first, last)
        return max(self._lag.worst_between(first, max(first, opening)), self._lag.worst_between(last, last))

    def _lag_so_far(self, opened: OpenRecord) -> float:
        """Every delay before the request was sent, and the worst one after, but no delay counted twice."""
        worst = self._lag.worst_since(opened.started_at)
        if not opened.lost_while_sending:
            return worst
        lost = self._lag.lost_s() - opened.lost_at_start
        return max(worst, min(opened.lost_while_sending + worst, lost + self._lag.resolution_s))

    def _set_overdue(self, opened: OpenRecord, overdue: bool) -> None:
        if overdue and opened.overdue_series is None:
            opened.overdue_series = self._metrics.series_of(opened.record)
            opened.overdue_series.add_overdue(+1)
        elif not overdue and opened.overdue_series:
            opened.overdue_series.add_overdue(-1)
            opened.overdue_series = None

    def _move_in_flight(self, route: Route, change: int) -> int:
        key = (route.provider, route.name)
        count = self._in_flight[key] = self._in_flight[key] + change
        self._metrics.set_in_flight(route.provider, route.name, count)
        return count
