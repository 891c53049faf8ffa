"""A ranker's targets, queries, pairs and weights, checked and put in order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastdisc._inputs.labels import as_weights
from fastdisc._objectives.ranking.preferences import Queries
from fastdisc._rows.by_row import as_cells, check_present
from fastdisc._rows.device.arrays import to_host
from fastdisc._rows.memory import MemoryRows


class Grouping(NamedTuple):
    """Query k has the id `ids[k]`, and the rows `order[edges[k]:edges[k + 1]]`."""

    ids: np.ndarray
    edges: np.ndarray
    #: None if each query's rows are adjacent already.
    order: np.ndarray | None

    def arranged(self, by_row: np.ndarray) -> np.ndarray:
        return by_row if self.order is None else by_row[self.order]


def as_numbers(values: Any, name: str, n_rows: int | None = None) -> np.ndarray:
    """A finite float64 for each row."""
    if values is None:
        raise ValueError(f"Ranking requires {name} to be passed, but the target {name} is None.")
    numbers = as_cells(to_host(values))
    if numbers.dtype.kind not in "biufO":
        raise ValueError(f"{name} must be real numbers, where more is better; got {numbers.dtype}.")
    try:
        numbers = np.require(
            numbers[:, 0] if numbers.shape[1:] == (1,) else numbers, float, ["C", "A"]
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be real numbers, where more is better: {error}.") from None
    if numbers.ndim != 1 or n_rows not in (None, len(numbers)):
        rows = "each row" if n_rows is None else f"each of the {n_rows} rows"
        raise ValueError(f"{name} must have one number for {rows}, got the shape {numbers.shape}.")
    if not np.isfinite(numbers).all():
        row = np.isfinite(numbers).argmin()
        kind = "NaN" if np.isnan(numbers[row]) else "infinity"
        raise ValueError(f"{name} contains {kind} at row {row}, counting from 0.")
    return numbers


def group(qid: Any, n_rows: int) -> Grouping:
    """Queries in the order of their first rows; without `qid`, one list."""
    if qid is None:
        return Grouping(np.zeros(1), np.array([0, n_rows]), None)
    # NumPy would make rows of tuples, and turn numbers among text into text.
    is_mixed = isinstance(qid, list) and any(isinstance(id_, tuple | str) for id_ in qid)
    ids = np.fromiter(qid, object, len(qid)) if is_mixed else as_cells(to_host(qid))
    ids = ids[:, 0] if ids.shape[1:] == (1,) else ids
    if ids.shape != (n_rows,):
        raise ValueError(
            f"qid must have an id for each of the {n_rows} rows, got the shape {ids.shape}. "
            "Turn group sizes into ids with np.repeat(np.arange(len(sizes)), sizes)."
        )
    check_present(ids, "qid")
    starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    if ids.dtype.kind == "O":
        seen: dict[Any, int] = {}
        first_runs = np.array([seen.setdefault(id_, run) for run, id_ in enumerate(ids[starts])])
    else:
        _, firsts, inverse = np.unique(ids[starts], return_index=True, return_inverse=True)
        first_runs = firsts[inverse]
    if (first_runs == np.arange(len(starts))).all():
        return Grouping(ids[starts], np.append(starts, n_rows), None)
    codes = first_runs.repeat(np.diff(starts, append=n_rows))
    order = codes.argsort(kind="stable")
    edges = np.flatnonzero(np.diff(codes[order], prepend=-1, append=-1))
    return Grouping(ids[order[edges[:-1]]], edges, order)


def pair_factors(grouping: Grouping, sample_weight: Any, query_weight: Any) -> np.ndarray | None:
    """A factor for each row, in the queries' order, such that a pair weighs their product."""
    ids, edges, _ = grouping
    n_rows, sizes, weight = int(edges[-1]), np.diff(edges), None
    if sample_weight is not None:
        weight = grouping.arranged(as_weights(sample_weight, n_rows))
    if query_weight is None:
        return weight
    if isinstance(query_weight, Mapping):
        if missing := [id_ for id_ in ids.tolist() if id_ not in query_weight]:
            raise ValueError(f"query_weight has no entry for the queries {missing[:10]}.")
        by_query = as_weights([query_weight[id_] for id_ in ids.tolist()], len(ids), "query_weight")
    elif np.shape(query_weight) == (len(ids),):
        by_query = np.empty(len(ids))
        by_query[ids.argsort()] = as_weights(query_weight, len(ids), "query_weight")
    elif np.shape(query_weight) == (n_rows,):
        by_row = grouping.arranged(as_weights(query_weight, n_rows, "query_weight"))
        by_query = by_row[edges[:-1]]
        if (differs := by_query.repeat(sizes) != by_row).any():
            id_ = ids.repeat(sizes).tolist()[differs.argmax()]
            raise ValueError(f"query_weight differs between the rows of the query {id_!r}.")
    else:
        raise ValueError(
            f"query_weight has shape {np.shape(query_weight)}. Give a dict, a weight for each of "
            f"the {len(ids)} queries in the order of their ids, or one for each of {n_rows} rows."
        )
    return np.sqrt(by_query).repeat(sizes) * (1 if weight is None else weight)


def as_queries(
    rows: MemoryRows, y: Any, qid: Any, sample_weight: Any, query_weight: Any, algorithm: str
) -> Queries:
    targets, grouping = as_numbers(y, "y", rows.n_rows), group(qid, rows.n_rows)
    weight = pair_factors(grouping, sample_weight, query_weight)
    rows = rows if grouping.order is None else rows.select(grouping.order)
    return Queries(rows, grouping.arranged(targets), grouping.edges, weight, algorithm)


def as_pairs(pairs: Any, n_rows: int) -> np.ndarray:
    ends = np.asarray(pairs)
    if ends.size == 0:
        raise ValueError("pairs is empty, so there is no pair to learn from.")
    if ends.ndim != 2 or ends.shape[1] != 2 or ends.dtype.kind not in "iu":
        raise ValueError(
            "pairs must hold two integer row numbers for each pair, the preferred row first; "
            f"got the shape {ends.shape} and the type {ends.dtype}."
        )
    if (is_outside := ((ends < 0) | (ends >= n_rows)).any(axis=1)).any():
        pair = is_outside.argmax()
        raise ValueError(
            f"pairs[{pair}] = {ends[pair].tolist()} is out of range: X has {n_rows} rows."
        )
    if (is_loop := ends[:, 0] == ends[:, 1]).any():
        raise ValueError(f"pairs[{is_loop.argmax()}] prefers a row to itself.")
    return np.array(ends, np.int64, order="C")
