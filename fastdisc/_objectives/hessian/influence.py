"""What each row, or each cluster of rows, does to a logistic model's weights.

A row's gradient is g = w (p - y) z for each class, with z as in `information.py`. To first order,
leaving the row out moves the weights by inv(H) g.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastdisc._objectives.hessian.information import (
    Design,
    Limit,
    add_square,
    by_class,
    cross_entropies,
    errors_of,
    for_each_class,
    shares_of,
    variances_of,
)
from fastdisc._rows.source import Block, RowSource

_PAIRS_AT_A_TIME = 1 << 19
# A row that alone fixes a weight has a leverage of 1, and would divide by 0.
_MOST_LEVERAGE = 1 - 1e-10
# Beyond this, a step with little room is mostly overshoot, and what is left of it is no guide.
_MOST_LEVERAGE_IN_A_ROOM = 0.99


def _gradients(block: Block, limit: Limit, design: Design) -> Iterator[tuple[slice, Any]]:
    chances = limit.chances(block)
    errors = errors_of(chances, shares_of(block, chances.shape[1])) * block.weight[:, None]
    for some, z in design.parts(block):
        yield some, for_each_class(z, errors[some][:, design.classes])


def row_scatter(rows: RowSource, limit: Limit, design: Design) -> np.ndarray:
    """The sum of g g' over the rows."""

    def add(sums: tuple[np.ndarray], block: Block) -> None:
        for _, gradients in _gradients(block, limit, design):
            add_square(gradients, sums[0])

    return rows.reduce(lambda: (np.zeros((design.size, design.size)),), add)[0]


def cluster_scatter(
    rows: RowSource, limit: Limit, design: Design, clusters: np.ndarray
) -> tuple[np.ndarray, int]:
    """The sum of s s', where s sums g over a cluster, and how many clusters have any weight.

    `clusters` numbers each row's cluster from 0.
    """
    count = int(clusters.max()) + 1

    def add(sums: tuple[list[Any], np.ndarray], block: Block) -> None:
        own = clusters[block.start : block.start + len(block.y)]
        sums[1][own[block.weight > 0]] = True
        for some, gradients in _gradients(block, limit, design):
            places = np.arange(gradients.shape[0])
            members = sp.csr_array(
                (np.ones(len(places)), (own[some], places)), (count, len(places))
            )
            _push(sums[0], members @ sp.csr_array(gradients))

    parts: Any
    parts, has_weight = rows.reduce(lambda: ([], np.zeros(count, bool)), add)
    totals: Any = sum(parts[1:], parts[0])
    scatter = np.zeros((design.size, design.size))
    is_dense = 12 * totals.nnz > count * design.size
    height = max(_PAIRS_AT_A_TIME // design.size, 1024) if is_dense else count
    for start in range(0, count, height):
        some = totals[start : start + height]
        add_square(some.toarray() if is_dense else some, scatter)
    return scatter, int(has_weight.sum())


def _push(parts: list[Any], part: sp.csr_array) -> None:
    """Adds sparse matrices of like size, as a merge sort does, so that few are ever held."""
    while parts and parts[-1].nnz <= 2 * part.nnz:
        part = parts.pop() + part
    parts.append(part)


class Room(NamedTuple):
    """How far each of the design's weights can fall and rise before 0 or a bound stops it."""

    lower: np.ndarray
    upper: np.ndarray
    #: The mean of z. When a weight is stopped, the intercept keeps the mean score.
    mean: np.ndarray


def left_out(
    rows: RowSource, limit: Limit, design: Design, inverse: np.ndarray, room: Room | None
) -> np.ndarray:
    """For each row: its loss without it, its leverage, and each class's score without it.

    One Newton step from the fit gives the scores s + V inv(I - D V) w (p - y), where
    V = z' inv(H) z and D = w (diag(p) - p p') are matrices of classes by classes. The leverage is
    the trace of V D (Pregibon, 1981; Rad and Maleki, 2020).
    """
    classes, each = design.classes, np.arange(len(design.classes))
    most = _MOST_LEVERAGE if room is None else _MOST_LEVERAGE_IN_A_ROOM

    def of_block(block: Block) -> np.ndarray:
        scores, chances = by_class(block.scores(limit.x)), limit.chances(block)
        shares, weight = shares_of(block, scores.shape[1]), block.weight[:, None]
        errors = errors_of(chances, shares)[:, classes] * weight
        variances, leverage = variances_of(chances)[:, classes] * weight, np.zeros(len(scores))
        for some, z in design.parts(block):
            p = chances[some][:, classes]
            curvature = -(p * weight[some])[:, :, None] * p[:, None, :]
            curvature[:, each, each] = variances[some]
            spread = _score_covariances(z, inverse.reshape(*design.shape, *design.shape))
            hat = curvature @ spread
            leverage[some] = hat.trace(axis1=1, axis2=2)
            rest, own = np.eye(len(each)) - _capped(hat, most), errors[some, :, None]
            pulls = own / rest if len(each) == 1 else np.linalg.solve(rest, own)
            moves = (spread @ pulls)[:, :, 0]
            if room is not None:
                moves -= _overshoots(z, pulls[:, :, 0], inverse, room)
            scores[some, classes] += moves
            if scores.shape[1] > 2:  # as in the fit, a row's changes add up to 0
                scores[some] -= moves.sum(axis=1, keepdims=True) / scores.shape[1]
        return np.column_stack([cross_entropies(scores, shares), leverage, scores])

    return rows.map(of_block)


def _capped(hat: np.ndarray, most: float) -> np.ndarray:
    """Scales each matrix, in place, so that no eigenvalue is above `most`."""
    is_high = hat.trace(axis1=1, axis2=2) > most
    largest = np.linalg.eigvals(hat[is_high]).real.max(axis=1)
    hat[is_high] *= np.minimum(most / largest, 1)[:, None, None]
    return hat


def _overshoots(z: Any, pulls: np.ndarray, inverse: np.ndarray, room: Room) -> np.ndarray:
    """The part of each score's move that comes from weights going beyond their room.

    Under L1 a row may be all that keeps a weight from 0, and Newton's step then has no end.
    """
    found, height = np.empty(pulls.shape), max(_PAIRS_AT_A_TIME // len(inverse), 1)
    for start in range(0, len(pulls), height):
        own = z[some := slice(start, start + height)]
        steps = for_each_class(own, pulls[some]) @ inverse
        steps -= steps.clip(room.lower, room.upper)
        centred = (own.toarray() if sp.issparse(own) else own) - room.mean
        found[some] = np.einsum("ikj,ij->ik", steps.reshape(*pulls[some].shape, -1), centred)
    return found


def _score_covariances(z: Any, blocks: np.ndarray) -> np.ndarray:
    """z' blocks[k, :, m, :] z, for each row and each two classes k and m."""
    n_rows, (n_classes, width) = z.shape[0], blocks.shape[:2]
    found = np.empty((n_rows, n_classes, n_classes))
    if not sp.issparse(z):
        for k in range(n_classes):
            products = (z @ blocks[k].reshape(width, -1)).reshape(n_rows, n_classes, width)
            found[:, k] = np.einsum("imj,ij->im", products, z)
        return found
    # Rows of one length go together, and each reads only the cells of its own pairs of columns.
    lengths = np.diff(z.indptr)
    for length in np.unique(lengths).tolist():
        same = np.flatnonzero(lengths == length)
        height = max(_PAIRS_AT_A_TIME // (length * n_classes) ** 2, 1)
        for start in range(0, len(same), height):
            some = same[start : start + height]
            entries = z.indptr[some, None] + np.arange(length)
            columns, values = z.indices[entries], z.data[entries]
            cells = blocks[:, columns[:, :, None], :, columns[:, None, :]]
            found[some] = np.einsum("iabkm,iab->ikm", cells, values[:, :, None] * values[:, None])
    return found
