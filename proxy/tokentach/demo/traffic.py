"""Requests that arrive at random, at a rate that swings from quiet to busy and back."""

import asyncio
import math
import random
from contextlib import suppress
from time import perf_counter
from typing import Final

import aiohttp

from tokentach.demo.provider import MODELS

_QUIET_PER_S: Final = 2
_BUSY_PER_S: Final = 10


class Traffic:
    def __init__(self, base_url: str, cycle_seconds: float) -> None:
        self._url = f"{base_url}/v1/chat/completions"
        self._cycle_seconds = cycle_seconds
        self._began = perf_counter()
        self._random = random.Random(2)

    @property
    def busyness(self) -> float:
        """From 0 to 1."""
        return (1 - math.cos(math.tau * (perf_counter() - self._began) / self._cycle_seconds)) / 2

    async def run(self) -> None:
        """Runs until it is cancelled, and then waits for the requests that it has sent."""
        requests: set[asyncio.Task[None]] = set()
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            try:
                while True:
                    request = asyncio.create_task(self._send_one(session))
                    requests.add(request)
                    request.add_done_callback(requests.discard)
                    rate = _QUIET_PER_S + (_BUSY_PER_S - _QUIET_PER_S) * self.busyness
                    await asyncio.sleep(self._random.gammavariate(3, 1 / (3 * rate)))
            finally:
                await asyncio.gather(*requests)

    async def _send_one(self, session: aiohttp.ClientSession) -> None:
        prompt_tokens = min(round(self._random.lognormvariate(6.5, 0.9)), 20_000)
        body = {
            "model": self._random.choice(list(MODELS)),
            "messages": [{"role": "user", "content": "word" * prompt_tokens}],
            "max_tokens": self._random.randint(40, 120),
            "stream": True,
        }
        with suppress(aiohttp.ClientError):
            async with session.post(self._url, json=body) as reply:
                await reply.read()
