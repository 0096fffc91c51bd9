"""The traffic port: admits each request to an exchange, and drains them all at the end."""

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Final, cast

from aiohttp import web

from tokentach.config.load import Config
from tokentach.config.routes import DEFAULT_ROUTE, Route
from tokentach.observe.observer import Observer
from tokentach.relay.downstream import Downstream, DownstreamServer
from tokentach.relay.exchange import Exchange
from tokentach.relay.failures import Failure, refusal
from tokentach.relay.targets import split_target, upstream_target
from tokentach.relay.upstream import Upstreams

if TYPE_CHECKING:
    from tokentach.relay.aws import AwsSigner

_POLL_S: Final = 0.02
_CUT_S: Final = 0.5


class Relay:
    def __init__(self, config: Config, observer: Observer) -> None:
        self.limits = config.settings.limits
        self.upstreams = Upstreams(self.limits)
        self.server = DownstreamServer(self._handle, self.limits, self._on_bad_request)
        self.closing = False  # replies then tell clients to take their next request elsewhere
        self._routes = config.routes
        self._only_route = config.routes[DEFAULT_ROUTE] if config.settings.upstream else None
        self._observer = observer
        self._exchanges: set[Exchange] = set()
        self._signer: AwsSigner | None = None
        if any(route.settings.aws_sign for route in config.routes.values()):
            from tokentach.relay import aws

            self._signer = aws.AwsSigner(self.limits.connect_seconds)

    @property
    def in_flight(self) -> int:
        return len(self._exchanges)

    def signer_for(self, route: Route) -> "AwsSigner | None":
        return self._signer if route.settings.aws_sign else None

    async def drain(self) -> None:
        """Lets requests finish and their last bytes leave, then cuts what is left. Listening has stopped."""

        def close_idle_connections() -> bool:
            for connection in self.server.open_connections:
                if connection.is_idle:
                    connection.force_close()
            return not self.server.open_connections and not self._exchanges

        await _poll(close_idle_connections, self.limits.drain_seconds)
        for exchange in self._exchanges:
            exchange.interrupt(Failure("shutdown", 503, "shutting_down", "the proxy is shutting down"))
        await _poll(close_idle_connections, _CUT_S)
        await self.upstreams.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        client = cast(Downstream, request.protocol)
        started_at = client.begin_request()
        try:
            return await self._admit(request, client, started_at)
        finally:
            client.end_request()

    async def _admit(
        self, request: web.BaseRequest, client: Downstream, started_at: float
    ) -> web.StreamResponse:
        route, target = None, ""
        try:
            route, rest = split_target(self._routes, self._only_route, request.method, request.raw_path)
            target = upstream_target(route, rest)
            if self.in_flight >= self.limits.max_in_flight:
                raise refusal(
                    503, "overloaded", f"{self.in_flight} requests are in flight, which is the limit"
                )
        except Failure as failure:
            observation = self._observer.begin(
                route, request.method, target.partition("?")[0], request.headers, started_at
            )
            observation.end(
                perf_counter(), "refused", error_type=failure.error_type, own_status=failure.status
            )
            response = failure.response(route.name if route else None)
            if request.method == "CONNECT":
                response.force_close()
            return response

        observation = self._observer.begin(
            route, request.method, target.partition("?")[0], request.headers, started_at
        )
        exchange = Exchange(self, request, client, route, target, observation)
        self._exchanges.add(exchange)
        try:
            return await exchange.run()
        finally:
            self._exchanges.discard(exchange)

    def _on_bad_request(self, failure: Failure) -> None:
        now = perf_counter()
        self._observer.begin(None, "", "", {}, now).end(
            now, "refused", error_type=failure.error_type, own_status=failure.status
        )


async def _poll(is_done: Callable[[], bool], seconds: float) -> None:
    deadline = perf_counter() + seconds
    while not is_done() and perf_counter() < deadline:
        await asyncio.sleep(_POLL_S)
