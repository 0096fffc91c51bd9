"""Runs the measuring in short steps, so that streams never wait long for it."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from math import inf
from time import perf_counter
from typing import Final

from tokentach.observe.faults import ReportFault

Job = Callable[[], object]

_STEP_S: Final = 0.00005  # after which jobs pause until the sockets have been read
# In a busy proxy, jobs would pile up. So past this, a step grows with the square of the oldest job's wait.
_USUAL_WAIT_S: Final = 0.02
_LONGEST_JOB_S: Final = 0.001  # however long its step is. Work that cannot wait for a step gets this too
# A job takes three times as long alone as just after another of its kind, whose code the CPU still has in its
# caches. So a job that is due waits for company, and the longer the more jobs there are that could join it.
_SHORTEST_GATHERING_S: Final = 0.01
_GATHERING_PER_JOB_S: Final = 0.002
_LONGEST_GATHERING_S: Final = 0.1


class DelayQueue:
    """Each job runs once, `delay_s` after it was added or a little later."""

    def __init__(self, delay_s: float, wake_at: Callable[[float], None]) -> None:
        self.due: OrderedDict[Job, float] = OrderedDict()
        self._delay_s = delay_s
        self._wake_at = wake_at

    def add(self, job: Job) -> None:
        """A job that is already waiting keeps its place."""
        due = self.due.setdefault(job, perf_counter() + self._delay_s)
        if len(self.due) == 1:
            self._wake_at(due)

    def discard(self, job: Job) -> None:
        self.due.pop(job, None)


class Scheduler:
    """All queues share one timer and one step, or a chunk could wait behind a step of each."""

    def __init__(self, report: ReportFault) -> None:
        self._report = report
        self._loop = asyncio.get_running_loop()
        self._queues: list[OrderedDict[Job, float]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._wakes_at = inf  # 0 while a step is running or is about to
        self._slept_until = 0.0  # a job's wait for company is no sign of a busy proxy
        self._step_ends_at = inf  # outside a step
        self.next_step = self._queue(0)
        # A client's next request often follows at once, and should not wait for the last one's record.
        self.shortly = self._queue(0.015)
        self.next_tick = self._queue(0.5)
        # Once content flows, only a silence of seconds matters, and larger batches cost less for each chunk.
        self.next_slow_tick = self._queue(1)

    def deadline(self) -> float:
        """When work that begins now should pause."""
        return min(self._step_ends_at, perf_counter() + _LONGEST_JOB_S)

    def go_on(self, job: Job) -> None:
        """For the next part of a job: at once if this step has time left, or else in the next."""
        if perf_counter() < self._step_ends_at:
            job()
        else:
            self.next_step.add(job)

    def _queue(self, delay_s: float) -> DelayQueue:
        queue = DelayQueue(delay_s, self._wake_at)
        self._queues.append(queue.due)
        return queue

    def _wake_at(self, due: float) -> None:
        now = perf_counter()
        wakes_at = due + self._gathering_s() if due > now else 0
        if wakes_at >= self._wakes_at:
            return
        if self._timer:
            self._timer.cancel()
        if wakes_at:
            # uvloop reads no socket between a timer and what it calls soon, so the timer takes no step.
            self._timer, self._wakes_at = self._loop.call_later(wakes_at - now, self._step_soon), wakes_at
        else:
            self._step_soon()

    def _gathering_s(self) -> float:
        jobs = sum(map(len, self._queues))
        return min(max(jobs * _GATHERING_PER_JOB_S, _SHORTEST_GATHERING_S), _LONGEST_GATHERING_S)

    def _step_soon(self) -> None:
        if self._timer:
            self._slept_until = perf_counter()
        self._timer, self._wakes_at = None, 0
        self._loop.call_soon(self._step)

    def _step(self) -> None:
        began = perf_counter()
        due, jobs = self._earliest()
        waited_s = max(began - max(due, self._slept_until), _USUAL_WAIT_S)
        self._step_ends_at = began + _STEP_S * (waited_s / _USUAL_WAIT_S) ** 2
        while due <= began:
            job, _ = jobs.popitem(last=False)
            try:
                job()
            except Exception as error:
                self._report("observer", error)
            due, jobs = self._earliest()
            if perf_counter() > self._step_ends_at:
                break
        self._wakes_at = self._step_ends_at = inf
        self._wake_at(due)

    def _earliest(self) -> tuple[float, OrderedDict[Job, float]]:
        earliest, its_queue = inf, self._queues[0]
        for jobs in self._queues:
            if jobs and (due := next(iter(jobs.values()))) < earliest:
                earliest, its_queue = due, jobs
        return earliest, its_queue
