"""A table that is still growing."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from tokentach.records.table import Floats, Ints, is_unknown, unknown

_NAN: Final = np.float64("nan").tobytes()


def _empty() -> "array[float]":
    return array("d")


class Columns:
    """It grows in place, where joining a list of numpy arrays would need the memory twice."""

    def __init__(self) -> None:
        # A column that no row has had so far is empty.
        self._columns: dict[str, array[float]] = defaultdict(_empty)
        self._kind = array("q")
        self._kinds: dict[Any, int] = {}

    def __len__(self) -> int:
        return len(self._kind)

    def append(self, columns: dict[str, Floats], kind: Ints, kinds: Sequence[Any]) -> None:
        rows = len(self)
        for name, values in columns.items():
            column = self._columns[name]
            if column or not is_unknown(values):
                if len(column) < rows:
                    column.frombytes(_NAN * (rows - len(column)))
                column.frombytes(values.tobytes())
        positions = np.array([self._kinds.setdefault(key, len(self._kinds)) for key in kinds], np.int64)
        self._kind.frombytes(positions[kind].tobytes())

    def take(self) -> tuple[dict[str, Floats], Ints, list[Any]]:
        """Hands everything over with no copy, and starts afresh."""
        columns = {
            name: np.frombuffer(column) if column else unknown(len(self))
            for name, column in self._columns.items()
        }
        taken = columns, np.frombuffer(self._kind, np.int64), list(self._kinds)
        self._columns.clear()
        self._kind, self._kinds = array("q"), {}
        return taken
