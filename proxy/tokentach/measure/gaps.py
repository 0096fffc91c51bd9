"""The gaps between the reads of one stream that carry content."""

from typing import Final

GAP_BOUNDS: Final = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)


class Gaps:
    """Gap lengths as bucket counts, so that memory does not grow with the stream."""

    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(GAP_BOUNDS) + 1)
        self.total = 0.0
