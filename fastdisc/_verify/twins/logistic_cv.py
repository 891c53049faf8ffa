"""The checks for `LogisticRegressionCV`: a plain loop over its folds and penalties."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv

from fastdisc import reference
from fastdisc._inputs.labels import encode_labels
from fastdisc._models.base.offset_scorer import AtOffset
from fastdisc._models.logistic.regression import LogisticRegression
from fastdisc._verify.minimum import STATED_OBJECTIVE, solver_tolerance
from fastdisc._verify.options import any_offset, plain_offset
from fastdisc._verify.plain import relative_error, take_rows
from fastdisc._verify.predictions import linear_scores, of_linear_classifier
from fastdisc._verify.twins.base import Errors, Findings, Sampling, Twin, shares_of, worst_gap
from fastdisc._verify.twins.classifier import ClassifierTwin
from fastdisc._verify.twins.logistic import LogisticTwin
from fastdisc.reference._scores import SCORINGS, classification_score

_Check = Callable[[LogisticTwin], Findings]
_SAMPLE_FOLDS = 3
_OPTIONS = ("tol", "fit_intercept", "class_weight", "penalty_factor", "standardize", "bounds")
_SHARED = ("n_features_in_", "feature_names_in_", "basis_", "classes_", "objective_")


class LogisticCvTwin(Twin):
    prediction_errors = staticmethod(of_linear_classifier)

    def __init__(
        self,
        model: Any,
        X: Any,
        y: np.ndarray,
        sample_weight: Any = None,
        groups: Any = None,
        offset: Any = None,
        classes: Any = None,
    ) -> None:
        self._model, self._X, self._y = model, X, y
        weight = 1.0 if sample_weight is None else sample_weight
        self._weight, self._is_weighted = np.broadcast_to(weight, len(y)), sample_weight is not None
        self.tolerance = solver_tolerance(model)
        labels = np.unique(y, return_inverse=True)[1] if y.dtype == object else y
        labels = labels.argmax(axis=1) if y.ndim == 2 else labels
        self._offset = plain_offset(offset, len(y), len(model.coef_))
        splitter, rows = check_cv(model.cv, labels, classifier=True), np.arange(len(y))
        self._folds, again = (
            [(rows[train], rows[test]) for train, test in splitter.split(X, labels, groups)]
            for _ in range(2)
        )
        is_same = len(self._folds) == len(again) == len(model.scores_) and all(
            np.array_equal(np.concatenate(first), np.concatenate(second))
            for first, second in zip(self._folds, again, strict=True)
        )
        if not is_same:
            raise ValueError(
                "cv does not give the same folds again, so the fit cannot be checked. Give the "
                "splitter an integer random_state, or pass a list of folds."
            )

    @staticmethod
    def sampling(estimator: Any, y: Any, n_rows: int, fit_params: dict[str, Any]) -> Sampling:
        """A splitter's folds may not exist in a sample, so that gets stratified ones."""
        order, _, _, parameters = ClassifierTwin.sampling(estimator, y, n_rows, fit_params)
        n_folds = int(estimator.cv) if isinstance(estimator.cv, Integral) else _SAMPLE_FOLDS
        labels = y.argmax(axis=1) if "classes" in fit_params else y
        codes = encode_labels(np.ravel(labels))[1][order]
        is_lead = np.zeros(len(order), bool)
        for code in np.unique(codes):
            is_lead[np.flatnonzero(codes == code)[:n_folds]] = True
        order = np.concatenate([order[is_lead], order[~is_lead]])
        why = "a row of each class for each fold"
        return Sampling(order, int(is_lead.sum()), why, parameters | {"cv": n_folds})

    @staticmethod
    def sample_params(fit_params: dict[str, Any], rows: np.ndarray, n_rows: int) -> dict[str, Any]:
        return Twin.sample_params(fit_params, rows, n_rows) | {"groups": None}

    def predict(self) -> object:
        return self._model.predict_proba(self._X, **any_offset(self._model))

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        return self._errors(lambda twin: twin.against_own_fit(check_time))

    def at_own_weights(self, max_seconds: float) -> Errors:
        shares = shares_of(max_seconds)
        return self._errors(lambda twin: (twin.at_own_weights(next(shares)), 0.0))[0]

    def _errors(self, check: _Check) -> Findings:
        model = self._model
        final = self._single(model.C_, model.l1_ratio_, model.coef_, model.intercept_)
        twin = LogisticTwin(final, self._X, self._y, self._weight, self._offset)
        (errors, seconds), self.gap = check(twin), twin.gap
        if not model.refit:  # an average of minima is no minimum
            errors, self.gap = {STATED_OBJECTIVE: errors[STATED_OBJECTIVE]}, None
        excess, scores = [], np.empty(model.scores_.shape)
        for number, (train, test) in enumerate(self._folds):
            is_present, data = self._training(train)
            for row, column in np.ndindex(scores.shape[1:]):
                weights = self._split(model.coefs_paths_[number, row, column])
                fitted = self._single(model.Cs_[column], model.l1_ratios_[row], *weights)
                stated = model.scores_[number, row, column]
                scores[number, row, column] = self._nearest_score(fitted, test, stated)
                twin = LogisticTwin(_among(fitted, is_present), *data)
                found, spent = check(twin)
                excess += [error for name, error in found.items() if name != STATED_OBJECTIVE]
                self.gap, seconds = worst_gap([self.gap, twin.gap]), seconds + spent
        gaps = np.where(np.isnan(scores) & np.isnan(model.scores_), 0, scores - model.scores_)
        errors["the folds' objectives above their minima"] = float(np.max(excess))
        errors["scores_ at the same weights"] = float(np.abs(gaps).max())
        errors["the choice from scores_"] = self._error_of_choice()
        return errors, seconds

    def _training(self, rows: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
        """Which classes these rows have, and the arguments of a fit to those classes alone."""
        y, weight, offset = self._y[rows], self._weight[rows], self._offset
        is_present = weight @ y > 0 if y.ndim == 2 else np.isin(self._model.classes_, y[weight > 0])
        if offset is not None:
            offset = offset[rows] if is_present.all() else offset[rows][:, is_present]
        y = y[:, is_present] if y.ndim == 2 else y
        return is_present, (take_rows(self._X, rows), y, weight, offset)

    def _split(self, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._model.fit_intercept:
            return path[:, :-1], path[:, -1]
        return path, np.zeros(len(path))

    def _single(self, C: float, l1_ratio: float, coef: Any, intercept: Any) -> LogisticRegression:
        """What a separate fit would be, if it came to these weights."""
        model = self._model
        options = {name: getattr(model, name) for name in _OPTIONS}
        single = LogisticRegression(C=C, l1_ratio=l1_ratio, **options)
        shared = {name: value for name, value in vars(model).items() if name in _SHARED}
        single.__dict__.update(
            shared, coef_=coef, intercept_=intercept, converged_=model.converged_
        )
        return single

    def _nearest_score(self, fitted: LogisticRegression, test: np.ndarray, stated: float) -> float:
        """Of the fold's scores that rounding allows, the nearest to the one `stated`."""
        X, weight = take_rows(self._X, test), self._weight[test]
        codes = {label: code for code, label in enumerate(fitted.classes_.tolist())}
        offset = None if self._offset is None else self._offset[test]
        places: Any = slice(None)
        if self._y.ndim == 2:
            places, y, weight = reference.copies_for_shares(self._y[test].tolist(), weight.tolist())
        else:
            y = [codes.get(label, 0) for label in self._y[test].tolist()]  # others weigh nothing
        scoring = self._model.scoring or "accuracy"
        if scoring not in SCORINGS:
            weighting = {"sample_weight": weight} if self._is_weighted else {}
            model = fitted if offset is None else AtOffset(fitted, offset)
            return float(get_scorer(scoring)(model, X, fitted.classes_[y], **weighting))
        scores, rounding, _ = linear_scores(fitted, X)
        scores, rounding = (scores if offset is None else scores + offset)[places], rounding[places]
        is_own = np.equal.outer(y, range(len(codes)))[:, -scores.shape[1] :]
        rounding, ends = np.where(is_own, rounding, -rounding), []
        for moved in scores - rounding, scores + rounding:
            chances = np.exp(list(map(reference.log_probabilities, moved.tolist()))).tolist()
            ends.append(classification_score(scoring, chances, y, list(weight)))
        return float(np.clip(np.nan_to_num(stated), min(ends), max(ends)))

    def _error_of_choice(self) -> float:
        model = self._model
        tables = [model.scores_.sum(axis=0)] if model.refit else model.scores_
        cells = [(row, column) for column, row in np.ndindex(model.scores_.shape[:0:-1])]
        best = [max(cells, key=np.nan_to_num(table, nan=-np.inf).__getitem__) for table in tables]
        Cs = np.array([model.Cs_[column] for _, column in best])
        strength = 1 / Cs.mean() if model.alphas is None else (1 / Cs).mean()
        ratio = np.mean([model.l1_ratios_[row] for row, _ in best])
        errors = [relative_error(1 / model.C_, strength), abs(model.l1_ratio_ - ratio)]
        if not model.refit:
            paths = [path[cell] for path, cell in zip(model.coefs_paths_, best, strict=True)]
            expected = np.column_stack(self._split(np.mean(paths, axis=0)))
            errors.append(relative_error(np.c_[model.coef_, model.intercept_], expected))
        return float(max(errors))


def _among(fitted: LogisticRegression, is_present: np.ndarray) -> LogisticRegression:
    """Takes away the other classes."""
    if not is_present.all():
        weights = np.c_[fitted.coef_, fitted.intercept_][is_present]
        weights = np.diff(weights, axis=0) if len(weights) == 2 else weights
        fitted.coef_, fitted.intercept_ = weights[:, :-1], weights[:, -1]
        fitted.classes_ = fitted.classes_[is_present]
    return fitted
