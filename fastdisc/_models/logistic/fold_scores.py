"""A `scoring` argument, applied to the fits of a fold and to a fitted model."""

from __future__ import annotations

import inspect
from copy import copy
from decimal import Decimal
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, indexable

from fastdisc._inputs.labelled import Labelled, Part
from fastdisc._inputs.labels import check_labels_present, encode_known
from fastdisc._models.base.by_batches import for_batches_of, on_batch
from fastdisc._models.base.offset_scorer import AtOffset
from fastdisc._models.logistic.folds import Fold
from fastdisc._models.logistic.grid import LogisticGrid
from fastdisc._models.logistic.regression import LogisticRegression
from fastdisc._models.logistic.row_scores import ROW_SCORES, RowScore
from fastdisc._rows.by_row import as_cells
from fastdisc._rows.chunked.opening import sum_batches
from fastdisc._rows.device.arrays import is_on_device, plain, to_host
from fastdisc._rows.device.device import Device
from fastdisc._rows.stream import Batch, is_batched
from fastdisc._warn import warn

_NO_LABELS = "score needs the true labels, but y is None."


class Scoring:
    def __init__(self, scoring: Any) -> None:
        self._given = scoring = "accuracy" if scoring is None else scoring
        if not (isinstance(scoring, str) or callable(scoring)):
            raise ValueError(
                f"scoring must be a scorer's name or a function (estimator, X, y), got {scoring!r}."
            )
        self._scorer = get_scorer(scoring)
        self._by_rows = ROW_SCORES.get(scoring) if isinstance(scoring, str) else None

    @cached_property
    def _takes_weights(self) -> bool:
        """Warns at the first weights that it cannot take, as scikit-learn's searches do."""
        takes = _has_weights_argument(self._scorer)
        if not takes:
            warn(
                f"scoring={self._given!r} takes no sample_weight, so the scores are unweighted.",
            )
        return takes

    def for_batches(self) -> RowScore:
        if self._by_rows is None:
            raise ValueError(
                f"scoring={self._given!r} needs all the test rows at once. From a stream or on "
                f"Dask, use one of {', '.join(map(repr, ROW_SCORES))}."
            )
        return self._by_rows

    def check_takes_shares(self) -> None:
        if self._by_rows is None:
            raise ValueError(
                f"scoring={self._given!r} needs one label for each row. With fit_proba, use one of "
                f"{', '.join(map(repr, ROW_SCORES))}."
            )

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
        if (weight := rows.targets.take(positions).weight) is not None and not self._takes_weights:
            positions = positions[weight > 0]  # the others stand for absent rows
        (X_test, attributes), targets = _test_rows(X, positions, data), rows.targets.take(positions)
        classes = self._readable(data.classes)
        attributes = attributes | {"classes_": classes}
        y_test, weight, scores = classes[targets.y], targets.weight, np.empty(shape)
        for at in np.ndindex(shape):
            model = LogisticRegression(C=grid.Cs[at[1]], l1_ratio=grid.l1_ratios[at[0]])
            model.n_jobs = data.rows.pool.n_threads
            x = points[at].copy()
            model.__dict__.update(attributes, coef_=data.coef(x[:-1]), intercept_=x[-1])
            scores[at] = self._called(model, X_test, y_test, weight, targets.offset)
        return scores

    def of_model(self, model: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        y, sample_weight = to_host(y), to_host(sample_weight)
        if self._by_rows is None and not is_batched(X):
            if y is None:
                raise ValueError(_NO_LABELS)
            check_labels_present(as_cells(y))
            if (classes := self._readable(model.classes_)) is not model.classes_:
                y = classes[encode_known(y, None, None, len(y), model.classes_).codes]
                model = copy(model)
                model.classes_ = classes
            return self._called(model, to_host(X), y, sample_weight, offset)
        score = self.for_batches()
        if is_batched(X):
            by_row, common = (None, offset) if np.isscalar(offset) else (offset, None)
            work = partial(_batch_sums, score, for_batches_of(X, model), common)
            sums = sum_batches(work, X, y, sample_weight, np.zeros((2, 1)), by_row)
        else:
            scores = to_host(model.decision_function(X, offset=offset))
            sums = _sums(score, model, scores, y, sample_weight)
        return score.finish(sums)

    def _readable(self, classes: np.ndarray) -> np.ndarray:
        """Stand-ins, in the same order, for labels that scikit-learn's named scorers refuse."""
        kind = classes.dtype.kind
        is_text = kind == "O" and isinstance(classes[0], str)
        if kind not in "OST" or is_text or not isinstance(self._given, str):
            return classes
        labels = classes.tolist()
        # Integers keep their values, since "f1" and its like take the label 1 as positive.
        if all(map(_is_whole, labels)):
            return np.array(list(map(int, labels)))
        return np.strings.zfill(np.arange(len(labels)).astype(str), len(str(len(labels))))

    def _called(self, model: Any, X: Any, y: Any, weight: Any, offset: Any) -> float:
        model = model if offset is None else AtOffset(model, offset)
        is_weighted = weight is not None and self._takes_weights
        score = self._scorer(model, X, y, **({"sample_weight": weight} if is_weighted else {}))
        if not isinstance(score, Real):
            raise ValueError(f"scoring must return one number, got {score!r}.")
        return float(score)


def _is_whole(label: Any) -> bool:
    number: Any = label
    return isinstance(label, Real | Decimal) and abs(number) < 2**53 and not number % 1


def _has_weights_argument(scorer: Any) -> bool:
    # A scorer of scikit-learn's takes the argument whether or not its metric does.
    metric = getattr(scorer, "_score_func", None)
    if metric is None and hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    parameters = inspect.signature(metric or scorer).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


def _batch_sums(score: RowScore, model: Any, offset: Any, batch: Batch) -> np.ndarray:
    scores = on_batch("decision_function", model, batch.X, batch.offset, {"offset": offset})
    return _sums(score, model, scores, batch.y, batch.sample_weight)


def _sums(score: RowScore, model: Any, scores: np.ndarray, y: Any, weight: Any) -> np.ndarray:
    if y is None:
        raise ValueError(_NO_LABELS)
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
