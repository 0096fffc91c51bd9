"""Finds the calls that repeat a failed one, whether or not their client marks them."""

from collections.abc import Hashable
from typing import Final, Generic, TypeVar

_T = TypeVar("_T")

_LONGEST_BACKOFF_S: Final = 120
# A client that gives up sends its retry at once, and we may see that just before the old connection closes.
_CLOSE_SEEN_LATE_S: Final = 0.1
_TIME_RESOLUTION_S: Final = 0.002
_STOCK_AFTER_ANSWERS: Final = 4
_MAX_FAILURES_ALIKE: Final = 256
_MAX_REMEMBERED: Final = 20_000


class Retries(Generic[_T]):
    """Give it each call after those that ended before it began. A request is known by its fingerprint.

    A load test or a health check sends one request again and again, so that one of its calls follows every
    failure. Once a request has been answered several times, only a client's own mark makes it a retry.
    """

    def __init__(self) -> None:
        self._failed: dict[Hashable, list[tuple[float, _T]]] = {}
        self._failed_before: dict[Hashable, list[tuple[float, _T]]] = {}
        self._answers: dict[Hashable, int] = {}
        self._answers_before: dict[Hashable, int] = {}
        self._remembered = 0
        self._forget_at = float("-inf")

    def note_answer(self, request: Hashable, end: float) -> None:
        self._make_room(end)
        self._answers[request] = self._answers.get(request, 0) + 1

    def note_failure(
        self, request: Hashable, start: float, end: float, *, caller_left: bool, value: _T
    ) -> None:
        self._make_room(end)
        earliest_retry = end - (_CLOSE_SEEN_LATE_S if caller_left else _TIME_RESOLUTION_S)
        alike = self._failed.setdefault(request, [])
        alike.append((max(earliest_retry, (start + end) / 2 - _TIME_RESOLUTION_S), value))
        del alike[:-_MAX_FAILURES_ALIKE]

    def take(self, request: Hashable, start: float, *, marked: bool, first_attempt: bool) -> _T | None:
        """The value of the failure that this call repeats, if any. A failure is repeated only once."""
        if request not in self._failed and request not in self._failed_before:
            return None
        answers = self._answers.get(request, 0) + self._answers_before.get(request, 0)
        if not marked and (first_attempt or answers >= _STOCK_AFTER_ANSWERS):
            return None
        for alike in (self._failed_before.get(request, []), self._failed.get(request, [])):
            for index, (earliest_retry, value) in enumerate(alike):
                if 0 <= start - earliest_retry <= _LONGEST_BACKOFF_S:
                    del alike[index]
                    return value
        return None

    def _make_room(self, now: float) -> None:
        """Forgets the older of two generations. One lasts long enough for a slow retry to end."""
        self._remembered += 1
        if now >= self._forget_at or self._remembered > _MAX_REMEMBERED:
            self._failed_before, self._failed = self._failed, {}
            self._answers_before, self._answers = self._answers, {}
            self._forget_at, self._remembered = now + 5 * _LONGEST_BACKOFF_S, 0
