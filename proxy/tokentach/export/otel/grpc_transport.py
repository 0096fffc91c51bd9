"""What the official OTLP/gRPC exporters are given. Imported only when it is asked for, as gRPC is large."""

import logging
import threading
from pathlib import Path
from typing import Any, Final

import grpc  # type: ignore[import-untyped]

from tokentach.config.otlp_destination import Destination

_COMPRESSIONS: Final = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}


class Transport(logging.Handler):
    """An exporter only logs why it failed. We take the status code from there, as its text could leak."""

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self.failure = ""
        self.rejected = 0  # the exporters do not pass on a partial success
        self._destination = destination
        self._thread: int | None = None
        logging.getLogger("opentelemetry.exporter.otlp.proto.grpc").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        for value in record.args or ():
            if isinstance(value, grpc.StatusCode) and record.thread == self._thread:
                self.failure = value.name

    def arguments(self) -> dict[str, Any]:
        destination, self._thread = self._destination, threading.get_ident()
        url, proxy = destination.url, destination.proxy
        files = (destination.ca_file, destination.key_file, destination.cert_file)
        credentials = None  # the exporter then asks a plug-in, or takes gRPC's own authorities
        if url.scheme == "https" and any(files):
            credentials = grpc.ssl_channel_credentials(*(file and Path(file).read_bytes() for file in files))
        route: tuple[str, int | str] = ("grpc.enable_http_proxy", 0)
        if proxy:  # with its port spelt out, as gRPC does not take 80 to be the default
            route = ("grpc.http_proxy", f"http://{proxy.with_port(None).raw_authority}:{proxy.port}")
        return {
            "endpoint": destination.unix_socket or f"{url.scheme}://{url.host_subcomponent}:{url.port}",
            "insecure": url.scheme == "http",
            "credentials": credentials,
            # Given nothing, the exporter would read the variable again, with the entries that we left out.
            "headers": tuple(pair for pair in destination.headers.items() if pair[1] is not None) or ",",
            "timeout": destination.timeout_s,
            "compression": _COMPRESSIONS.get(destination.compression, grpc.Compression.NoCompression),
            "channel_options": (route,),
        }
