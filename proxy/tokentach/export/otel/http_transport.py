"""What the official OTLP/HTTP exporters are given: a session with our proxy and TLS settings."""

from contextlib import suppress
from os.path import isdir
from typing import Any, Final

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from requests import PreparedRequest, Response, Session, TooManyRedirects
from requests.adapters import HTTPAdapter

from tokentach.config.otlp_destination import Destination
from tokentach.config.trust import client_context

_MAX_RESPONSE_BYTES: Final = 64 * 1024


class Transport:
    """An exporter tells only whether it succeeded, so the details are noted here."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.failure = ""
        self.rejected = 0

    def arguments(self) -> dict[str, Any]:
        destination = self.destination
        plug_in = destination.credential_provider
        session = plug_in.load()() if plug_in else Session()
        session.trust_env = False  # the proxy is found as a route's is
        session.proxies = {"all": str(destination.proxy)} if destination.proxy else {}
        session.mount(f"{destination.url.scheme}://", _Adapter(self))
        return {
            "endpoint": str(destination.url),
            "headers": destination.headers,
            "timeout": destination.timeout_s,
            "compression": Compression(destination.compression),
            "certificate_file": destination.ca_file,
            "client_certificate_file": destination.cert_file,
            "client_key_file": destination.key_file,
            "session": session,
        }


class _Adapter(HTTPAdapter):
    def __init__(self, transport: Transport) -> None:
        self._transport, destination = transport, transport.destination
        uses_tls = any(url and url.scheme == "https" for url in (destination.url, destination.proxy))
        # requests adds a folder of authorities to the context, and certifi's if none are named.
        ca_file = None if isdir(destination.ca_file or "") else destination.ca_file  # noqa: PTH112
        self._tls = client_context(ca_file) if uses_tls else None
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._tls)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, ssl_context=self._tls, proxy_ssl_context=self._tls)

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """requests would not check an https:// proxy on the way to an http:// collector."""
        super().cert_verify(conn, "https://" if self._tls else url, verify, cert)  # type: ignore[no-untyped-call]

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        try:
            with super().send(request, *arguments, **options) as response:
                body = response.raw.read(_MAX_RESPONSE_BYTES, decode_content=True)
        except Exception as error:
            self._transport.failure = type(error).__name__
            raise
        self._transport.failure = f"status {response.status_code}"
        if 300 <= response.status_code < 400:
            raise TooManyRedirects  # the exporter follows none, and would take it for a delivery
        with suppress(Exception):  # not every receiver answers in protobuf
            # The responses of all three signals have the same shape.
            partly = ExportTraceServiceResponse.FromString(body).partial_success
            self._transport.rejected = max(partly.rejected_spans, 0) if response.ok else 0
        return response
