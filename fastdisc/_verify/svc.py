"""The checks for `LinearSVC`."""

from __future__ import annotations

from typing import Any

from fastdisc import reference
from fastdisc._verify.minimum import MinimumTwin


class SvcTwin(MinimumTwin):
    def _fit(self, rows: Any, **options: Any) -> Any:
        return reference.fit_svc(rows, self._y, float(self._model.C), self._weights, **options)

    def _objective(self, weights: Any) -> float:
        coef, intercept = weights
        C = float(self._model.C)
        return reference.svc_objective(self._rows, self._y, coef, intercept, C, self._weights)
