"""What the requests cost in all, and by workload and label."""

import numpy as np

from tokentach.records.table import Floats, Ints, Mask, Requests
from tokentach.report.model import Cost, Spend


def unpriced(requests: Requests) -> Floats:
    """1, 0, or NaN for a request that used nothing to pay for, such as one that was refused."""
    served = requests.where(lambda kind: kind.succeeded and kind.operation != "other")
    used = served | (requests["input_tokens"] > 0) | (requests["output_tokens"] > 0)
    return np.where(np.isnan(requests["cost"]), np.where(used, 1, np.nan), 0)


def spend_of(requests: Requests, chosen: Mask) -> Spend | None:
    """None if no chosen request has a price."""
    missing = unpriced(requests)
    weights = requests.weights * (chosen & ~np.isnan(missing))
    amounts = [weights * np.nan_to_num(each) for each in (requests["cost"], missing)]

    def costs(values: list[str | None], codes: Ints) -> list[Cost]:
        sums = (np.bincount(codes, each, len(values)).tolist() for each in (weights, *amounts))
        found = [
            Cost(value, cost if without < count else None, round(count), without / count)
            for value, count, cost, without in zip(values, *sums, strict=True)
            if count
        ]
        return sorted(found, key=lambda each: (-(each.cost or 0), -each.requests, each.value or ""))

    if not (total := costs([None], np.zeros(len(requests), np.int64))) or total[0].cost is None:
        return None
    fields = ["workload", *sorted({f"label:{name}" for kind in requests.kinds for name, _ in kind.labels})]
    by = {
        field: costs(*requests.encode(lambda kind, field=field: kind.value_of(field)))  # type: ignore[misc]
        for field in fields
    }
    return Spend(total[0], {field: each for field, each in by.items() if any(cost.value for cost in each)})
