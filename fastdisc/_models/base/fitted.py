"""The type of a model whose class is known only when the program runs."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np


class FittedModel(Protocol):
    """The type of what `load` returns, for type checkers. `isinstance` narrows it to its class.

    Its methods are those of the estimators. Not every model has every one: a ranker has no classes,
    for example. The types describe rows in memory, not streams.

    Attributes
    ----------
    classes_, coef_, n_features_in_
        As on the estimator that was saved.
    metadata_ : dict
        What was given to `save`. A new fit drops it.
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
