"""The checks for `LeastSquaresClassifier`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastdisc import reference
from fastdisc._verify.minimum import MinimumTwin
from fastdisc._verify.twin import Findings


class LeastSquaresTwin(MinimumTwin):
    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        """With the sigmoid link two sound fits can end in different minima, so there the
        reference sets out from the fitted weights.
        """
        if self._model.link == "identity":
            return super().against_own_fit(check_time)
        name = "objective lost by the reference's descent"
        return self._against_fit_from(self._fitted, name, check_time)

    def _fit(self, rows: Any, **options: Any) -> Any:
        alpha, link = float(self._model.alpha), self._model.link
        return reference.fit_least_squares(
            rows, self._y, alpha, self._weights, link=link, **options
        )

    def _objective(self, weights: Any) -> float:
        (coef, intercept), alpha, link = weights, float(self._model.alpha), self._model.link
        return reference.least_squares_objective(
            self._rows, self._y, coef, intercept, alpha, self._weights, link=link
        )

    def _is_finished(self, value: float) -> bool:
        """Every target is met, and the rest of the way to 0 changes nothing."""
        return value < 1e-4 * self._floor and not self._model.alpha
