"""The passes behind standard errors: a logistic model's information matrix, and two checks on it.

The information is the Hessian of the negative log-likelihood, sum_i weight_i p_i (1 - p_i) z_i z_i'
for two classes, with z_i = [row_i - centre, 1]. Softmax has such a sum for each pair of classes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import iadd
from typing import NamedTuple, Self

import numpy as np

from fastdisc._objectives.hessian.grams import rows_per_product, standardised
from fastdisc._rows.source import Block, RowSource

# A class with a smaller probability than this is ruled out for the row.
_NEGLIGIBLE = 1e-30


@dataclass
class CentredSums:
    """Sums of z = [row - centre, 1], where the centre follows the rows' weighted mean.

    Each chunk is summed about its own mean, so columns far from 0 lose no digits in one pass.
    """

    centre: np.ndarray
    #: The sum of curvature * z z', for each column of curvatures.
    grams: np.ndarray
    #: The sum of error * z, for each column of errors.
    gradient: np.ndarray

    @property
    def total(self) -> float:
        return float(self.grams[:, -1, -1].sum())

    def move_to(self, centre: np.ndarray) -> None:
        shift = np.append(self.centre - centre, 0)
        self.gradient += self.gradient[:, -1:] * shift
        self.grams += self.grams[:, :, -1:] * shift
        self.grams += self.grams[:, -1:, :] * shift[:, None]
        self.centre = centre

    def __iadd__(self, later: CentredSums) -> Self:
        if self.total < later.total:
            self.__dict__, later.__dict__ = later.__dict__, self.__dict__
        if later.total:
            share = later.total / (self.total + later.total)
            self.move_to(self.centre + share * (later.centre - self.centre))
        later.move_to(self.centre)
        self.grams += later.grams
        self.gradient += later.gradient
        return self


class Information(NamedTuple):
    #: With a matrix for each pair of classes, and a gradient for each class.
    sums: CentredSums
    loss: float
    #: The rows with weight whose own class does not have the highest score alone.
    n_mistakes: int


def _zeros(n_columns: int, n_grams: int, n_gradients: int) -> CentredSums:
    width = n_columns + 1
    grams = np.zeros((n_grams, width, width))
    return CentredSums(np.zeros(n_columns), grams, np.zeros((n_gradients, width)))


def _add_block(
    sums: CentredSums,
    block: Block,
    terms: Callable[[slice], tuple[np.ndarray, np.ndarray]],
    is_centred: bool,
) -> None:
    """`terms` gives some rows' curvatures and errors."""
    n_columns = len(sums.centre)
    height, scale = rows_per_product(n_columns + 1), np.ones(n_columns + 1)
    for start in range(0, block.X.n_rows, height):
        rows = slice(start, start + height)
        X = block.X.rows(rows).dense()
        curvatures, errors = terms(rows)
        part = _zeros(n_columns, curvatures.shape[1], errors.shape[1])
        if is_centred and (weight := curvatures.sum(axis=1)).any():
            part.centre = weight / weight.sum() @ X
        z = standardised(X, np.ones(len(X)), part.centre, scale, np.float64)
        part.gradient = errors.T @ z
        for gram, curvature in zip(part.grams, curvatures.T, strict=True):
            weighted = z * np.sqrt(curvature)[:, None]
            np.matmul(weighted.T, weighted, out=gram)
        iadd(sums, part)


def _by_class(scores: np.ndarray) -> np.ndarray:
    return np.column_stack([np.zeros(len(scores)), scores]) if scores.shape[1] == 1 else scores


def _probabilities(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    odds[odds < _NEGLIGIBLE] = 0
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def information(rows: RowSource, x: np.ndarray, is_centred: bool) -> Information:
    """The loss at x with its first two derivatives. Pairs are ordered as by `triu_indices`."""
    n_classes = max(x.shape[1], 2)
    first, second = np.triu_indices(n_classes, 1)

    def add(sums: tuple[CentredSums, np.ndarray], block: Block) -> None:
        scores, weight = _by_class(block.scores(x)), block.weight[:, None]
        own = np.arange(len(scores)), block.y
        chances = _probabilities(scores)
        errors = chances * weight
        errors[own] = 0
        errors[own] = -errors.sum(axis=1)  # unlike p - 1, this keeps its digits as p nears 1
        gaps = scores - scores[own][:, None]
        loss = block.weight @ (gaps.max(axis=1) - np.log(chances.max(axis=1)))
        is_wrong = ((gaps >= 0).sum(axis=1) > 1) & (block.weight > 0)
        iadd(sums[1], [loss, is_wrong.sum()])

        def terms(some: slice) -> tuple[np.ndarray, np.ndarray]:
            rows.pool.check_abandoned()
            return chances[some, first] * chances[some, second] * weight[some], errors[some]

        _add_block(sums[0], block, terms, is_centred)

    shape = rows.n_columns, len(first), n_classes
    sums, (loss, n_mistakes) = rows.reduce(lambda: (_zeros(*shape), np.zeros(2)), add)
    return Information(sums, float(loss), int(n_mistakes))


def column_sums(rows: RowSource, is_centred: bool) -> CentredSums:
    """One matrix, in which a row counts by its weight alone."""
    n_columns = rows.n_columns

    def add(sums: tuple[CentredSums], block: Block) -> None:
        weight = block.weight[:, None]
        _add_block(sums[0], block, lambda some: (weight[some], weight[some, :0]), is_centred)

    return rows.reduce(lambda: (_zeros(n_columns, 1, 0),), add)[0]


def count_escaping(rows: RowSource, x: np.ndarray, step: np.ndarray) -> int:
    """The rows in which Newton's `step` takes away over half of another class's probability.

    To first order, the probabilities after the step balance the gradient exactly. If they are all
    positive, no direction can improve some rows and harm none (Stiemke's lemma), so a maximum of
    the likelihood exists. On separated classes one of them is always 0 or less.
    """

    def add(sums: tuple[np.ndarray], block: Block) -> None:
        chances, changes = (
            _probabilities(_by_class(block.scores(x))),
            _by_class(block.changes(step)),
        )
        falls = np.einsum("ik,ik->i", chances, changes)[:, None] - changes
        chances[np.arange(len(chances)), block.y] = 0
        is_escaping = ((falls > 0.5) & (chances > 0)).any(axis=1) & (block.weight > 0)
        iadd(sums[0], is_escaping.sum())

    return int(rows.reduce(lambda: (np.zeros(()),), add)[0])
