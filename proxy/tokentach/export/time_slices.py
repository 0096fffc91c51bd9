"""Long work on the event loop, in slices so short that streams hardly wait."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from time import perf_counter
from typing import Final, TypeVar

_Part = TypeVar("_Part")

SLICE_S: Final = 0.0003


async def in_slices(parts: Iterable[_Part]) -> AsyncIterator[_Part]:
    began = perf_counter()
    for part in parts:
        yield part
        if perf_counter() - began > SLICE_S:
            await asyncio.sleep(0)
            began = perf_counter()
