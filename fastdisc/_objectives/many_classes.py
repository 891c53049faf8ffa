"""Softmax on dense rows with many classes, where a pass is bound by its two matrix products.

Each tile of rows takes X W from BLAS, the softmax from one kernel, and X'G from BLAS again, in
float64 or float32. That kernel also draws the few classes of each row that hold its curvature, so
a pass leaves a sparse sample of the Hessian, whose products cost a small part of a pass.
"""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastdisc._kernels.deferred import Deferred
from fastdisc._objectives import costs
from fastdisc._objectives.covariance import Covariance
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Loss, Softmax
from fastdisc._objectives.objective import Part
from fastdisc._rows.source import Block, RowSource
from fastdisc._rows.targets import Targets

kernels = Deferred("solver.many_classes")

# With fewer classes the register-blocked loops are as fast as BLAS, and a row has few to leave out.
_LEAST_CLASSES, _LEAST_COLUMNS = 24, 32
# Multiplications in X W. Less work than this would not repay compiling the kernels.
_LEAST_WORK = 1 << 22
# A tile's scores and its values stay in the last cache; below the least, BLAS slows down.
_TILE_VALUES, _LEAST_TILE_ROWS, _MOST_TILE_ROWS = 1 << 19, 256, 1024
# Each task has sums of its own, which must cost little beside its rows.
_MOST_TASKS, _ROWS_PER_CLASS_IN_A_TASK, _MOST_BYTES_OF_SUMS = 64, 24, 1 << 27
# A class is drawn rather than kept once it holds under this share of the penalty's curvature.
_DRAWN_LEVERAGE = 0.05
# Drawn classes take 12 bytes each.
_MOST_DRAWN = 1 << 24
_LINE = 64


def has_many_classes(rows: RowSource, loss: Loss) -> bool:
    return (
        isinstance(loss, Softmax)
        and not rows.is_sparse
        and loss.n_classes >= _LEAST_CLASSES
        and rows.n_columns >= _LEAST_COLUMNS
        and rows.n_stored * loss.n_classes >= _LEAST_WORK
    )


@dataclass
class Learnt:
    """What a fit has found out about its rows, which serves each precision and penalty."""

    rows: RowSource | None = None
    columns: Covariance | None = None
    #: With axes, once CG has proved slow without.
    whole: Covariance | None = None
    #: What CG has cost so far, beyond the steps that it would take on uncorrelated columns.
    excess_cost: float = 0.0
    #: Multiplies the classes drawn for each row, and rises while the sample misleads.
    sample_factor: float = 1.0
    #: The last solve's point, gradient and result.
    last_solve: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None


class ClassSample(NamedTuple):
    """The loss's Hessian at `x`, from a few classes of each row."""

    x: np.ndarray
    #: Each tile's `DrawnClasses`, by its first row.
    tiles: dict[int, Any]
    #: Each intercept's curvature, from every class of every row.
    total: np.ndarray


#: The loss, the coefficients' gradient, the intercepts' gradient and curvature, and the tiles.
_Sums = tuple[np.ndarray, np.ndarray, np.ndarray, list[Any]]


class _Pass(NamedTuple):
    #: None if they are all 0.
    coef: np.ndarray | None
    intercept: np.ndarray
    #: The classes to draw for each row, and the least threshold.
    limits: tuple[float, float]
    seed: int

    def add(self, sums: _Sums, block: Block) -> None:
        X, height = block.X.dense(), max(_TILE_VALUES // len(self.intercept), _LEAST_TILE_ROWS)
        for start in range(0, len(X), height):
            tile = slice(start, start + height)
            self._add_tile(sums, X[tile], block.targets.take(tile), block.start + start)

    def _add_tile(self, sums: _Sums, X: np.ndarray, targets: Targets, place: int) -> None:
        (loss, of_coef, by_class, tiles), (coef, intercept, limits, seed) = sums, self
        X, y, weight = X.astype(intercept.dtype, copy=False), targets.y, targets.weight
        scores = np.zeros((len(intercept), len(X)), X.dtype) if coef is None else coef.T @ X.T
        if targets.offset is not None:
            scores += targets.offset.T
        if targets.shares is not None:  # they add a linear term to the loss of the label y
            slopes = (np.equal.outer(np.arange(len(intercept)), y) - targets.shares.T) * weight
            by_class[0] += (of_intercept := slopes.sum(axis=1))
            loss += np.vdot(slopes, scores) + of_intercept @ intercept
        value, drawn = kernels.softmax_and_draw(
            scores,
            intercept,
            y,
            weight,
            by_class,
            *limits,
            np.uint64(seed + 2 * place * len(intercept)),
        )
        if targets.shares is not None:
            scores += slopes
        loss += value
        of_coef += X.T @ scores.T
        if limits[0]:
            tiles.append((place, drawn))


@dataclass(frozen=True)
class ManyClassObjective(LinearObjective):
    #: That of the products. Sums over tiles are always float64.
    dtype: Any = np.float64
    learnt: Learnt = field(default_factory=Learnt)
    _last_sample: list[ClassSample] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        if self.learnt.rows is not self.rows:  # a copy for a sample, a span or a rotation
            object.__setattr__(self, "learnt", Learnt(self.rows))

    @cached_property
    def _tiles(self) -> RowSource:
        rows, (width, n_classes) = self.rows, self.shape
        height = _TILE_VALUES // max(width, n_classes)
        most = min(_MOST_TASKS, _MOST_BYTES_OF_SUMS // (8 * width * n_classes))
        count = min(rows.n_rows // (_ROWS_PER_CLASS_IN_A_TASK * n_classes), most)
        n_tasks = 1 << int(math.log2(max(count, 2)))
        return rows.tiled(min(max(height, _LEAST_TILE_ROWS), _MOST_TILE_ROWS), n_tasks)

    @property
    def columns(self) -> Covariance:
        """Their means and variances."""
        if self.learnt.columns is None:
            self.learnt.columns = self.covariance(has_axes=False)
        return self.learnt.columns

    def covariance(self, has_axes: bool) -> Covariance:
        return Covariance.of(self.rows, self.loss.n_classes, np.random.default_rng(0), has_axes)

    def rounded(self) -> Self:
        """The same objective, with its products in float32."""
        rough = replace(self, dtype=np.float32)
        vars(rough).update(baseline=self.baseline)
        return rough

    @property
    def mean_weight(self) -> float:
        return self.baseline.total_weight / self.baseline.n_terms

    @property
    def is_strongly_convex(self) -> bool:
        """And smooth, so that the penalty's bound can end a fit that has no exact Hessian."""
        penalty = self.penalty
        return penalty.is_smooth and penalty.bounds is None and penalty.least_curvature > 0

    @property
    def can_draw(self) -> bool:
        """The sample is held in this process, so its rows must be too."""
        return self.is_strongly_convex and self.rows.random_access is not None

    @property
    def classes_per_row(self) -> float:
        wanted = self.learnt.sample_factor * math.sqrt(self.loss.n_classes) / 3.5
        return min(wanted, self.loss.n_classes / 4, _MOST_DRAWN / self.rows.n_rows)

    def in_parts(self, count: int) -> list[Part]:
        """None: a pass goes in tiles, and draws a Hessian for a single point."""
        return []

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        shape, may_draw = x[:-1].shape, self.can_draw
        # Each point draws anew, since the same error at every step would slow the descent.
        seed = zlib.crc32(x[-1].tobytes() + x[0].tobytes()) << 31
        limits = (self.classes_per_row, self._least_threshold) if may_draw else (0.0, 1.0)
        coef, intercept = x[:-1].astype(self.dtype), x[-1].astype(self.dtype)
        work = _Pass(coef if coef.any() else None, intercept, limits, seed)

        def zeros() -> _Sums:
            return np.zeros(()), np.zeros(shape), np.zeros((2, shape[1])), []

        self._last_sample.clear()
        loss, of_coef, (of_intercept, total), tiles = self._tiles.reduce(zeros, work.add)
        self._last_sample.append(ClassSample(x, dict(tiles), np.maximum(total, 1e-300)))
        gradient = np.vstack([of_coef, of_intercept])
        return float(loss) + self.penalty.value(x[:-1]), self._penalised(gradient, x)

    @property
    def _least_threshold(self) -> float:
        squared_length = max(float(self.columns.variances.sum()), 1e-300)
        leverage = _DRAWN_LEVERAGE * self.penalty.least_curvature / squared_length
        # The intercepts have no penalty, so they need draws however strong it is.
        return min(max(leverage, 1e-12 * self.mean_weight), _DRAWN_LEVERAGE * self.mean_weight)

    def class_sample(self, x: np.ndarray) -> ClassSample:
        """Free if x is the point of the last pass."""
        if not (self._last_sample and self._last_sample[0].x is x):
            self.value_and_gradient(x)
        return self._last_sample[0]

    def sampled_times(self, sample: ClassSample, direction: np.ndarray) -> np.ndarray:
        """The sampled Hessian of the loss, times a direction."""
        by_class = self._zeros_by_class()
        by_class[:, : len(direction)] = direction.T

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            kernels.add_drawn_times(block.X.dense(), sample.tiles[block.start], by_class, sums[0])

        (sums,) = self._tiles.reduce(lambda: (self._zeros_by_class(),), add)
        return np.ascontiguousarray(sums.T[: len(direction)], np.float64)

    def sampled_means(self, sample: ClassSample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each class's curvature, the columns' means by it, and the part that was not drawn."""

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            kernels.add_drawn_sums(block.X.dense(), sample.tiles[block.start], sums[0])

        (sums,) = self._tiles.reduce(lambda: (self._zeros_by_class(),), add)
        sums = sums[:, : self.shape[0]]
        missed = np.maximum(sample.total - sums[:, -1], 0)
        total, means = sums[:, -1] + missed, np.outer(self.columns.mean, missed)
        means += sums[:, :-1].T
        means *= self.fit_intercept / total
        return total, means, missed

    def _zeros_by_class(self) -> np.ndarray:
        """Each class's row is padded to start on a cache line, or most loads would span two."""
        (width, n_classes), itemsize = self.shape, np.dtype(self.dtype).itemsize
        row_bytes = -(-width * itemsize // _LINE) * _LINE
        room = np.zeros(n_classes * row_bytes + _LINE, np.uint8)
        aligned = room[-room.ctypes.data % _LINE :][: n_classes * row_bytes]
        return aligned.view(self.dtype).reshape(n_classes, -1)

    @property
    def sampled_product_cost(self) -> float:
        return costs.products(self.rows, int(self.classes_per_row) + 1) / 2
