"""Takes out of a record the figures that the proxy's own delay could have spoiled."""

from collections.abc import Callable
from typing import Final

from tokentach.record import Record

MAX_ERROR: Final = 0.1
# A busy machine delays every process by less than this, now and then. It is also the shortest stall bucket.
NOTICEABLE_S: Final = 0.05
# In a pause this long the sockets' buffers can fill, and that holds up the provider itself.
_LONG_PAUSE_S: Final = 0.1


def speed_error(lag_s: float, window_s: float) -> float:
    """The share by which a speed can be off, if either end of its window was timestamped `lag_s` late."""
    return lag_s / (window_s - lag_s) if window_s > lag_s else float("inf")


def discount_lag(
    record: Record, window_s: float | None, lag_s: float, lag_at_ends: Callable[[], float]
) -> None:
    """Times stay, as the record's `lag_s` says how late they can be. What is derived from them goes.

    `lag_s` is the worst delay since the first content, and `lag_at_ends` gives the worst at either end of the
    window. A short delay between the ends moves neither, and so cannot change the speed.
    """
    if window_s is not None and record.output_tps is not None:
        spoiled = speed_error(lag_s, window_s) > MAX_ERROR and (
            lag_s >= _LONG_PAUSE_S or speed_error(lag_at_ends(), window_s) > MAX_ERROR
        )
    else:
        # Chunks that waited for the proxy are read all at once, which looks like the provider's burst.
        spoiled = record.speed_skipped == "burst" and lag_s > NOTICEABLE_S
    if spoiled:
        record.output_tps = record.chars_per_s = None
        record.speed_estimated, record.speed_skipped = False, "proxy_lag"
    if record.longest_stall_s is not None and lag_s > max(NOTICEABLE_S, record.longest_stall_s * MAX_ERROR):
        record.longest_stall_s = record.longest_stall_at_s = None
    whole_lag = record.lag_s or 0
    if whole_lag >= _LONG_PAUSE_S and speed_error(whole_lag, record.duration_s or 0) > MAX_ERROR:
        record.e2e_tps = None
