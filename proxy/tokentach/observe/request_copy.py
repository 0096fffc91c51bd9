"""A copy of a request's body, kept until it has been read."""

from collections.abc import Callable, Mapping
from math import inf
from time import perf_counter
from typing import Final

from tokentach.measure.meter import Meter
from tokentach.observe.faults import ReportFault
from tokentach.resources.budget import Budget, Reservation
from tokentach.wire.decoding import Unreadable
from tokentach.wire.model_scanner import ModelScanner
from tokentach.wire.request import RequestBody
from tokentach.wire.steps import Steps

_SHARE_FOR_WAITING: Final = 1 / 8  # of the budget. When more is in use, no prompt waits for its usage


class InspectionBudget(Budget):
    """Replies come before prompts, because nothing is timed without them."""

    def __init__(self, total_bytes: int) -> None:
        super().__init__(total_bytes)
        self._mostly_free_bytes = total_bytes * (1 - _SHARE_FOR_WAITING)
        self.copies: set[RequestCopy] = set()
        # A prompt takes more memory while it is read, so they are read one at a time.
        self.being_read: RequestCopy | None = None

    @property
    def is_mostly_free(self) -> bool:
        return self.free_bytes >= self._mostly_free_bytes

    def make_room(self, size: int) -> None:
        """Whole prompts are read early, which loses nothing. Then the largest uploads stop being kept."""
        while self.free_bytes < size and self.copies:
            max(self.copies, key=lambda copy: (copy.done, copy.size)).give_way()


class RequestCopy:
    """Only bytes that have arrived take from the budget. A body that is not kept is scanned for its model.

    Estimating the prompt's tokens costs most, and the reply's usage mostly makes it needless. So while memory
    is plentiful, that last part waits for `stop_waiting`.
    """

    def __init__(
        self,
        meter: Meter,
        budget: InspectionBudget,
        max_bytes: int,
        headers: Mapping[str, str],
        report: ReportFault,
        count_loss: Callable[[], None],
    ) -> None:
        self.done = False
        self.size = 0
        self._meter = meter
        self._budget = budget
        self._max_bytes = max_bytes
        self._encoding = headers.get("content-encoding", "")
        self._report = report
        self._count_loss = count_loss
        self._reservation = Reservation(budget)
        self._parts: list[bytes] | None = []
        self._scanner: ModelScanner | None = None
        self._steps: Steps[None] | None = None
        self._is_read = self._is_waiting = False
        self._may_wait = True
        budget.copies.add(self)

    def add(self, data: bytes, done: bool) -> None:
        self.done = done
        self.size += len(data)
        if self._parts is not None:
            self._parts.append(data)
            if self.size <= self._max_bytes:
                self._budget.make_room(len(data))
            if self._parts and not (self.size <= self._max_bytes and self._reservation.resize(self.size)):
                self._scan_instead()
        elif self._scanner:
            self._scanner.feed(data)

    def give_way(self) -> None:
        if self.done:
            self.stop_waiting()
            self._read_until(inf)
        else:
            self._scan_instead()

    def read(self, deadline: float) -> bool:
        """One step of telling the meter about the request. True once at most a waiting estimate is left."""
        if not (self._is_read or self._is_waiting):
            (self._budget.being_read or self)._read_until(deadline)
        return self._is_read or self._is_waiting

    def stop_waiting(self) -> None:
        self._may_wait = self._is_waiting = False

    def release(self) -> None:
        self._is_read, self._steps = True, None
        self._let_others_read()
        self._drop_copy()

    def _let_others_read(self) -> None:
        if self._budget.being_read is self:
            self._budget.being_read = None

    def _read_until(self, deadline: float) -> None:
        self._steps = self._steps or self._reading()
        try:
            for _ in self._steps:
                if self._is_waiting:
                    self._let_others_read()
                    return
                if perf_counter() > deadline:
                    self._budget.being_read = self
                    return
        except Unreadable:
            self._count_loss()
        except Exception as error:
            self._report("request", error)
        self.release()

    def _reading(self) -> Steps[None]:
        if not self.done:
            self._scan_instead()
        if self._parts is not None:
            body, self._parts = b"".join(self._parts), None
            yield
            yield from self._reading_whole(body)
            return
        if self._scanner:
            self._meter.read_scanned(self._scanner)
        if self.done:
            self._count_loss()

    def _reading_whole(self, body: bytes) -> Steps[None]:
        meter = self._meter
        request: RequestBody | None
        request = meter.decode_request(body, self._encoding)
        yield from meter.read_request_in_steps(request)
        if self._may_wait and meter.needs_prompt_estimate and self._budget.is_mostly_free:
            request = None  # it may hold an inflated or a repaired copy, which the budget does not count
            self._is_waiting = True
            yield
        if meter.needs_prompt_estimate:
            yield from meter.estimate_prompt(request or meter.decode_request(body, self._encoding))

    def _drop_copy(self) -> None:
        self._parts = self._scanner = None
        self._budget.copies.discard(self)
        self._reservation.resize(0)

    def _scan_instead(self) -> None:
        if (parts := self._parts) is None:
            return
        self._drop_copy()
        if self._encoding in ("", "identity"):
            self._scanner = ModelScanner()
            for part in parts:
                self._scanner.feed(part)
