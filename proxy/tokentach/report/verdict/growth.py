"""Are requests slow while traffic grows, as when an autoscaler lags, and not for as long as it is high?"""

from typing import Final

import numpy as np

from tokentach.records.table import Requests
from tokentach.report.analysis.load import Arrivals, block_seconds
from tokentach.report.analysis.windows import Windows
from tokentach.report.model import Growth, moment
from tokentach.report.verdict.findings import Finding
from tokentach.report.verdict.levels import Series

_LOOK_BACK: Final = 2  # blocks, over which growth is measured
_DRAINS_IN: Final = 3  # blocks, for which a backlog may outlast the growth
_FASTEST_ONE_IN: Final = 45  # blocks, which is three a day
_FEWEST_IN_BLOCK: Final = 10
_MOST_OF_IT: Final = 0.6


def slow_in_growth(
    model: Requests, series: Series, arrivals: Arrivals, windows: Windows, gap: float, *, responds: bool
) -> Finding | None:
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
    load, before = (arrivals.total("requests", start - back, seconds) for back in (0, span))
    factor = np.where((before > 0) & (start - span >= arrivals.time[0]), load / np.maximum(before, 1), 1)
    grows = (factor > np.exp(gap)) & (load - before > 2.5 * np.sqrt(load + before))
    follows = start - np.maximum.accumulate(np.where(grows, start, -np.inf)) <= _DRAINS_IN * seconds

    worst = int(level.argmax())
    confined = follows[worst] and excess[follows] @ excess[follows] >= _MOST_OF_IT * excess @ excess
    # Once it has caught up, the server takes as much without slowing. One that is simply full never does.
    calm = judged & ~follows & (level < level[worst] / 3)
    lead_up = slice(max(worst - _DRAINS_IN, 0), worst + 1)
    work = np.array([load, *(arrivals.total(unit, start, seconds) for unit in ("prompt", "output"))]).T
    copes = np.sum(calm & (work >= 0.9 * work[lead_up].max(axis=0)).all(axis=1)) >= _DRAINS_IN
    fastest = np.argsort(-factor * grows)[: len(start) // _FASTEST_ONE_IN]
    in_step = len(fastest) and np.median((level * grows)[fastest]) > level[worst] / 2
    signs = responds + bool(in_step)  # the more of them, the smaller the slowdown that can be trusted
    if not (signs and excess[worst] > gap * (1 - signs / 2) and confined and copes):
        return None
    grew = float(factor[lead_up].max())
    growth = Growth(moment(start[worst]), grew, span, series.measure, float(np.exp(level[worst])))
    return Finding("capacity", float(level[worst]), series, detail=growth, rows=follows[block])
