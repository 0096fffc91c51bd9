"""A listening port."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Callable
from typing import Final

from tokentach.config.address import Address
from tokentach.errors import UserError

_BACKLOG: Final = 4096
_ACCEPTS_PER_ITERATION: Final = 64
_RETRY_AFTER_S: Final = 0.01


class Listener:
    """Accepts connections itself, because the event loop's own server has two faults here.

    uvloop accepts one connection in each iteration of the loop, so under load the rest wait in the kernel's
    backlog, and that wait would be missing from TTFT. And out of descriptors, it resets clients instead of
    letting them wait there.
    """

    def __init__(
        self,
        protocol: Callable[[], asyncio.BaseProtocol],
        address: Address,
        key: str,
        tls: ssl.SSLContext | None = None,
        *,
        has_room: Callable[[int], bool] = lambda accepted: True,
    ) -> None:
        """`key` is the address's setting. `has_room` is told how many connections are starting."""
        self.socket = _bind(address, key)
        self.address = Address(address.host, self.socket.getsockname()[1])
        self._protocol = protocol
        self._tls = tls
        self._has_room = has_room
        self._loop = asyncio.get_running_loop()
        self._starting: set[asyncio.Task[object]] = set()
        self.socket.setblocking(False)
        self._resume()

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            self._loop.remove_reader(self.socket.fileno())
            self.socket.close()

    async def accept_waiting_and_close(self) -> None:
        """Closing resets the clients in the kernel's backlog, which may have sent their requests already."""
        self._accept(_BACKLOG)
        self.close()
        await asyncio.gather(*self._starting)

    def _resume(self) -> None:
        if self.socket.fileno() >= 0:
            self._loop.add_reader(self.socket.fileno(), self._accept)

    def _accept(self, at_most: int = _ACCEPTS_PER_ITERATION) -> None:
        for _ in range(at_most):
            try:
                if not self._has_room(len(self._starting)):
                    raise OSError(errno.EMFILE, "no room")
                connection, _ = self.socket.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError:
                self._loop.remove_reader(self.socket.fileno())
                self._loop.call_later(_RETRY_AFTER_S, self._resume)
                return
            task = asyncio.create_task(self._start(connection))
            self._starting.add(task)
            task.add_done_callback(self._starting.discard)

    async def _start(self, connection: socket.socket) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(self._protocol, connection, ssl=self._tls)
        except OSError:  # the client left, or its TLS handshake failed
            connection.close()


def _bind(address: Address, key: str) -> socket.socket:
    try:
        family, _, _, _, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        if address.host == "localhost":
            family, where = socket.AF_INET, ("127.0.0.1", address.port)
        return socket.create_server(
            where, family=family, backlog=_BACKLOG, dualstack_ipv6=address.host == "::"
        )
    except (OSError, ValueError) as error:
        in_use = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is already in use" if in_use else getattr(error, "strerror", None) or error
        flag = f"--{key.replace('_', '-')}"
        raise UserError(
            f"{key}: cannot listen on {address}: {cause}. Choose another with {flag} HOST:PORT."
        ) from None
