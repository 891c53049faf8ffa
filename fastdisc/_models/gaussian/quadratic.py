"""Quadratic discriminant analysis."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs import arguments
from fastdisc._kernels.gaussian import squared_distances
from fastdisc._models.base.model import Scorer
from fastdisc._models.base.scoring import HighestScore
from fastdisc._models.gaussian.base import GaussianClassifier, is_table, log_priors
from fastdisc._objectives.class_moments import ClassMoments
from fastdisc._rows.matrices import BlockMatrix
from fastdisc._rows.storage import Storage
from fastdisc._rows.targets import read_only
from fastdisc._training.gaussian import Gaussians

# Limits on one call of the kernel, which Ctrl-C waits for and which takes its rows dense.
_MOST_PRODUCTS, _MOST_VALUES = 1 << 31, 1 << 18


@dataclass(kw_only=True, eq=False, repr=False)
class QuadraticDiscriminantAnalysis(HighestScore, GaussianClassifier):
    """Gaussian classes that each have their own covariance, fitted in one pass.

    With the mean ``m_k`` and covariance ``S_k``, class k scores
    ``log(prior_k) - (log det S_k + (x - m_k) @ inv(S_k) @ (x - m_k)) / 2``. Columns need no
    scaling or centring, and may be constant or collinear.

    Parameters
    ----------
    reg_param : float, default=0.0
        A number r from 0 to 1 gives ``(1 - r) S_k + r I``, after any shrinkage.
    shrinkage : float, "auto" or None, default=None
        A number a from 0 to 1 gives ``(1 - a) S_k + a mean(diag(S_k)) I``. "auto" shrinks each
        class's correlations by the OAS estimate, whatever the columns' units. Set it if a class has
        fewer rows than there are columns.
    priors : array of shape (n_classes,) or None, default=None
        None is each class's share of the weight.
    n_jobs : int or None, default=None
        Threads; None uses every core that the process may use. It never changes the result.
    verbose : int, default=0
        Show a progress bar on standard error.
    solver, store_covariance, tol, covariance_estimator
        For code written for scikit-learn. "svd", "lsqr" and "eigen" are aliases of "auto", and
        `covariance_` is always stored. The last two are refused unless left at their defaults.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    means_, priors_ : ndarray
        Each class's mean and prior.
    covariance_ : list of ndarray
        Each class's covariance, after shrinkage and `reg_param`.
    rotations_, scalings_ : list of ndarray
        Each covariance's eigenvectors as columns, and its eigenvalues, largest first.
    rank_ : int
        The number of directions that have variance, and so are used.
    n_features_in_, feature_names_in_
        The number of X's columns, and their names if it had any.

    Notes
    -----
    It takes only numbers, and holds ``n_columns**2`` of them for each class. The notes on
    `LinearDiscriminantAnalysis` apply too.
    """

    _is_pooled = False
    #: For each class, its `Whitening.factor` and its score at its mean.
    _factors: np.ndarray = field(init=False)
    _peaks: np.ndarray = field(init=False)
    covariance_: list[np.ndarray] = field(init=False)

    reg_param: float = 0.0

    # Scores do not need these two, and they cost more than the rest of a wide fit.
    @cached_property
    def scalings_(self) -> list[np.ndarray]:
        """Each covariance's eigenvalues, largest first."""
        return [np.maximum(np.linalg.eigvalsh(matrix)[::-1], 0) for matrix in self.covariance_]

    @cached_property
    def rotations_(self) -> list[np.ndarray]:
        """Each covariance's eigenvectors, as columns in the order of `scalings_`."""
        return [np.linalg.eigh(matrix)[1][:, ::-1] for matrix in self.covariance_]

    def _from_scores(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        check_is_fitted(self, "means_")
        means = read_only(np.require(self.means_, np.float64, ["C", "A"]))
        if means.shape != self._factors.shape[:2]:  # the kernel trusts it
            raise ValueError(f"means_ must keep the shape {self._factors.shape[:2]}.")

        def scorer_for(storage: Storage) -> Scorer:
            self._check_width(storage.shape[1], means.shape[1])
            return partial(_scores, means, read_only(self._factors), self._peaks)

        return self._by_blocks(X, scorer_for, finish)

    _takes_basis = False

    def _regularisation(self) -> tuple[float | str, float]:
        reg_param = arguments.check_number("reg_param", self.reg_param, 0, 1, "from 0 to 1")
        return super()._regularisation()[0], reg_param

    def _discriminants(
        self, moments: ClassMoments, gaussians: Gaussians, priors: np.ndarray
    ) -> dict[str, Any]:
        factors, log_determinants = map(np.array, zip(*gaussians.whitenings, strict=True))
        return {
            "_factors": factors,
            "_peaks": log_priors(priors) - log_determinants / 2,
            "covariance_": list(gaussians.covariances),
        }

    def _saved_state(self) -> dict[str, Any]:
        return super()._saved_state() | {"factors": self._factors, "peaks": self._peaks}

    def _restore(self, state: dict[str, Any]) -> None:
        self._restore_moments(state)
        self._factors, self._peaks = np.ascontiguousarray(state["factors"]), state["peaks"]
        shape = self._moments.scatter.shape
        if not (is_table(self._factors, shape) and is_table(self._peaks, shape[:1])):
            raise ValueError("its covariances do not match its classes and columns")


def _scores(
    means: np.ndarray, factors: np.ndarray, peaks: np.ndarray, X: BlockMatrix
) -> np.ndarray:
    n_classes, width = means.shape
    step = 32 * math.ceil(min(_MOST_PRODUCTS / factors.size, _MOST_VALUES / width) / 32)
    parts = []
    for start in range(0, X.n_rows or 1, step):
        rows = X.rows(slice(start, start + step)).dense()
        parts.append(np.empty((n_classes, len(rows))))
        squared_distances(rows, means, factors, parts[-1])
    scores = peaks[:, None] - np.hstack(parts) / 2
    return (scores[1:] - scores[:1] if n_classes == 2 else scores).T
