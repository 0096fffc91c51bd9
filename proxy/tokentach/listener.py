"""A listening port."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from tokentach.config.address import Address
from tokentach.errors import UserError

_BACKLOG: Final = 4096
# uvloop accepts one connection from each socket in a turn of the loop. Under load turns are long, and new
# connections would queue in the kernel, where no clock of ours sees them wait. So the socket has copies.
_ACCEPTS_A_TURN: Final = 16


@dataclass(frozen=True)
class Listener:
    address: Address
    servers: list[asyncio.Server]

    def close(self) -> None:
        for server in self.servers:
            server.close()


async def listen(
    protocol: Callable[[], asyncio.BaseProtocol],
    address: Address,
    key: str,
    tls: ssl.SSLContext | None = None,
) -> Listener:
    """`key` is the setting that gave the address."""
    loop = asyncio.get_running_loop()
    bound = _bind(address, key)
    copies = 0 if isinstance(loop, asyncio.BaseEventLoop) else _ACCEPTS_A_TURN - 1
    servers = [
        await loop.create_server(protocol, sock=each, ssl=tls, backlog=_BACKLOG)
        for each in [bound, *(bound.dup() for _ in range(copies))]
    ]
    return Listener(Address(address.host, bound.getsockname()[1]), servers)


def _bind(address: Address, key: str) -> socket.socket:
    try:
        family, _, _, _, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        if address.host == "localhost":
            family, where = socket.AF_INET, ("127.0.0.1", address.port)
        return socket.create_server(where, family=family, dualstack_ipv6=address.host == "::")
    except (OSError, ValueError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is already in use" if in_use else getattr(error, "strerror", None) or error
        flag = f"--{key.replace('_', '-')}"
        raise UserError(
            f"{key}: cannot listen on {address}: {cause}. Choose another with {flag} HOST:PORT."
        ) from None
