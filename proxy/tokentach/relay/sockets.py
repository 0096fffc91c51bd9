"""Socket options. The kernel's buffers count against the container's memory, so they are bounded too."""

import select
import socket
import struct
import sys
from contextlib import suppress
from typing import Final

import aiohttp

# Linux doubles these for its own bookkeeping. Left alone, each would grow to several MiB.
_CLIENT_RECEIVE_BYTES: Final = 96 * 1024
_UPSTREAM_RECEIVE_BYTES: Final = 192 * 1024
# Unlike a fixed send buffer, this leaves the bytes in flight unlimited, so a distant peer is not slowed.
_UNSENT: Final = {"TCP_NOTSENT_LOWAT": 64 * 1024}
# Probes keep NAT gateways from forgetting a connection while a model reasons in silence. They also find
# a peer that has vanished, which nothing else would on an idle WebSocket.
_KEEPALIVE: Final = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 6}
# A portable build of Python, such as conda's, is compiled against old headers and lacks this name.
_NUMBERS: Final = vars(socket) | ({"TCP_NOTSENT_LOWAT": 25} if sys.platform == "linux" else {})


def bound_client_buffers(listening: socket.socket) -> None:
    """Accepted connections inherit these from the listening socket."""
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _CLIENT_RECEIVE_BYTES)
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    _set_tcp_options(listening, _UNSENT | _KEEPALIVE)


def upstream_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    connection = socket.socket(family, kind, protocol)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _UPSTREAM_RECEIVE_BYTES)
    _set_tcp_options(connection, _UNSENT | _KEEPALIVE)
    return connection


def reset_on_close(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def was_reset(connection: socket.socket) -> bool:
    return bool(connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))


def was_closed(connection: socket.socket) -> bool:
    """Whether the peer has closed, behind bytes that we have not read. Only Linux tells."""
    if sys.platform != "linux":
        return False
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    return bool(poll.poll(0))


def _set_tcp_options(connection: socket.socket, options: dict[str, int]) -> None:
    for name, value in options.items():
        with suppress(KeyError, OSError):  # each system has only some of them
            connection.setsockopt(socket.IPPROTO_TCP, _NUMBERS[name], value)
