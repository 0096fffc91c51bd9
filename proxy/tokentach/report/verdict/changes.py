"""Did speed step up or down just when new pods, a new label value or a new model version took over?"""

from dataclasses import dataclass
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Requests, quantile_by_bin
from tokentach.report.analysis.windows import Windows
from tokentach.report.verdict.levels import Levels

_NEARBY_WINDOWS: Final = 3
_LEAST_T: Final = 4


@dataclass(frozen=True)
class Rollout:
    field: str
    values: list[str]
    time: float


def rollouts(model: Requests, windows: Windows) -> list[Rollout]:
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


def step_at(levels: Levels, after: Floats, loads: list[Floats], gap: float) -> float | None:
    """An interrupted time series: least squares on log load and on each window's share `after`."""
    earlier, later = levels.value[after == 0][-_NEARBY_WINDOWS:], levels.value[after == 1][:_NEARBY_WINDOWS]
    if not len(earlier) or not len(later):
        return None
    terms = np.column_stack([after, np.ones(len(after)), *np.log(loads)[: max(len(after) - 4, 0)]])
    inverse = np.linalg.pinv(terms.T @ terms)
    coefficients = inverse @ terms.T @ levels.value
    residual = np.sum((levels.value - terms @ coefficients) ** 2) / max(len(after) - terms.shape[1], 1)
    step, error = (
        float(coefficients[0]),
        np.sqrt(max(residual, levels.variance.mean(), 0.05**2) * inverse[0, 0]),
    )
    is_abrupt = (np.median(later) - np.median(earlier)) / step > 0.5 if step else False
    return step if abs(step) > max(gap, _LEAST_T * error) and is_abrupt else None
