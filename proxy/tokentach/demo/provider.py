"""A simulated provider that speaks OpenAI's chat API, slows down as it fills up, and sometimes hangs."""

import asyncio
import random
import uuid
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Final

import msgspec
from aiohttp import web

from tokentach.demo.hang import Hang

_ANSWER: Final = "each token of this simulated answer takes longer when more streams share the same model"
_WORDS: Final = _ANSWER.split()
_STREAMS_THAT_HALVE_SPEED: Final = 20
_PROMPT_TOKENS_PER_S: Final = 25_000
_HANGING_SHARE: Final = 0.9
_CACHED_SHARE: Final = 0.3
_REQUEST_LIMIT: Final = 100
_CALLS_IN_A_TASK: Final = (3, 7)


@dataclass(frozen=True)
class Model:
    idle_ttft_s: float
    idle_tokens_per_s: float


MODELS: Final = {"sim-small": Model(0.15, 110), "sim-large": Model(0.35, 55)}


class _Message(msgspec.Struct):
    role: str = ""
    content: str = ""


class _Request(msgspec.Struct):
    model: str
    messages: list[_Message] = []
    tools: list[msgspec.Raw] = []
    max_tokens: int = 100


class SimulatedProvider:
    def __init__(self, hang: Hang) -> None:
        self._hang = hang
        self._streams = 0
        self._random = random.Random(1)
        self._agents_last_prompt: list[_Message] = []

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            wanted = msgspec.json.decode(await request.read(), type=_Request)
            model = MODELS[wanted.model]
        except (msgspec.DecodeError, KeyError):
            message = f"Send a chat completion request for one of the models {', '.join(MODELS)}."
            return web.json_response(
                {"error": {"type": "invalid_request_error", "message": message}}, status=400
            )
        if self._hang.active and self._random.random() < _HANGING_SHARE:
            await self._hang.released.wait()
        headers = {
            "Content-Type": "text/event-stream",
            "x-ratelimit-limit-requests": str(_REQUEST_LIMIT),
            "x-ratelimit-remaining-requests": str(max(_REQUEST_LIMIT - self._streams, 0)),
        }
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        self._streams += 1
        try:
            await self._generate(wanted, model, response)
        finally:
            self._streams -= 1
        return response

    @property
    def _slowdown(self) -> float:
        return 1 + (self._streams - 1) / _STREAMS_THAT_HALVE_SPEED

    async def _generate(self, wanted: _Request, model: Model, response: web.StreamResponse) -> None:
        async def send(delta: dict[str, Any], finish_reason: str | None = None, **more: Any) -> None:
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            chunk = {"object": "chat.completion.chunk", "model": wanted.model, "choices": [choice], **more}
            await response.write(b"data: %b\n\n" % msgspec.json.encode(chunk))

        prompt_tokens = _tokens(wanted.messages)
        cached = self._read_cache(wanted.messages) if wanted.tools else round(prompt_tokens * _CACHED_SHARE)
        await send({"role": "assistant"})
        wait = model.idle_ttft_s + (prompt_tokens - cached) / _PROMPT_TOKENS_PER_S
        await asyncio.sleep(wait * self._slowdown * self._random.lognormvariate(0, 0.2))
        pace = self._random.lognormvariate(0, 0.1) / model.idle_tokens_per_s
        for index in range(wanted.max_tokens):
            await send({"content": f" {_WORDS[index % len(_WORDS)]}"})
            await asyncio.sleep(pace * self._slowdown)
        usage = {
            "prompt_tokens": prompt_tokens,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens": wanted.max_tokens,
        }
        calls = 1 + sum(message.role == "assistant" for message in wanted.messages)
        if wanted.tools and calls < self._random.randint(*_CALLS_IN_A_TASK):
            call = {"id": f"call_{uuid.uuid4().hex}", "function": {"name": "look_up", "arguments": "{}"}}
            await send({"tool_calls": [call]}, "tool_calls", usage=usage)
        else:
            await send({}, "stop", usage=usage)
        await response.write(b"data: [DONE]\n\n")

    def _read_cache(self, prompt: list[_Message]) -> int:
        """The tokens of the messages that this prompt and the last one start with."""
        last, self._agents_last_prompt = self._agents_last_prompt, prompt
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(prompt, last, strict=False))
        return _tokens([message for message, _ in shared])


def _tokens(messages: list[_Message]) -> int:
    return sum(len(message.content) for message in messages) // 4
