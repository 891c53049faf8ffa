"""The checks for C="auto": those of a plain fit with its `C_`, and those of `C_` itself."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from fastdisc import reference
from fastdisc._inputs.by_column import factors_of
from fastdisc._models.base.offsets import for_scores
from fastdisc._models.logistic.auto import groups_of
from fastdisc._models.logistic.auto_units import is_in_own_units, with_shared_unit
from fastdisc._training.term_penalties import evidence
from fastdisc._verify.plain import PlainRows, plain_design
from fastdisc._verify.twins.base import Errors, Findings
from fastdisc._verify.twins.logistic import LogisticTwin
from fastdisc.basis._terms import Terms

SHARED = "C_ beside one value for each group"
LIKELIHOOD = "marginal likelihood left by C_"
# Plain Python inverts a Hessian of this many parameters in about a second.
_MOST_PARAMETERS = 250
# The fit judges what is left from the Hessian of one step before its last.
_SLACK = 3


class AutoTwin(LogisticTwin):
    """A model with more parameters than plain Python can invert gets only the plain checks."""

    def __init__(self, model: Any, X: Any, y: np.ndarray, **fit_params: Any) -> None:
        plain = copy(model)
        vars(plain).update(C=1.0, penalty_factor=1 / model.C_, standardize=False)
        for name in ("C_", "scale_"):
            vars(plain).pop(name, None)
        super().__init__(plain, X, y, **fit_params)
        self._learner, self._given_y, self._given_params = model, y, fit_params

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        errors, seconds = super().against_own_fit(check_time)
        return errors | self._of_penalties(), seconds

    def at_own_weights(self, max_seconds: float) -> Errors:
        return super().at_own_weights(max_seconds) | self._of_penalties()

    def _of_penalties(self) -> Errors:
        model = self._learner
        if model.coef_.size + len(model.coef_) > _MOST_PARAMETERS:
            return {}
        rows, terms = list(plain_design(model, self._X)), Terms(vars(model))
        matrix = _as_array(rows, terms.width)
        is_penalised = np.isfinite(model.C_)
        groups = np.unique(groups_of(terms)[is_penalised], return_inverse=True)[1]
        strengths = model.C_factor_ / model.C_

        def unevenness(factors: np.ndarray) -> tuple[float, list[float]]:
            by_column = factors[is_penalised] / strengths[is_penalised]
            means = np.bincount(groups, by_column) / np.bincount(groups)
            return float(np.abs(by_column / means[groups] - 1).max()), means.tolist()

        uneven, variances = min(map(unevenness, self._possible_factors(matrix, terms)))
        squares, effective, value = self._at_strengths(matrix, strengths)
        shown, effective = (np.bincount(groups, own[is_penalised]) for own in (squares, effective))
        logs, falling = np.log(variances), np.maximum(effective, 0)
        slopes = (shown - falling) / 2 + (logs.mean() - logs) / evidence.LOG_VARIANCE
        curvatures = np.maximum(shown, falling) / 2 + 1 / evidence.LOG_VARIANCE
        ends = np.log([evidence.LEAST_VARIANCE, evidence.MOST_VARIANCE])
        gain = slopes @ (np.clip(logs + slopes / curvatures, *ends) - logs) / 2
        allowed = _SLACK * (evidence.SETTLED + evidence.SETTLED_SHARE * value)
        return {SHARED: uneven, LIKELIHOOD: float(np.maximum(gain - allowed, 0) / value)}

    def _possible_factors(self, matrix: np.ndarray, terms: Terms) -> list[np.ndarray]:
        """For each choice of units that held-out rows may have made."""
        model, shared = self._learner, None
        if (units := getattr(model, "scale_", None)) is None:
            found = [reference.column_unit(column, self._weights) for column in matrix.T.tolist()]
            units = np.where(is_in_own_units(terms), 1, found)
            shared = with_shared_unit(units, terms, np.dot(self._weights, matrix != 0) > 0)
        given = factors_of(model.penalty_factor, terms)
        factors = 1 if given is None else given
        return [own**2 * factors for own in (units, shared) if own is not None]

    def _at_strengths(
        self, matrix: np.ndarray, strengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Each column's r w^2 and effective parameters, and the objective, at that minimum."""
        options = {"basis": None, "warm_start": False, "verbose": 0, "solver": "auto", "step": None}
        fitted = clone(self._model).set_params(penalty_factor=strengths, tol=1e-12, **options)
        fitted.set_params(max_iter=1000)
        fit = fitted.fit_proba if np.ndim(self._given_y) == 2 else fitted.fit
        fit(matrix, self._given_y, **self._given_params)
        weights = fitted.coef_.tolist(), fitted.intercept_.tolist()
        scores = np.array(reference.linear_scores(PlainRows(matrix), *weights))
        if (offset := self._given_params.get("offset")) is not None:
            scores += for_scores(offset, scores.shape)
        p = np.exp(list(map(reference.log_probabilities, scores.tolist()))).tolist()
        # The intercept takes up a column's mean, which would cost the Hessian its digits.
        centre = matrix.mean(axis=0) * (matrix.all(axis=0) & bool(fitted.fit_intercept))
        rows = list(PlainRows(sp.csr_array(matrix - centre)))
        facts = self._weights, strengths.tolist(), bool(fitted.fit_intercept)
        effective = np.array(reference.effective_parameters(rows, p, *facts))
        return strengths * np.square(fitted.coef_).sum(axis=0), effective, fitted.objective_


def _as_array(rows: list[Any], width: int) -> np.ndarray:
    matrix = np.zeros((len(rows), width))
    for line, row in zip(matrix, rows, strict=True):
        if isinstance(row, dict):
            line[list(row)] = list(row.values())
        else:
            line[:] = row
    return matrix
