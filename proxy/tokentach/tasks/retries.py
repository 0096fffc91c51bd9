"""Finds the calls that repeat a failed one, whether or not their client marks them."""

from collections.abc import Hashable
from typing import Final, Generic, TypeVar

_T = TypeVar("_T")

_LONGEST_BACKOFF_S: Final = 120
_BACKOFFS_DIFFER_S: Final = 10
_REMEMBERED_S: Final = 600  # the proxy learns of a retry only when it ends
# A client that gives up sends its retry at once, and we may see that just before the old connection closes.
_CLOSE_SEEN_LATE_S: Final = 0.1
_TIME_RESOLUTION_S: Final = 0.002
_STOCK_AFTER_ANSWERS: Final = 4
_MAX_FAILURES_ALIKE: Final = 256


class Retries(Generic[_T]):
    """Give it each call after those that ended before it began. A request is known by its fingerprint.

    A load test or a health check sends one request again and again, so that one of its calls follows every
    failure. Once a request has been answered several times, only a client's own mark makes it a retry.
    """

    def __init__(self, capacity: int = 10_000) -> None:
        # Two generations of each. The older is dropped when the newer is full or old.
        self._failures: dict[Hashable, list[tuple[float, _T]]] = {}
        self._older_failures: dict[Hashable, list[tuple[float, _T]]] = {}
        self._answers: dict[Hashable, int] = {}
        self._older_answers: dict[Hashable, int] = {}
        self._capacity = self._room = capacity
        self._old_at = float("-inf")

    def note_answer(self, request: Hashable, end: float) -> None:
        if end >= self._old_at:
            self._age(end)
        elif len(self._answers) >= self._capacity:
            self._older_answers, self._answers = self._answers, {}
        answers = self._answers
        answers[request] = answers[request] + 1 if request in answers else 1

    def note_failure(
        self, request: Hashable, start: float, end: float, *, caller_left: bool, value: _T
    ) -> None:
        earliest_retry = max(end - _CLOSE_SEEN_LATE_S, (start + end) / 2) if caller_left else end
        self._room -= 1
        if end >= self._old_at or self._room < 0:
            self._age(end)
        alike = self._failures.setdefault(request, [])
        alike.append((earliest_retry - _TIME_RESOLUTION_S, value))
        del alike[:-_MAX_FAILURES_ALIKE]

    def take(self, request: Hashable, start: float, marked: bool | None, first_attempt: bool) -> _T | None:
        """The value of the failure that this call repeats, if any. A failure is repeated only once."""
        if request not in self._failures and request not in self._older_failures:
            return None
        answers = self._answers.get(request, 0) + self._older_answers.get(request, 0)
        if not marked and (first_attempt or answers >= _STOCK_AFTER_ANSWERS):
            return None
        lists = (self._older_failures.get(request, []), self._failures.get(request, []))
        waits = [start - at for alike in lists for at, _ in alike if at <= start]
        # Callers retry in the order that they failed, but a failure long before the latest was given up.
        longest = min(min(waits, default=0) + _BACKOFFS_DIFFER_S, _LONGEST_BACKOFF_S)
        for alike in lists:
            for index, (earliest_retry, value) in enumerate(alike):
                if 0 <= start - earliest_retry <= longest:
                    del alike[index]
                    return value
        return None

    def _age(self, now: float) -> None:
        self._older_failures, self._failures = self._failures, {}
        self._older_answers, self._answers = self._answers, {}
        self._old_at, self._room = now + _REMEMBERED_S, self._capacity
