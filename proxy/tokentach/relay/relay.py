"""The traffic port: admits each request to an exchange, keeps the time limits, and drains at the end."""

import asyncio
import ssl
from collections.abc import Callable
from time import perf_counter
from typing import Final

from tokentach.config.load import Config
from tokentach.config.routes import Route
from tokentach.diagnostics import describe, log
from tokentach.observe.guard import GuardedObserver
from tokentach.relay import failures
from tokentach.relay.aiohttp_internals.heads import RequestHead
from tokentach.relay.downstream import ClientConnection
from tokentach.relay.exchange import Exchange, ExchangeDependencies
from tokentach.relay.failures import Failure
from tokentach.relay.headers import RequestHeaderFilter, headers_for_measuring
from tokentach.relay.pool import ConnectionPool
from tokentach.relay.request_usage import may_need_usage
from tokentach.relay.rewriting import Rewriting, Signer
from tokentach.relay.targets import Router, upstream_target
from tokentach.resources.budget import Budget
from tokentach.resources.capacity import Capacity
from tokentach.resources.loop_lag import LagMonitor

_LONGEST_SWEEP_S: Final = 0.5
_POLL_S: Final = 0.02
_CUT_S: Final = 0.5
_EVICT_IDLE_AFTER_S: Final = 1


class Relay:
    def __init__(
        self,
        config: Config,
        capacity: Capacity,
        observer: GuardedObserver,
        lag: LagMonitor,
        has_memory_for: Callable[[int], bool],
    ) -> None:
        limits = self._limits = config.settings.limits
        self.in_flight = 0
        self.closing = False  # replies then tell clients to take their next request elsewhere
        self._capacity = capacity
        self._observer = observer
        self._lag = lag
        self._has_memory_for = has_memory_for  # one more request, given how many are in flight
        self._tls: ssl.SSLContext | None = config.listener_tls
        self._router = Router(config)
        self._header_filter = RequestHeaderFilter(config.settings.labels.values())
        self._signer: Signer | None = None
        self._clients: dict[ClientConnection, None] = {}  # oldest first
        self._head_budget = Budget(capacity.unfinished_head_bytes)
        self._rewriting_budget = Budget(capacity.whole_body_bytes)
        self._pool = ConnectionPool(limits, capacity.requests)
        self._dependencies = ExchangeDependencies(
            limits,
            self._pool,
            Budget(capacity.resend_bytes),
            lag,
            lambda: not self.closing,
            self._router.note_upload_url,
            self._on_exchange_end,
        )
        shortest = min(limits.connect_seconds, limits.client_silence_seconds, limits.upstream_silence_seconds)
        self._sweep_s = min(max(shortest / 10, 0.01), _LONGEST_SWEEP_S)
        self._next_sweep = asyncio.get_running_loop().call_later(self._sweep_s, self._sweep)
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        """Requests in flight keep the route that they have."""
        self._router.reconfigure(config)
        if self._signer is None and any(route.settings.aws_sign for route in config.routes.values()):
            from tokentach.relay.aws import AwsSigner

            self._signer = AwsSigner()

    def new_connection(self) -> ClientConnection:
        client = ClientConnection(self, self._limits, self._head_budget, self._tls)
        self._clients[client] = None
        return client

    def has_room(self, accepted: int) -> bool:
        """Whether one more connection fits, beside `accepted` that have not reached `new_connection` yet."""
        if len(self._clients) + accepted < self._capacity.client_connections:
            return True
        if idle := next((each for each in self._clients if each.is_idle(_EVICT_IDLE_AFTER_S)), None):
            idle.abort()
        return False

    async def drain(self) -> None:
        """Lets requests finish and their last bytes leave, then cuts what is left. Listening has stopped."""

        def close_idle_connections() -> bool:
            for client in list(self._clients):
                client.close_if_idle()
            return not self._clients and not self.in_flight

        await _poll(close_idle_connections, self._limits.drain_seconds)
        for client in list(self._clients):
            if client.handler:
                client.handler.fail(failures.shutting_down())
        await _poll(close_idle_connections, _CUT_S)
        self._next_sweep.cancel()
        await self._pool.close()

    def on_request(self, client: ClientConnection, request: RequestHead, at: float, body: bytes) -> None:
        route, target = None, ""
        try:
            route, rest = self._router.find_route(request.method, request.target)
            target = upstream_target(route, rest)
            self._check_room(route)
            rewriting = self._rewriting_for(route, request, target)
        except Failure as failure:
            client.answer(failure, request, route.name if route else None)
            headers_only = self._observer.begin(route, request.method, target, request.headers, at)
            headers_only.end(perf_counter(), failure.as_ending())
            return
        self.in_flight += 1
        self._lag.watch_closely(at)
        observation = self._observer.begin(
            route, request.method, target, headers_for_measuring(request.headers), at
        )
        headers = self._header_filter.apply(request)
        client.handler = exchange = Exchange(
            self._dependencies, client, request, route, target, headers, observation, rewriting
        )
        try:
            exchange.start(body)
        except Exception as error:
            log.error("A request failed inside the proxy: %s.", describe(error))
            exchange.fail(failures.internal_error())

    def on_bad_request(self, failure: Failure) -> None:
        now = perf_counter()
        self._observer.begin(None, "", "", {}, now).end(now, failure.as_ending())

    def on_closed(self, client: ClientConnection) -> None:
        self._clients.pop(client, None)

    def _check_room(self, route: Route) -> None:
        if route.problem:
            raise failures.unreachable("bad_upstream", route.problem)
        if self.in_flight >= self._capacity.requests:
            raise failures.overload(f"{self.in_flight} requests are in flight, which is the limit")
        if not self._has_memory_for(self.in_flight):
            raise failures.overload("the proxy is near its memory limit")

    def _rewriting_for(self, route: Route, request: RequestHead, target: str) -> Rewriting | None:
        signer = self._signer if route.settings.aws_sign else None
        if signer:
            signer.check_allowed(route, request, target)
        ask_for_usage = route.settings.request_usage and may_need_usage(request, target.partition("?")[0])
        if signer or ask_for_usage:
            return Rewriting(self._rewriting_budget, signer, ask_for_usage=ask_for_usage)
        return None

    def _on_exchange_end(self) -> None:
        self.in_flight -= 1
        if not self.in_flight:
            self._lag.relax()

    def _sweep(self) -> None:
        """Each sweep counts as its nominal length, so a pause of the proxy is nobody else's silence."""
        self._next_sweep = asyncio.get_running_loop().call_later(self._sweep_s, self._sweep)
        for client in list(self._clients):
            client.check_time_limits(self._sweep_s)
        self._pool.close_expired()


async def _poll(is_done: Callable[[], bool], seconds: float) -> None:
    deadline = perf_counter() + seconds
    while not is_done() and perf_counter() < deadline:
        await asyncio.sleep(_POLL_S)
