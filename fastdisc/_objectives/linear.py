"""A loss that is a sum over rows: f(x) = sum_i weight_i loss(s_i, y_i) + penalty(W).

The scores are s_i = W' row_i + b + offset_i, and x stacks W on b. With G the loss's derivatives by
the scores, the gradient is X' G; one fused kernel gives it with the value in a single read of X.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from fastdisc._kernels.solver.fused import loss_kernel
from fastdisc._objectives import costs
from fastdisc._objectives.hessian import grams, outliers, terms
from fastdisc._objectives.hessian.active_set import LeavingRows
from fastdisc._objectives.losses import Loss, SquaredHinge
from fastdisc._objectives.objective import (
    Baseline,
    Drift,
    Grams,
    Moments,
    Objective,
    Part,
    Price,
    check_squares,
)
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block, RowSource
from fastdisc._rows.targets import read_only

# Factors are kept between Hessian products if they take at most this share of the data.
_KEPT_SHARE = 0.05
_OVERHANG_AFTER_A_STALL = 1e-6
_ROWS_FOR_A_MEDIAN = 1000


@dataclass(frozen=True)
class LinearObjective(Objective):
    loss: Loss
    may_keep_all_roots = True

    @property
    def product_rows(self) -> RowSource:
        """For a pass that reads X only through its products."""
        return self.rows.for_products(self.loss.n_outputs)

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if self.rows.has_offset or (by_class := self._class_moments(x)) is None:
            return self._value_and_gradient(self.product_rows, x)
        scores, y = self._one_row_of_each_class(x)
        slopes, n_outputs = scores.T.flatten(), x.shape[1]
        totals = read_only(by_class[:, -1, 0].copy())
        loss = loss_kernel(self.loss.pointwise)(slopes, n_outputs, y, totals)
        slopes = slopes.reshape(n_outputs, -1).T / np.where(totals > 0, totals, 1)[:, None]
        return loss, self._penalised(by_class[:, :, 0].T @ slopes, x)

    def _class_moments(self, x: np.ndarray) -> np.ndarray | None:
        """The rows' `class_moments`, if x ignores the columns."""
        rows = self.rows.random_access
        if rows is None or not rows.matrix_type.has_class_moments or x[:-1].any():
            return None
        return rows.class_moments(self.loss.n_classes)

    def _one_row_of_each_class(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their scores and labels, for an x that ignores the columns."""
        y = read_only(np.arange(self.loss.n_classes, dtype=np.int32))
        return np.repeat(x[-1:].T, len(y), axis=1).T, y

    def _class_curvatures(self, x: np.ndarray) -> np.ndarray:
        """Classes by outputs, for an x that ignores the columns.

        With an offset each row has its own, and a preconditioner can make do with their mean.
        """
        loss, rows = self.loss, self.rows.random_access
        if rows is None or not rows.has_offset:
            return loss.hessian_diagonal(loss.steering_factors(*self._one_row_of_each_class(x)))
        targets = rows.targets
        each = loss.hessian_diagonal(loss.steering_factors(targets.offset + x[-1], targets.labels))
        return np.tile(np.average(each, axis=0, weights=targets.weight), (loss.n_classes, 1))

    def in_parts(self, count: int) -> list[Part]:
        parts, penalty, whole = [], self.penalty, self.product_rows.random_access
        for rows in whole.interleaved(count) if whole is not None else ():
            share = rows.n_rows / self.rows.n_rows
            own = replace(self, penalty=replace(penalty, l2=share * penalty.l2))
            parts.append(Part(share, partial(own._value_and_gradient, rows)))
        return parts

    def _value_and_gradient(self, rows: RowSource, x: np.ndarray) -> tuple[float, np.ndarray]:
        pointwise, order = self.loss.pointwise, self.rows.matrix_type.weight_order
        coef, intercept = np.asarray(x[:-1], order=order), np.ascontiguousarray(x[-1])

        def split(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return flat[: coef.size].reshape(coef.shape, order=order), flat[coef.size :]

        def add(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
            value, flat = sums
            value += block.X.add_loss_and_gradient(
                pointwise, block.targets, (coef, intercept), split(flat)
            )

        loss, flat = rows.reduce(lambda: (np.zeros(()), np.zeros(x.size)), add)
        gradient = flat.reshape(x.shape)
        gradient[:-1] = split(flat)[0]
        return float(loss) + self.penalty.value(coef), self._penalised(gradient, x)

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
        return self.loss.steering_factors(self._curved_at(block, x), block.targets.labels)

    def _curved_at(self, block: Block, x: np.ndarray) -> np.ndarray:
        """Scores with the curvature of those at x. For a quadratic any will do."""
        return block.scores(x[-1:] if self.loss.is_quadratic else x)

    def moments(self, x: np.ndarray) -> Moments:
        if not self.rows.has_offset and (by_class := self._class_moments(x)) is not None:
            return self._moments_by_class(by_class, x)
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
        return self._centred(total, columns[:, :, 0], columns[:, :, 1])

    def rough_moments(self, x: np.ndarray) -> Moments:
        by_class = self._class_moments(x)
        return self.moments(x) if by_class is None else self._moments_by_class(by_class, x)

    def _moments_by_class(self, by_class: np.ndarray, x: np.ndarray) -> Moments:
        first, second = by_class.T @ self._class_curvatures(x)
        return self._centred(first[-1], first[:-1], second[:-1])

    def _centred(self, total: np.ndarray, first: np.ndarray, second: np.ndarray) -> Moments:
        """From the curvature's total, and its products with the columns and their squares."""
        check_squares(second)
        total = np.maximum(total, 1e-300)
        if not self.fit_intercept:
            return Moments(total, np.zeros_like(first), second)
        mean = first / total
        # The subtraction cancels on a nearly constant column; the floor is its rounding error.
        return Moments(total, mean, np.maximum(second - first * mean, 1e-14 * second))

    def exact_grams(
        self, x: np.ndarray, centre: np.ndarray | None, limits: np.ndarray | None = None
    ) -> Grams:
        return grams.exact_grams(self, x, centre, limits)

    def sampled_grams(
        self, x: np.ndarray, count: float, rng: np.random.Generator, is_whole: bool
    ) -> tuple[Callable[[type], Grams], int]:
        drawn = terms.draw(self, x, count, int(rng.integers(2**62)), is_whole)
        return drawn.grams, len(drawn.row)

    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        drift = grams.exact_drift(self, x, x, step)
        if not isinstance(drift.leaving, LeavingRows):
            return drift
        return Drift(drift.leaving.overstatement_beside(self.penalty.least_curvature), 0.0)

    def outlier_limits(self) -> np.ndarray | None:
        return outliers.ordinary_limits(self.rows)

    def after_stall(self) -> Self:
        # An outlier can halt a line search just outside the margin. Unless the Hessian counts it,
        # the next step runs into it again.
        if not self.loss.has_edge:
            return self
        return replace(self, loss=SquaredHinge(self.loss.n_classes, _OVERHANG_AFTER_A_STALL))

    def sample(self, share: float, least_of_a_class: int, rng: np.random.Generator) -> Self:
        chances = np.clip(least_of_a_class / np.maximum(self._class_totals[0], 1), share, 1)
        return replace(self, rows=self.rows.sample(chances, rng))

    def curved_sample(self, x: np.ndarray, count: int, rng: np.random.Generator) -> MemoryRows:
        def curvature(block: Block) -> np.ndarray:
            return self.loss.hessian_diagonal(self.steering_factors(block, x)).sum(axis=1)

        rows = self.rows.some(count, self.loss.n_classes, rng)
        return rows.select(np.arange(rows.n_rows), rows.map(curvature))

    @cached_property
    def _class_totals(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows.class_totals(self.loss.n_classes)

    @cached_property
    def baseline(self) -> Baseline:
        (counts, weights), x = self._class_totals, np.zeros(self.shape)
        count, total = int(counts.sum()), weights.sum()
        value = self.loss.at_zero * total
        if self.fit_intercept:
            x[-1], value = self.loss.best_constant(np.maximum(weights, 1e-300))
        noise = total / max(count, 1) * self.loss.dispersion
        return Baseline(self.penalty.feasible(x), value, count, total, noise)

    def constant_x(self) -> np.ndarray:
        x = self.baseline.x
        is_forced = self.penalty.bounds is not None and x[:-1].any()
        if not (self.fit_intercept and (self.rows.has_offset or is_forced)):
            return x
        rows = self.rows.random_access
        if rows is None:
            rows = self.rows.some(_ROWS_FOR_A_MEDIAN, self.loss.n_classes, np.random.default_rng(0))
        if not rows.n_rows:
            return x
        chosen = np.arange(0, rows.n_rows, rows.n_rows // _ROWS_FOR_A_MEDIAN + 1)
        if is_forced:
            added = rows.select(chosen).map(lambda block: block.scores(x)) - x[-1]
        else:
            added = rows.targets.offset[chosen]
        # A median, since a huge offset is a common way to rule a class out of a row.
        return self.centred(np.vstack([x[:-1], x[-1] - np.median(added, axis=0)]))

    def least_weight(self) -> float:
        return self.rows.least_weight()

    @property
    def n_operations(self) -> float:
        return self.rows.n_stored + 16 * self.rows.n_rows

    @cached_property
    def pass_cost(self) -> float:
        rows, n_outputs = self.rows, self.loss.n_outputs
        return costs.products(rows, n_outputs) + 10 * rows.n_rows * n_outputs

    @cached_property
    def hessian_cost(self) -> float:
        loss, width = self.loss, self.shape[0]
        per_row = min(costs.outer_square(width), costs.sparse_outer_square(self.rows))
        summing = self.rows.n_rows * loss.n_pairs * per_row
        return 1.5 * self.pass_cost + summing + costs.factoring(loss.n_matrices, loss.n_free, width)

    def sampled_price(self, is_whole: bool, itemsize: int) -> Price:
        loss, width = self.loss, self.shape[0]
        n_factors, n_blocks = (loss.n_matrices, loss.n_free) if is_whole else (loss.n_outputs, 1)
        n_terms = self.rows.n_rows * (loss.n_pairs if is_whole else loss.n_outputs)
        drawing = 4 * self.pass_cost + 3 * n_terms
        fixed = drawing + costs.factoring(n_factors, n_blocks, width, itemsize)
        per_term = 60 + width + costs.outer_square(width, itemsize)
        return Price(fixed, per_term, n_factors * n_blocks * width)
