"""A linear model's scores, split among its terms.

With the weights w, the expanded row x and the mean row m, term j adds w_j . (x_j - m_j) to the
score of the mean row, w . m + intercept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs.design import check_aligned
from fastdisc._models.base import offsets
from fastdisc._models.base.by_batches import by_batches
from fastdisc._rows.containers import machine_memory
from fastdisc._rows.device.arrays import to_host
from fastdisc._rows.storage import Storage
from fastdisc._rows.stream import is_dask
from fastdisc.basis._terms import Terms


@dataclass(frozen=True, eq=False)
class Explanation:
    """What `explain` returns: ``base + values.sum(axis=1)`` are the rows' scores.

    For one-vs-one and one-vs-rest, those are the `two_class_scores`.

    Attributes
    ----------
    names : list of str
        The terms, each named after its input: ``spline(age, 4)`` and ``age + log(age)`` are both
        the term "age", and a cross is "age:plan". An array's columns are "x0", "x1" and so on.
    values : ndarray of shape (rows, terms), or (rows, terms, outputs) if there are several
        What each term adds to the score, beyond its mean. It is dense, and is refused if it would
        take over half of the memory.
    base : float, or ndarray of shape (outputs,)
        The mean score, without any offset.

    Notes
    -----
    The training mean is exact for tables with categories, sparse rows, streams and Dask. For over
    2^22 dense values in memory or on a GPU, one more read would slow a short fit, so the mean may
    come from a sample of at least 4,096 rows. That moves a little of each value into `base`; they
    still add up to the scores. `class_weight` counts in the mean, except under cross-validation,
    and a ranker counts every row once.
    """

    names: list[str]
    values: Any
    base: Any


class Explained:
    coef_: np.ndarray
    _by_blocks: Callable[..., np.ndarray]
    _check_width: Callable[[int, int], None]

    def explain(self, X: Any, background: Any = None, *, offset: Any = None) -> Any:
        """Splits each row's score among the model's terms, each measured from its mean.

        A term is all the columns of `coef_` that come from one input column, or from one cross.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        background : rows, optional
            Measure from the plain mean of these rows, in place of the weighted training mean. It is
            needed after an online learner's `partial_fit`, for one of a wrapper's `estimators_`,
            and for a model saved without its means.
        offset : number or array, optional
            Becomes a last term, "offset", which is not centred.

        Returns
        -------
        Explanation
            A stream yields one for each batch, and on Dask its `values` are lazy.
        """
        check_is_fitted(self)
        if not hasattr(self, "coef_"):
            raise ValueError("explain needs a linear model, but this one's estimator has no coef_.")
        terms = Terms(vars(self))
        means = self._term_means(terms) if background is None else self._means_in(background, terms)
        base = means.sum(axis=0) + getattr(self, "intercept_", 0.0)
        found = self._term_scores(X, means=means, **offsets.keyword(self, offset))
        has_labels = getattr(self, "multilabel_", False)
        explanation = partial(_explanation, terms.names, base, has_labels=has_labels)
        return map(explanation, found) if isinstance(found, Iterator) else explanation(found)

    def _column_means(self) -> np.ndarray | None:
        return vars(self).get("column_means_")

    def _term_means(self, terms: Terms) -> np.ndarray:
        """Terms by outputs."""
        if (means := self._column_means()) is None or np.shape(means) != (terms.width,):
            raise ValueError(
                "This model has no record of its training mean: it was saved by an earlier "
                "version, trained by partial_fit, or is part of another model. Pass some typical "
                "rows as background=."
            )
        return (means @ self._weights_by_term(terms)).reshape(len(terms), -1)

    def _means_in(self, background: Any, terms: Terms) -> np.ndarray:
        n_outputs = len(np.atleast_2d(self.coef_))
        try:
            found = self._term_scores(background)
            sums, count = np.zeros(len(terms) * n_outputs), 0
            for part in found if isinstance(found, Iterator) else [found]:
                scores = np.asarray(part)
                sums, count = sums + scores.sum(axis=0), count + len(scores)
            if not count:
                raise ValueError("It has no rows.")
        except ValueError as error:
            raise ValueError(f"In background: {error}") from None
        return (sums / count).reshape(len(terms), n_outputs)

    @by_batches
    def _term_scores(self, X: Any, *, means: Any = None, offset: Any = None) -> np.ndarray:
        """Each row's terms by outputs, flattened. Without `means`, the terms alone, uncentred."""
        weights = self._weights_by_term(Terms(vars(self)))
        centre = 0.0 if means is None else means.ravel()
        if means is not None and offset is None:
            offsets.check_not_needed(self)

        def on_block(block: Any) -> np.ndarray:
            product = block.for_users() @ weights
            return (product.toarray() if sp.issparse(product) else product) - centre

        def scorer_for(storage: Storage) -> Callable[[Any], np.ndarray]:
            self._check_width(storage.shape[1], weights.shape[0])
            _check_size(storage.shape[0], weights.shape[1])
            return on_block

        scores = self._by_blocks(to_host(X), scorer_for, np.asarray)
        if means is None or offset is None:
            return scores
        check_aligned(X, offset=offset)
        shape = len(scores), means.shape[1]
        return np.hstack([scores, np.broadcast_to(offsets.for_scores(offset, shape), shape)])

    def _weights_by_term(self, terms: Terms) -> sp.csr_array:
        """A row for each column. Its weight for output k stands at its term * outputs + k."""
        coef = np.atleast_2d(self.coef_).T
        width, n_outputs = coef.shape
        self._check_width(terms.width, width)
        places = terms.of_column[:, None] * n_outputs + np.arange(n_outputs)
        parts = coef.astype(float).ravel(), places.ravel(), np.arange(width + 1) * n_outputs
        return sp.csr_array(parts, shape=(width, len(terms) * n_outputs))


def _explanation(names: list[str], base: np.ndarray, scores: Any, has_labels: bool) -> Explanation:
    n_outputs = len(base)
    n_terms = scores.shape[1] // n_outputs
    names = names + ["offset"] * (n_terms - len(names))
    if n_outputs == 1 and not has_labels:
        return Explanation(names, scores, float(base[0]))
    if not is_dask(scores):
        return Explanation(names, scores.reshape(-1, n_terms, n_outputs), base)
    chunks = scores.chunks[0], (n_terms,), (n_outputs,)
    split = partial(_split, n_outputs=n_outputs)
    values = scores.map_blocks(split, chunks=chunks, new_axis=2, meta=np.empty((0, 0, 0)))
    return Explanation(names, values, base)


def _split(scores: np.ndarray, n_outputs: int) -> np.ndarray:
    return scores.reshape(len(scores), scores.shape[1] // n_outputs, n_outputs)


def _check_size(n_rows: int, n_values: int) -> None:
    if 2 * (size := 8 * n_rows * n_values) > machine_memory():
        raise ValueError(
            f"Explaining {n_rows:,} rows by {n_values:,} values each would take {size / 1e9:,.1f} "
            "GB, over half of this machine's memory. Take fewer rows at a time."
        )
