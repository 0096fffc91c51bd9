"""Streams get their turn between any two steps of measuring."""

import asyncio
import socket
import time

import pytest

from tests.support.process import wait_for
from tokentach.observe.scheduler import Scheduler

uvloop = pytest.importorskip("uvloop")


@pytest.fixture
def never_behind(monkeypatch):
    monkeypatch.setattr("tokentach.observe.scheduler._USUAL_WAIT_S", 60)  # as the machine may be loaded


@pytest.mark.usefixtures("never_behind")
@pytest.mark.parametrize(
    "queues", [("next_step", "next_step"), ("shortly", "shortly"), ("next_step", "shortly")]
)
def test_a_chunk_that_comes_during_one_job_is_read_before_the_next(queues):
    provider, proxy = socket.socketpair()
    happened = []

    async def main():
        scheduler, done = Scheduler(print), asyncio.Event()
        first, second = (getattr(scheduler, name) for name in queues)
        asyncio.get_running_loop().add_reader(proxy, lambda: happened.append(proxy.recv(9)))
        first.add(lambda: (time.sleep(0.03), provider.send(b"chunk")))
        second.add(lambda: (happened.append("next job"), done.set()))
        await done.wait()

    with provider, proxy:
        uvloop.run(main())
    assert happened == [b"chunk", "next job"]


@pytest.mark.parametrize(("is_behind", "expected"), [(False, ["chunk", "rest"]), (True, ["rest", "chunk"])])
async def test_the_rest_of_a_job_waits_for_streams_unless_measuring_is_far_behind(
    monkeypatch, is_behind, expected
):
    monkeypatch.setattr("tokentach.observe.scheduler._USUAL_WAIT_S", 0.00001 if is_behind else 60)
    scheduler, happened = Scheduler(print), []

    def job():
        asyncio.get_running_loop().call_soon(happened.append, "chunk")
        time.sleep(0.002)
        scheduler.go_on(lambda: happened.append("rest"))

    scheduler.next_step.add(job)
    time.sleep(0.01)
    await asyncio.to_thread(wait_for, lambda: len(happened) == 2)
    assert happened == expected


async def test_a_job_runs_once_and_not_early_whatever_is_added_discarded_or_fails_meanwhile():
    ran, faults = [], []
    scheduler, began = Scheduler(lambda part, error: faults.append(type(error))), time.perf_counter()

    def job(name):
        return lambda: ran.append((name, time.perf_counter() - began))

    late, discarded = job("late"), job("discarded")
    for each in (discarded, late, late):
        scheduler.next_tick.add(each)
    scheduler.next_tick.discard(discarded)
    scheduler.shortly.add(lambda: 1 / 0)
    scheduler.shortly.add(job("soon"))
    await asyncio.to_thread(wait_for, lambda: len(ran) == 2)
    await asyncio.sleep(0.05)
    assert [name for name, _ in ran] == ["soon", "late"] and faults == [ZeroDivisionError]
    assert ran[0][1] >= 0.015 and ran[1][1] >= 0.5
