"""The admin port of the proxy or the webhook: metrics and probes."""

from collections.abc import Awaitable, Callable

from aiohttp import web


def admin_server(
    scrape: Callable[[web.BaseRequest], Awaitable[web.Response]], is_ready: Callable[[], bool]
) -> web.Server:
    async def handle(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return await scrape(request)
        if request.path == "/healthz" or (request.path == "/readyz" and is_ready()):
            return web.Response(text="ok\n")
        if request.path == "/readyz":
            return web.Response(status=503, text="not ready\n")
        return web.Response(status=404, text="This port serves /metrics, /healthz and /readyz.\n")

    return web.Server(handle, handler_cancellation=True, access_log=None)
