"""The checks for `LinearSVC`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._verify.classifier import ClassifierTwin
from fastdisc._verify.least_squares import LeastSquaresTwin
from fastdisc._verify.twin import LEAST_TOLERANCE
from fastdisc.reference._svc import fit_svc, svc_objective


class SvcTwin(LeastSquaresTwin):
    """The checks for convex least squares, on the squared hinge."""

    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        ClassifierTwin.__init__(self, model, X, y, sample_weight)
        self._C = float(model.C)
        self._alpha, self._link = 1 / self._C, "identity"
        self.tolerance = max(10 * float(model.tol), LEAST_TOLERANCE)

    def _fit(self, rows: Any, **options: Any) -> Any:
        options.update(fit_intercept=self._model.fit_intercept)
        return fit_svc(rows, self._y, self._C, self._weights, **options)

    def _objective(self, weights: Any) -> float:
        coef, intercept = weights
        return svc_objective(self._rows, self._y, coef, intercept, self._C, self._weights)
