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
from tokentach.config.schema import Objectives
from tokentach.export.metrics.model_series import ModelSeries
from tokentach.export.metrics.tasks import TaskMetrics
from tokentach.export.sink import Finished
from tokentach.export.telemetry import Telemetry
from tokentach.measure.cost import fill_cost
from tokentach.measure.evidence import Progress, delivery_of
from tokentach.measure.gaps import Gaps
from tokentach.measure.judgement import Judge, Trouble
from tokentach.measure.lag_discount import NOTICEABLE_S, discount_lag
from tokentach.measure.meter import Meter, printable, seconds
from tokentach.observe.faults import ReportFault
from tokentach.observe.headers import HeaderReader
from tokentach.observe.in_order import InOrder
from tokentach.observe.scheduler import Scheduler
from tokentach.record import GENERATION_OPERATIONS, Operation, Record, format_time
from tokentach.resources.loop_lag import LagMonitor
from tokentach.wire.backend import backend_in
from tokentach.wire.sessions import Caller, read_caller

_FIRST_ARRIVAL_S: Final = 0.006  # the most by which a plain stream's window opens after its first content


@dataclass(slots=True, eq=False)
class OpenRecord:
    record: Record
    route: Route | None
    config: Config  # the one it started with, whatever is reloaded meanwhile
    started_at: float
    request_headers: Mapping[str, str]  # they name the caller's span
    lost_at_start: float  # the lag monitor's total
    caller: Caller
    lost_while_sending: float = 0
    in_flight: bool = True
    tokens_counted_live: int = 0
    live_series: ModelSeries | None = None
    trouble: tuple[Trouble, ModelSeries] | None = None  # with the series whose gauge shows it
    gaps: Gaps | None = None
    started_ns: int = 0  # since the epoch


@lru_cache(maxsize=256)
def _host_and_port(url: URL) -> str:
    return f"{url.host_subcomponent}:{url.port}"


def _objectives(opened: OpenRecord) -> Objectives:
    return (
        opened.config.objectives(opened.route, opened.record.request_model) if opened.route else Objectives()
    )


class Recorder:
    """The life of a record is `open`, `follow` at each tick, `close`, `judge`, and `publish` or `abandon`."""

    def __init__(
        self, config: Config, telemetry: Telemetry, lag: LagMonitor, scheduler: Scheduler, report: ReportFault
    ) -> None:
        self.config = config
        self.unpublished: set[OpenRecord] = set()
        self.in_order = InOrder(self._publish, scheduler)
        self._telemetry = telemetry
        self._metrics = telemetry.metrics
        self._lag = lag
        self._report = report
        self._headers = HeaderReader(config.settings)
        self._judge = Judge()
        self._tasks = TaskMetrics(telemetry.metrics)
        telemetry.metrics.store.before_reading.append(lambda: self._tasks.expire(time.time()))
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
        if route:
            record.route, record.provider, record.region = route.name, route.provider, route.region
            record.conditions = route.settings.conditions
            record.upstream = None if route.problem else _host_and_port(route.upstream)
        self._metrics.count_started(record)
        if route:
            record.in_flight = self._move_in_flight(route, +1)
        opened = OpenRecord(
            record, route, config, started_at, headers, self._lag.lost_s(), read_caller(headers)
        )
        self.unpublished.add(opened)
        return opened

    def note_sent(self, opened: OpenRecord) -> None:
        """Until now, each of the proxy's delays held the request up. Later ones only delay timestamps."""
        opened.lost_while_sending = self._lag.lost_s() - opened.lost_at_start

    def note_reply(self, opened: OpenRecord, at: float, status: int, headers: Mapping[str, str]) -> None:
        opened.record.status, opened.record.first_byte_s = status, seconds(at - opened.started_at)
        self._headers.read_reply(opened.record, headers)
        if opened.route:
            opened.record.backend = printable(backend_in(headers, opened.route.settings.backend_header))

    def follow(self, opened: OpenRecord, tokens_so_far: int, progress: Progress, now_s: float) -> None:
        """Keeps the token counter and the gauges of overdue and stalled requests current."""
        if tokens_so_far > opened.tokens_counted_live:
            opened.live_series = opened.live_series or self._metrics.series_of(opened.record)
            opened.live_series.add_output_tokens(tokens_so_far - opened.tokens_counted_live)
            opened.tokens_counted_live = tokens_so_far
        until_s = now_s - self._lag_so_far(opened)
        self._set_trouble(opened, self._judge.trouble(opened.record, _objectives(opened), progress, until_s))

    def close(self, opened: OpenRecord, ended_at: float | None = None) -> None:
        """The request has ended, though its record may still have to be filled in."""
        if opened.in_flight:
            opened.in_flight = False
            if opened.route:
                self._move_in_flight(opened.route, -1)
            self._set_trouble(opened, None)
            opened.record.lag_s = seconds(self._lag_so_far(opened))
            opened.started_ns = time.time_ns() - round((perf_counter() - opened.started_at) * 1e9)
            opened.record.time = format_time(opened.started_ns / 1e9)
            if opened.record.dialect and opened.record.operation in GENERATION_OPERATIONS:
                self.in_order.note_end(opened, ended_at or perf_counter())

    def judge(self, opened: OpenRecord, meter: Meter, progress: Progress, ended_s: float) -> None:
        """`meter` has filled the record. `ended_s` is on the meter's clock."""
        record, prices = opened.record, opened.config.settings.prices
        first_content_at = opened.started_at + (meter.content.first_at or 0)
        lag = min(self._lag.worst_since(first_content_at), record.lag_s or 0)
        discount_lag(record, meter.speed_window_s, lag, lambda: self._lag_at_ends(opened, meter))
        # The gaps between reads are the provider's only if neither the client nor we held them up.
        held_up = record.speed_skipped == "slow_client" or lag > NOTICEABLE_S
        opened.gaps = meter.content.gaps if record.stream and record.chunks and not held_up else None
        self._judge.conclude(record, _objectives(opened), progress, delivery_of(meter, record), ended_s)
        fill_cost(record, meter.bill, prices)

    def publish(self, opened: OpenRecord) -> None:
        self.close(opened)
        self.in_order.send(opened, opened.started_at)

    def _publish(self, opened: OpenRecord) -> None:
        """Each sink fails alone."""
        self.unpublished.discard(opened)
        record, route = opened.record, opened.route
        try:
            span = self._telemetry.span_ids(opened.request_headers, record)
        except Exception as error:
            span = None
            self._report("export", error)
        record.trace_id = f"{span.trace_id:032x}" if span else None
        try:
            step = self._tasks.add(record)
        except Exception as error:
            step = None
            self._report("export", error)
        record.unmarked_retry = bool(step and step.retry and not record.retry)
        conversation = step.conversation if step else None
        upstream = route.upstream if route else None
        finished = Finished(
            record, opened.started_ns, upstream, span, opened.gaps, opened.tokens_counted_live, conversation
        )
        for sink in self._telemetry.sinks:
            try:
                sink(finished)
            except Exception as error:
                self._report("export", error)

    def abandon(self, opened: OpenRecord) -> None:
        self.unpublished.discard(opened)
        self.close(opened)
        self.in_order.drop(opened)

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

    def _set_trouble(self, opened: OpenRecord, trouble: Trouble | None) -> None:
        if opened.trouble and opened.trouble[0] is not trouble:
            opened.trouble[1].add_trouble(opened.trouble[0], -1)
            opened.trouble = None
        if trouble and not opened.trouble:
            opened.trouble = (trouble, self._metrics.series_of(opened.record))
            opened.trouble[1].add_trouble(trouble, +1)

    def _move_in_flight(self, route: Route, change: int) -> int:
        key = (route.provider, route.name)
        count = self._in_flight[key] = self._in_flight[key] + change
        self._metrics.set_in_flight(route.provider, route.name, count)
        return count
