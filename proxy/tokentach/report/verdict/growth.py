"""Are requests slow while traffic grows, as when an autoscaler lags, and not for as long as it is high?"""

from dataclasses import dataclass
from typing import Final

import numpy as np

from tokentach.records.table import Mask, Requests
from tokentach.report.analysis.load import Arrivals, block_seconds
from tokentach.report.analysis.windows import Windows
from tokentach.report.verdict.levels import Series

_LOOK_BACK: Final = 2  # blocks, over which growth is measured
_DRAINS_IN: Final = 3  # blocks, for which a backlog may outlast the growth
_FASTEST: Final = 3 / 144  # of the blocks: three a day
_FEWEST_IN_BLOCK: Final = 10
_MOST_OF_IT: Final = 0.7


@dataclass(frozen=True)
class Growth:
    series: Series
    slowdown: float  # of the worst block, in log slowness
    time: float  # at which that block began
    factor: float  # the fastest growth in the blocks up to it, over `seconds`
    seconds: float
    rows: Mask  # the requests that came as traffic grew, or just after


def slow_in_growth(
    model: Requests, series: Series, arrivals: Arrivals, windows: Windows, gap: float, *, responds: bool
) -> Growth | None:
    """`responds` says that our own bunches slow the server. Without that, the timing must fit closely."""
    seconds = block_seconds(windows.seconds)
    number, block = np.unique((model["time"] - windows.start[0]) // seconds, return_inverse=True)
    start, span = windows.start[0] + number * seconds, _LOOK_BACK * seconds
    counts = np.bincount(block[series.rows], minlength=len(start))
    if (judged := counts >= _FEWEST_IN_BLOCK).sum() < 4 * _DRAINS_IN:
        return None
    level = np.bincount(block[series.rows], series.by_request, len(start)) / np.maximum(counts, 1)
    level = np.where(judged, level - np.median(level[judged]), 0)
    excess = np.maximum(level - gap - 3 * np.std(np.minimum(level[judged], gap)), 0)
    worst = int(level.argmax())

    load, before = (arrivals.total("requests", start - back, seconds) for back in (0, span))
    factor = np.where((before > 0) & (start - span >= arrivals.time[0]), load / np.maximum(before, 1), 1)
    grows = (np.log(np.maximum(factor, 1)) > gap) & (load - before > 2.5 * np.sqrt(load + before))
    last_growth = np.maximum.accumulate(np.where(grows, start, -np.inf))
    follows = start - last_growth <= _DRAINS_IN * seconds
    if (
        excess[worst] < gap
        or not follows[worst]
        or np.sum(excess[follows] ** 2) < _MOST_OF_IT * np.sum(excess**2)
    ):
        return None
    # Once it has caught up, the server takes as much without slowing. One that is simply full never does.
    if np.sum(judged & ~follows & (load >= 0.9 * load[worst]) & (level < level[worst] / 3)) < _DRAINS_IN:
        return None
    faster = np.sum(grows & (factor > factor[worst]))
    if not responds and (not grows[worst] or faster + 1 > _FASTEST * len(start)):
        return None
    fastest = factor[max(worst - _DRAINS_IN, 0) : worst + 1].max()
    return Growth(series, float(level[worst]), float(start[worst]), float(fastest), span, follows[block])
