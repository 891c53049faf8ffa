"""scikit-learn's scorers pass metadata to the metric alone; these pass the offset to the model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import get_routing_for_object

_METHODS = ("decision_function", "predict", "predict_log_proba", "predict_proba")


@dataclass(frozen=True)
class AtOffset:
    """The model, with one offset bound to its scoring methods."""

    model: Any
    offset: Any

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "model"), name)
        if name in _METHODS:
            found = partial(found, offset=self.offset)
            found.__name__ = name  # type: ignore[attr-defined]
        return found


@dataclass(frozen=True)
class _OffsetScorer:
    scorer: Any

    def __call__(self, estimator: Any, X: Any, y: Any, offset: Any = None, **by_row: Any) -> float:
        return self.scorer(AtOffset(estimator, offset), X, y, **by_row)

    def get_metadata_routing(self) -> Any:
        request = get_routing_for_object(self.scorer)  # a copy
        request.score.add_request(param="offset", alias=True)
        return request


def offset_scorer(scoring: Any) -> Any:
    """Makes a scorer that hands each test fold's `offset` to the model, in a search.

    Turn on scikit-learn's metadata routing, and call ``set_fit_request(offset=True)`` on the
    estimator. A search with ``scoring=None`` needs ``set_score_request(offset=True)`` in place of
    this scorer.

    Parameters
    ----------
    scoring : str or scorer
        A scikit-learn scorer or its name, such as "neg_log_loss". Its own requests are kept.

    Returns
    -------
    scorer
        For the search's `scoring`.
    """
    return _OffsetScorer(get_scorer(scoring))
