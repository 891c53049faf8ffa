"""The penalised loss of a linear model, and its derivatives, each in one pass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from fastdisc._objectives.losses import Loss, Outputs
from fastdisc._rows.source import Block, RowSource

# Factors are kept between Hessian products if they take at most this share of the data.
_KEPT_SHARE = 0.05


class SquaresOverflow(ArithmeticError):
    """The weighted squares of the column `args[0]` are beyond float64."""


class Moments(NamedTuple):
    """The columns weighted by the loss's curvature, for each output."""

    total: np.ndarray
    mean: np.ndarray
    #: The weighted sum of squares about the mean.
    scatter: np.ndarray


def check_squares(squares: np.ndarray) -> None:
    if not np.isfinite(squares).all():
        raise SquaresOverflow(np.argwhere(~np.isfinite(squares))[0, 0])


def reciprocal_or_zero(values: np.ndarray) -> np.ndarray:
    return (values > 1e-280) / np.maximum(values, 1e-280)


@dataclass(frozen=True)
class Objective(ABC):
    """A loss of the rows' scores, plus l2 / 2 times the squared coefficients.

    A point x has a column for each output and a row for each column of the data. Its last row is
    the intercept, which stays 0 unless `fit_intercept`.
    """

    rows: RowSource
    loss: Outputs
    l2: float
    fit_intercept: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.n_columns + 1, self.loss.n_outputs

    @abstractmethod
    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]: ...

    @abstractmethod
    def hessian_at(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The product of the Hessian at x with any direction, in one pass."""

    @abstractmethod
    def moments(self, x: np.ndarray) -> Moments: ...

    def project(self, direction: np.ndarray) -> np.ndarray:
        """Removes, in place, the part of a direction that changes no prediction."""
        if self.loss.shift_invariant:
            n_outputs = self.loss.n_outputs
            direction -= direction @ np.full((n_outputs, 1), 1 / n_outputs)
        if not self.fit_intercept:
            direction[-1] = 0
        return direction

    def _penalised(self, derivative: np.ndarray, x: np.ndarray) -> np.ndarray:
        daxpy(x[:-1].ravel(), derivative[:-1].ravel(), a=self.l2)
        if not self.fit_intercept:
            derivative[-1] = 0
        return derivative


@dataclass(frozen=True)
class LinearObjective(Objective):
    """The loss is the sum over rows of weight * loss(scores)."""

    loss: Loss

    @property
    def product_rows(self) -> RowSource:
        """For a pass that reads X only through its products."""
        return self.rows.for_products(self.loss.n_outputs)

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        pointwise, order = self.loss.pointwise, self.rows.matrix_type.weight_order
        coef, intercept = np.asarray(x[:-1], order=order), np.ascontiguousarray(x[-1])

        def split(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return flat[: coef.size].reshape(coef.shape, order=order), flat[coef.size :]

        def add(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
            value, flat = sums
            value += block.X.add_loss_and_gradient(
                pointwise, block.targets, (coef, intercept), split(flat)
            )

        loss, flat = self.product_rows.reduce(lambda: (np.zeros(()), np.zeros(x.size)), add)
        gradient = flat.reshape(x.shape)
        gradient[:-1], coef = split(flat)[0], coef.ravel(order)
        return float(loss + self.l2 / 2 * np.vdot(coef, coef)), self._penalised(gradient, x)

    def hessian_at(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        room = max(x.size, _KEPT_SHARE * self.rows.n_stored)
        keeps_factors = self.rows.n_rows * self.loss.n_classes <= min(room, self.rows.capacity)
        kept: dict[int, np.ndarray] = {}

        def add(direction: np.ndarray, sums: tuple[np.ndarray], block: Block) -> None:
            if (factors := kept.get(block.start)) is None:
                factors = self.loss.factors(self._curved_at(block, x), block.y)
                if keeps_factors:
                    kept[block.start] = factors
            values = self.loss.hessian_times(factors, block.changes(direction))
            values *= block.weight[:, None]
            block.X.add_transposed_times(values, sums[0][:-1])
            sums[0][-1] += values.sum(axis=0)

        def product(direction: np.ndarray) -> np.ndarray:
            rows = self.product_rows
            (image,) = rows.reduce(lambda: (np.zeros(x.shape),), partial(add, direction))
            return self._penalised(image, direction)

        return product

    def steering_factors(self, block: Block, x: np.ndarray) -> np.ndarray:
        return self.loss.steering_factors(self._curved_at(block, x), block.y)

    def _curved_at(self, block: Block, x: np.ndarray) -> np.ndarray:
        """Scores with the curvature of those at x. For a quadratic any will do."""
        return block.scores(x[-1:] if self.loss.is_quadratic else x)

    def moments(self, x: np.ndarray) -> Moments:
        point = x if x[:-1].any() else x[-1:]

        def add(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
            total, columns = sums
            curvature = self.loss.hessian_diagonal(self.steering_factors(block, point))
            curvature *= block.weight[:, None]
            total += curvature.sum(axis=0)
            block.X.add_moments(curvature, columns)

        shapes = (x.shape[1], (*x[:-1].shape, 2))
        rows = self.product_rows if self.rows.matrix_type.passes_for_moments == 1 else self.rows
        total, columns = rows.reduce(lambda: (np.zeros(shapes[0]), np.zeros(shapes[1])), add)
        first, second = columns[:, :, 0], columns[:, :, 1]
        check_squares(second)
        total = np.maximum(total, 1e-300)
        if not self.fit_intercept:
            return Moments(total, np.zeros_like(first), second)
        mean = first / total
        # The subtraction cancels on a nearly constant column; the floor is its rounding error.
        return Moments(total, mean, np.maximum(second - first * mean, 1e-14 * second))
