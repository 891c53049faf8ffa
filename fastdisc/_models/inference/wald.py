"""A Wald test for each term: could all of its coefficients be 0?"""

from __future__ import annotations

import numpy as np
from scipy.linalg import null_space

from fastdisc._models.inference.curvature import LEAST_PART, Curvature
from fastdisc._training.linalg.covariance import inverted


def wald_test(
    curvature: Curvature, columns: np.ndarray, sandwich: np.ndarray | None
) -> tuple[float, float]:
    """The degrees of freedom and chi-squared, b' inv(V) b, for some of the design's columns.

    The weights b are those of every class. Aliased and held weights are left out, and so are the
    combinations without a finite estimate. V is from `sandwich`, or else the inverse Hessian.
    """
    design = curvature.design
    places = (np.arange(design.shape[0])[:, None] * design.shape[1] + columns + 1).ravel()
    places = places[curvature.is_estimated[places]]
    block = np.ix_(places, places)
    b = curvature.coef[design.classes].ravel()[places]
    covariance = (curvature.inverse if sandwich is None else sandwich)[block]
    # If the true weights are 0, a penalty makes b vary less than V says, by V prior V.
    prior = curvature.prior[places][:, places]
    is_shrunken = sandwich is None and prior.count_nonzero()
    excess = covariance @ (prior @ covariance) if is_shrunken else None
    if (null := curvature.null[:, places]).any():
        finite = _finite_combinations(null)
        b, covariance = finite @ b, finite @ covariance @ finite.T
        excess = None if excess is None else finite @ excess @ finite.T
    inverse = inverted(covariance, np.ones(len(b), bool))
    if not (df := len(b) - len(inverse.dependent)):
        return 0.0, np.nan
    chi2 = float(b @ inverse.matrix @ b)
    if excess is None:
        return df, chi2
    # The statistic is then a weighted sum of squares, with these eigenvalues as the weights. A
    # scaled chi-squared has the same mean and variance (Satterthwaite, 1946).
    shares = inverse.matrix @ (covariance - excess)
    mean, squares = shares.trace(), np.einsum("ij,ji->", shares, shares)
    return (mean**2 / squares, chi2 * mean / squares) if mean > LEAST_PART**2 else (0.0, np.nan)


def _finite_combinations(null: np.ndarray) -> np.ndarray:
    """Rows that span the combinations which no direction in `null` changes."""
    is_moved = np.asarray(null.any(axis=0))
    moves = null[null.any(axis=1)][:, is_moved]
    moves /= np.abs(moves).max(axis=1, keepdims=True)
    scale = np.abs(moves).max(axis=0)
    steady = null_space(moves / scale, LEAST_PART).T / scale
    mixed = np.zeros((len(steady), len(is_moved)))
    mixed[:, is_moved] = steady
    return np.vstack([np.eye(len(is_moved))[~is_moved], mixed])
