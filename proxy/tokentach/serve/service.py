"""The running proxy: builds every part, hands each what it needs, and stops them in order."""

import asyncio
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from time import perf_counter
from typing import Final

from tokentach.config.address import Address
from tokentach.config.load import Config
from tokentach.diagnostics import log
from tokentach.errors import UserError
from tokentach.export.telemetry import Telemetry
from tokentach.measure.token_estimate import CountTokens
from tokentach.observe.faults import report_fault
from tokentach.observe.guard import GuardedObserver
from tokentach.observe.parts import MeasuringParts
from tokentach.observe.recorder import Recorder
from tokentach.observe.request_copy import InspectionBudget
from tokentach.observe.scheduler import Scheduler
from tokentach.observe.tokenizer import Tokenizer
from tokentach.relay.relay import Relay
from tokentach.relay.sockets import bound_client_buffers
from tokentach.resources.capacity import plan_capacity
from tokentach.resources.loop_lag import LagMonitor
from tokentach.serve.admin import admin_server
from tokentach.serve.listener import Listener
from tokentach.serve.memory import MemoryGuard, container_limit
from tokentach.serve.runtime import descriptor_limit
from tokentach.serve.scrapes import Scrapes

_POLL_S: Final = 0.01
_SHORTEST_FLUSH_S: Final = 0.2


class Service:
    def __init__(self, config: Config, count_tokens: CountTokens | None) -> None:
        limits = config.settings.limits
        self._config = config
        self.telemetry = Telemetry(config)
        metrics = self.telemetry.metrics
        self._scrapes = Scrapes(metrics.store)
        self.telemetry.sinks.append(self._scrapes.note_finished)
        report = partial(report_fault, metrics.count_error)

        self.descriptor_limit = descriptor_limit()
        self.memory_limit = limits.memory_bytes or container_limit()
        self.capacity = plan_capacity(limits, self.descriptor_limit, self.memory_limit)
        memory = self._memory = MemoryGuard(self.memory_limit, metrics.set_memory_pressure)
        self._lag = LagMonitor(metrics.observe_lag)

        scheduler = Scheduler(report)
        self._recorder = Recorder(config, self.telemetry, self._lag, scheduler, report)
        self._tokenizer = Tokenizer(count_tokens, partial(metrics.count_error, "tokenizer"))
        parts = MeasuringParts(
            self._recorder,
            scheduler,
            self._tokenizer,
            InspectionBudget(self.capacity.inspection_bytes),
            report,
            count_loss=partial(metrics.count_dropped, "inspection"),
            max_bytes=lambda: 0 if memory.pressure else limits.inspect_bytes,
        )
        self.relay = Relay(config, self.capacity, GuardedObserver(parts), self._lag, memory.admit)

    async def start(self) -> None:
        config, relay = self._config, self.relay
        self._lag.start()
        self._memory.start()
        self._traffic = Listener(relay.new_connection, config.listen, "listen", has_room=relay.has_room)
        bound_client_buffers(self._traffic.socket)
        admin = admin_server(self._scrapes.answer, lambda: not relay.closing)
        self._admin = [Listener(admin, config.admin_listen, "admin_listen")]
        self.address, self.admin_address = self._traffic.address, self._admin[0].address
        if _is_one_outside_address(self.admin_address):
            # A service mesh that merges metrics fetches them from localhost.
            with suppress(UserError):
                loopback = Address("127.0.0.1", self.admin_address.port)
                self._admin.append(Listener(admin, loopback, "admin_listen"))
        self.telemetry.start()

    def reconfigure(self, config: Config) -> None:
        self.relay.reconfigure(config)
        self._recorder.config = config

    async def stop(self) -> None:
        limits = self._config.settings.limits
        scrape_deadline = perf_counter() + self._config.settings.metrics.final_scrape_seconds
        self.relay.closing = True
        log.info(
            "Stopping, with %d request(s) in flight. A second signal exits at once.", self.relay.in_flight
        )
        # A load balancer goes on sending for a moment after it learns that we are not ready.
        await asyncio.sleep(limits.accept_after_signal_seconds)
        await self._traffic.accept_waiting_and_close()
        await self.relay.drain()
        deadline = perf_counter() + max(limits.flush_seconds, _SHORTEST_FLUSH_S)
        while self._recorder.unpublished and perf_counter() < deadline:
            await asyncio.sleep(_POLL_S)
        self._tokenizer.stop_waiting()
        self._recorder.in_order.stop_waiting()
        await self.telemetry.flush(max(deadline - perf_counter(), _SHORTEST_FLUSH_S))
        await self._scrapes.wait_for_last(scrape_deadline - perf_counter())
        self._lag.stop()
        self._memory.stop()
        for listener in self._admin:
            listener.close()


def _is_one_outside_address(address: Address) -> bool:
    """As a pod's own address is, where `0.0.0.0` and `::` cover loopback already."""
    with suppress(ValueError):
        host = ip_address(address.host)
        return not host.is_unspecified and host != ip_address("127.0.0.1") and host != ip_address("::1")
    return False
