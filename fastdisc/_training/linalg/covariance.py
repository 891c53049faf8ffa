"""The inverse of a Gram matrix, without the columns that earlier ones determine."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastdisc._training.linalg.cholesky import RIDGES, Cholesky

# Other columns may inflate a variance by this factor before its fifth digit is rounding error.
_MOST_INFLATION = 1e11


class Inverse(NamedTuple):
    #: A generalised inverse: it is 0 in the rows and columns that are not kept.
    matrix: np.ndarray
    #: The columns that were wanted, but that earlier ones determine.
    dependent: np.ndarray
    #: For each of those, a direction along which the matrix is flat. It is 1 in that column, and
    #: 0 in the others that are not kept.
    null: np.ndarray


def inverted(gram: np.ndarray, is_wanted: np.ndarray) -> Inverse:
    """Inverts the wanted rows and columns. Of collinear columns the last is left out, as in R."""
    kept = np.flatnonzero(is_wanted & (gram.diagonal() > 1e-280))
    while True:
        own = gram if len(kept) == len(gram) else gram[np.ix_(kept, kept)]
        whitening, is_dependent = _whitening(own)
        if not is_dependent.any():
            break
        kept = kept[~is_dependent]
    matrix = whitening.T @ whitening
    if len(kept) < len(gram):
        matrix, own = np.zeros(gram.shape), matrix
        matrix[np.ix_(kept, kept)] = own
    dependent = np.setdiff1d(np.flatnonzero(is_wanted), kept)
    null = np.zeros((len(dependent), len(gram)))
    null[:, kept] = -gram[np.ix_(dependent, kept)] @ whitening.T @ whitening
    null[np.arange(len(dependent)), dependent] = 1
    return Inverse(matrix, dependent, null)


def _whitening(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """inv(L) for gram = L L', and which columns depend on earlier ones.

    Row j of inv(L) is the combination of column j and earlier ones that has a square of 1, so it
    is huge if they nearly cancel. Past such a column only a factor with a ridge can be trusted.
    """
    if not len(gram):
        return gram, np.zeros(0, bool)
    for ridge in (0.0, *RIDGES):
        if (factor := Cholesky.of(gram, (ridge,))) is None:
            continue
        whitening = factor.whitening()
        inflation = np.einsum("ij,ij,j->i", whitening, whitening, gram.diagonal())
        if ridge:
            return whitening, inflation >= min(_MOST_INFLATION, 0.1 / ridge, inflation.max())
        if inflation.max() < _MOST_INFLATION:
            return whitening, np.zeros(len(gram), bool)
    raise AssertionError("A Gram matrix has a factor once its diagonal is doubled.")
