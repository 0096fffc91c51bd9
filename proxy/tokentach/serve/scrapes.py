"""Answers scrapes, and keeps a stopping proxy up for one more. Without that, a short Job is never counted."""

import asyncio
from contextlib import suppress
from typing import Final

from aiohttp import web

from tokentach.diagnostics import log
from tokentach.export.metrics.scrape import exposition
from tokentach.export.metrics.store import Store
from tokentach.export.sink import Finished
from tokentach.export.time_slices import in_slices

_OPENMETRICS: Final = "application/openmetrics-text"


class Scrapes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._finished = 0
        self._all_scraped = asyncio.Event()
        self._all_scraped.set()

    def note_finished(self, finished: Finished) -> None:
        self._finished += 1
        self._all_scraped.clear()

    async def answer(self, request: web.BaseRequest) -> web.Response:
        finished_before = self._finished
        openmetrics = _OPENMETRICS in request.headers.get("Accept", "")
        body = bytearray()
        async for part in in_slices(exposition(self._store, openmetrics=openmetrics)):
            body += part
        content_type = f"{_OPENMETRICS}; version=1.0.0" if openmetrics else "text/plain; version=0.0.4"
        response = web.Response(body=body, headers={"Content-Type": f"{content_type}; charset=utf-8"})
        # The kernel must have every byte before the scrape counts, since the process may exit right after.
        if request.transport:
            request.transport.set_write_buffer_limits(0)
        await response.prepare(request)
        await response.write_eof()
        if self._finished == finished_before:  # a request that ended meanwhile may be missing from it
            self._all_scraped.set()
        return response

    async def wait_for_last(self, seconds: float) -> None:
        if seconds > 0 and not self._all_scraped.is_set():
            log.info("Waiting up to %.0f s for a scrape of the last requests.", seconds)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_scraped.wait(), seconds)
