"""Hours differ a little for no reason that a log shows. That is wander, and every test allows for it.

Its size is unknown, so tests average over the sizes below, each weighted by how well it fits the data and by
a prior: usually under 15%, now and then much more. With many windows the data decides. With two or three
the prior does, which is why they can show only a large gap.
"""

from typing import Final

import numpy as np

from tokentach.report.table import Floats

WANDER: Final[Floats] = np.geomspace(0.004, 3, 48)

# Half a Student's t with 4 degrees of freedom and a scale of 0.08, on a grid that is even in the logarithm.
_LOG_PRIOR: Final = np.log(WANDER) - 2.5 * np.log1p((WANDER / 0.08) ** 2 / 4)


def weights_of(variance: Floats) -> Floats:
    """A row for each size of wander, a column for each window."""
    return 1 / (variance + WANDER[:, None] ** 2)


def centred(values: Floats, weights: Floats) -> Floats:
    result: Floats = values - (weights @ values / weights.sum(axis=1))[:, None]
    return result


def log_fit(weights: Floats, deviations: Floats) -> Floats:
    """How well each size of wander explains windows that share one unknown level, up to a constant."""
    misfit = (weights * deviations**2 - np.log(weights)).sum(axis=1) + np.log(weights.sum(axis=1))
    result: Floats = _LOG_PRIOR - misfit / 2
    return result


def as_probabilities(log_weights: Floats) -> Floats:
    weights: Floats = np.exp(log_weights - log_weights.max())
    return weights / float(weights.sum())
