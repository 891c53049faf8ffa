"""The checks for `LinearSVC`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastdisc import reference
from fastdisc._verify.minimum import MinimumClassifierTwin


class SvcTwin(MinimumClassifierTwin):
    def _make_objective(self) -> reference.PreciseObjective:
        return self._of_rows("squared_hinge", 1 / float(self._model.C))

    def _fit(self, start: Any, check_time: Callable[[], None]) -> Any:
        C, options = float(self._model.C), self._fit_options(start, check_time)
        return reference.fit_svc(list(self._rows), self._y, C, self._weights, **options)
