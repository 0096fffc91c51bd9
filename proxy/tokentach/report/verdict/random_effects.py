"""A Bayesian random-effects model: windows differ a little for no reason that a log shows.

The standard deviation between windows is unknown, so every test averages over a grid of values, each
weighted by its posterior probability. The prior says: usually under 15%, now and then much more. With two
or three windows the prior decides, which is why so few can show only a large gap.
"""

from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints

BETWEEN_WINDOW_SD: Final[Floats] = np.geomspace(0.004, 3, 48)

# Half a Student's t with 4 degrees of freedom and a scale of 0.08, on a grid that is even in the logarithm.
_LOG_PRIOR: Final = np.log(BETWEEN_WINDOW_SD) - 2.5 * np.log1p((BETWEEN_WINDOW_SD / 0.08) ** 2 / 4)
_PERSISTENCE_PRIOR: Final = {0: 0.8, 0.6: 0.15, 0.9: 0.05}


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


class Drift:
    """Random effects that may persist from one window to the next, as an AR(1) process.

    A provider that drifts for hours can line up with a day's one peak, so such hours must count as fewer.
    Each row is a standard deviation of the change between windows, with one degree of persistence.
    """

    def __init__(self, window: Ints, variance: Floats) -> None:
        change_sd = BETWEEN_WINDOW_SD[::2]
        persistence = np.repeat(list(_PERSISTENCE_PRIOR), len(change_sd))[:, None]
        spread = np.tile(change_sd, len(_PERSISTENCE_PRIOR))[:, None] ** 2 / (1 - persistence**2)
        shared, new = spread * persistence ** np.diff(window), spread + variance
        carried = shared / new[:, :-1]
        new[:, 1:] -= carried * shared
        self.log_prior = np.add.outer(np.log(list(_PERSISTENCE_PRIOR.values())), _LOG_PRIOR[::2]).ravel()
        self.log_prior -= np.log(new).sum(axis=1) / 2
        # The inverse of the covariance is tridiagonal, as in the Prais-Winsten transformation.
        self._diagonal, self._beside = 1 / new, -carried / new[:, 1:]
        self._diagonal[:, :-1] -= carried * self._beside

    def products(self, left: Floats, right: Floats, row: int | slice = slice(None)) -> Floats:
        """The weighted inner product of each series in `left` with each in `right`, for each row."""
        across = left[:, None, 1:] * right[:, :-1] + left[:, None, :-1] * right[:, 1:]
        return np.asarray(left[:, None] * right @ self._diagonal[row].T + across @ self._beside[row].T)
