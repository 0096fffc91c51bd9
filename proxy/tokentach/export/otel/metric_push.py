"""Pushes the stores at an interval, and once more at exit."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Final

from opentelemetry.sdk.metrics.export import DataPointT
from opentelemetry.sdk.resources import Resource

from tokentach.config.otlp import Batching, MetricsPush
from tokentach.diagnostics import describe, log
from tokentach.export.metrics.declaration import Metric
from tokentach.export.metrics.store import Store
from tokentach.export.otel.batch_queue import BatchQueue
from tokentach.export.otel.exporter import Exporter
from tokentach.export.otel.metric_points import MetricPoints
from tokentach.export.time_slices import in_slices

_POINTS_PER_REQUEST: Final = 256  # about 256 KiB, well under the 4 MiB that a gRPC server takes by default


class MetricPusher:
    """The stores are read on the event loop, in short slices as for a scrape. A thread does the rest."""

    def __init__(
        self,
        options: MetricsPush,
        stores: Sequence[Store],
        resource: Resource,
        on_lost: Callable[[int], None],
    ) -> None:
        self._interval_s = options.interval_s
        self._stores = stores
        self._on_lost = on_lost
        self._points = MetricPoints(options, resource)
        self._exporter = Exporter(options.destination)
        # One push may be under way, and the last one may wait behind it.
        self._queue = BatchQueue(Batching(delay_s=3600, max_queue=2, max_batch=1), self._send, on_lost)
        self._queued = self._sent = 0
        self._reading = asyncio.Lock()
        self._schedule: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._schedule = asyncio.create_task(self._push_regularly())

    async def finish(self, seconds: float) -> None:
        async with self._reading:  # cancelling a push halfway would lose the deltas that it had taken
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
            async with self._reading:
                found = in_slices(self._points.read(self._stores))
                self._queue.put([(metric, point) async for metric, point in found if point])
                self._queued += 1
        except Exception as error:
            self._on_lost(1)
            log.warning("Exporting failed (%s). Traffic is not affected.", describe(error))

    def _send(self, pushes: list[list[tuple[Metric, DataPointT]]]) -> int:
        """A push counts as lost if any of it is. After a request that fails whole, the rest are not tried."""
        [points] = pushes
        try:
            lost = 0
            for start in range(0, len(points), _POINTS_PER_REQUEST):
                part = points[start : start + _POINTS_PER_REQUEST]
                lost = max(lost, self._exporter.send(self._points.request(part), len(part)))
                if lost == len(part):
                    break
            return min(lost, 1)
        finally:
            self._sent += 1
