"""Opens a connection to an upstream: TCP, then the egress proxy's tunnel if there is one, then TLS."""

import asyncio
from base64 import b64encode
from collections.abc import Callable

import aiohttp
from yarl import URL

from tokentach.config.routes import Route
from tokentach.config.schema import Limits
from tokentach.relay.aiohttp_internals.connector import Connector
from tokentach.relay.aiohttp_internals.heads import HeadReader, MalformedHead
from tokentach.relay.failures import connect_failure, handshake_failure, unreachable
from tokentach.relay.headers import Headers, head_bytes, to_bytes
from tokentach.relay.upstream import UpstreamConnection


def request_head(route: Route, method: str, target: str, headers: Headers) -> bytes:
    host = route.upstream.host_port_subcomponent
    if route.egress_proxy and route.upstream.scheme == "http":
        # Plain HTTP is not tunnelled: the egress proxy is asked for the whole URL.
        target, headers = f"http://{host}{target}", headers + _credentials(route.egress_proxy)
    return head_bytes(to_bytes(f"{method} {target} HTTP/1.1\r\nHost: {host}"), headers)


def _credentials(proxy: URL) -> Headers:
    if proxy.user is None and proxy.password is None:
        return []
    pair = f"{proxy.user or ''}:{proxy.password or ''}"
    return [(b"Proxy-Authorization", b"Basic " + b64encode(pair.encode()))]


def _break_cycles(error: BaseException | None) -> None:
    """The connector's frames and their errors refer to each other, so an outage would pile them up."""
    while error:
        error.__traceback__, error = None, error.__cause__


class _Setup:
    """The connection's receiver until it is ready for a request."""

    def __init__(self) -> None:
        self.received = b""
        self.closed = False
        self.error: Exception | None = None
        self._changed = asyncio.Event()

    async def next_event(self) -> None:
        await self._changed.wait()
        self._changed.clear()

    def on_upstream_data(self, now: float, data: bytes) -> None:
        self.received += data
        self._changed.set()

    def on_upstream_closed(self, error: Exception | None) -> None:
        self.closed, self.error = True, error
        self._changed.set()

    def on_upstream_writable(self) -> None:
        self._changed.set()


class Dialer:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._connector = Connector()

    async def dial(
        self, route: Route, on_lost: Callable[[UpstreamConnection], None]
    ) -> tuple[UpstreamConnection, bytes]:
        """Returns the connection, and what the upstream sent without waiting to be asked. Raises Failure."""
        upstream, proxy = route.upstream, route.egress_proxy
        first_hop = proxy.origin() if proxy else upstream.origin().with_port(None).with_scheme("http")
        try:
            transport, early = await self._connector.open(
                first_hop if proxy else first_hop.with_port(upstream.port)
            )
        except (aiohttp.ClientError, OSError) as error:
            _break_cycles(error)
            raise connect_failure(error, to_egress_proxy=proxy is not None) from None
        connection = UpstreamConnection(transport, on_lost)
        if route.tls is None:
            return connection, early
        connection.set_receiver(setup := _Setup())
        try:
            if proxy:
                await self._open_tunnel(connection, setup, upstream, proxy)
            connection.start_tls(route.tls, upstream.raw_host or "")
            while not (setup.closed or connection.is_established):
                await setup.next_event()
            if setup.closed:
                raise handshake_failure(setup.error)
        except BaseException:
            connection.abort()
            raise
        return connection, setup.received

    async def close(self) -> None:
        await self._connector.close()

    async def _open_tunnel(
        self, connection: UpstreamConnection, setup: _Setup, upstream: URL, proxy: URL
    ) -> None:
        authority = f"{upstream.host_subcomponent}:{upstream.port}"
        first_lines = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}"
        connection.write(head_bytes(first_lines.encode(), _credentials(proxy)))
        heads, reply = HeadReader(self._limits), None
        try:
            while reply is None and not setup.closed:
                await setup.next_event()
                reply, setup.received = heads.read_reply(setup.received, "CONNECT"), b""
        except MalformedHead:
            pass
        if reply is None:
            raise unreachable("egress_proxy", "the egress proxy did not open a tunnel")
        if reply.status // 100 != 2:
            message = f"the egress proxy refused the tunnel with status {reply.status}"
            raise unreachable("egress_proxy", message)
