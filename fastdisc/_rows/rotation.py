"""A change of some columns, X[:, c] -> (X[:, c] - centre) Q, for an orthogonal matrix Q.

Two huge, nearly equal columns become their sum and their difference, which a Hessian can square
without losing it. The weights Q'w give the same scores and the same L2 penalty. Where the columns'
penalties differ, Q is instead a matrix that leaves the penalty diagonal.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# A thousand products of two such numbers still add up exactly.
_BITS = 21


class Rotation(NamedTuple):
    columns: np.ndarray
    #: Zeros, unless an intercept can take it up or the loss ignores a shift of the scores.
    centre: np.ndarray
    #: No entry is above 1 in size.
    axes: np.ndarray
    #: That of `axes`, unless they are orthogonal.
    inverse: np.ndarray | None = None

    @property
    def _to_new(self) -> np.ndarray:
        return self.axes.T if self.inverse is None else self.inverse

    def of_values(self, values: np.ndarray) -> np.ndarray:
        """The new values of `columns`, from their old ones.

        Rounding a huge sum would leave noise in a small one, which a fit could take for data. So
        the leading bits are multiplied apart, which is exact (Ozaki et al., 2012).
        """
        sizes = np.maximum(np.abs(values), np.abs(self.centre)).max(axis=1, keepdims=True)
        (high, low), (own, rest) = _split(values, sizes), _split(self.centre, sizes)
        coarse, fine = _split(self.axes, np.ones(1))
        high -= own
        return np.asarray(high @ coarse + (high @ fine + (low - rest) @ self.axes))

    def of_point(self, x: np.ndarray) -> np.ndarray:
        """The weights and intercepts that give the scores of x on the new columns."""
        new = x.copy()
        new[self.columns] = self._to_new @ x[self.columns]
        new[-1] += self.centre @ x[self.columns]
        return new

    def undone(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `of_point`."""
        old = x.copy()
        old[self.columns] = self.axes @ x[self.columns]
        old[-1] -= self.centre @ old[self.columns]
        return old

    def rounded(self, x: np.ndarray) -> np.ndarray:
        """The point that `undone(x)` really stands for, as float64 has rounded it."""
        old, new = self.undone(x).astype(np.longdouble), x.copy()
        new[self.columns] += self._to_new @ (
            old[self.columns] - self.axes @ x[self.columns].astype(old.dtype)
        )
        new[-1] = old[-1] + self.centre @ old[self.columns]
        return new


def _split(values: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bits down to `_BITS` below the size, and the rest."""
    unit = np.ldexp(1.0, np.maximum(np.frexp(sizes)[1] - _BITS, -1000))
    high = np.rint(values / unit) * unit
    return high, values - high
