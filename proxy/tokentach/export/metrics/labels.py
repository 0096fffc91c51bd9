"""Keeps label values safe and few, whatever clients and providers send."""

import re
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Final

from tokentach.config.schema import LabelSettings

OTHER: Final = "other"
UNKNOWN: Final = "unknown"

_UNSAFE: Final = re.compile(r"[^A-Za-z0-9_.:/@+=() -]")
_MAX_LENGTH: Final = 128


@lru_cache(maxsize=256)
def clean_label(value: str | None) -> str:
    return _UNSAFE.sub("_", value[:_MAX_LENGTH]) if value else UNKNOWN


class CardinalityLimit:
    """Admits the first `capacity` keys that ask, for good."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._admitted: set[Hashable] = set()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._admitted

    def admit(self, key: Hashable) -> bool:
        if len(self._admitted) < self._capacity:
            self._admitted.add(key)
        return key in self._admitted


class ModelLimit:
    """Decides which models are named in labels. A misspelt name should not use up the room.

    A reply shows whether a model exists. A provider that hangs gives no reply, and its models must be named
    all the same, so a quarter of the room may go to models that are still unconfirmed.
    """

    def __init__(self, capacity: int) -> None:
        self._named = CardinalityLimit(capacity)
        self._unconfirmed: set[Hashable] = set()
        self._max_unconfirmed = max(capacity // 4, 1)

    def admit(self, model: Hashable, upstream_status: int | None, *, waiting: bool) -> bool:
        if upstream_status and _shows_that_the_model_exists(upstream_status):
            self._unconfirmed.discard(model)
            return self._named.admit(model)
        if model in self._named:
            return True
        has_room = len(self._unconfirmed) < self._max_unconfirmed
        if waiting and upstream_status is None and has_room and self._named.admit(model):
            self._unconfirmed.add(model)
            return True
        return False


def _shows_that_the_model_exists(status: int) -> bool:
    """A WebSocket's responses have the status 101."""
    return status < 300 or status == 429 or status >= 500


class UserLabelLimit:
    """Caps the values of each configured label, and their combinations with models."""

    def __init__(self, labels: Mapping[str, LabelSettings], max_label_sets: int) -> None:
        self._values = {name: CardinalityLimit(label.max_values) for name, label in labels.items()}
        self._sets = CardinalityLimit(max_label_sets)
        self._overflow = tuple((name, label.value or OTHER) for name, label in labels.items())

    def admit(self, model: Hashable, labels: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
        """The name and value of every configured label, as the metrics carry them."""
        if not self._values:
            return ()
        pairs = tuple((name, self._value(name, labels.get(name))) for name in self._values)
        return pairs if pairs == self._overflow or self._sets.admit((model, pairs)) else self._overflow

    def _value(self, name: str, value: str | None) -> str:
        if not value:
            return UNKNOWN
        return value if value in (OTHER, UNKNOWN) or self._values[name].admit(value) else OTHER
