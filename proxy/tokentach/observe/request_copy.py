"""A copy of a request's body, kept until it has been read."""

from tokentach.measure.meter import Meter
from tokentach.resources.budget import Budget, Reservation
from tokentach.wire.decoding import Unreadable
from tokentach.wire.model_scanner import ModelScanner


class RequestCopy:
    """A body that does not fit is scanned for its model as it passes, which takes no memory."""

    __slots__ = (
        "_encoding",
        "_leave_free",
        "_max_bytes",
        "_parts",
        "_reservation",
        "_scanner",
        "done",
        "size",
    )

    def __init__(self, budget: Budget, max_bytes: int, length: int | None, encoding: str) -> None:
        self.done = False
        self.size = 0
        self._max_bytes = max_bytes
        self._encoding = encoding
        self._reservation = Reservation(budget)
        self._leave_free = budget.total_bytes // 4  # for replies, without which nothing is timed
        self._parts: list[bytes] | None = []
        self._scanner: ModelScanner | None = None
        # All at once, or else many uploads would each take a part of the budget and none get enough.
        if length and not self._reserve(length):
            self._scan_instead()

    def add(self, data: bytes, done: bool) -> None:
        self.done = done
        self.size += len(data)
        if self._parts is not None:
            self._parts.append(data)
            if self.size > self._reservation.size and not self._reserve(self.size):
                self._scan_instead()
        elif self._scanner:
            self._scanner.feed(data)

    def read_into(self, meter: Meter) -> bool:
        """True if the whole body could be read. The copy is then no longer kept."""
        if not self.done:
            self._scan_instead()
        parts, scanner = self._parts, self._scanner
        self.release()
        if scanner:
            meter.read_scanned(scanner)
        if parts is None:
            return False
        try:
            meter.read_request(b"".join(parts), self._encoding)
        except Unreadable:
            return False
        return True

    def release(self) -> None:
        self._parts = self._scanner = None
        self._reservation.resize(0)

    def _reserve(self, size: int) -> bool:
        return size <= self._max_bytes and self._reservation.resize(size, leaving_free=self._leave_free)

    def _scan_instead(self) -> None:
        if (parts := self._parts) is None:
            return
        self.release()
        if self._encoding in ("", "identity"):
            self._scanner = ModelScanner()
            for part in parts:
                self._scanner.feed(part)
