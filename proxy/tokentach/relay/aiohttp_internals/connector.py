"""Opens a transport with aiohttp's connector, which caches DNS answers and races IPv6 against IPv4."""

import asyncio
from typing import Final

import aiohttp
from yarl import URL

from tokentach.config.trust import system_trust
from tokentach.relay.sockets import upstream_socket

_NO_TIMEOUT: Final = aiohttp.ClientTimeout(total=None)  # the exchange keeps the time


class Connector:
    def __init__(self) -> None:
        self._connector = aiohttp.TCPConnector(limit=0, force_close=True, socket_factory=upstream_socket)

    async def open(self, url: URL) -> tuple[asyncio.Transport, bytes]:
        """Returns the transport, which is now the caller's, and any bytes that it has already received."""
        trust = system_trust() if url.scheme == "https" else True  # only an egress proxy has that scheme here
        request = aiohttp.ClientRequest("GET", url, loop=asyncio.get_running_loop(), ssl=trust)
        connection = await self._connector.connect(request, [], _NO_TIMEOUT)
        protocol = connection.protocol
        assert protocol is not None
        # With the transport taken from its protocol, aiohttp forgets the connection without closing it.
        transport, protocol.transport, early = protocol.transport, None, protocol._tail
        connection.close()
        if transport is None or transport.is_closing():
            raise aiohttp.ServerDisconnectedError
        return transport, early

    async def close(self) -> None:
        await self._connector.close()
