"""Hands one signal's batches to the official OTLP exporter, and says what was lost. It blocks."""

from importlib import import_module
from typing import Any, Final

from tokentach.config.otlp_destination import Destination
from tokentach.diagnostics import log

# The exporters of both protocols have the same module and class names.
_CLASSES: Final = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
}


class Exporter:
    """An exporter that failed is replaced, so that renewed certificates and changes in DNS are followed."""

    def __init__(self, destination: Destination) -> None:
        protocol = destination.protocol.removesuffix("/protobuf")
        module, name = _CLASSES[destination.signal]
        # Importing holds up every thread, so it is done now, before there is traffic.
        self._class = getattr(import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.{module}"), name)
        self._transport = import_module(f"{__package__}.{protocol}_transport").Transport(destination)
        self._destination = destination
        self._exporter: Any = None

    def send(self, batch: object, items: int) -> int:
        """Returns how many of the batch's `items` were lost."""
        destination, transport = self._destination, self._transport
        transport.failure, transport.rejected = "no answer", 0
        try:
            self._exporter = self._exporter or self._class(**transport.arguments())
            if self._exporter.export(batch).name == "SUCCESS":
                if transport.rejected:
                    log.warning("%s rejected some of the %s.", destination.endpoint, destination.signal)
                return int(min(transport.rejected, items))
            self._exporter.shutdown()
        except OSError as error:  # from reading a certificate
            transport.failure = type(error).__name__
        self._exporter = None
        log.warning("Cannot send %s to %s: %s.", destination.signal, destination.endpoint, transport.failure)
        return items
