"""Predicting and scoring on streams and Dask collections, a batch at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from numbers import Number
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs.batched import as_in_training
from fastdisc._inputs.design import check_aligned
from fastdisc._inputs.labels import as_weights, check_labels_present, encode_labels
from fastdisc._models.base import offsets
from fastdisc._rows.by_row import as_cells, check_present
from fastdisc._rows.chunked.chunks import NO_ROWS, Chunk, joined
from fastdisc._rows.chunked.opening import map_batches, sum_batches
from fastdisc._rows.containers import column_names
from fastdisc._rows.device.arrays import to_host
from fastdisc._rows.stream import Batch, NoRows, Stream, is_batched, is_dask, naming

Method = TypeVar("Method", bound=Callable[..., Any])


def by_batches(method: Method) -> Method:
    """Makes the method yield an array for each batch of a stream, and be lazy on Dask."""

    @wraps(method)
    def on_any_rows(self: Any, X: Any, **options: Any) -> Any:
        if type(X) is np.ndarray or not is_batched(X):
            return method(self, X, **options)
        check_is_fitted(self)

        def no_rows() -> NoRows:
            width: Any = X.shape[1] if getattr(X, "ndim", None) == 2 else math.nan
            return NoRows.like(self.n_features_in_ if math.isnan(width) else width, column_names(X))

        by_row = options.pop("offset") if _is_by_row(options.get("offset")) else None
        work = partial(on_batch, method.__name__, for_batches_of(X, self), common=options)
        return map_batches(work, as_in_training(X, self), no_rows, by_row)

    return cast(Method, on_any_rows)


def _is_by_row(offset: Any) -> bool:
    return not (offset is None or np.isscalar(offset))


def on_batch(
    name: str, model: Any, X: Any, offset: Any = None, common: dict[str, Any] | None = None
) -> np.ndarray:
    """The method's result for a batch. `common` has the arguments for all of the batches."""
    options = {key: value for key, value in (common or {}).items() if value is not None}
    options = offsets.keyword(model, offset) | options
    if np.shape(X)[:1] == (0,):
        options |= {"offset": 0} if "offset" in options or "uses_offset_" in vars(model) else {}
        if not isinstance(X, NoRows):
            X = NoRows.like(model.n_features_in_, getattr(model, "feature_names_in_", None))
    if not isinstance(result := to_host(getattr(model, name)(X, **options)), np.ndarray):
        raise ValueError("Streams and Dask give arrays only. Use set_output(transform='default').")
    return result


def scored_rows(ranker: Any, stream: Stream) -> list[Any]:
    """Every row's score, target, qid and weight; None for what no batch has."""
    chunks = []
    with closing(iter(as_in_training(stream, ranker))) as batches:
        for batch in batches:
            with naming(batch.origin):
                scores = on_batch("predict", ranker, batch.X)[:, None]
                if len(chunk := Chunk.of(replace(batch, X=scores), 0)):
                    if chunk.qid is not None:  # once joined to text, NaN would be text
                        check_present(chunk.qid, "qid")
                    chunks.append(joined([chunk]))
                    chunks[0].schema.check(chunks[-1].schema)
    if not chunks:
        raise ValueError(NO_ROWS)
    whole = joined(chunks)
    return [np.ravel(whole.storage.read(slice(None))), whole.y, whole.qid, whole.weight]


def for_batches_of(X: Any, model: Any) -> Any:
    """Dask runs a task on each core already, so there the model takes one thread."""
    if not is_dask(X):
        return model
    single = copy(model)
    single.n_jobs = 1
    return single


class Classifier(ClassifierMixin):
    classes_: np.ndarray
    predict: Callable[..., np.ndarray]

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """The share of rows, by weight, that `predict` gets right.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        y : array of shape (n_rows,)
            The labels. Leave them out for a stream, which carries its own.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight in the score.
        offset : number or array, optional
            Added to the scores. A model that was fitted with an offset needs one; pass 0 for none.

        Returns
        -------
        float
            The accuracy, from 0 to 1.
        """
        if not is_batched(X):
            check_aligned(X, y=y, sample_weight=sample_weight)
            predicted = self.predict(X, **offsets.keyword(self, offset))
            return self._accuracy(*map(to_host, (predicted, y, sample_weight)))
        check_is_fitted(self)
        X = as_in_training(X, self)
        by_row, common = (offset, None) if _is_by_row(offset) else (None, offset)
        work = partial(for_batches_of(X, self)._right_and_total, offset=common)
        right, total = sum_batches(work, X, y, sample_weight, np.zeros(2), by_row)
        if not total:
            raise ValueError("There is no row with any weight to score.")
        return float(right / total)

    def _right_and_total(self, batch: Batch, offset: Any = None) -> np.ndarray:
        predicted = on_batch("predict", self, batch.X, batch.offset, {"offset": offset})
        if not len(predicted):
            return np.zeros(2)
        weight = 1 if batch.sample_weight is None else batch.sample_weight
        weight = as_weights(weight, len(predicted))
        share = self._accuracy(predicted, batch.y, weight) if weight.any() else 0
        return np.array([share, 1]) * weight.sum()

    def _accuracy(self, predicted: np.ndarray, y: Any, sample_weight: Any) -> float:
        from sklearn.metrics import accuracy_score

        if y is None:
            raise ValueError("score needs the true labels, but y is None.")
        # scikit-learn's metrics refuse many labels that a fit takes, so they are compared here.
        labels = column_or_1d(as_cells(y))
        check_consistent_length(predicted, labels)
        if getattr(self, "reject_label", None) is None:
            _check_comparable(encode_labels(labels)[0], self.classes_)
        else:  # y may then hold that label too, and cannot always be sorted
            check_labels_present(labels)
        is_right = predicted == labels
        return float(accuracy_score(np.ones_like(is_right), is_right, sample_weight=sample_weight))


def _check_comparable(labels: np.ndarray, classes: np.ndarray) -> None:
    """The text "1" never equals 1 or b"1", and a score of 0 would hide that."""

    def kind(label: Any) -> type:
        kinds = (kind for kind in (str, bytes, Number) if isinstance(label, kind))
        return Number if isinstance(label, np.bool_) else next(kinds, type(label))

    if kind(labels[0]) is not kind(classes[0]) and not (labels[:, None] == classes).any():
        raise ValueError(
            f"y holds labels such as {labels[:1].tolist()[0]!r}, but the classes are of another "
            f"type, such as {classes[:1].tolist()[0]!r}."
        )
