"""What the HTTP and gRPC transports have in common."""

from typing import Final, Protocol

from tokentach import __version__

USER_AGENT: Final = f"tokentach/{__version__}"


class SendFailed(Exception):
    """`reason` is shown to the operator, so it never quotes a header, a URL or the collector's reply."""

    def __init__(self, reason: str, *, retryable: bool, retry_after_s: float = 0) -> None:
        self.reason = reason
        self.retryable = retryable
        self.retry_after_s = retry_after_s


class Transport(Protocol):
    def send(self, request: bytes, timeout_s: float) -> bytes:
        """One blocking attempt. Returns the export response, or raises `SendFailed`."""
