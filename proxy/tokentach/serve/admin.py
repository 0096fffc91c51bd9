"""The admin port: metrics and probes."""

from collections.abc import Callable
from typing import Final

from aiohttp import web

from tokentach.export.metrics.scrape import Scrape
from tokentach.export.time_slices import in_slices
from tokentach.serve.final_scrape import FinalScrape

_OPENMETRICS: Final = "application/openmetrics-text"


def admin_server(scrape: Scrape, final_scrape: FinalScrape, is_ready: Callable[[], bool]) -> web.Server:
    async def handle(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            with final_scrape.scraping():
                response = await _scrape(
                    scrape, openmetrics=_OPENMETRICS in request.headers.get("Accept", "")
                )
                await _send_whole(request, response)
            return response
        if request.path == "/healthz":
            return web.Response(text="ok\n")
        if request.path == "/readyz":
            return (
                web.Response(text="ok\n") if is_ready() else web.Response(status=503, text="shutting down\n")
            )
        return web.Response(status=404, text="This port serves /metrics, /healthz and /readyz.\n")

    return web.Server(handle, handler_cancellation=True, access_log=None)


async def _scrape(scrape: Scrape, *, openmetrics: bool) -> web.Response:
    body = bytearray()
    async for part in in_slices(scrape.exposition(openmetrics=openmetrics)):
        body += part
    content_type = f"{_OPENMETRICS}; version=1.0.0" if openmetrics else "text/plain; version=0.0.4"
    return web.Response(body=body, headers={"Content-Type": f"{content_type}; charset=utf-8"})


async def _send_whole(request: web.BaseRequest, response: web.Response) -> None:
    """Returns once the kernel has every byte, since the process may exit right after."""
    if request.transport:
        request.transport.set_write_buffer_limits(0)
    await response.prepare(request)
    await response.write_eof()
