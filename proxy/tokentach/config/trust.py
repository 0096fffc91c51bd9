"""The TLS settings of every connection that we open or accept."""

import ssl
from functools import cache
from pathlib import Path

from tokentach.errors import UserError


def client_context(ca_file: str | Path | None = None) -> ssl.SSLContext:
    """Checks the host name, and the chain against `ca_file` or the system's authorities. Raises OSError."""
    context = ssl.create_default_context(cafile=ca_file)
    # Python 3.13 turns this on. It refuses authorities that curl, Go and Node accept, such as one made by a
    # plain `openssl req -x509`, and those of older EKS clusters.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["http/1.1"])
    return context


@cache
def system_trust() -> ssl.SSLContext:
    """Loading the system's authorities is slow, so all who trust them share one context."""
    return client_context()


def server_context(cert_file: str | Path, key_file: str | Path | None, names: str = "") -> ssl.SSLContext:
    """`names` is what an error calls the two files, in place of their paths."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # Python's threaded WebSocket client can lose its request if a session ticket arrives as it is sending.
    context.num_tickets = 0
    try:
        context.load_cert_chain(cert_file, key_file, password="")
    except OSError as error:
        cause = "they are not" if isinstance(error, ssl.SSLError) else error.strerror
        files = names or f"{cert_file} and {key_file}"
        raise UserError(
            f"expected {files} to be a PEM certificate and its unencrypted key: {cause}"
        ) from None
    return context
