"""Pushes the stores at an interval, and once more at exit."""

import asyncio
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from tokentach.config.otlp import Batching, MetricsPush
from tokentach.diagnostics import describe, log
from tokentach.export.metrics.store import Store
from tokentach.export.otel.batch_queue import BatchQueue
from tokentach.export.otel.client import Client
from tokentach.export.otel.metric_encoding import MetricEncoder
from tokentach.export.otel.protobuf import Envelope
from tokentach.export.otel.resource import target_labels
from tokentach.export.time_slices import in_slices

_REQUEST_BYTES: Final = 256 * 1024  # well under the 4 MiB that a gRPC server takes by default


class MetricPusher:
    """The stores are read on the event loop, in short turns as for a scrape. A thread does the sending."""

    def __init__(
        self,
        options: MetricsPush,
        stores: Sequence[Store],
        resource: Mapping[str, str],
        on_lost: Callable[[int], None],
    ) -> None:
        self._interval_s = options.interval_s
        self._stores = stores
        self._on_lost = on_lost
        self._encoder = MetricEncoder(options, target_labels(resource))
        self._envelope = Envelope(resource)
        self._client = Client(options.destination)
        # One push may be under way, and the last one may wait behind it.
        self._queue = BatchQueue(Batching(delay_s=3600, max_queue=2, max_batch=1), self._send, on_lost)
        self._queued = self._sent = 0
        self._encoding = asyncio.Lock()
        self._schedule: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._schedule = asyncio.create_task(self._push_regularly())

    async def finish(self, seconds: float) -> None:
        async with self._encoding:  # cancelling a push halfway would lose the deltas that it had taken
            if self._schedule:
                self._schedule.cancel()
        await self.push()
        await asyncio.to_thread(self._queue.flush, seconds)

    async def _push_regularly(self) -> None:
        while True:
            await asyncio.sleep(self._interval_s)
            if self._queued > self._sent:
                self._on_lost(1)  # the stores keep the counts, so the next push has them
            else:
                await self.push()

    async def push(self) -> None:
        try:
            async with self._encoding:
                self._queue.put(await self._encode())
                self._queued += 1
        except Exception as error:
            self._on_lost(1)
            log.warning("Exporting failed (%s). Traffic is not affected.", describe(error))

    async def _encode(self) -> list[bytes]:
        requests, messages, size = [], [], 0
        async for message in in_slices(self._encoder.encode(self._stores)):
            if message:
                messages.append(message)
                size += len(message)
            if size > _REQUEST_BYTES:
                requests.append(self._envelope.wrap(messages))
                messages, size = [], 0
        return [*requests, self._envelope.wrap(messages)] if messages else requests

    def _send(self, pushes: list[list[bytes]]) -> int:
        """A push counts as lost if any of it is. After a request that fails whole, the rest are not tried."""
        [requests] = pushes
        try:
            lost = 0
            for request in requests:
                lost = max(lost, self._client.deliver(request, sys.maxsize))
                if lost == sys.maxsize:
                    break
            return min(lost, 1)
        finally:
            self._sent += 1
