"""From a ranker's arguments to rows with their pairs, as `labelled` is for a classifier."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from fastdisc._inputs.arguments import check_weights_fit
from fastdisc._inputs.design import check_aligned, design
from fastdisc._inputs.errors import explaining
from fastdisc._inputs.labels import as_weights
from fastdisc._inputs.queries import as_pairs, as_queries
from fastdisc._inputs.streamed_queries import StreamedQueries
from fastdisc._objectives.ranking.preferences import Listed, Preferences
from fastdisc._rows.chunked.opening import check_alone
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource
from fastdisc._rows.stream import is_batched


class Ranked(NamedTuple):
    preferences: Preferences
    #: With every column, where those of `preferences` are only `columns`.
    whole: RowSource
    columns: np.ndarray | None
    attributes: dict[str, Any]

    def explaining(self) -> AbstractContextManager[None]:
        return explaining(self.whole, self.attributes.get("feature_names_in_"), self.columns)


def by_queries(
    estimator: Any, X: Any, y: Any, qid: Any, weights: tuple[Any, Any], algorithm: str, pool: Pool
) -> Ranked:
    """`weights` are those of the rows and of the queries."""
    if is_batched(X):
        check_alone(y=y, qid=qid, sample_weight=weights[0])
        streamed = StreamedQueries(X, estimator, weights[1], algorithm, pool)
        check_weights_fit(streamed.rows.n_columns, 1)
        return Ranked(streamed, streamed.rows, None, streamed.attributes)
    check_aligned(X, y=y, qid=qid, sample_weight=weights[0])
    data = _read(
        estimator, X, pool, lambda rows: as_queries(rows, y, qid, *weights, algorithm), weights[0]
    )
    if qid is None:
        data.preferences.n_queries = data.preferences.n_idle = 0
    return data


def by_pairs(estimator: Any, X: Any, pairs: Any, weight: Any, pool: Pool) -> Ranked:
    def listed(rows: MemoryRows) -> Preferences:
        ends = as_pairs(pairs, rows.n_rows)
        weights = as_weights(1 if weight is None else weight, len(ends), "pair_weight")
        return Listed(rows, ends, weights)

    return _read(estimator, X, pool, listed)


def _read(
    estimator: Any,
    X: Any,
    pool: Pool,
    prefer: Callable[[MemoryRows], Preferences],
    weight: Any = None,
) -> Ranked:
    storage, attributes = design(estimator, X, pool, weight)
    check_weights_fit(storage.shape[1], 1)
    narrow, columns = storage.narrowed(1)
    return Ranked(prefer(MemoryRows(narrow, pool)), MemoryRows(storage, pool), columns, attributes)
