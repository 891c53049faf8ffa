"""The scoring methods of classifiers, as mixins over `_from_scores(X, finish)`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, log_softmax
from sklearn.utils import metaestimators
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs.arguments import check_count
from fastdisc._inputs.design import check_aligned
from fastdisc._models.base import offsets
from fastdisc._models.base.by_batches import Method, by_batches
from fastdisc._models.base.top_classes import best_first, by_class
from fastdisc._objectives.winners import winners
from fastdisc._rows.device.arrays import is_on_device
from fastdisc._rows.stream import is_dask

#: Takes scores as rows by outputs, and gives an entry for each row.
Finish = Callable[[np.ndarray], np.ndarray]
_SIGNS = np.array([-1.0, 1.0])


def probabilities(scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 1:
        return expit(scores * _SIGNS)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    return log_expit(scores * _SIGNS) if scores.shape[1] == 1 else log_softmax(scores, axis=1)


def available_if(check: Callable[[Any], bool]) -> Callable[[Method], Method]:
    """scikit-learn's, with a type that keeps the method's own."""
    return metaestimators.available_if(check)


class _Scored:
    classes_: np.ndarray
    _from_scores: Callable[..., np.ndarray]

    def _outputs(self, X: Any, finish: Finish, offset: Any) -> np.ndarray:
        """`finish` of the scores plus the offset."""
        if offset is None:
            offsets.check_not_needed(self)
            return self._from_scores(X, finish)
        check_aligned(X, **offsets.keyword(self, offset))
        scores = self._from_scores(X, np.ascontiguousarray)
        offset = offsets.for_scores(offset, tuple(scores.shape))
        if is_on_device(scores):
            from fastdisc._models.base import on_device

            return on_device.shifted(scores, offset, finish)
        return finish(scores + offset)


class TopClasses(_Scored):
    def predict_top(self, X: Any, k: int, *, offset: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's k best labels, best first. Ties go to the earlier class.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        k : int
            How many labels to give.
        offset : number or array, optional
            Added to the scores. A model that was fitted with an offset needs one; pass 0 for none.

        Returns
        -------
        labels : ndarray of shape (n_rows, k)
            The labels. A stream yields a pair of arrays for each batch.
        values : ndarray of shape (n_rows, k)
            Their probabilities; or their scores, if the model has no `predict_proba`.
        """
        check_is_fitted(self)
        if check_count("k", k, least=1) > len(self.classes_):
            raise ValueError(f"k is {k}, but there are only {len(self.classes_)} classes.")
        return self._top(X, int(k), offset)

    def _top(self, X: Any, k: int, offset: Any) -> Any:
        choices = self._choices(X, k=k, offset=offset)
        if isinstance(choices, Iterator):
            return (_labelled(self.classes_, each) for each in choices)
        return _labelled(self.classes_, choices)

    @by_batches
    def _choices(self, X: Any, *, k: int, offset: Any = None) -> np.ndarray:
        return self._outputs(X, lambda scores: best_first(*self._ranking(scores), k), offset)

    def _ranking(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What orders the classes, and what is reported; each has a column for each class.

        Scores give the order, since probabilities tie where they round to 0.
        """
        merits = by_class(scores)
        return merits, probabilities(scores) if hasattr(self, "predict_proba") else merits


def _labelled(classes: np.ndarray, choices: Any) -> tuple[Any, Any]:
    codes = choices["code"]
    if is_dask(codes):
        meta = np.empty((0, 0), classes.dtype)
        return codes.map_blocks(partial(np.take, classes), meta=meta), choices["value"]
    return classes[codes], np.ascontiguousarray(choices["value"])


class HighestScore(TopClasses):
    """For a classifier with a score for each class, or one for two, that takes the highest."""

    _takes_offset = True

    @by_batches
    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Each class's score, plus any offset.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        offset : number or array, optional
            Added to the scores. A model that was fitted with an offset needs one; pass 0 for none.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            With two classes, one score a row, which is positive for `classes_[1]`.
        """
        scores = self._outputs(X, np.ascontiguousarray, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @by_batches
    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The class with the highest score.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        offset : number or array, optional
            Added to the scores. A model that was fitted with an offset needs one; pass 0 for none.

        Returns
        -------
        ndarray of shape (n_rows,)
            A label for each row. A stream yields such an array for each batch.
        """
        codes = self._outputs(X, winners, offset)
        if is_on_device(codes):
            from fastdisc._models.base import on_device

            return on_device.labels_of(codes, self.classes_)
        return self.classes_[codes]

    def _top(self, X: Any, k: int, offset: Any) -> Any:
        if not is_on_device(X):
            return super()._top(X, k, offset)
        scores = self._outputs(X, np.ascontiguousarray, offset)
        from fastdisc._models.base import on_device

        return on_device.top(scores, k, self.classes_, hasattr(self, "predict_proba"))


class Probabilistic(_Scored):
    """For a classifier whose scores are log-odds."""

    @by_batches
    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Each class's probability, in the order of `classes_`.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        offset : number or array, optional
            Added to the scores. A model that was fitted with an offset needs one; pass 0 for none.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Each row sums to 1.
        """
        return self._outputs(X, probabilities, offset)

    @by_batches
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The logarithm of `predict_proba`, finite even where the probability rounds to 0.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        offset : number or array, optional
            Added to the scores. A model that was fitted with an offset needs one; pass 0 for none.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        return self._outputs(X, log_probabilities, offset)
