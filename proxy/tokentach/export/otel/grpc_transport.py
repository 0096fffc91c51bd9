"""OTLP/gRPC. Imported only when it is asked for, as gRPC is not small."""

from pathlib import Path
from typing import Any, Final

import grpc  # type: ignore[import-untyped]

from tokentach.config.otlp_destination import Destination
from tokentach.export.otel.transport import USER_AGENT, SendFailed

_SERVICES: Final = {
    "traces": "trace.v1.TraceService",
    "metrics": "metrics.v1.MetricsService",
    "logs": "logs.v1.LogsService",
}
_COMPRESSIONS: Final = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_RETRYABLE_CODES: Final = (
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNAVAILABLE",
    "DATA_LOSS",
)
# By default gRPC waits up to two minutes before it tries a collector that was down again.
_OPTIONS: Final = (("grpc.primary_user_agent", USER_AGENT), ("grpc.max_reconnect_backoff_ms", 2000))


class GrpcTransport:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._method = f"/opentelemetry.proto.collector.{_SERVICES[destination.signal]}/Export"
        self._channel: Any = None

    def send(self, request: bytes, timeout_s: float) -> bytes:
        metadata = tuple(self._destination.headers.items())
        try:
            self._channel = self._channel or self._open_channel()
            # With no serializers, a call takes and returns bytes.
            return bytes(self._channel.unary_unary(self._method)(request, timeout_s, metadata))
        except OSError as error:  # from reading a certificate
            raise SendFailed(type(error).__name__, retryable=False) from None
        except grpc.RpcError as error:
            code = error.code().name
            raise SendFailed(code, retryable=code in _RETRYABLE_CODES) from None

    def _open_channel(self) -> Any:
        destination = self._destination
        target = destination.unix_socket or f"{destination.url.host_subcomponent}:{destination.url.port}"
        compression = _COMPRESSIONS.get(destination.compression)
        if destination.url.scheme == "http":
            return grpc.insecure_channel(target, _OPTIONS, compression)
        files = (destination.ca_file, destination.key_file, destination.cert_file)
        credentials = grpc.ssl_channel_credentials(
            *(Path(file).read_bytes() if file else None for file in files)
        )
        return grpc.secure_channel(target, credentials, _OPTIONS, compression)
