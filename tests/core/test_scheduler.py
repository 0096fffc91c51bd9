"""Streams get their turn between any two steps of measuring."""

import asyncio
import socket
import time

import pytest

from tokentach.observe.scheduler import DelayQueue

uvloop = pytest.importorskip("uvloop")


@pytest.mark.parametrize("delay_s", [0, 0.001])
def test_a_chunk_that_comes_during_one_job_is_read_before_the_next(delay_s, monkeypatch):
    monkeypatch.setattr("tokentach.observe.scheduler._MAX_BEHIND_S", 60)  # as the machine may be loaded
    provider, proxy = socket.socketpair()
    happened = []

    async def main():
        queue, done = DelayQueue(delay_s, print), asyncio.Event()
        asyncio.get_running_loop().add_reader(proxy, lambda: happened.append(proxy.recv(9)))
        queue.add(lambda: (time.sleep(0.001), provider.send(b"chunk")))
        queue.add(lambda: (happened.append("next job"), done.set()))
        await done.wait()

    with provider, proxy:
        uvloop.run(main())
    assert happened == [b"chunk", "next job"]
