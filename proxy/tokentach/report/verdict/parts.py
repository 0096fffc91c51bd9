"""Is one backend, model version or pod slower than the others that served at the same time?

A scan statistic: for each, the stretch of time in which it stood furthest above the rest.
"""

from collections.abc import Iterator
from datetime import timedelta
from typing import Final

import numpy as np

from tokentach.records.table import Requests
from tokentach.report.model import SlowPart, moment
from tokentach.report.verdict.findings import Finding
from tokentach.report.verdict.levels import Series

_FIELDS: Final = ("backend", "response_model", "instance")
_FEWEST_IN_SLICE, _MOST_SLICES, _MOST_VALUES = 30, 500, 1_000
# A pod that starts within a slice can meet a backlog that the others did not. So a slice has this much error
# however many requests it holds, and can show only so large a difference.
_SLICE_SD, _MOST_IN_SLICE = 0.25, 1.6
_CLEAR_Z: Final = 5


def slow_parts(model: Requests, typical: list[Series], gap: float, *, filling: bool) -> list[Finding]:
    """Of the one field that shows it best: a slow backend makes the pods that prefer it look slow too."""
    scans = (each for field in _FIELDS for series in typical for each in _scan(model, field, series, gap))
    # Full replicas fall behind in turn by chance, for hours. That hardly changes how fast they write.
    least = timedelta(seconds=np.ptp(model["time"]) / 2 * filling)
    found = [
        each for each in scans if each[1].last - each[1].first >= least or each[1].measure == "output_tps"
    ]
    found.sort(key=lambda each: -each[0])
    clearest = {part.value: finding for _, part, finding in found[::-1] if part.field == found[0][1].field}
    return list(clearest.values())


def _scan(
    model: Requests, field: str, series: Series, gap: float
) -> Iterator[tuple[float, SlowPart, Finding]]:
    values, codes = model.encode(lambda kind: kind.value_of(field))
    counts = np.bincount(codes[series.rows], minlength=len(values)) * [bool(value) for value in values]
    if len(largest := np.argsort(-counts)[: min(np.count_nonzero(counts), _MOST_VALUES)]) < 2:
        return
    named = np.isin(codes[series.rows], largest)
    rows, slowness = series.rows[named], series.by_request[named]
    slice_of = np.arange(len(rows)) // max(_FEWEST_IN_SLICE, len(rows) // _MOST_SLICES)
    scanned, part_of = np.unique(codes[rows], return_inverse=True)
    shape = len(scanned), slice_of[-1] + 1
    cell = np.ravel_multi_index((part_of, slice_of), shape)
    own, total = (np.bincount(cell, each, shape[0] * shape[1]).reshape(shape) for each in (None, slowness))
    others, mean = own.sum(axis=0) - own, total / np.maximum(own, 1)
    excess = mean - (total.sum(axis=0) - total) / np.maximum(others, 1)
    noise = np.sum((slowness - mean.ravel()[cell]) ** 2) / max(len(rows) - int(np.sum(own > 0)), 1)
    weight = own * others / (noise * (own + others) + _SLICE_SD**2 * own * others + 1e-9)

    # The run with the greatest sum starts where the running total was lowest (Kadane).
    score = weight * ((excess - 2 * gap).clip(-_MOST_IN_SLICE, _MOST_IN_SLICE))
    running = np.pad(score.cumsum(axis=1), ((0, 0), (1, 0)))
    for index, end in enumerate((running - np.minimum.accumulate(running, axis=1)).argmax(axis=1)):
        run = index, slice(begin := running[index, : end + 1].argmin(), end)
        if (z := (score[run] + gap * weight[run]).sum() / np.sqrt(weight[run].sum() + 1e-9)) > _CLEAR_Z:
            first, last = model["time"][rows[(slice_of >= begin) & (slice_of < end)][[0, -1]]]
            its = (codes == scanned[index]) & (model["time"] >= first) & (model["time"] <= last)
            size, value = float(np.average(excess[run], weights=weight[run])), str(values[scanned[index]])
            part = SlowPart(field, value, series.measure, float(np.exp(size)), moment(first), moment(last))
            yield z, part, Finding("not_your_load", size, series, detail=part, rows=its)
