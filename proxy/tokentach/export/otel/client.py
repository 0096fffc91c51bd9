"""Delivers export requests to a collector, with the retries that OTLP asks for. It blocks."""

import random
import time
from typing import Final

from tokentach.config.otlp_destination import Destination
from tokentach.diagnostics import log
from tokentach.export.otel.http_transport import HttpTransport
from tokentach.export.otel.protobuf import rejected_count
from tokentach.export.otel.transport import SendFailed, Transport

_FIRST_BACKOFF_S: Final = 0.25
_MAX_BACKOFF_S: Final = 4


class Client:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._transport = _transport(destination)

    def deliver(self, request: bytes, items: int) -> int:
        """Returns how many of the request's `items` were lost. The timeout covers all attempts."""
        destination = self._destination
        try:
            rejected = min(rejected_count(self._send_with_retries(request)), items)
        except SendFailed as failure:
            log.warning("Cannot send %s to %s: %s.", destination.signal, destination.endpoint, failure.reason)
            return items
        if rejected:
            log.warning("%s rejected some of the %s.", destination.endpoint, destination.signal)
        return rejected

    def _send_with_retries(self, request: bytes) -> bytes:
        left_s, backoff_s = self._destination.timeout_s, _FIRST_BACKOFF_S
        deadline = time.monotonic() + left_s
        while True:
            try:
                return self._transport.send(request, left_s)
            except SendFailed as failure:
                pause_s = failure.retry_after_s or backoff_s * random.uniform(0.8, 1.2)
                left_s = deadline - time.monotonic() - pause_s
                if not failure.retryable or left_s <= 0:
                    raise
            time.sleep(pause_s)
            backoff_s = min(backoff_s * 2, _MAX_BACKOFF_S)


def _transport(destination: Destination) -> Transport:
    if destination.protocol != "grpc":
        return HttpTransport(destination)
    from tokentach.export.otel.grpc_transport import GrpcTransport

    return GrpcTransport(destination)
