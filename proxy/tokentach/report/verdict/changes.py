"""Did speed step up or down at some moment, and did new pods, labels or model versions take over then?"""

from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from tokentach.records.table import Floats, Mask, Requests, quantile_by_bin
from tokentach.report.analysis.windows import Windows
from tokentach.report.model import Change, moment
from tokentach.report.verdict.findings import Finding
from tokentach.report.verdict.levels import Series
from tokentach.report.verdict.loads import Load
from tokentach.report.verdict.trend import regress

_NEARBY_WINDOWS: Final = 3
_SIGNIFICANT: Final = 0.002
_LIKE_LOAD: Final = 0.3  # in log load
_MOST_MATCHED, _NEAREST_REQUESTS = 200, 40


class _Moment(NamedTuple):
    time: float
    field: str | None = None  # that took new values then
    values: tuple[str, ...] = ()
    only_if_clean: bool = False  # a backlog could pass for any other step


def without_steps(
    series: list[Series],
    model: Requests,
    loads: list[Load],
    windows: Windows,
    gap: float,
    search: dict[int, bool],
) -> tuple[list[Series], list[Finding]]:
    """Tries each rollout, then the best moment of each series in `search`, whose value is `only_if_clean`."""
    found: list[Finding] = []
    turns: list[_Moment | int] = [*_rollouts(model, windows), *search]
    for turn in turns:
        if (
            at := turn
            if isinstance(turn, _Moment)
            else _changepoint(series[turn], model, loads, search[turn])
        ):
            tried = (_step_at(at, each, model, loads, windows, gap) for each in series)
            without, steps = zip(*tried, strict=True)
            if steps[turn] if isinstance(turn, int) else any(steps):
                series, found = list(without), [*found, *filter(None, steps)]
    return series, found


def _rollouts(model: Requests, windows: Windows) -> list[_Moment]:
    """Each time that values never seen before came to carry four requests in five."""
    fields = {f"label:{name}" for kind in model.kinds for name, _ in kind.labels}
    fields |= {f"condition:{name}" for kind in model.kinds for name, _ in kind.conditions}
    found, window, since = [], windows.of(model), windows.start - windows.start[0]
    for field in ("response_model", *sorted(fields), "instance"):
        values, codes = model.encode(lambda kind, field=field: kind.value_of(field))  # type: ignore[misc]
        if len(named := [code for code, value in enumerate(values) if value]) < 2:
            continue
        first_seen = np.full(len(values), np.nan)
        np.fmin.at(first_seen, codes[np.isin(codes, named)], model["time"][np.isin(codes, named)])
        first_seen -= windows.start[0]
        oldest = quantile_by_bin(first_seen[codes], window, len(windows), 0.2)
        for index in (np.flatnonzero(np.diff(oldest) > windows.seconds) + 1).tolist():
            new = np.abs(first_seen - oldest[index]) < windows.seconds
            # Pods that an autoscaler adds for the peak leave again, and are no rollout.
            stays = field != "instance" or not (oldest[index:] < oldest[index] - windows.seconds).any()
            if stays and new.any() and oldest[index] > since[max(index - _NEARBY_WINDOWS, 0)]:
                names = tuple(sorted(str(values[code]) for code in np.flatnonzero(new)))
                found.append(_Moment(first_seen[new].min() + windows.start[0], field, names))
    return found


def _changepoint(series: Series, model: Requests, loads: list[Load], strict: bool) -> _Moment | None:
    """The one moment that best splits the series in two: first between windows, then between requests."""
    levels, near = series.like_for_like, _NEARBY_WINDOWS
    if len(levels) <= 2 * near:
        return None
    basis = np.linalg.qr(np.column_stack([np.ones(len(levels)), *_held_equal(series, loads)]))[0]
    # By Frisch and Waugh, what a step after each window would add to a regression on load.
    left, count = (levels.value - basis @ (basis.T @ levels.value)).cumsum(), np.arange(1, len(levels) + 1)
    gain = left**2 / np.maximum(count - (basis.cumsum(axis=0) ** 2).sum(axis=1), 0.1)
    split = near + int(gain[near - 1 : -1].argmax())
    earlier, later = (np.median(levels.value[first : first + near]) for first in (split - near, split))
    rows = slice(*series.counts.cumsum()[[split - 2, split]])
    lean = (series.by_request[rows] - (earlier + later) / 2).clip(-1, 1) * np.sign(later - earlier)
    return _Moment(float(model["time"][series.rows[rows][lean.cumsum().argmin()]]), only_if_clean=strict)


def _held_equal(series: Series, loads: list[Load]) -> list[Floats]:
    window = series.like_for_like.window
    return [np.log(load.by_window[window]) for load in loads[: np.clip(len(window) - 4, 0, 2)]]


def _step_at(
    at: _Moment, series: Series, model: Requests, loads: list[Load], windows: Windows, gap: float
) -> tuple[Series, Finding | None]:
    """An interrupted time series at equal load: the series without the step, and the step if it is clear."""
    levels, raw = series.like_for_like, series.as_they_came
    after = np.clip((windows.start[levels.window] - at.time) / windows.seconds + 1, 0, 1)
    earlier, later = levels.value[after == 0][-_NEARBY_WINDOWS:], levels.value[after == 1][:_NEARBY_WINDOWS]
    if not len(earlier) or not len(later):
        return series, None
    fit, jump = regress(levels, [after], _held_equal(series, loads)), np.median(later) - np.median(earlier)
    clean = abs(jump) > gap and _is_clean(series, model["time"][series.rows] < at.time, after, jump, loads)
    size = float(jump if clean else fit.effect)
    slow, load = (after > 0.5) == (size > 0), loads[0].by_window[levels.window]
    fair, raw = (replace(part, value=part.value - size * after) for part in (levels, raw))
    # A moment that was searched for had as many chances as there are windows.
    doubt = min(fit.chance_of_none, 1 - fit.chance_of_none) * (1 if at.field else len(levels))
    is_clear = abs(size) > (2 * gap if series.tail else gap) and doubt < _SIGNIFICANT
    is_clear = is_clear and jump / size > 0.5 and not at.only_if_clean
    is_clear = clean or (is_clear and bool(at.field or _lasts(levels.value, slow, load, abs(size))))
    change = Change(moment(at.time), at.field, list(at.values), series.measure, float(np.exp(size)))
    finding = Finding("not_your_load", abs(size), series, slow=slow, detail=change)
    return replace(series, like_for_like=fair, as_they_came=raw), finding if is_clear else None


def _is_clean(series: Series, before: Mask, after: Floats, jump: float, loads: list[Load]) -> bool:
    """Whether speed jumped at once, and was level on each side while load varied as much as across it."""
    levels, sides = series.like_for_like, (after == 0, after == 1)
    if series.tail or np.ptp(levels.value - jump * after) > abs(jump) / 2:
        return False
    nearest = series.by_request[before][-_NEAREST_REQUESTS:], series.by_request[~before][:_NEAREST_REQUESTS]
    by_side = ([np.log(load.by_window[levels.window[side]]) for side in sides] for load in loads)
    load_jumps = any(abs(new[0] - old[-1]) > np.ptp(old) + np.ptp(new) for old, new in by_side)
    return bool((np.median(nearest[1]) - np.median(nearest[0])) / jump > 0.7 and not load_jumps)


def _lasts(value: Floats, slow: Mask, load: Floats, size: float) -> bool:
    """Whether nearly all slow windows are one step above fast ones of like load. A peak's are not."""
    sampled = np.flatnonzero(slow)[:: 1 + len(slow) // _MOST_MATCHED]
    distance = np.abs(np.log(load[sampled, None] / load[~slow]))
    above = value[sampled] - np.median(value[~slow][distance.argsort()[:, :_NEARBY_WINDOWS]], axis=1)
    fits = np.abs(above[distance.min(axis=1) < _LIKE_LOAD] / size - 1) < 0.6
    return bool(min(slow.sum(), (~slow).sum(), 2 * len(fits)) >= _NEARBY_WINDOWS and fits.mean() > 0.9)
