"""The covariance of a logistic model's weights, the inverse of its information, if there is one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastdisc._objectives.hessian.information import CentredSums
from fastdisc._objectives.objective import CONSTANT_SPREAD
from fastdisc._training.linalg.cholesky import Cholesky

# Other columns may inflate a variance by this factor before its fifth digit is rounding error.
_MOST_INFLATION = 1e11
# Looser, so that columns which only just fail that test are still found.
_NULL_EIGENVALUE = 1e-9
_LEAST_PART = 1e-3


class Curvature(NamedTuple):
    """For each class but the reference, and each column with the intercept last."""

    #: Square, with the classes one after another.
    covariance: np.ndarray
    #: Newton's step, with a row for each of those classes.
    step: np.ndarray


class Dependence(NamedTuple):
    constant: np.ndarray
    collinear: np.ndarray
    #: How many of the collinear columns are redundant.
    n_redundant: int


def inverted(sums: CentredSums, reference: int, has_intercept: bool) -> Curvature | None:
    """In the columns' own units. None if the Hessian is singular to within rounding."""
    if _is_constant(sums).any():
        return None
    n_classes, width = len(sums.gradient), len(sums.centre) + has_intercept
    hessian = np.zeros((n_classes, width, n_classes, width))
    pairs = zip(*np.triu_indices(n_classes, 1), sums.grams[:, :width, :width], strict=True)
    for a, b, gram in pairs:
        hessian[a, :, a] += gram
        hessian[b, :, b] += gram
        hessian[a, :, b] = hessian[b, :, a] = -gram
    free = np.flatnonzero(np.arange(n_classes * width) // width != reference)
    covariance = _inverse(hessian.reshape(n_classes * width, -1)[np.ix_(free, free)])
    if covariance is None:
        return None
    step = -(covariance @ sums.gradient[:, :width].ravel()[free]).reshape(-1, width)
    if has_intercept:
        blocks = covariance.reshape(*step.shape, *step.shape)
        for values in (step, blocks, blocks.transpose(2, 3, 0, 1)):
            values[..., -1] -= values[..., :-1] @ sums.centre
    return Curvature(covariance, step)


def _inverse(matrix: np.ndarray) -> np.ndarray | None:
    if (factor := Cholesky.of(matrix)) is None:
        return None
    whitening = factor.whitening()
    inverse = whitening.T @ whitening
    return inverse if (inverse.diagonal() * matrix.diagonal()).max() < _MOST_INFLATION else None


def _is_constant(sums: CentredSums) -> np.ndarray:
    squares = sums.grams.diagonal(axis1=1, axis2=2).sum(axis=0)[:-1]
    return np.asarray(squares <= sums.total * (CONSTANT_SPREAD * sums.centre) ** 2 + 1e-280)


def dependence(sums: CentredSums) -> Dependence:
    """The columns that are to blame if the one matrix of `sums` is singular."""
    is_constant = _is_constant(sums)
    varying = np.flatnonzero(~is_constant)
    gram = sums.grams[0][np.ix_(varying, varying)]
    unit = gram.diagonal() ** -0.5
    values, vectors = np.linalg.eigh(gram * unit * unit[:, None])
    null = vectors[:, values < _NULL_EIGENVALUE]
    is_involved = np.linalg.norm(null, axis=1) > _LEAST_PART
    return Dependence(np.flatnonzero(is_constant), varying[is_involved], null.shape[1])
