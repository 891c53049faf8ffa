"""The type of a model whose class is known only when the program runs."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np


class FittedModel(Protocol):
    """What `load` gives. Not every model has every method: a ranker has no classes, for one.

    `isinstance` narrows it to an estimator's own class.
    """

    classes_: np.ndarray
    coef_: np.ndarray
    metadata_: dict[str, Any]
    n_features_in_: int

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray: ...

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray: ...

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray: ...

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray: ...

    def predict_top(
        self, X: Any, k: int, *, offset: Any = None
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def score(self, X: Any, y: Any = None, *arguments: Any, **by_row: Any) -> float: ...

    def __getattr__(self, name: str) -> Any: ...
