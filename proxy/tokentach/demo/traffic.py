"""Requests that arrive at random, at a rate that swings from quiet to busy and back, and one agent."""

import asyncio
import math
import random
from contextlib import suppress
from time import perf_counter
from typing import Final

import aiohttp

from tokentach.demo.agent import run_agent
from tokentach.demo.hang import Hang
from tokentach.demo.provider import MODELS

FEATURE_HEADER: Final = "x-feature"

_LONGEST_CHAT_PROMPT_TOKENS: Final = 800
_GIVE_UP_AFTER_S: Final = 120
_QUIET_PER_S: Final = 2
_BUSY_PER_S: Final = 10


class Traffic:
    def __init__(self, base_url: str, cycle_seconds: float, hang: Hang) -> None:
        self._hang = hang
        self._url = f"{base_url}/v1/chat/completions"
        self._cycle_seconds = cycle_seconds
        self._began = perf_counter()
        self._random = random.Random(2)

    @property
    def busyness(self) -> float:
        """From 0 to 1. It is 0 during a hang, so that the waiting requests need few file descriptors."""
        if self._hang.active:
            return 0
        return (1 - math.cos(math.tau * (perf_counter() - self._began) / self._cycle_seconds)) / 2

    async def run(self) -> None:
        """Runs until it is cancelled, and then waits for the requests that it has sent."""
        requests: set[asyncio.Task[None]] = set()
        timeout = aiohttp.ClientTimeout(total=_GIVE_UP_AFTER_S)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout) as session:
            agent = asyncio.create_task(run_agent(session, self._url, {FEATURE_HEADER: "agent"}))
            try:
                while True:
                    request = asyncio.create_task(self._send_one(session))
                    requests.add(request)
                    request.add_done_callback(requests.discard)
                    rate = _QUIET_PER_S + (_BUSY_PER_S - _QUIET_PER_S) * self.busyness
                    await asyncio.sleep(self._random.expovariate(rate))
            finally:
                agent.cancel()
                await asyncio.wait([agent, *requests])

    async def _send_one(self, session: aiohttp.ClientSession) -> None:
        prompt_tokens = min(round(self._random.lognormvariate(6.5, 0.9)), 20_000)
        feature = "chat" if prompt_tokens <= _LONGEST_CHAT_PROMPT_TOKENS else "search"
        body = {
            "model": self._random.choice(list(MODELS)),
            "messages": [{"role": "user", "content": "word" * prompt_tokens}],
            "max_tokens": self._random.randint(40, 120),
            "stream": True,
        }
        with suppress(aiohttp.ClientError, TimeoutError):
            async with session.post(self._url, json=body, headers={FEATURE_HEADER: feature}) as reply:
                await reply.read()
