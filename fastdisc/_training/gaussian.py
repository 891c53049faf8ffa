"""From class moments to Gaussian models: shrinking covariances, and inverting singular ones.

A covariance S = scatter / weight is shrunk to (1 - a) S + a T, for a diagonal target T. Scores then
need a whitening W with W S W' = I, and log det S. If S is singular, both are taken within the span
of the data, with a floor under each direction's variance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastdisc._objectives.class_moments import ClassMoments
from fastdisc._objectives.objective import NotFinite, check_squares
from fastdisc._training.linalg.cholesky import Cholesky

#: In a singular covariance, no direction keeps less than this share of its total variance.
FLOOR = 1e-10
# On standardised columns, a total variance under this share of the largest is rounding.
_NO_VARIANCE = 1e-13
# A correlation matrix is singular if its inverse has a larger trace than this.
_MOST_INFLATION = 1e11
# A column whose spread is under this share of its mean varies by rounding alone.
_NO_SPREAD = 1e-15


class Whitening(NamedTuple):
    #: Lower triangular. Its product with a centred row has the identity for a covariance.
    factor: np.ndarray
    log_determinant: float


class Gaussians(NamedTuple):
    covariances: np.ndarray
    whitenings: list[Whitening]
    rank: int
    #: For each covariance, whether it was inverted as it is.
    are_exact: list[bool]


def check_finite(moments: ClassMoments) -> None:
    if not (np.isfinite(moments.means).all() and np.isfinite(moments.totals.sum())):
        raise NotFinite
    check_squares(moments.scatter.diagonal(axis1=1, axis2=2).sum(axis=0))


def fit_gaussians(moments: ClassMoments, shrinkage: float | str, reg_param: float) -> Gaussians:
    """A covariance for each of the moments' scatter matrices."""
    is_pooled, total = len(moments.scatter) == 1, moments.totals.sum()
    totals = np.array([total]) if is_pooled else moments.totals
    shares = moments.totals / (total or 1)
    centre, gaps = moments.centred_means(shares)
    between = np.sqrt(shares)[:, None] * gaps
    spread_of_means = np.square(between).sum(axis=0)
    check_squares(spread_of_means)
    covariances = moments.scatter / np.where(totals > 0, totals, 1)[:, None, None]

    def pooled() -> np.ndarray:
        return covariances[0] if is_pooled else np.tensordot(shares, covariances, 1)

    def varying_columns() -> np.ndarray:
        spreads = np.sqrt(pooled().diagonal() + spread_of_means)
        return np.flatnonzero(spreads > _NO_SPREAD * np.abs(centre))

    columns = varying_columns()
    for covariance, weight in zip(covariances, totals, strict=True):
        _regularise(covariance, weight, shrinkage, reg_param)
    if not is_pooled:  # a constant column now has a variance, which may differ between classes
        columns = varying_columns()

    chosen = np.ix_(columns, columns)
    noise = _NO_SPREAD * np.abs(centre[columns])
    exact = [_exact_whitening(covariance[chosen], noise) for covariance in covariances]
    # Linear scores would cancel to nothing between classes that lie together, far from the rest.
    if (
        is_pooled
        and exact[0]
        and np.square(between[:, columns] @ exact[0].factor.T).sum() > 1 / FLOOR
    ):
        exact = [None]
    rank = len(columns)
    if not all(exact):
        overall = (pooled() + between.T @ between)[chosen]
        span, log_volume = _span(overall, may_drop=not any(exact))
        rank = span.shape[1]
    whitenings = []
    for covariance, found in zip(covariances, exact, strict=True):
        part, log_determinant = found or _floored_whitening(covariance[chosen], span, log_volume)
        factor = np.zeros(covariance.shape)
        factor[chosen] = part
        whitenings.append(Whitening(factor, log_determinant))
    return Gaussians(covariances, whitenings, rank, list(map(bool, exact)))


def _regularise(
    covariance: np.ndarray, weight: float, shrinkage: float | str, reg_param: float
) -> None:
    variances = covariance.diagonal().copy()
    if isinstance(shrinkage, str):
        amount, target = _oas_amount(covariance, weight), variances
    else:
        amount, target = shrinkage, variances.mean()
    covariance *= (1 - amount) * (1 - reg_param)
    covariance[np.diag_indices(len(covariance))] += amount * (1 - reg_param) * target + reg_param


def _oas_amount(covariance: np.ndarray, weight: float) -> float:
    """Oracle approximating shrinkage of the correlations, in its form for many columns."""
    columns = np.flatnonzero(covariance.diagonal() > 0)
    spreads, width = np.sqrt(covariance.diagonal()[columns]), len(columns)
    squares = np.square(covariance[np.ix_(columns, columns)] / spreads / spreads[:, None]).sum()
    above, below = squares + width**2, (weight + 1) * (squares - width)
    return float(above / below) if below > above else 1.0


def _exact_whitening(covariance: np.ndarray, noise: np.ndarray) -> Whitening | None:
    """None if the covariance is singular. A column's spread must exceed its `noise`."""
    spreads = np.sqrt(covariance.diagonal())
    if not len(spreads):
        return Whitening(covariance, 0.0)
    if (spreads <= noise).any() or (factor := Cholesky.of(covariance)) is None:
        return None
    whitening = factor.whitening()
    if not np.square(whitening * spreads).sum() < _MOST_INFLATION:
        return None
    return Whitening(whitening, factor.log_determinant)


def _span(overall: np.ndarray, may_drop: bool) -> tuple[np.ndarray, float]:
    """Directions that each have a total variance of 1, and the log-determinant that they undo."""
    spreads = np.sqrt(overall.diagonal())
    variances, directions = np.linalg.eigh(overall / spreads / spreads[:, None])
    least = _NO_VARIANCE * variances[-1]
    if may_drop:
        variances, directions = variances[variances > least], directions[:, variances > least]
    variances = np.maximum(variances, least)
    log_volume = np.log(variances).sum() + 2 * np.log(spreads).sum()
    return directions / np.sqrt(variances) / spreads[:, None], log_volume


def _floored_whitening(covariance: np.ndarray, span: np.ndarray, log_volume: float) -> Whitening:
    shares, directions = np.linalg.eigh(span.T @ covariance @ span)
    shares = np.maximum(shares, FLOOR)
    factor = lower_triangle((span @ (directions / np.sqrt(shares))).T)
    return Whitening(factor, np.log(shares).sum() + log_volume)


def lower_triangle(whitening: np.ndarray) -> np.ndarray:
    """A square one whose products have the same lengths."""
    factor = np.zeros((whitening.shape[1],) * 2)
    factor[-len(whitening) :] = np.flip(np.linalg.qr(whitening[:, ::-1], mode="r"))
    return factor
