"""A provider on loopback whose streams stop halfway until the test lets them go on."""

import asyncio
import hashlib
import json
from contextlib import asynccontextmanager

from aiohttp import web

TOKENS = 40


def _event(**fields):
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": []}
    return f"data: {json.dumps(chunk | fields)}\n\n".encode()


def stream_events(name, usage=True):
    """The reply to a request whose prompt is `name`."""
    counts = {"prompt_tokens": 9, "completion_tokens": TOKENS, "total_tokens": TOKENS + 9}
    return [
        *(_event(choices=[{"index": 0, "delta": {"content": f" {name}"}}]) for _ in range(TOKENS)),
        _event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]),
        *([_event(usage=counts)] if usage else []),
        b"data: [DONE]\n\n",
    ]


def chat_request(name):
    messages = [{"role": "user", "content": name}]
    return {"model": "m", "messages": messages, "stream": True, "stream_options": {"include_usage": True}}


class GatedProvider:
    def __init__(self):
        self.url = ""
        self.gate = asyncio.Event()
        self.uploading = asyncio.Event()
        self.paths = []

    async def chat(self, request):
        self.paths.append(request.path)
        body = await request.json()
        events = stream_events(body["messages"][0]["content"], "stream_options" in body)
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(request)
        for index, event in enumerate(events):
            if index == TOKENS // 2:
                await self.gate.wait()
            await reply.write(event)
            await asyncio.sleep(0.02)
        return reply

    async def upload(self, request):
        digest = hashlib.sha256()
        async for piece in request.content.iter_any():
            self.uploading.set()
            digest.update(piece)
        return web.json_response({"sha256": digest.hexdigest()})


@asynccontextmanager
async def gated_provider():
    provider, app = GatedProvider(), web.Application(client_max_size=2**25)
    app.router.add_post("/v1/files", provider.upload)
    app.router.add_post("/{base:.*}/chat/completions", provider.chat)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    provider.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield provider
    finally:
        await runner.cleanup()
