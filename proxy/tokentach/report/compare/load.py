"""The load that each compared request met, and the curves by which load may slow a server."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Mask, Requests
from tokentach.report.analysis.load import Arrivals, Unit

_LONGEST_STRETCH_S: Final = 600
_FEWEST_FOR_A_LOAD: Final = 50  # requests; a load that is counted from fewer is mostly chance
# A server feels our counts. A provider's peak follows the smooth rate behind them.
_SMOOTHER: Final = 8
_POWERS: Final = (1, 3, 7)  # in step with load, past a threshold, or only near the limit
# As shares of the heaviest load. With too few, a queue that has drained passes for a faster server.
_SERVER_SPEEDS: Final = (*np.arange(0.6, 1, 0.05).tolist(), 1, 1.15, 1.3)
_MOST_BACKLOGS: Final = 50_000


class Load:
    """That of whole routes. Cache hits are evened out, so that a broken cache does not pass for more load."""

    def __init__(self, requests: Requests, window_s: float) -> None:
        arrivals = Arrivals.of(requests)
        whole = arrivals.prompt + arrivals.cached
        self._arrivals = replace(arrivals, prompt=whole * (arrivals.prompt.sum() / max(whole.sum(), 1)))
        self._window_s = window_s

    def around(self, unit: Unit, time: Floats, is_other: Mask, period_s: float) -> Floats:
        """A second, around each request. The stretch stays within the time that its side ran."""
        load = np.empty(len(time))
        for rows in (~is_other, is_other):
            load[rows] = self._smoothed(unit, time[rows], period_s, 1)
        return load

    def _smoothed(self, unit: Unit, time: Floats, period_s: float, times: int) -> Floats:
        first, span = time.min(), max(float(np.ptp(time)), 1)
        count = self._arrivals.total("requests", np.array([first]), span)[0]
        seconds = max(min(_LONGEST_STRETCH_S, period_s), _FEWEST_FOR_A_LOAD * span / max(count, 1))
        seconds = min(times * seconds, max(seconds, span / 6), span)
        start = np.clip(time - seconds / 2, first, first + span - seconds)
        return np.asarray((self._arrivals.total(unit, start, seconds) + 1) / seconds)

    def curves(
        self, unit: Unit, time: Floats, is_other: Mask, period_s: float, kept: Mask
    ) -> Iterator[Floats]:
        """For the `kept` requests. Each rises with load, and a slope of 1 is a strong effect."""
        for each in dict.fromkeys((unit, "requests")):
            for load in (
                self.around(each, time, is_other, period_s),
                self._smoothed(each, time, period_s, _SMOOTHER),
            ):
                yield np.log(load[kept])
                yield from ((load[kept] / load[kept].max()) ** power for power in _POWERS)
        if unit == "tokens" and len(self._arrivals) > 1:
            times, backlogs = self._backlogs
            position = np.searchsorted(times, time[kept]).clip(max=len(times) - 1)
            yield from (backlog[position] for backlog in backlogs)

    @cached_property
    def _backlogs(self) -> tuple[Floats, list[Floats]]:
        """Some arrivals' times, and the log of the queue that each found, at each speed of the server."""
        arrivals = self._arrivals
        window_s = max(min(self._window_s, float(np.ptp(arrivals.time)) / 8), 1)
        some = slice(None, None, 1 + len(arrivals) // _MOST_BACKLOGS)
        return arrivals.time[some], [
            np.log1p(backlog[some] / max(arrivals.amounts(unit).mean(), 1))
            for unit in ("prompt", "output")
            for backlog in arrivals.backlogs(unit, window_s, _SERVER_SPEEDS)
        ]
