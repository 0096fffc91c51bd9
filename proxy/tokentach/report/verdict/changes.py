"""Did speed step up or down at some moment, and did new pods, labels or model versions take over then?"""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Mask, Requests, quantile_by_bin
from tokentach.report.analysis.windows import Windows
from tokentach.report.verdict.levels import Levels, Series
from tokentach.report.verdict.loads import Load
from tokentach.report.verdict.trend import regress

_NEARBY_WINDOWS: Final = 3
_SIGNIFICANT: Final = 0.002
_LIKE_LOAD: Final = 1.3


@dataclass(frozen=True)
class Rollout:
    """A moment at which speed may have changed. Without a field, nothing in the log marks it."""

    field: str | None
    values: list[str]
    time: float


@dataclass(frozen=True)
class Step:
    rollout: Rollout
    series: Series
    size: float  # in log slowness, and negative if it became faster
    slow: Mask  # over the series' windows
    is_clear: bool


def without_steps(
    all_series: list[Series], model: Requests, loads: list[Load], windows: Windows, gap: float
) -> tuple[list[Series], list[Step]]:
    """A step that any series shows is taken out of all, so that it passes for nothing else."""
    found, loads = [], loads[:2]
    marked = _rollouts(model, windows)
    for index in range(-len(marked), len(all_series)):
        if rollout := marked[index] if index < 0 else _changepoint(all_series[index], model, loads):
            steps = [_step_at(rollout, series, loads, windows, gap) for series in all_series]
            if clear := [step for step in steps if step.is_clear and (rollout.field or not step.series.tail)]:
                found += clear
                all_series = [_less(step, windows) for step in steps]
    return all_series, found


def _rollouts(model: Requests, windows: Windows) -> list[Rollout]:
    """Each time that values never seen before came to carry four requests in five."""
    fields = {f"label:{name}" for kind in model.kinds for name, _ in kind.labels}
    fields |= {f"condition:{name}" for kind in model.kinds for name, _ in kind.conditions}
    found, window = [], windows.of(model)
    for field in ("response_model", *sorted(fields), "instance"):
        values, codes = model.encode(lambda kind, field=field: kind.value_of(field))  # type: ignore[misc]
        if len(named := [code for code, value in enumerate(values) if value]) < 2:
            continue
        first_seen = np.full(len(values), np.nan)
        np.fmin.at(first_seen, codes[np.isin(codes, named)], model["time"][np.isin(codes, named)])
        oldest = (
            quantile_by_bin(first_seen[codes] - windows.start[0], window, len(windows), 0.2)
            + windows.start[0]
        )
        for index in (np.flatnonzero(np.diff(oldest) > windows.seconds) + 1).tolist():
            new = (first_seen > oldest[index] - windows.seconds) & (
                first_seen < oldest[index] + windows.seconds
            )
            # Pods that an autoscaler adds for the peak leave again, and are no rollout.
            stays = field != "instance" or not (oldest[index:] < oldest[index] - windows.seconds).any()
            if stays and new.any() and oldest[index] > windows.start[max(index - _NEARBY_WINDOWS, 0)]:
                names = sorted(str(values[code]) for code in np.flatnonzero(new))
                found.append(Rollout(field, names, float(first_seen[new].min())))
    return found


def _changepoint(series: Series, model: Requests, loads: list[Load]) -> Rollout | None:
    """The one moment that best splits the series in two: first between windows, then between requests."""
    levels, near = series.like_for_like, _NEARBY_WINDOWS
    if series.tail or len(levels) <= 2 * near:
        return None
    basis = np.linalg.qr(np.column_stack([np.ones(len(levels)), *_held_equal(series, loads)]))[0]
    # By Frisch and Waugh, what a step after each window would add to a regression on load.
    left, count = (levels.value - basis @ (basis.T @ levels.value)).cumsum(), np.arange(1, len(levels) + 1)
    gain = left**2 / np.maximum(count - (basis.cumsum(axis=0) ** 2).sum(axis=1), 0.1)
    split = near + int(gain[near - 1 : -near].argmax())
    earlier, later = (np.median(levels.value[first : first + near]) for first in (split - near, split))
    rows = slice(*series.counts.cumsum()[[split - 2, split]])
    lean = (series.by_request[rows] - (earlier + later) / 2).clip(-1, 1) * np.sign(later - earlier)
    return Rollout(None, [], float(model["time"][series.rows[rows][lean.cumsum().argmin()]]))


def _held_equal(series: Series, loads: list[Load]) -> list[Floats]:
    window = series.like_for_like.window
    return [np.log(load.by_window[window]) for load in loads[: max(len(window) - 4, 0)]]


def _share_after(rollout: Rollout, series: Series, windows: Windows) -> Floats:
    return np.clip((windows.start[series.like_for_like.window] - rollout.time) / windows.seconds + 1, 0, 1)


def _step_at(rollout: Rollout, series: Series, loads: list[Load], windows: Windows, gap: float) -> Step:
    """An interrupted time series: a regression on each window's share after the moment, at equal load."""
    levels, after = series.like_for_like, _share_after(rollout, series, windows)
    earlier, later = levels.value[after == 0][-_NEARBY_WINDOWS:], levels.value[after == 1][:_NEARBY_WINDOWS]
    if not len(earlier) or not len(later):
        return Step(rollout, series, 0, after > 0.5, is_clear=False)
    fit = regress(levels, [after], _held_equal(series, loads))
    size, slow = fit.effect, (after > 0.5) == (fit.effect > 0)
    # A moment that was searched for had as many chances as there are windows.
    doubt = min(fit.chance_of_none, 1 - fit.chance_of_none) * (1 if rollout.field else len(levels))
    is_clear = abs(size) > (2 * gap if series.tail else gap) and doubt < _SIGNIFICANT
    jumps = [float(np.median(later) - np.median(earlier))]
    if not rollout.field:
        jumps.append(np.sign(size) * _at_light_load(levels, slow, loads[0].by_window[levels.window]))
    return Step(rollout, series, size, slow, is_clear and min(jump / size for jump in jumps) > 0.5)


def _at_light_load(levels: Levels, slow: Mask, load: Floats) -> float:
    """How far the slow side's lightest windows stand above fast ones of like load. A peak's do not."""
    lightest = np.flatnonzero(slow)[np.argsort(load[slow])[:2]]
    distance = np.abs(np.log(load[lightest, None] / load[~slow]))
    if load[lightest].min() > _LIKE_LOAD * load[~slow].max():
        return 0
    return float(
        np.min(
            levels.value[lightest] - [np.median(levels.value[~slow][row[:3]]) for row in distance.argsort()]
        )
    )


def _less(step: Step, windows: Windows) -> Series:
    series, shift = step.series, step.size * _share_after(step.rollout, step.series, windows)
    fair, raw = (
        replace(part, value=part.value - shift) for part in (series.like_for_like, series.as_they_came)
    )
    return replace(series, like_for_like=fair, as_they_came=raw)
