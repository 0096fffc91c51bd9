"""A copy of a request's body, kept until it has been read."""

from collections.abc import Callable, Mapping

from tokentach.measure.meter import Meter
from tokentach.observe.faults import ReportFault
from tokentach.resources.budget import Budget, Reservation
from tokentach.wire.decoding import Unreadable
from tokentach.wire.model_scanner import ModelScanner


class InspectionBudget(Budget):
    """Replies come before prompts, because nothing is timed without them."""

    def __init__(self, total_bytes: int) -> None:
        super().__init__(total_bytes)
        self.copies: set[RequestCopy] = set()

    def make_room(self, size: int) -> None:
        """Whole prompts are read early, which loses nothing. Then the largest uploads stop being kept."""
        while self.free_bytes < size and self.copies:
            max(self.copies, key=lambda copy: (copy.done, copy.size)).give_way()


class RequestCopy:
    """Only bytes that have arrived take from the budget. A body that is not kept is scanned for its model."""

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
        self._is_read = False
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
            self.read()
        else:
            self._scan_instead()

    def read(self) -> None:
        """Tells the meter what the request asks for, once, and drops the copy."""
        if self._is_read:
            return
        self._is_read = True
        try:
            if not self.done:
                self._scan_instead()
            parts, scanner = self._parts, self._scanner
            self.release()
            if parts is not None:
                self._meter.read_request(b"".join(parts), self._encoding)
                return
            if scanner:
                self._meter.read_scanned(scanner)
            if self.done:
                self._count_loss()
        except Unreadable:
            self._count_loss()
        except Exception as error:
            self._report("request", error)

    def release(self) -> None:
        self._parts = self._scanner = None
        self._budget.copies.discard(self)
        self._reservation.resize(0)

    def _scan_instead(self) -> None:
        if (parts := self._parts) is None:
            return
        self.release()
        if self._encoding in ("", "identity"):
            self._scanner = ModelScanner()
            for part in parts:
                self._scanner.feed(part)
