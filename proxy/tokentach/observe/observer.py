"""Follows every request to its one record, and hands that to the exporters."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from tokentach.config.load import Config
from tokentach.config.routes import Route
from tokentach.diagnostics import describe, log
from tokentach.export.metrics import Metrics
from tokentach.export.request_log import RequestLog
from tokentach.measure.judgement import cost, objective_met
from tokentach.measure.tally import CountTokens
from tokentach.observe.budget import Budget
from tokentach.observe.observation import Observation
from tokentach.observe.tokenizer import Tokenizer
from tokentach.record import Record
from tokentach.wire.endpoints import find_endpoint

if TYPE_CHECKING:
    from tokentach.export.spans import Spans


class Observer:
    def __init__(self, config: Config, count_tokens: CountTokens | None) -> None:
        settings = config.settings
        self.config = config
        self.metrics = Metrics(settings.metrics)
        self.budget = Budget(settings.limits.inspect_total_bytes)
        self.tokenizer = Tokenizer(count_tokens, partial(self.metrics.count_error, "tokenizer"))
        self.listeners: list[Callable[[Record], None]] = []
        self._in_flight: Counter[str] = Counter()
        self._concluding: set[asyncio.Task[None]] = set()

        self._log: RequestLog | None = None
        if settings.request_log != "off":
            self._log = RequestLog(settings.request_log, partial(self.metrics.count_dropped, "log_line"))
            self.listeners.append(self._log.write)
        self._spans: Spans | None = None
        if config.tracing:
            from tokentach.export import spans

            on_lost = partial(self.metrics.count_dropped, "span")
            self._spans = spans.Spans(config.tracing.protocol, config.instance, on_lost)

    def begin(
        self,
        route: Route | None,
        method: str,
        upstream_path: str,
        headers: Mapping[str, str],
        started_at: float,
    ) -> Observation:
        endpoint = find_endpoint(method, upstream_path) if route else None
        observation = Observation(self, route, endpoint, headers, started_at)
        record = observation.record
        self.metrics.count_started(record.provider, record.route, record.operation, record.retry)
        if route:
            record.in_flight = self._move_in_flight(route, +1)
        return observation

    def conclude(self, observation: Observation, *, reply_ended: bool, slow_client: bool) -> None:
        """The record is made in a task of its own, after the client has its last byte."""
        if observation.route:
            self._move_in_flight(observation.route, -1)
        task = asyncio.create_task(self._conclude(observation, reply_ended, slow_client))
        self._concluding.add(task)
        task.add_done_callback(self._concluding.discard)

    async def flush(self, seconds: float) -> None:
        """Finishes the outstanding records and sends what is queued, giving up after `seconds`."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        if self._concluding:
            await asyncio.wait(self._concluding, timeout=seconds)
        left = max(deadline - loop.time(), 0.2)
        await asyncio.gather(*(asyncio.to_thread(out.flush, left) for out in (self._log, self._spans) if out))

    def _move_in_flight(self, route: Route, change: int) -> int:
        self._in_flight[route.name] += change
        self.metrics.set_in_flight(route.provider, route.name, self._in_flight[route.name])
        return self._in_flight[route.name]

    async def _conclude(self, observation: Observation, reply_ended: bool, slow_client: bool) -> None:
        if observation.inspection:
            await observation.inspection.complete(reply_ended=reply_ended, slow_client=slow_client)
        observation.request_body.release()
        # The span goes before the rest, which carry its trace id. Each step fails alone.
        steps = [partial(step, observation) for step in (self._judge, self._send_span, self._add_to_metrics)]
        for step in steps + [partial(listener, observation.record) for listener in self.listeners]:
            try:
                step()
            except Exception as error:
                self.metrics.count_error("export")
                log.warning("Exporting failed (%s). Traffic is not affected.", describe(error))

    def _judge(self, observation: Observation) -> None:
        record, prices = observation.record, self.config.settings.prices
        price = prices.get(record.request_model or "") or prices.get(record.response_model or "")
        record.cost = cost(record, price)
        if observation.route:
            objectives = self.config.objectives(observation.route, record.request_model)
            record.objective_met = objective_met(record, objectives)

    def _send_span(self, observation: Observation) -> None:
        if self._spans:
            upstream = observation.route.upstream if observation.route else None
            self._spans.send(observation.record, observation.started_ns, observation.trace_headers, upstream)

    def _add_to_metrics(self, observation: Observation) -> None:
        record, inspection = observation.record, observation.inspection
        if inspection is None:
            self.metrics.add_record(record)
            return
        paced_by_provider = record.stream and record.speed_skipped != "slow_client" and record.chunks
        gaps = inspection.meter.content.gaps if paced_by_provider else None
        self.metrics.add_record(record, gaps, inspection.tokens_counted_live)
