"""Is one backend, model version or pod slower than the others that served at the same time?

A scan statistic: for each, the stretch of time in which it stood furthest above the rest. Only requests that
ran side by side are compared, so neither load nor an incident can single one out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from tokentach.records.table import Mask, Requests
from tokentach.report.verdict.levels import Series

_FIELDS: Final = ("backend", "response_model", "instance")
_FEWEST_IN_SLICE: Final = 30
_MOST_SLICES: Final = 500
_MOST_VALUES: Final = 1_000
# A slice is not uniform: a pod that starts within it can meet a backlog that the others did not. So each
# slice has this much error however many requests it holds, and can show only so large a difference.
_SLICE_SD: Final = 0.25
_MOST_IN_SLICE: Final = 1.6
_CLEAR_Z: Final = 5


@dataclass(frozen=True)
class SlowPart:
    field: str
    value: str
    series: Series
    slowdown: float  # in log slowness
    z: float
    rows: Mask  # its requests while it was slow
    peers: Mask  # the others' requests in that time


def slow_parts(model: Requests, typical: list[Series], gap: float) -> list[SlowPart]:
    """Of the one field that shows it best: a slow backend makes the pods that prefer it look slow too."""
    found = [part for field in _FIELDS for series in typical for part in _scan(model, field, series, gap)]
    found.sort(key=lambda part: -round(part.z, 3))
    clearest: dict[str, SlowPart] = {}
    for part in found:
        if part.field == found[0].field:
            clearest.setdefault(part.value, part)
    return list(clearest.values())


def _scan(model: Requests, field: str, series: Series, gap: float) -> Iterator[SlowPart]:
    values, codes = model.encode(lambda kind: kind.value_of(field))
    counts = np.bincount(codes[series.rows], minlength=len(values)) * [bool(value) for value in values]
    if len(largest := np.argsort(-counts)[: min(np.count_nonzero(counts), _MOST_VALUES)]) < 2:
        return
    named = np.isin(codes, largest)
    rows, slowness = series.rows[named[series.rows]], series.by_request[named[series.rows]]
    slice_of = np.arange(len(rows)) // max(_FEWEST_IN_SLICE, len(rows) // _MOST_SLICES)
    scanned, part_of = np.unique(codes[rows], return_inverse=True)
    shape = len(scanned), slice_of[-1] + 1
    cell = np.ravel_multi_index((part_of, slice_of), shape)
    own, total = (np.bincount(cell, each, shape[0] * shape[1]).reshape(shape) for each in (None, slowness))
    others, mean = own.sum(axis=0) - own, total / np.maximum(own, 1)
    excess = (mean - (total.sum(axis=0) - total) / np.maximum(others, 1)).clip(-_MOST_IN_SLICE, None)
    noise = np.sum((slowness - mean.ravel()[cell]) ** 2) / max(len(rows) - int(np.sum(own > 0)), 1)
    weight = own * others / (noise * (own + others) + _SLICE_SD**2 * own * others + 1e-9)

    # The run with the greatest sum starts where the running total was lowest (Kadane).
    running = np.pad((weight * (excess.clip(max=_MOST_IN_SLICE) - 2 * gap)).cumsum(axis=1), ((0, 0), (1, 0)))
    for part, end in enumerate((running - np.minimum.accumulate(running, axis=1)).argmax(axis=1)):
        run = slice(running[part, : end + 1].argmin(), end)
        information = weight[part, run].sum() + 1e-9
        if (
            z := (running[part, end] - running[part, run.start]) / information**0.5 + gap * information**0.5
        ) > _CLEAR_Z:
            first, last = rows[(slice_of >= run.start) & (slice_of < end)][[0, -1]]
            during = named & (model["time"] >= model["time"][first]) & (model["time"] <= model["time"][last])
            slowdown, its = weight[part, run] @ excess[part, run] / information, codes == scanned[part]
            yield SlowPart(
                field, str(values[scanned[part]]), series, slowdown, z, during & its, during & ~its
            )
