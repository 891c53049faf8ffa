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
from fastdisc._models.logistic.auto import are_plain_numbers, groups_of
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
        is_penalised, strengths = np.isfinite(model.C_), model.C_factor_ / model.C_
        groups = np.unique(groups_of(terms)[is_penalised], return_inverse=True)[1]
        ratios = getattr(model, "C_ratios_", np.ones(terms.width))  # an older model has none

        def unevenness(factors: np.ndarray) -> tuple[float, list[float]]:
            by_column = factors[is_penalised] / (strengths * ratios)[is_penalised]
            means = np.bincount(groups, by_column) / np.bincount(groups)
            return float(np.abs(by_column / means[groups] - 1).max()), means.tolist()

        uneven, variances = min(map(unevenness, self._possible_factors(matrix, terms)))
        shown, effective, value = self._at_strengths(matrix, strengths)
        by_group = (np.bincount(groups, each[is_penalised]) for each in (shown, effective))
        gain = _gain(np.log(variances), *by_group)
        if (ratios != 1).any():
            own = are_plain_numbers(terms) & (np.dot(self._weights, matrix != 0) > 0)
            gain += _move(ratios[own], shown[own], effective[own], len(model.classes_) - 1)
            uneven += float(np.abs(ratios[~own] - 1).sum())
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
        # The intercept takes up a column's centre, which would cost the Hessian its digits.
        # An outlier would move the mean far from every other row.
        centre = np.median(matrix, axis=0) * (matrix.all(axis=0) & bool(fitted.fit_intercept))
        rows = list(PlainRows(sp.csr_array(matrix - centre)))
        facts = self._weights, strengths.tolist(), bool(fitted.fit_intercept)
        effective = np.array(reference.effective_parameters(rows, p, *facts))
        return strengths * np.square(fitted.coef_).sum(axis=0), effective, fitted.objective_


def _gain(logs: np.ndarray, shown: np.ndarray, effective: np.ndarray) -> float:
    """Of a Newton step in the groups' log variances."""
    falling = np.maximum(effective, 0)
    slopes = (shown - falling) / 2 + (logs.mean() - logs) / evidence.LOG_VARIANCE
    curvatures = np.maximum(shown, falling) / 2 + 1 / evidence.LOG_VARIANCE
    ends = np.log([evidence.LEAST_VARIANCE, evidence.MOST_VARIANCE])
    return float(slopes @ (np.clip(logs + slopes / curvatures, *ends) - logs) / 2)


def _move(ratios: np.ndarray, shown: np.ndarray, effective: np.ndarray, n_weights: int) -> float:
    """Of the weights to their posterior means, in half squared standard errors. A change that all
    the columns share is their group's."""
    facts = ratios.tolist(), shown.tolist(), effective.tolist()
    logs = np.log(reference.variance_changes(*facts, n_weights))
    rises, shares = np.expm1(logs - logs.mean()), np.clip(effective / n_weights, 0, 1)
    return float(shown * (1 - shares) @ np.square(rises / (1 + shares * rises))) / 2


def _as_array(rows: list[Any], width: int) -> np.ndarray:
    matrix = np.zeros((len(rows), width))
    for line, row in zip(matrix, rows, strict=True):
        if isinstance(row, dict):
            line[list(row)] = list(row.values())
        else:
            line[:] = row
    return matrix
