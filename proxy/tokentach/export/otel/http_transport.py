"""OTLP/HTTP, on the standard library's client."""

import ssl
import time
import zlib
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Final

from tokentach.config.otlp_destination import Destination
from tokentach.export.otel.http_connection import DeadlineSocket, basic_auth, connect, tls_context
from tokentach.export.otel.transport import USER_AGENT, SendFailed

_RETRYABLE_STATUSES: Final = (408, 429, 502, 503, 504)
_MAX_RESPONSE_BYTES: Final = 64 * 1024
_WINDOW_BITS: Final = {"gzip": 31, "deflate": 15}  # zlib's way of choosing the container
# A connection is reused only this long, so that a change in DNS is followed and no NAT has forgotten it.
_MAX_CONNECTION_AGE_S: Final = 30


class HttpTransport:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._tls: ssl.SSLContext | None = None
        self._socket: DeadlineSocket | None = None
        self._connected_at = 0.0
        url, proxy = destination.url, destination.proxy
        self._target = url.raw_path_qs
        self._headers = {"host": url.host_port_subcomponent or "", "user-agent": USER_AGENT}
        self._headers |= destination.headers | basic_auth("authorization", url)
        self._headers["content-type"] = "application/x-protobuf"
        if destination.compression in _WINDOW_BITS:
            self._headers["content-encoding"] = destination.compression
        if proxy and url.scheme == "http":
            self._target = str(url.with_user(None))
            self._headers |= basic_auth("proxy-authorization", proxy)

    def send(self, request: bytes, timeout_s: float) -> bytes:
        if window_bits := _WINDOW_BITS.get(self._destination.compression):
            request = zlib.compress(request, 1, window_bits)
        try:
            reply, response = self._connect_and_post(request, timeout_s)
        except (OSError, HTTPException) as error:
            self._disconnect()
            if isinstance(error, ssl.SSLError):
                self._tls = None  # the certificates may have been renewed since they were read
            raise SendFailed(type(error).__name__, retryable=True) from None
        if 200 <= reply.status < 300:
            return response
        self._disconnect()  # behind a load balancer, the next attempt may then reach another collector
        retry_after = reply.getheader("retry-after", "")
        raise SendFailed(
            f"status {reply.status}",
            retryable=reply.status in _RETRYABLE_STATUSES,
            retry_after_s=float(retry_after) if retry_after.isdecimal() else 0,
        )

    def _connect_and_post(self, request: bytes, timeout_s: float) -> tuple[HTTPResponse, bytes]:
        now = time.monotonic()
        deadline = now + timeout_s
        if self._socket and now - self._connected_at < _MAX_CONNECTION_AGE_S:
            with suppress(ConnectionError, ssl.SSLError):  # the collector has closed it meanwhile
                return self._post(self._socket, request, deadline)
        self._disconnect()
        self._tls = self._tls or tls_context(self._destination)
        self._socket, self._connected_at = connect(self._destination, self._tls, timeout_s), now
        return self._post(self._socket, request, deadline)

    def _post(self, socket: DeadlineSocket, request: bytes, deadline: float) -> tuple[HTTPResponse, bytes]:
        socket.deadline = deadline
        connection = HTTPConnection("")
        connection.sock = socket
        connection.request("POST", self._target, request, self._headers)
        with connection.getresponse() as reply:
            response = reply.read(_MAX_RESPONSE_BYTES)
        if len(response) == _MAX_RESPONSE_BYTES or connection.sock is None:  # unread bytes, or `close`
            self._disconnect()
        return reply, response

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.disconnect()
            self._socket = None
