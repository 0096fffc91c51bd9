"""Whether and how spans are sent, by OpenTelemetry's standard variables. The SDK reads the rest of them."""

import re
from collections.abc import Mapping
from typing import Final, NamedTuple

from tokentach.errors import UserError

# The SDK raises on a mistake in these, in some of them as it is imported.
_WHOLE_NUMBERS: Final = re.compile(
    r"OTEL_((SPAN_|EVENT_|LINK_)?(ATTRIBUTE|EVENT|LINK)_\w+_LIMIT|BSP_MAX_\w+)"
)


class Tracing(NamedTuple):
    endpoint: str
    protocol: str


def exporter_option(environment: Mapping[str, str], name: str) -> tuple[str, str]:
    """The variable that applies to traces, and its value."""
    specific, general = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    variable = specific if environment.get(specific) else general
    return variable, environment.get(variable, "").strip()


def read_tracing(environment: Mapping[str, str]) -> Tracing | None:
    endpoint_variable, endpoint = exporter_option(environment, "ENDPOINT")
    disabled = environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if not endpoint or disabled or environment.get("OTEL_TRACES_EXPORTER", "").strip().lower() == "none":
        return None
    protocol_variable, protocol = exporter_option(environment, "PROTOCOL")
    if protocol not in ("", "http/protobuf", "grpc"):
        raise UserError(f"{protocol_variable}: expected http/protobuf or grpc, got {protocol!r}")
    if protocol != "grpc" and not endpoint.startswith(("http://", "https://")):
        raise UserError(f"{endpoint_variable}: expected a URL such as http://collector:4318")
    compression_variable, compression = exporter_option(environment, "COMPRESSION")
    if compression.lower() not in ("", "none", "gzip", "deflate"):
        raise UserError(f"{compression_variable}: expected gzip, deflate or none, got {compression!r}")
    for variable, value in environment.items():
        if value and _WHOLE_NUMBERS.fullmatch(variable) and not value.strip().isdecimal():
            raise UserError(f"{variable}: expected a whole number, got {value!r}")
    return Tracing(endpoint, protocol or "http/protobuf")
