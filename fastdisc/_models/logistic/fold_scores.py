"""A `scoring` argument, applied to the fits of a fold and to a fitted model."""

from __future__ import annotations

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, indexable

from fastdisc._inputs.labelled import Labelled, Part
from fastdisc._inputs.labels import encode_known
from fastdisc._models.base.by_batches import for_batches_of, on_batch
from fastdisc._models.logistic.folds import Fold
from fastdisc._models.logistic.grid import LogisticGrid
from fastdisc._models.logistic.regression import LogisticRegression
from fastdisc._models.logistic.row_scores import ROW_SCORES, RowScore
from fastdisc._rows.chunked.opening import sum_batches
from fastdisc._rows.device.arrays import is_on_device, plain, to_host
from fastdisc._rows.device.device import Device
from fastdisc._rows.stream import Batch, is_batched


class Scoring:
    def __init__(self, scoring: Any) -> None:
        self._given = scoring = "accuracy" if scoring is None else scoring
        if not (isinstance(scoring, str) or callable(scoring)):
            raise ValueError(
                f"scoring must be a scorer's name or a function (estimator, X, y), got {scoring!r}."
            )
        self._scorer = get_scorer(scoring)
        self._by_rows = ROW_SCORES.get(scoring) if isinstance(scoring, str) else None

    def for_batches(self) -> RowScore:
        if self._by_rows is None:
            raise ValueError(
                f"scoring={self._given!r} needs all the test rows at once. From a stream or on "
                f"Dask, use one of {', '.join(map(repr, ROW_SCORES))}."
            )
        return self._by_rows

    def of_fold(
        self, fold: Fold, points: np.ndarray, grid: LogisticGrid, data: Labelled, X: Any
    ) -> np.ndarray:
        """The test score of each of the grid's fits."""
        shape = points.shape[:2]
        if self._by_rows is not None:
            stack = points.reshape(-1, *points.shape[2:])
            return self._by_rows.of_points(fold.test, stack).reshape(shape)
        rows, positions = data.rows.indexable, fold.test_positions
        assert rows is not None
        assert positions is not None
        (X_test, attributes), targets = _test_rows(X, positions, data), rows.targets.take(positions)
        y_test, weight, scores = data.classes[targets.y], targets.weight, np.empty(shape)
        for at in np.ndindex(shape):
            model = LogisticRegression(C=grid.Cs[at[1]], l1_ratio=grid.l1_ratios[at[0]])
            model.n_jobs = data.rows.pool.n_threads
            x = points[at].copy()
            model.__dict__.update(attributes, coef_=data.coef(x[:-1]), intercept_=x[-1])
            scores[at] = self._called(model, X_test, y_test, weight)
        return scores

    def of_model(self, model: Any, X: Any, y: Any, sample_weight: Any) -> float:
        y, sample_weight = to_host(y), to_host(sample_weight)
        if self._by_rows is None and not is_batched(X):
            return self._called(model, to_host(X), y, sample_weight)
        score = self.for_batches()
        if is_batched(X):
            work = partial(_batch_sums, score, for_batches_of(X, model))
            sums = sum_batches(work, X, y, sample_weight, np.zeros((2, 1)))
        else:
            sums = _sums(score, model, to_host(model.decision_function(X)), y, sample_weight)
        return score.finish(sums)

    def _called(self, model: Any, X: Any, y: Any, weight: Any) -> float:
        score = self._scorer(model, X, y, **({} if weight is None else {"sample_weight": weight}))
        if not isinstance(score, Real):
            raise ValueError(f"scoring must return one number, got {score!r}.")
        return float(score)


def _batch_sums(score: RowScore, model: Any, batch: Batch) -> np.ndarray:
    scores = on_batch("decision_function", model, batch.X)
    return _sums(score, model, scores, batch.y, batch.sample_weight)


def _sums(score: RowScore, model: Any, scores: np.ndarray, y: Any, weight: Any) -> np.ndarray:
    if y is None:
        raise ValueError("score needs the true labels, but y is None.")
    _, codes, weight = encode_known(y, weight, None, len(scores), model.classes_)
    scores = scores.reshape(len(scores), len(model.intercept_))
    return score.sums(scores, codes, np.ones(len(codes)) if weight is None else weight)


def _test_rows(X: Any, positions: Any, data: Labelled) -> tuple[Any, dict[str, Any]]:
    """A copy on the host, in the user's container, and the attributes of a model that takes it."""
    if is_on_device(X):
        device = Device.of(X)
        rows = device.xp.take(plain(X), device.upload(positions), axis=0)
        return device.download(rows), data.attributes
    if not isinstance(X, Part):
        return _safe_indexing(indexable(X)[0], positions), data.attributes
    rows = X.data.rows.random_access
    assert rows is not None
    values = rows.read(positions).for_users()
    return values, {"classes_": data.classes, "n_features_in_": data.width}
