"""What the requests cost in all, and by workload and label."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tokentach.records.table import Floats, Requests
from tokentach.report.model import Cost, Spend
from tokentach.report.options import Options


def unpriced(requests: Requests) -> Floats:
    """1, 0, or NaN for a request that used nothing to pay for, such as one that was refused."""
    served = requests.where(lambda kind: kind.succeeded and kind.operation != "other")
    used = served | (requests["input_tokens"] > 0) | (requests["output_tokens"] > 0)
    return np.where(np.isnan(requests["cost"]), np.where(used, 1, np.nan), 0)


def spend_of(tables: Sequence[Requests], options: Options) -> Spend | None:
    """Over the requests that the flags chose. None if none of them has a price."""
    labels = {f"label:{name}" for table in tables for kind in table.kinds for name, _ in kind.labels}
    fields = ["workload", *sorted(labels)]
    sums: dict[str, dict[str | None, Floats]] = {field: defaultdict(lambda: np.zeros(3)) for field in fields}
    for table in tables:
        missing = unpriced(table)
        weights = table.weights * (table.where(options.chooses) & ~np.isnan(missing))
        amounts = weights, weights * np.nan_to_num(table["cost"]), weights * np.nan_to_num(missing)
        by_kind = np.column_stack([np.bincount(table.kind, each, len(table.kinds)) for each in amounts])
        for kind, row in zip(table.kinds, by_kind, strict=True):
            for field in fields if row[0] else ():
                sums[field][kind.value_of(field) or None] += row
    if (
        not sums["workload"]
        or (total := _cost(None, np.sum([*sums["workload"].values()], axis=0))).cost is None
    ):
        return None
    by = {field: [_cost(*each) for each in values.items()] for field, values in sums.items() if any(values)}
    for costs in by.values():
        costs.sort(key=lambda each: (-(each.cost or 0), -each.requests, each.value or ""))
    return Spend(total, by)


def _cost(value: str | None, sums: Floats) -> Cost:
    count, cost, without = sums.tolist()
    cost = float(f"{cost:.10g}")  # the last digits depend on the order in which the records were read
    return Cost(value, cost if without < count else None, round(count), without / count)
