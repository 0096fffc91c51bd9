"""Whether and how spans are sent, by OpenTelemetry's standard variables. The SDK reads the rest of them."""

from collections.abc import Mapping
from typing import NamedTuple

from tokentach.errors import UserError


class Tracing(NamedTuple):
    endpoint: str
    protocol: str


def read_tracing(environment: Mapping[str, str]) -> Tracing | None:
    def option(name: str) -> tuple[str, str]:
        specific, general = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        variable = specific if environment.get(specific) else general
        return variable, environment.get(variable, "").strip()

    endpoint_variable, endpoint = option("ENDPOINT")
    disabled = environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if not endpoint or disabled or environment.get("OTEL_TRACES_EXPORTER", "").strip().lower() == "none":
        return None
    protocol_variable, protocol = option("PROTOCOL")
    if protocol not in ("", "http/protobuf", "grpc"):
        raise UserError(f"{protocol_variable}: expected http/protobuf or grpc, got {protocol!r}")
    if protocol != "grpc" and not endpoint.startswith(("http://", "https://")):
        raise UserError(f"{endpoint_variable}: expected a URL such as http://collector:4318")
    return Tracing(endpoint, protocol or "http/protobuf")
