"""Opens a connection to a collector, with TLS and through a forward proxy where they are configured."""

import io
import ssl
import time
from base64 import b64encode
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import Any

from yarl import URL

from tokentach.config.otlp_destination import Destination


class DeadlineSocket(io.RawIOBase):
    """A socket for `http.client`, which gives up at `deadline` on the monotonic clock.

    A socket's own timeout is for each read, so a collector that answers a byte at a time would outlast it.
    """

    def __init__(self, connected: Any) -> None:
        self.deadline = 0.0
        self._socket = connected

    def sendall(self, data: bytes) -> None:
        self._set_timeout()
        self._socket.sendall(data)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._set_timeout()
        return int(self._socket.recv_into(buffer))

    def close(self) -> None:
        """`http.client` calls this after each response. The connection lasts until `disconnect`."""

    def disconnect(self) -> None:
        self._socket.close()

    __del__ = disconnect

    def _set_timeout(self) -> None:
        left_s = self.deadline - time.monotonic()
        if left_s <= 0:
            raise TimeoutError
        self._socket.settimeout(left_s)


def connect(destination: Destination, tls: ssl.SSLContext | None, timeout_s: float) -> DeadlineSocket:
    url, proxy = destination.url, destination.proxy
    peer = proxy or url
    host = peer.raw_host or ""
    if proxy and url.scheme == proxy.scheme == "https":
        return DeadlineSocket(_tunnel_within_tls(url, proxy, tls, timeout_s))
    connection = (
        HTTPSConnection(host, peer.port, timeout=timeout_s, context=tls)
        if tls
        else HTTPConnection(host, peer.port, timeout_s)
    )
    if proxy and url.scheme == "https":
        connection.set_tunnel(url.raw_host or "", url.port, basic_auth("proxy-authorization", proxy))
    return DeadlineSocket(_connected(connection))


def _tunnel_within_tls(url: URL, proxy: URL, tls: ssl.SSLContext | None, timeout_s: float) -> Any:
    """The standard library cannot do this. urllib3 takes megabytes, so it is imported only here."""
    from urllib3.connection import HTTPSConnection, ProxyConfig
    from urllib3.exceptions import HTTPError

    options = ProxyConfig(tls, use_forwarding_for_https=False, assert_hostname=None, assert_fingerprint=None)
    connection = HTTPSConnection(
        proxy.raw_host or "", proxy.port, timeout=timeout_s, ssl_context=tls, proxy_config=options
    )
    connection.set_tunnel(url.raw_host or "", url.port, basic_auth("proxy-authorization", proxy), "https")
    try:
        return _connected(connection)
    except HTTPError as error:
        raise ConnectionError from error


def _connected(connection: HTTPConnection) -> Any:
    with ExitStack() as on_failure:
        on_failure.callback(connection.close)
        connection.connect()
        on_failure.pop_all()
    return connection.sock


def tls_context(destination: Destination) -> ssl.SSLContext | None:
    """None if neither the collector nor the proxy uses TLS."""
    if not any(url and url.scheme == "https" for url in (destination.url, destination.proxy)):
        return None
    authorities = destination.ca_file
    if authorities is None:
        import certifi

        context = ssl.create_default_context()
        context.load_verify_locations(certifi.where())  # some images and Python builds come with none
    elif Path(authorities).is_dir():
        context = ssl.create_default_context(capath=authorities)
    else:
        context = ssl.create_default_context(cafile=authorities)
    if destination.cert_file:
        context.load_cert_chain(destination.cert_file, destination.key_file, password="")
    return context


def basic_auth(header: str, url: URL) -> dict[str, str]:
    if url.user is None and url.password is None:
        return {}
    return {header: "Basic " + b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()}
