"""The passes behind standard errors: a logistic model's information matrix, and checks on it.

The information is the Hessian of the negative log-likelihood. A row of weight w and probabilities
p adds w p_k (delta_km - p_m) z z' to the block of the classes k and m, for z = [1, row - centre].
Two classes are treated as softmax with a score of 0 for the first.
"""

from __future__ import annotations

from collections.abc import Iterator
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import log_softmax

from fastdisc._objectives.hessian.grams import rows_per_product
from fastdisc._rows.source import Block, RowSource

# A class with a smaller probability than this is ruled out for the row.
_NEGLIGIBLE = 1e-30
_SLIGHT = 1e-4
# BLAS multiplies a pair of values over a hundred times sooner than SciPy's sparse product does.
_MOST_SPARSE_SHARE = 1 / 12
_SPARSE_VALUES = 1 << 20


def by_class(scores: np.ndarray) -> np.ndarray:
    return np.column_stack([np.zeros(len(scores)), scores]) if scores.shape[1] == 1 else scores


def shares_of(block: Block, n_classes: int) -> np.ndarray:
    """Each row's share of each class."""
    if block.targets.shares is not None:
        return block.targets.shares_by_class()
    return (block.y[:, None] == np.arange(n_classes)).astype(float)


def cross_entropies(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return -np.einsum("ik,ik->i", shares, log_softmax(scores, axis=1))


def errors_of(chances: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """chances - shares, which keeps its digits as a probability nears 1."""
    errors, top = chances - shares, (np.arange(len(shares)), chances.argmax(axis=1))
    errors[top] = 0
    errors[top] = -errors.sum(axis=1)
    return errors


def variances_of(chances: np.ndarray) -> np.ndarray:
    """p (1 - p), likewise."""
    rest, top = 1 - chances, (np.arange(len(chances)), chances.argmax(axis=1))
    rest[top] = -errors_of(chances, np.zeros(chances.shape))[top]
    return chances * rest


class Step(NamedTuple):
    """Two directions that show which classes are escaping from which rows."""

    newton: np.ndarray
    #: One with no curvature to within rounding, which Newton's step cannot take. Any row whose
    #: scores it changes is as good as certain already.
    flat: np.ndarray | None


class Limit(NamedTuple):
    """The model at x, taken to its limit along directions in which the likelihood keeps rising.

    Each of `steps` showed some rows' other classes to be escaping. In the limit
    those classes have a probability of 0 in those rows (Geyer, 2009).
    """

    x: np.ndarray
    steps: tuple[Step, ...] = ()

    def chances(self, block: Block) -> np.ndarray:
        scores = by_class(block.scores(self.x))
        chances = _probabilities(scores)
        for step in self.steps:
            scores[_is_escaping(block, chances, step)] = -np.inf
            chances = _probabilities(scores)
        return chances


def _probabilities(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    odds[odds < _NEGLIGIBLE] = 0
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _is_escaping(block: Block, chances: np.ndarray, step: Step) -> np.ndarray:
    def falls(direction: np.ndarray) -> np.ndarray:
        """In the logarithms of the probabilities, to first order."""
        changes = by_class(block.changes(direction))
        return np.einsum("ik,ik->i", chances, changes)[:, None] - changes

    is_falling = falls(step.newton) > 0.5
    if step.flat is not None:
        is_falling |= (np.abs(falls(step.flat)) > _SLIGHT) & (chances < _SLIGHT)
    is_other = (shares_of(block, chances.shape[1]) == 0) & (block.weight[:, None] > 0)
    return np.asarray(is_falling & (chances > 0) & is_other)


def count_escaping(rows: RowSource, limit: Limit, step: Step) -> int:
    """The rows in which Newton's step takes away over half of another class's probability.

    To first order, the probabilities after the step balance the gradient exactly. If they are all
    positive, no direction can improve some rows and harm none (Stiemke's lemma), so a maximum of
    the likelihood exists. On separated classes one of them is always 0 or less.
    """

    def add(sums: tuple[np.ndarray], block: Block) -> None:
        iadd(sums[0], _is_escaping(block, limit.chances(block), step).any(axis=1).sum())

    return int(rows.reduce(lambda: (np.zeros(()),), add)[0])


class Survey(NamedTuple):
    loss: float
    #: The rows with weight whose own class does not have the highest score alone.
    n_mistakes: int
    #: Whether every weight is a whole number.
    has_counts: bool
    #: The columns' means, with each row weighed by its curvature, and then by its weight alone.
    means: np.ndarray
    #: The same, but 0 for a sparse column that most rows lack, whose mean is below its spread.
    centres: np.ndarray


def survey(rows: RowSource, limit: Limit) -> Survey:
    width = rows.n_columns

    def add(sums: tuple[np.ndarray, ...], block: Block) -> None:
        totals, moments, stored = sums
        scores, weight = by_class(block.scores(limit.x)), block.weight
        shares = shares_of(block, scores.shape[1])
        is_top = scores >= np.where(shares > 0, scores, np.inf).min(axis=1, keepdims=True)
        weights = np.column_stack([variances_of(limit.chances(block)).sum(axis=1) * weight, weight])
        totals[0] += weight @ cross_entropies(scores, shares)
        totals[1] += np.count_nonzero((is_top.sum(axis=1) > 1) & (weight > 0))
        totals[2] += np.count_nonzero(weight % 1)
        totals[3:] += weights.sum(axis=0)
        block.X.add_transposed_times(weights, moments)
        if block.X.is_sparse:
            marks = block.X.with_values((block.X.stored[0] != 0).astype(float))
            marks.add_transposed_times(weights, stored)

    totals, moments, stored = rows.reduce(lambda: (np.zeros(5), *np.zeros((2, width, 2))), add)
    means = moments / np.maximum(totals[3:], 1e-300)
    centres = np.where(2 * stored > totals[3:], means, 0) if rows.is_sparse else means
    return Survey(float(totals[0]), int(totals[1]), not totals[2], means.T, centres.T)


def intercept_loss(rows: RowSource, intercepts: np.ndarray) -> tuple[float, np.ndarray]:
    """The loss of a model with only these intercepts and the rows' offsets, and its gradient."""

    def add(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
        scores = by_class(block.scores(intercepts[None]))
        shares = shares_of(block, scores.shape[1])
        iadd(sums[0], block.weight @ cross_entropies(scores, shares))
        iadd(sums[1], block.weight @ (_probabilities(scores) - shares)[:, -len(intercepts) :])

    loss, gradient = rows.reduce(lambda: (np.zeros(()), np.zeros(len(intercepts))), add)
    return float(loss), gradient


class Design(NamedTuple):
    """Which weights are studied: those of z = [1, row[columns] - centre] for each of `classes`.

    Centring keeps the digits of columns that lie far from 0. The weights are numbered class by
    class.
    """

    columns: np.ndarray
    centre: np.ndarray
    classes: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.classes), len(self.columns) + 1

    @property
    def size(self) -> int:
        return len(self.classes) * (len(self.columns) + 1)

    def parts(self, block: Block) -> Iterator[tuple[slice, Any]]:
        """Some rows at a time, and their z: a sparse matrix where that is quicker to multiply."""
        n_rows, is_all = block.X.n_rows, len(self.columns) == block.X.n_columns
        height = rows_per_product(self.size)
        if block.X.is_sparse:
            X = block.X.to_scipy() if is_all else block.X.to_scipy()[:, self.columns]
            length = X.nnz / max(n_rows, 1) + 1
            if is_sparse := length < _MOST_SPARSE_SHARE * self.shape[1]:
                height = max(int(_SPARSE_VALUES / length / len(self.classes)), 1)
        for start in range(0, n_rows, height):
            some = slice(start, start + height)
            if not block.X.is_sparse:
                own = block.X.rows(some)
                yield some, self._dense(own.dense() if is_all else own.columns(self.columns))
            else:
                yield some, self._sparse(X[some]) if is_sparse else self._dense(X[some].toarray())

    def _dense(self, X: np.ndarray) -> np.ndarray:
        z = np.ones((len(X), self.shape[1]))
        np.subtract(X, self.centre, out=z[:, 1:])
        return z

    def _sparse(self, X: sp.csr_array) -> sp.csr_array:
        ones = sp.csr_array(np.ones((X.shape[0], 1)))
        return sp.hstack([ones, X - ones @ sp.csr_array(self.centre[None])], format="csr")

    def uncentred(self, weights: np.ndarray) -> np.ndarray:
        """Weights of z, along the last axis, as weights of [1, row[columns]]. Works in place."""
        grid = weights.reshape(*weights.shape[:-1], *self.shape)
        grid[..., 0] -= grid[..., 1:] @ self.centre
        return grid.reshape(weights.shape)


def for_each_class(z: Any, factors: np.ndarray) -> Any:
    """[factors[:, 0] * z, factors[:, 1] * z, ...]"""
    if not sp.issparse(z):
        return (factors[:, :, None] * z[:, None, :]).reshape(len(z), -1)
    return sp.hstack([sp.diags_array(factor) @ z for factor in factors.T], format="csr")


def add_square(rows: Any, sums: np.ndarray) -> None:
    """sums += rows' rows"""
    product = rows.T @ rows
    if sp.issparse(product):
        cells = product.tocoo()
        sums[cells.row, cells.col] += cells.data
    else:
        sums += product


def information(rows: RowSource, limit: Limit, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The loss's Hessian and gradient."""
    n_classes, width = design.shape
    size, check_abandoned = design.size if n_classes > 1 else 0, rows.pool.check_abandoned

    def add(sums: tuple[np.ndarray, ...], block: Block) -> None:
        within, between, gradient = sums
        chances, weight = limit.chances(block), block.weight[:, None]
        errors = errors_of(chances, shares_of(block, chances.shape[1]))[:, design.classes] * weight
        roots = np.sqrt(variances_of(chances)[:, design.classes] * weight)
        for some, z in design.parts(block):
            check_abandoned()
            gradient += (z.T @ errors[some]).T
            for k in range(n_classes):
                add_square(for_each_class(z, roots[some, k : k + 1]), within[k])
            if size:
                factors = chances[some][:, design.classes] * np.sqrt(weight[some])
                add_square(for_each_class(z, factors), between)

    shapes = (n_classes, width, width), (size, size), design.shape
    within, hessian, gradient = rows.reduce(lambda: tuple(map(np.zeros, shapes)), add)
    if not size:
        return within[0], gradient.ravel()
    hessian *= -1
    blocks = hessian.reshape(*design.shape, *design.shape)
    for k in range(n_classes):
        blocks[k, :, k] = within[k]
    return hessian, gradient.ravel()


def column_gram(rows: RowSource, design: Design) -> np.ndarray:
    """The sum of w z z', in which a row counts by its weight alone."""

    def add(sums: tuple[np.ndarray], block: Block) -> None:
        for some, z in design.parts(block):
            add_square(for_each_class(z, np.sqrt(block.weight[some, None])), sums[0])

    return rows.reduce(lambda: (np.zeros((design.shape[1],) * 2),), add)[0]
