"""Splits a log into the sides that are compared. The baseline comes first."""

from typing import Final

import numpy as np

from tokentach.errors import UserError
from tokentach.records.table import Mask, Requests
from tokentach.records.text_safety import printable
from tokentach.report import words
from tokentach.report.model import moment
from tokentach.report.options import Options

NO_VALUE: Final = "(none)"
_MOST_SIDES: Final = 20


def split_at(requests: Requests, chosen: Mask, at: float, options: Options) -> dict[str, Mask]:
    after = requests["time"] >= at
    sides = {"before": chosen & ~after, "after": chosen & after}
    if empty := [name for name, rows in sides.items() if not rows.any()]:
        time = requests["time"][chosen]
        covered = words.period(moment(time.min()), moment(time.max()), options)
        raise UserError(f"No requests lie {empty[0]} --at. The log covers {covered} ({options.timezone}).")
    return sides


def split_by(
    requests: Requests, chosen: Mask, field: str, baseline: str | None
) -> tuple[dict[str, Mask], int]:
    """The largest sides, and how many were left out. `requests` is in order of time.

    The baseline is the largest side, unless another had ended by the time that most of it came.
    """
    names, codes = requests.encode(lambda kind: kind.value_of(field) or NO_VALUE)
    counts = np.bincount(codes[chosen], minlength=len(names))
    order = sorted(
        np.flatnonzero(counts).tolist(),
        key=lambda code: (names[code] != baseline, -counts[code], names[code]),
    )
    if len(order) < 2:
        raise UserError(
            printable(
                f"Every request has the same {field}, {names[order[0]]}, so there is nothing to compare."
            )
        )
    sides = {names[code]: chosen & (codes == code) for code in order[:_MOST_SIDES]}
    largest = next(iter(sides.values()))
    begun = np.quantile(requests["time"][largest], 0.25)
    earlier = (
        name
        for name, rows in sides.items()
        if requests["time"][rows][-1] < begun and 20 * rows.sum() > largest.sum()
    )
    return with_baseline(sides, baseline or next(earlier, None)), len(order) - len(sides)


def with_baseline(sides: dict[str, Mask], baseline: str | None) -> dict[str, Mask]:
    if baseline is None:
        return sides
    if baseline not in sides:
        raise UserError(printable(f"--baseline {baseline} is none of: {words.listed(list(sides), 20)}."))
    return {baseline: sides[baseline]} | sides
