"""Bounds the bytes that all requests together hold for one purpose."""


class Budget:
    def __init__(self, total_bytes: int) -> None:
        self.free_bytes = total_bytes


class Reservation:
    """What one request has of a budget."""

    __slots__ = ("_budget", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0

    def resize(self, size: int) -> bool:
        """False, with nothing changed, if the budget cannot cover that."""
        growth = size - self.size
        if growth > 0 and growth > self._budget.free_bytes:
            return False
        self._budget.free_bytes -= growth
        self.size = size
        return True
