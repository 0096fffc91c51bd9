"""Gives records to the metric sinks several at a time.

A sidecar's requests are far apart, so the CPU's caches have lost this code by the time that the next one
ends, and it then runs several times slower. Nobody sees a metric until a store is read, so records can
wait for each other until then.
"""

from collections.abc import Callable, Sequence
from typing import Final

from tokentach.diagnostics import describe, log
from tokentach.export.sink import Finished, Sink

# Records times sinks. Streams wait for a drain, and this many take under half a millisecond.
_MAX_EXPORTS_AT_ONCE: Final = 16


class DeferredSinks:
    """`drain` must run before the sinks' stores are read."""

    def __init__(self, sinks: Sequence[Sink], on_error: Callable[[], None]) -> None:
        self._sinks = sinks
        self._on_error = on_error
        self._waiting: list[Finished] = []

    def export(self, finished: Finished) -> None:
        self._waiting.append(finished)
        if len(self._waiting) * len(self._sinks) >= _MAX_EXPORTS_AT_ONCE:
            self.drain()

    def drain(self) -> None:
        waiting, self._waiting = self._waiting, []
        for sink in self._sinks:
            for finished in waiting:
                try:
                    sink(finished)
                except Exception as error:
                    self._on_error()
                    log.warning("Exporting failed (%s). Traffic is not affected.", describe(error))
