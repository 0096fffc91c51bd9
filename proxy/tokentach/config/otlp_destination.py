"""Where one signal is sent and how, by the OTEL_EXPORTER_OTLP_* variables."""

import re
from contextlib import suppress
from functools import partial
from os.path import isfile
from typing import Final, Literal

from yarl import URL

from tokentach.config.egress import egress_proxy
from tokentach.config.otel_variables import OtelVariables
from tokentach.errors import UserError

Signal = Literal["traces", "metrics", "logs"]

_HEADER_NAME: Final = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")
_CREDENTIAL_PROVIDER: Final = "OTEL_PYTHON_EXPORTER_OTLP_HTTP_{}CREDENTIAL_PROVIDER"
_SECONDS_BELOW: Final = 100
_UNLIMITED_S: Final = 3600


class Destination:
    def __init__(self, variables: OtelVariables, signal: Signal) -> None:
        """Raises UserError if it is not clear where to send."""
        option = partial(option_variable, variables, signal)
        address = variables.text(option("ENDPOINT"))
        self.signal = signal
        self.protocol = variables.choice(option("PROTOCOL"), "http/protobuf", "grpc")
        # A gRPC target such as unix:///run/otel.sock, which replaces the URL's host.
        self.unix_socket = address if address.startswith("unix:") else None
        self.ca_file = _file(variables, option("CERTIFICATE"))
        self.cert_file = _file(variables, option("CLIENT_CERTIFICATE"))
        self.key_file = _file(variables, option("CLIENT_KEY"))
        self.headers = _headers(variables, option("HEADERS"))
        self.compression = variables.choice(option("COMPRESSION"), "none", "gzip", "deflate")
        self.timeout_s = _timeout_s(variables.number(option("TIMEOUT"), 10_000))
        # For HTTP. The gRPC exporters find theirs by themselves.
        provider = variables.first_set(*map(_CREDENTIAL_PROVIDER.format, ("", f"{signal.upper()}_")))
        self.credential_provider = variables.plug_in(provider, "otlp_credential_provider")
        try:
            if self.protocol == "grpc":
                self.url = _grpc_url(variables, signal)  # its scheme says whether TLS is used
                self.proxy = None if self.unix_socket else _grpc_proxy(variables, self.url)
            else:
                self.url = _http_url(variables, signal)
                self.proxy = egress_proxy(self.url, variables.environment)
                bundle = variables.text(variables.first_set("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
                self.ca_file = self.ca_file or bundle or None
        except UserError as error:
            raise UserError(f"{str(error).rstrip('.')}. No {signal} are sent.") from None

    @property
    def endpoint(self) -> str:
        """For showing: without a password or a query, which can hold a key."""
        return self.unix_socket or str(self.url.with_user(None).with_query(None))


def option_variable(variables: OtelVariables, signal: Signal, option: str) -> str:
    return variables.first_set(
        f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}", f"OTEL_EXPORTER_OTLP_{option}"
    )


def _file(variables: OtelVariables, variable: str) -> str | None:
    path = variables.text(variable)
    if path and not isfile(path):  # noqa: PTH113 (Path.is_file raises on a folder that we may not enter)
        variables.warn(f"{variable}: there is no file {path}.")
    return path or None


def _grpc_proxy(variables: OtelVariables, url: URL) -> URL | None:
    """As for a route, but gRPC's own two variables come first, whatever the scheme."""
    own = variables.text(variables.first_set("grpc_proxy", "https_proxy"))
    proxy = egress_proxy(url, {**variables.environment, **({f"{url.scheme}_proxy": own} if own else {})})
    if proxy and proxy.scheme != "http":  # gRPC would go around it
        raise UserError("gRPC cannot use an https:// proxy. Use http/protobuf, or list the host in NO_PROXY")
    return proxy


def _timeout_s(value: float) -> float:
    """The standard says milliseconds. Python's SDK reads seconds, and nobody means a timeout of 30 ms."""
    return value / 1000 if value >= _SECONDS_BELOW else value or _UNLIMITED_S


def _parse_url(variable: str, text: str) -> URL:
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    raise UserError(f"{variable}: expected a URL such as http://collector:4318")


def _http_url(variables: OtelVariables, signal: Signal) -> URL:
    variable = option_variable(variables, signal, "ENDPOINT")
    url = _parse_url(variable, variables.text(variable) or "http://localhost:4318")
    if variable != "OTEL_EXPORTER_OTLP_ENDPOINT":
        return url
    return url.with_path(f"{url.raw_path.rstrip('/')}/v1/{signal}", encoded=True, keep_query=True)


def _grpc_url(variables: OtelVariables, signal: Signal) -> URL:
    variable = option_variable(variables, signal, "ENDPOINT")
    text = (variables.text(variable) or "http://localhost:4317").removeprefix("dns:///")
    scheme, _, address = ("http", "", "localhost") if text.startswith("unix:") else text.rpartition("://")
    insecure = option_variable(variables, signal, "INSECURE")
    plain = scheme.lower() == "http" if scheme else variables.flag(insecure)
    return _parse_url(variable, f"{'http' if plain else 'https'}://{address}").origin()


def _headers(variables: OtelVariables, variable: str) -> dict[str, str | None]:
    """A bad one is None, which keeps the exporter from reading it again and sending it."""
    headers: dict[str, str | None] = {}
    for name, value in variables.pairs(variable).items():
        valid = _HEADER_NAME.fullmatch(name.lower()) and value.isascii() and value.isprintable()
        headers[name.lower()] = value.strip() if valid else None
        if not valid:
            variables.warn(f"An entry of {variable} is not name=value, and is left out.")
    return headers
