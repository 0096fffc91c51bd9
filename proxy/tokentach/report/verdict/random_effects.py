"""A Bayesian random-effects model: windows differ a little for no reason that a log shows.

The standard deviation between windows is unknown, so every test averages over a grid of values, each
weighted by its posterior probability. The prior says: usually under 15%, now and then much more. With two
or three windows the prior decides, which is why so few can show only a large gap.
"""

from typing import Final

import numpy as np

from tokentach.records.table import Floats

BETWEEN_WINDOW_SD: Final[Floats] = np.geomspace(0.004, 3, 48)

# Half a Student's t with 4 degrees of freedom and a scale of 0.08, on a grid that is even in the logarithm.
_LOG_PRIOR: Final = np.log(BETWEEN_WINDOW_SD) - 2.5 * np.log1p((BETWEEN_WINDOW_SD / 0.08) ** 2 / 4)


def weights_of(variance: Floats) -> Floats:
    """A row for each standard deviation, a column for each window."""
    return 1 / (variance + BETWEEN_WINDOW_SD[:, None] ** 2)


def centred(values: Floats, weights: Floats) -> Floats:
    result: Floats = values - (weights @ values / weights.sum(axis=1))[:, None]
    return result


def log_posterior(weights: Floats, deviations: Floats) -> Floats:
    """Of each standard deviation, if all windows share one unknown level; up to a constant."""
    misfit = (weights * deviations**2 - np.log(weights)).sum(axis=1) + np.log(weights.sum(axis=1))
    result: Floats = _LOG_PRIOR - misfit / 2
    return result


def as_probabilities(log_weights: Floats) -> Floats:
    weights: Floats = np.exp(log_weights - log_weights.max())
    return weights / float(weights.sum())
