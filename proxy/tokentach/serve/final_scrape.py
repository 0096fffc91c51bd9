"""Keeps a stopping proxy up for one more scrape. Without it, a short Job's requests are never counted."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tokentach.diagnostics import log
from tokentach.export.sink import Finished


class FinalScrape:
    """A sink that only remembers whether a scrape has seen every finished request."""

    def __init__(self) -> None:
        self._finished = 0
        self._all_scraped = asyncio.Event()
        self._all_scraped.set()

    def export(self, finished: Finished) -> None:
        self._finished += 1
        self._all_scraped.clear()

    @contextmanager
    def scraping(self) -> Iterator[None]:
        """A scrape does not count if it fails, or if a request ends meanwhile and may be missing from it."""
        before = self._finished
        yield
        if self._finished == before:
            self._all_scraped.set()

    async def wait(self, seconds: float) -> None:
        if seconds > 0 and not self._all_scraped.is_set():
            log.info("Waiting up to %.0f s for a scrape of the last requests.", seconds)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_scraped.wait(), seconds)
