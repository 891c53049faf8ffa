"""The checks for `LogisticRegression`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._models.logistic.regression import l1_share
from fastdisc._models.logistic.strength import C_of
from fastdisc._verify import options
from fastdisc._verify.minimum import SEPARATED, MinimumClassifierTwin
from fastdisc._verify.plain import relative_error, row_weights
from fastdisc._verify.twins.base import Errors, Findings, timed


class LogisticTwin(MinimumClassifierTwin):
    """y is labels, or shares with a column for each of the `classes`."""

    def __init__(
        self,
        model: Any,
        X: Any,
        y: np.ndarray,
        sample_weight: Any = None,
        offset: Any = None,
        classes: Any = None,
    ) -> None:
        super().__init__(model, X, y, sample_weight)
        self._options = options.column_options(model, self._rows, self._weights, self._columns)
        #: The rows, labels and weights of the loss's terms.
        self._terms: tuple[Any, list[int], list[float]] = self._rows, self._y, self._weights
        offset = options.plain_offset(offset, len(y), len(model.coef_))
        if y.ndim == 2:
            places, labels, weights = self._copies
            self._terms = list(map(list(self._rows).__getitem__, places)), labels, weights
            offset = offset if offset is None else offset[places]
        if offset is not None:
            self._options["offset"] = offset.tolist()
        self._C = C_of(model)
        self._l1_ratio = l1_share(model.penalty, model.l1_ratio) if math.inf > self._C else 0.0

    def _take_labels(self, y: np.ndarray, sample_weight: Any) -> None:
        if y.ndim == 1:
            return super()._take_labels(y, sample_weight)
        given = np.broadcast_to(1.0 if sample_weight is None else sample_weight, len(y)).tolist()
        places, codes, weights = reference.copies_for_shares(y.tolist(), given)
        weights = row_weights(
            self._model.classes_[codes].tolist(), weights, self._model.class_weight
        )
        self._copies, self._y = (places, codes, weights), y.argmax(axis=1).tolist()
        self._weights = np.bincount(places, weights, len(y)).tolist()
        return None

    def predict(self) -> object:
        return self._model.predict_proba(self._X, **options.any_offset(self._model))

    def _stated_objective(self, value: float) -> Errors:
        errors = super()._stated_objective(value)
        if self._model.bounds is not None:
            errors["share of weights outside their bounds"] = options.share_out_of_bounds(
                self._model
            )
        return errors

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        """Fixed steps promise the updates, and the minimum only if they claim to be there."""
        if not self._is_replayed:
            return super().against_own_fit(check_time)
        replayed, seconds = timed(self._replay, list(self._rows), check_time)
        if not self._model.converged_:
            return replayed | self._stated_objective(self._objective.value(*self._fitted)), seconds
        errors, fit_seconds = super().against_own_fit(check_time)
        return replayed | errors, seconds + fit_seconds

    def at_own_weights(self, max_seconds: float) -> Errors:
        model = self._model
        if not self._is_replayed or model.converged_ or model.warm_start:
            return super().at_own_weights(max_seconds)
        stated = self._stated_objective(self._objective.value(*self._fitted))
        return self._replay(self._rows, lambda: None) | stated

    @property
    def _is_replayed(self) -> bool:
        """The reference takes fixed steps on the plain objective alone."""
        return self._model.step is not None and not self._options and self._terms[1] is self._y

    def _replay(self, rows: Any, check_time: Callable[[], None]) -> Errors:
        """Makes as many fixed steps as the model did, and compares the weights."""
        replayed = reference.descend_logistic(
            rows,
            self._y,
            float(self._model.step),
            int(self._model.n_iter_[0]),
            self._C,
            self._weights,
            fit_intercept=self._model.fit_intercept,
            start=self._zeros(),
            callback=check_time,
        )
        error = relative_error(np.column_stack(self._fitted), np.column_stack(replayed))
        return {"weights after the same updates": error}

    def _make_objective(self) -> reference.PreciseObjective:
        (rows, y, weights), ratio = self._terms, self._l1_ratio
        about: dict[str, Any] = {
            "fit_intercept": bool(self._model.fit_intercept),
            "shape": np.shape(self._fitted[0]),
        }
        strengths: dict[str, Any] = {"l2": (1 - ratio) / self._C, "l1": ratio / self._C}
        return reference.PreciseObjective.of_rows(
            rows, y, "logistic", weights, **about | strengths | self._options
        )

    def _fit(self, start: Any, check_time: Callable[[], None]) -> Any:
        (rows, y, weights), named = self._terms, self._fit_options(start, check_time)
        if self._l1_ratio or self._options:
            named |= self._options | {"l1_ratio": self._l1_ratio}
            return reference.fit_elastic_net(list(rows), y, self._C, weights, **named)
        return reference.fit_logistic(list(rows), y, self._C, weights, **named)

    def _is_separated(self, value: float) -> bool:
        has_exempt = math.isinf(self._C) or 0 in self._options.get("penalty_factor", ())
        if not (has_exempt and value < SEPARATED * sum(self._weights)):
            return False
        rows, y, weights = self._terms
        scores = np.add(
            reference.linear_scores(rows, *self._fitted), self._options.get("offset", 0)
        )
        logs = zip(map(reference.log_probabilities, scores.tolist()), y, weights, strict=True)
        return all(log_p[label] > math.log(0.5) for log_p, label, weight in logs if weight)
