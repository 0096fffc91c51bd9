"""An agent with a common mistake: its system prompt starts with the time, which breaks the prompt cache."""

import asyncio
import random
import time
from contextlib import suppress
from typing import Any, Final

import aiohttp
import msgspec

_RULES: Final = "Look the order up before you answer, and quote the policy that applies. " * 350
_TOOLS: Final = [{"type": "function", "function": {"name": "look_up"}}]
_CLOCK_STEP_S: Final = 3
_PAUSE_S: Final = 0.5


async def run_agent(session: aiohttp.ClientSession, url: str, headers: dict[str, str]) -> None:
    """Does one task after another, until it is cancelled."""
    chance = random.Random(3)
    while True:
        history: list[dict[str, Any]] = [{"role": "user", "content": "Where is my order?"}]
        with suppress(aiohttp.ClientError, TimeoutError):
            while True:
                now = time.strftime("%H:%M:%S", time.gmtime(time.time() // _CLOCK_STEP_S * _CLOCK_STEP_S))
                body = {
                    "model": "sim-large",
                    "tools": _TOOLS,
                    "messages": [{"role": "system", "content": f"It is {now}. {_RULES}"}, *history],
                    "max_tokens": chance.randint(15, 30),
                    "stream": True,
                }
                # The call runs to its end if the demo stops meanwhile, so that the log has no cut stream.
                asking = asyncio.create_task(_ask(session, url, headers, body))
                try:
                    reply = await asyncio.shield(asking)
                finally:
                    await asyncio.wait([asking])
                if not reply.get("tool_calls"):
                    break
                await asyncio.sleep(chance.lognormvariate(-0.7, 0.6))  # the tool runs
                found = "One line of the order's history. " * chance.randint(20, 200)
                history += [
                    reply,
                    {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": found},
                ]
        await asyncio.sleep(_PAUSE_S)


async def _ask(
    session: aiohttp.ClientSession, url: str, headers: dict[str, str], body: dict[str, Any]
) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": ""}
    async with session.post(url, json=body, headers=headers) as reply:
        async for line in reply.content:
            if line.startswith(b"data: {"):
                delta = msgspec.json.decode(line.removeprefix(b"data: "))["choices"][0]["delta"]
                message |= delta | {"content": message["content"] + delta.get("content", "")}
    return message
