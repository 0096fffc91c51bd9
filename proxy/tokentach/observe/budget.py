"""Bounds the bytes that are held for inspection."""


class Budget:
    """Shared by all requests."""

    def __init__(self, total_bytes: int) -> None:
        self.free_bytes = total_bytes


class Share:
    """What one holder has of the budget."""

    __slots__ = ("_budget", "_held")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._held = 0

    def resize(self, size: int) -> bool:
        """False, with nothing changed, if the budget cannot cover that."""
        if size - self._held > self._budget.free_bytes:
            return False
        self._budget.free_bytes -= size - self._held
        self._held = size
        return True


class HeldBody:
    """A copy of a request's body, for reading it and for sending it again, kept for as long as it fits."""

    def __init__(self, budget: Budget, max_bytes: int) -> None:
        self.chunks: list[bytes] | None = []
        self.complete = False
        self.size = 0
        self._max_bytes = max_bytes
        self._share = Share(budget)

    def expect(self, size: int) -> None:
        if size > self._max_bytes:
            self.release()

    def add(self, chunk: bytes) -> None:
        if self.chunks is None:
            return
        self.size += len(chunk)
        if self.size <= self._max_bytes and self._share.resize(self.size):
            self.chunks.append(chunk)
        else:
            self.release()

    def release(self) -> None:
        self.chunks = None
        self._share.resize(0)
