"""The checks for `LeastSquaresClassifier`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastdisc import reference
from fastdisc._verify.minimum import SEPARATED, MinimumClassifierTwin
from fastdisc._verify.twins.base import Findings

_LOSSES = {"identity": "squared_error", "sigmoid": "sigmoid_squared_error"}


class LeastSquaresTwin(MinimumClassifierTwin):
    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        """With the sigmoid link two sound fits can end in different minima, so there the
        reference sets out from the fitted weights.
        """
        if self._model.link == "identity":
            return super().against_own_fit(check_time)
        name = "objective lost by the reference's descent"
        return self._against_fit_from(self._fitted, name, check_time)

    def _make_objective(self) -> reference.PreciseObjective:
        return self._of_rows(_LOSSES[self._model.link], float(self._model.alpha))

    def _fit(self, start: Any, check_time: Callable[[], None]) -> Any:
        alpha, link = float(self._model.alpha), self._model.link
        options = self._fit_options(start, check_time)
        return reference.fit_least_squares(
            list(self._rows), self._y, alpha, self._weights, link=link, **options
        )

    def _is_separated(self, value: float) -> bool:
        """Every target is met, and the rest of the way to 0 changes nothing."""
        is_sigmoid = self._model.link == "sigmoid"
        least = 1e-4 * SEPARATED * sum(self._weights) if is_sigmoid else self._objective.floor
        return not self._model.alpha and value < least
