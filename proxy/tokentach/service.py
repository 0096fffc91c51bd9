"""The running proxy: its two ports, and the order in which it stops."""

import asyncio
import errno
import socket
import ssl
from time import perf_counter
from typing import Final

from aiohttp import web

from tokentach.admin import admin_server
from tokentach.config.address import Address
from tokentach.config.load import Config
from tokentach.diagnostics import log
from tokentach.errors import UserError
from tokentach.measure.tally import CountTokens
from tokentach.observe.observer import Observer
from tokentach.relay.relay import Relay

_BACKLOG: Final = 4096
_LAG_INTERVAL_S: Final = 0.1


class Service:
    def __init__(self, config: Config, count_tokens: CountTokens | None) -> None:
        self.config = config
        self.observer = Observer(config, count_tokens)
        self.relay = Relay(config, self.observer)

    async def start(self) -> None:
        config = self.config
        admin = admin_server(self.observer.metrics.catalogue, lambda: not self.relay.closing)
        self._traffic, self.address = await _listen(
            self.relay.server, config.listen, "listen", config.listener_tls
        )
        self._admin, self.admin_address = await _listen(admin, config.admin_listen, "admin_listen")
        self._lag_probe = asyncio.create_task(self._measure_lag())

    async def stop(self) -> None:
        limits = self.config.settings.limits
        self.relay.closing = True
        log.info(
            "Stopping, with %d request(s) in flight. A second signal exits at once.", self.relay.in_flight
        )
        # A load balancer goes on sending for a moment after it learns that we are not ready.
        await asyncio.sleep(limits.accept_after_signal_seconds)
        self._traffic.close()
        await self.relay.drain()
        await self.observer.flush(limits.flush_seconds)
        self._lag_probe.cancel()
        self._admin.close()

    async def _measure_lag(self) -> None:
        while True:
            due = perf_counter() + _LAG_INTERVAL_S
            await asyncio.sleep(_LAG_INTERVAL_S)
            self.observer.metrics.catalogue.loop_lag.observe((), max(perf_counter() - due, 0))


async def _listen(
    server: web.Server, address: Address, key: str, tls: ssl.SSLContext | None = None
) -> tuple[asyncio.Server, Address]:
    try:
        family, _, _, _, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        if address.host == "localhost":
            family, where = socket.AF_INET, ("127.0.0.1", address.port)
        listener = socket.create_server(where, family=family, dualstack_ipv6=address.host == "::")
    except (OSError, ValueError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is already in use" if in_use else getattr(error, "strerror", None) or error
        flag = f"--{key.replace('_', '-')}"
        raise UserError(
            f"{key}: cannot listen on {address}: {cause}. Choose another with {flag} HOST:PORT."
        ) from None
    listening = await asyncio.get_running_loop().create_server(
        server, sock=listener, ssl=tls, backlog=_BACKLOG
    )
    return listening, Address(address.host, listener.getsockname()[1])
