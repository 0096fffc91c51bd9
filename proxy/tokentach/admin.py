"""The admin port: metrics and probes."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder


def admin_server(registry: CollectorRegistry, is_ready: Callable[[], bool]) -> web.Server:
    rendering = asyncio.Lock()

    async def handle(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            encode, content_type = choose_encoder(request.headers.get("Accept", ""))
            async with rendering:
                body = await asyncio.to_thread(encode, registry)
            return web.Response(body=body, headers={"Content-Type": content_type})
        if request.path == "/healthz":
            return web.Response(text="ok\n")
        if request.path == "/readyz":
            return (
                web.Response(text="ok\n") if is_ready() else web.Response(status=503, text="shutting down\n")
            )
        return web.Response(status=404, text="This port serves /metrics, /healthz and /readyz.\n")

    return web.Server(handle, access_log=None)
