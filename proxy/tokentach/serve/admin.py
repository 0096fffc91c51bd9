"""The admin port: metrics and probes."""

from collections.abc import Callable
from typing import Final

from aiohttp import web

from tokentach.export.metrics.scrape import Scrape
from tokentach.export.time_slices import in_slices

_OPENMETRICS: Final = "application/openmetrics-text"


def admin_server(scrape: Scrape, is_ready: Callable[[], bool]) -> web.Server:
    async def handle(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return await _scrape(scrape, openmetrics=_OPENMETRICS in request.headers.get("Accept", ""))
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
