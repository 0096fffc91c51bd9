"""A batch that leaves the interpreter to the event loop between any two of its items."""

import time
from collections.abc import Callable, Iterator
from typing import Final

from tokentach.export.sink import Finished

_PAUSE_S: Final = 0.0002  # about as long as encoding an item takes


class PacedBatch:
    """Converts each record when the exporter comes to it.

    The exporters encode in Python, so their thread holds the interpreter's lock. Without pauses, the event
    loop would have to wait for that lock again at every read, for as long as the whole batch takes.
    """

    def __init__(
        self, records: list[Finished], convert: Callable[[Finished], object], is_urgent: Callable[[], bool]
    ) -> None:
        self._records = records
        self._convert = convert
        self._is_urgent = is_urgent

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[object]:
        for index, record in enumerate(self._records):
            if index and not self._is_urgent():
                time.sleep(_PAUSE_S)
            yield self._convert(record)
