"""A change of some columns, X[:, c] -> (X[:, c] - centre) Q, for an orthogonal matrix Q.

Two huge, nearly equal columns become their sum and their difference, which a Hessian can square
without losing it. The weights Q'w give the same scores and the same L2 penalty.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Rotation(NamedTuple):
    columns: np.ndarray
    #: Zeros, unless an intercept can take it up or the loss ignores a shift of the scores.
    centre: np.ndarray
    axes: np.ndarray

    def of_values(self, values: np.ndarray) -> np.ndarray:
        """The new values of `columns`, from their old ones."""
        return np.asarray((values - self.centre) @ self.axes)

    def of_point(self, x: np.ndarray) -> np.ndarray:
        """The weights and intercepts that give the scores of x on the new columns."""
        new = x.copy()
        new[self.columns] = self.axes.T @ x[self.columns]
        new[-1] += self.centre @ x[self.columns]
        return new

    def undone(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `of_point`."""
        old = x.copy()
        old[self.columns] = self.axes @ x[self.columns]
        old[-1] -= self.centre @ old[self.columns]
        return old
