"""Keeps label values safe and few, whatever clients and providers send."""

import re
from collections.abc import Hashable
from typing import Final

OTHER: Final = "other"
UNKNOWN: Final = "unknown"

_UNSAFE: Final = re.compile(r"[^A-Za-z0-9_.:/@+=() -]")
_MAX_LENGTH: Final = 128


def clean_label(value: str | None) -> str:
    return _UNSAFE.sub("_", value[:_MAX_LENGTH]) if value else UNKNOWN


class Slots:
    """Admits the first `capacity` keys that ask, for good."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._taken: set[Hashable] = set()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._taken

    def claim(self, key: Hashable) -> bool:
        if len(self._taken) < self._capacity:
            self._taken.add(key)
        return key in self._taken
