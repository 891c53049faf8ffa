"""What the solver knows of a problem: minimise f(x) = loss(scores of the rows at x) + penalty(x).

A point x has a column for each output, a row for each column of the data, and a last row for the
intercepts. The solver sees arrays of that size and the records below, and never a row.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from fastdisc._objectives.losses import Outputs
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source import RowSource
from fastdisc.optimize._line_search import Point

#: A column that varies by less than this share of its mean varies by rounding alone.
CONSTANT_SPREAD = 1e-11


class NotFinite(ArithmeticError):
    """The first pass met NaN or infinity."""


class SquaresOverflow(ArithmeticError):
    """The weighted squares of the column `args[0]` are beyond float64."""


class Baseline(NamedTuple):
    """The best model that ignores the columns, and the loss's terms: its rows, or its pairs.

    It leaves out any offset. Bounds move x to the nearest point within them, but not `value`.
    """

    x: np.ndarray
    value: float
    n_terms: int
    total_weight: float
    #: About twice what each fitted parameter gains on a sample by chance alone.
    noise: float


class Part(NamedTuple):
    """The loss of a share of the rows, with that share of the penalty."""

    share: float
    value_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]]


class Moments(NamedTuple):
    """The columns weighted by the loss's curvature, for each output: the Hessian's diagonal."""

    total: np.ndarray
    mean: np.ndarray
    #: The weighted sum of squares about the mean.
    scatter: np.ndarray


class Leaving(Protocol):
    def overstatement(self, solve: Callable[[np.ndarray], np.ndarray]) -> float:
        """The most by which the Hessian that `solve` inverts exceeds that without these terms."""


class Drift(NamedTuple):
    """How far a Hessian from an earlier point is from describing f between x and x + step."""

    #: The most by which it overstates a row's curvature at x.
    ratio: float
    #: The largest product of a row's ratio with the step's change to a gap in its scores.
    move: float
    #: For a hinge: the rows or pairs that are past the margin, or soon may be.
    leaving: Leaving | None = None


NO_DRIFT = Drift(1.0, 0.0)


class DeviceGram(NamedTuple):
    """The loss's whole Hessian, an output after another, left on a device to be factored there."""

    matrix: Any
    #: The diagonals of the pairs' matrices, summed, on the host.
    squares: np.ndarray


class Grams(NamedTuple):
    """Sums of curvature * z z' over rows, for z = [row - centre, 1] * scale, by pair or output."""

    matrices: dict[int, np.ndarray]
    #: For some pairs, further rows z whose outer squares are too large to add to the matrix.
    roots: dict[int, np.ndarray]
    centre: np.ndarray
    scale: np.ndarray
    dtype: type
    #: The columns' curvature-weighted means, for each output or for all together.
    mean: np.ndarray
    #: Each intercept's curvature.
    total: np.ndarray
    drift: Callable[[np.ndarray, np.ndarray], Drift]
    #: In place of `matrices`.
    on_device: DeviceGram | None = None

    def squares(self) -> np.ndarray:
        if self.on_device is not None:
            return self.on_device.squares
        return sum((gram.diagonal() for gram in self.matrices.values()), np.zeros(len(self.scale)))


class Price(NamedTuple):
    """A preconditioner from sampled terms costs `fixed`, and `per_term` for each."""

    fixed: float
    per_term: float
    n_parameters: int


def check_squares(squares: np.ndarray) -> None:
    if not np.isfinite(squares).all():
        raise SquaresOverflow(np.argwhere(~np.isfinite(squares))[0, 0])


def reciprocal_or_zero(values: np.ndarray) -> np.ndarray:
    return (values > 1e-280) / np.maximum(values, 1e-280)


@dataclass(frozen=True)
class Objective(ABC):
    """The intercepts stay 0 unless `fit_intercept`. Costs are in the units of `costs.py`."""

    rows: RowSource
    loss: Outputs
    penalty: Penalty
    fit_intercept: bool
    #: Whether a start's sample is worth enlarging for the sake of its Hessian.
    suits_large_samples = True
    #: Whether `exact_grams` can give every row as a square root, for `limits` of 0.
    may_keep_all_roots = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.n_columns + 1, self.loss.n_outputs

    def at(self, x: np.ndarray) -> Point:
        return Point(x, *self.value_and_gradient(x))

    @abstractmethod
    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """In one pass. The gradient leaves out the penalty's L1 part."""

    def rough_moments(self, x: np.ndarray) -> Moments:
        """`moments` that are only good enough for a preconditioner, where those cost less."""
        return self.moments(x)

    def in_parts(self, count: int) -> list[Part]:
        """`count` like terms that add up to f, and together take one pass; or none."""
        return []

    @abstractmethod
    def hessian_at(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The product of the Hessian at x with any direction, in one pass."""

    @abstractmethod
    def moments(self, x: np.ndarray) -> Moments: ...

    @abstractmethod
    def exact_grams(
        self, x: np.ndarray, centre: np.ndarray | None, limits: np.ndarray | None = None
    ) -> Grams:
        """The Hessian from every row. `centre` guesses the means; `limits` are `outlier_limits`."""

    @abstractmethod
    def sampled_grams(
        self, x: np.ndarray, count: float, rng: np.random.Generator, is_whole: bool
    ) -> tuple[Callable[[type], Grams], int]:
        """The Hessian, or each output's own block, from about `count` terms; and their number.

        The function sums those terms in the given precision.
        """

    @abstractmethod
    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        """That of the exact Hessian at x."""

    def outlier_limits(self) -> np.ndarray | None:
        """Each column's largest ordinary value, if some rows exceed theirs."""
        return None

    def after_stall(self) -> Self:
        """The objective whose Hessian steers best once a line search has failed."""
        return self

    @abstractmethod
    def sample(self, share: float, least_of_a_class: int, rng: np.random.Generator) -> Self | None:
        """An unbiased estimate of f from about this share of the rows; None if it is empty."""

    @abstractmethod
    def curved_sample(self, x: np.ndarray, count: int, rng: np.random.Generator) -> MemoryRows:
        """About `count` rows, whose weighted Gram matrix is roughly the loss's Hessian at x."""

    @property
    def may_centre(self) -> bool:
        """Whether subtracting a constant from a column leaves the minimum as it is."""
        return self.fit_intercept

    def rotated(self, rotation: Rotation) -> Self:
        """With the same values at `rotation.of_point(x)`, unless the penalty has an L1 part."""
        return replace(
            self, rows=self.rows.rotated(rotation), penalty=self.penalty.rotated(rotation)
        )

    @cached_property
    @abstractmethod
    def baseline(self) -> Baseline: ...

    def constant_x(self) -> np.ndarray:
        """The baseline's point, with intercepts that make up for any offset and forced weights.

        It may take a pass.
        """
        return self.baseline.x

    @abstractmethod
    def least_weight(self) -> float:
        """Among the terms that have any, in one pass."""

    @cached_property
    @abstractmethod
    def pass_cost(self) -> float: ...

    @cached_property
    @abstractmethod
    def hessian_cost(self) -> float:
        """Of `exact_grams` and their factors; infinite if those are too large."""

    @abstractmethod
    def sampled_price(self, is_whole: bool, itemsize: int) -> Price:
        """Of `sampled_grams` and their factors."""

    @property
    @abstractmethod
    def n_operations(self) -> float:
        """The size of a pass, counted in stored values."""

    def centred(self, x: np.ndarray) -> np.ndarray:
        """`project` for a point. Under L1 or bounds, the best weights do not sum to 0."""
        self.project(x if self.penalty.is_smooth and self.penalty.bounds is None else x[-1:])
        return x

    def project(self, direction: np.ndarray, is_held: np.ndarray | None = None) -> np.ndarray:
        """Removes, in place, the part of a direction that changes no prediction.

        A held weight's move is removed too, and its column is otherwise left as it is.
        """
        if is_held is not None:
            direction[:-1] *= ~is_held
        if self.loss.shift_invariant:
            n_outputs = self.loss.n_outputs
            shifts = direction @ np.full((n_outputs, 1), 1 / n_outputs)
            if is_held is not None:
                shifts[:-1][is_held.any(axis=1)] = 0
            direction -= shifts
        if not self.fit_intercept:
            direction[-1] = 0
        return direction

    def _penalised(self, derivative: np.ndarray, x: np.ndarray) -> np.ndarray:
        self.penalty.add_gradient(x[:-1], derivative[:-1])
        if not self.fit_intercept:
            derivative[-1] = 0
        return derivative
