"""A variance for each column of a group, as a ratio to the group's.

Often a few plain numbers matter far more than the rest. The log ratios are therefore taken to be
normal, with a mean and a variance that are unknown too. Were they set to their most likely values,
many weak columns would be overfitted. Instead each column gets the ratio under which its fitted
weights equal their posterior mean, with the ratio, the mean and the variance all averaged out.

The Hessian tells what the rows say of one column, whatever its own variance C (Tipping and Faul,
2003, "Fast marginal likelihood maximisation for sparse Bayesian models"). Let its k weights w have
k g effective parameters. Multiplying C by r, with d = 1 + g (r - 1), multiplies w by r / d and adds

    (|w|^2 / C (r - 1) / d - k log d) / 2

to the log marginal likelihood. The columns are treated as independent, and the rounds correct that.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy.special import softmax

# The averages are sums over these log ratios, and over their means and variances.
_LOGS, _MEANS = np.linspace(-14, 14, 57), np.linspace(-6, 6, 25)
_VARIANCES, _VARIANCE_OF_MEAN = (1e-3, 1.0, 2.0, 4.0, 8.0), 8.0
# Whole steps would make correlated columns take turns. So a step is shortened, and further while
# each undoes the last.
_LENGTH, _SHORTER, _LONGER, _LONGEST = 0.7, 0.5, 1.1, math.log(10)


class RatioUpdates:
    """The ratios stay 1 outside the columns `is_own`, and keep the geometric mean 1 within them."""

    def __init__(self, is_own: np.ndarray, n_weights: int) -> None:
        self._is_own, self._n_weights = is_own, n_weights
        self._length, self._asked = _LENGTH, np.zeros(is_own.sum())

    def next(
        self, ratios: np.ndarray, shown: np.ndarray, effective: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Better ratios, from each column's |w|^2 / C and effective parameters, and how far the
        weights still have to move, in half squared standard errors."""
        own, better = self._is_own, ratios.copy()
        if not own.any():
            return better, 0.0
        shown, shares = shown[own], np.clip(effective[own] / self._n_weights, 0, 1 - 1e-12)
        asked = np.log(posterior_changes(ratios[own], shown, shares, self._n_weights))
        asked -= asked.mean()
        turn = _SHORTER if asked @ self._asked < 0 else _LONGER
        self._length, self._asked = min(turn * self._length, _LENGTH), asked
        steps = np.clip(self._length * asked, -_LONGEST, _LONGEST)
        better[own] *= np.exp(steps - steps.mean())
        rises = np.expm1(asked)
        return better, float(shown * (1 - shares) @ np.square(rises / (1 + shares * rises))) / 2


def posterior_changes(
    ratios: np.ndarray, shown: np.ndarray, shares: np.ndarray, n_weights: int
) -> np.ndarray:
    """The r of each column at which r / d equals its posterior mean. `shares` holds the g."""
    r, g = np.exp(_LOGS) / ratios[:, None], shares[:, None]
    d = 1 - g + g * r
    likelihoods = softmax((shown[:, None] * (r - 1) / d - n_weights * np.log(d)) / 2, axis=1)
    priors, log_chances = _priors()
    by_prior = np.maximum(likelihoods @ priors, 1e-300)
    chances = softmax(np.log(by_prior).sum(axis=0) + log_chances)
    posteriors = likelihoods * ((chances / by_prior) @ priors.T)
    return np.asarray((posteriors * r / d).sum(axis=1) / (posteriors / d).sum(axis=1))


@functools.cache
def _priors() -> tuple[np.ndarray, np.ndarray]:
    """A column of chances over `_LOGS` for each mean and variance, and that pair's log chance."""
    means, variances = (grid.ravel() for grid in np.meshgrid(_MEANS, _VARIANCES))
    priors = softmax(-np.square(_LOGS[:, None] - means) / (2 * variances), axis=0)
    return priors, -np.square(means) / (2 * _VARIANCE_OF_MEAN)
