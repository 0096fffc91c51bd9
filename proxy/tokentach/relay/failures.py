"""The ways a request ends other than with the upstream's whole reply, and the error that the client gets."""

import errno
import ssl
from typing import Final

import aiohttp
import msgspec
from aiohttp import web

from tokentach.record import Outcome

OWN_ERROR_HEADER: Final = "X-Tokentach-Error"


class Failure(Exception):
    """Its message is ours alone: it never quotes the request, the reply or a library's error."""

    def __init__(self, outcome: Outcome, status: int, error_type: str, message: str) -> None:
        self.outcome = outcome
        self.status = status
        self.error_type = error_type
        self.message = message

    def response(self, route: str | None = None) -> web.Response:
        where = f"route {route!r}: " if route else ""
        error = {"type": self.error_type, "message": f"tokentach: {where}{self.message}"}
        # AWS's SDKs look for the type in a header, and for the message at the top level.
        headers = {OWN_ERROR_HEADER: self.error_type, "X-Amzn-Errortype": self.error_type}
        if self.status == 503:
            headers["Retry-After"] = "1"
        body = msgspec.json.encode({"error": error, "message": error["message"]})
        return web.Response(status=self.status, body=body, headers=headers, content_type="application/json")


def refusal(status: int, error_type: str, message: str) -> Failure:
    return Failure("refused", status, error_type, message)


def unreachable(error_type: str, message: str) -> Failure:
    return Failure("unreachable", 502, error_type, message)


def upstream_failure(error: Exception) -> Failure:
    """Names the cause of an error that came before the reply's head."""
    match error:
        case TimeoutError():
            return Failure("timeout", 504, "connect_timeout", "connecting to the upstream timed out")
        case aiohttp.ClientProxyConnectionError():
            return unreachable("egress_proxy", "cannot connect to the egress proxy")
        case aiohttp.ClientHttpProxyError(status=status):
            return unreachable("egress_proxy", f"the egress proxy refused the tunnel with status {status}")
        case aiohttp.ClientConnectorDNSError():
            return unreachable("dns", "the DNS lookup of the upstream's host name failed")
        case aiohttp.ClientConnectorCertificateError(
            certificate_error=ssl.SSLCertVerificationError() as cause
        ):
            message = f"the upstream's TLS certificate is not trusted ({cause.verify_message}); see `ca_file`"
            return unreachable("tls_certificate", message)
        case aiohttp.ClientSSLError():
            return unreachable("tls", "the TLS handshake with the upstream failed")
        case aiohttp.ClientConnectorError(errno=errno.ECONNREFUSED):
            return unreachable("connection_refused", "the upstream refused the connection")
        case aiohttp.ClientConnectorError(errno=number):
            cause_name = errno.errorcode.get(number or 0, "no address answered")
            return unreachable("connect", f"cannot connect to the upstream ({cause_name})")
        case aiohttp.ClientResponseError():
            return unreachable(
                "bad_response", "the upstream's reply is not valid HTTP, or its headers are too large"
            )
    return unreachable("disconnected", "the upstream closed the connection without a reply")
