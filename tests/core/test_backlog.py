"""A reply that outruns its parser is given up, even while the budget of all requests has room."""

import time
from types import SimpleNamespace

from tokentach.observe.backlog import Backlog
from tokentach.observe.request_copy import InspectionBudget
from tokentach.observe.scheduler import Scheduler

MIB = 1 << 20


class NeverDone:
    """It sleeps, so the bound on CPU time plays no part."""

    reading, buffered_bytes = True, 0

    def feed_in_steps(self, reads):
        while True:
            yield time.sleep(0.002)

    def stop_reading(self):
        self.reading = False


async def test_unparsed_reads_are_bounded_for_each_reply():
    parser, budget = NeverDone(), InspectionBudget(100 * MIB)
    backlog = Backlog(parser, SimpleNamespace(budget=budget, scheduler=Scheduler(print)), 4 * MIB)
    still_reading = []
    for _ in range(5):
        backlog.reads.append((0, bytes(MIB)))
        backlog.room -= MIB
        backlog.parse_soon()
        still_reading.append(parser.reading)
    assert still_reading == [True, True, True, True, False]
    assert (backlog.reads, budget.free_bytes) == ([], 100 * MIB)
