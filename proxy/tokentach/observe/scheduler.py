"""Runs the measuring in short steps, so that streams never wait long for it."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from time import perf_counter
from typing import Final

from tokentach.observe.faults import ReportFault

Job = Callable[[], object]

_STEP_S: Final = 0.0001
_BATCH_S: Final = 0.01  # jobs that fall due within this share one wake-up, and warm caches
_MAX_BEHIND_S: Final = 0.2  # past this, steps grow, or jobs would pile up in a saturated proxy


class DelayQueue:
    """Runs each job once, `delay_s` after it was added. One timer serves them all."""

    def __init__(self, delay_s: float, report: ReportFault) -> None:
        self._delay_s = delay_s
        self._report = report
        self._loop = asyncio.get_running_loop()
        self._due: OrderedDict[Job, float] = OrderedDict()
        self._armed = False

    def add(self, job: Job) -> None:
        """A job that is already waiting keeps its place."""
        self._due.setdefault(job, perf_counter() + self._delay_s)
        if not self._armed:
            self._arm(self._delay_s)

    def discard(self, job: Job) -> None:
        self._due.pop(job, None)

    def _arm(self, wait_s: float) -> None:
        self._armed = True
        if wait_s > 0:
            # uvloop reads no socket between a timer and what it calls soon, so the timer takes no step.
            self._loop.call_later(wait_s + _BATCH_S, self._arm, 0)
        else:
            self._loop.call_soon(self._run_due_jobs)

    def _run_due_jobs(self) -> None:
        began = perf_counter()
        while self._due:
            job, due = next(iter(self._due.items()))
            now = perf_counter()
            if due > began or (now - began > _STEP_S and now - due < _MAX_BEHIND_S):
                self._arm(due - now)
                return
            del self._due[job]
            try:
                job()
            except Exception as error:
                self._report("observer", error)
        self._armed = False


class Scheduler:
    def __init__(self, report: ReportFault) -> None:
        self.next_step = DelayQueue(0, report)
        # A client's next request often follows at once, and should not wait for the last one's record.
        self.shortly = DelayQueue(0.015, report)
        self.next_tick = DelayQueue(0.5, report)
        # Once content flows, only a silence of seconds matters, and larger batches cost less for each chunk.
        self.next_slow_tick = DelayQueue(1, report)
