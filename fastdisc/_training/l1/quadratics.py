"""The smooth part's quadratic model g'd + d'Hd / 2, for a move d of the working weights.

The intercepts are eliminated: they take their best values for any weights, so H is the Schur
complement of their block. That centres the columns without touching them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from fastdisc._kernels.solver import coordinates
from fastdisc._objectives.hessian.grams import rows_per_product, standardised
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.objective import CONSTANT_SPREAD, SquaresOverflow
from fastdisc._objectives.penalty import Bounds, Penalty
from fastdisc._rows.source import Block
from fastdisc._training.linalg.cholesky import Cholesky

# This share of the diagonal is added to it, so that repeated columns leave the model convex.
_RIDGE = 1e-13
_LEAST_CURVATURE = 1e-150
CG_STEPS = 50
# A slope of this share of the penalty's can gain at most that share of the objective.
_LEAST_SLOPE = 1e-7
# A move that alone would cost this many times the gain is cancelled by others.
_CANCELLING = 1e5
_RIDGES = (0, 1e-11, 1e-8, 1e-5, 1e-2)  # rounding may leave a Hessian indefinite


class WorkingSet(NamedTuple):
    """Places in the coefficients, ordered by output."""

    column: np.ndarray
    output: np.ndarray
    #: Curvature added to each weight's, to shorten a step that the model would overdo.
    damping: np.ndarray

    @property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        return self.column, self.output


class Quadratic(ABC):
    """`gradient` and `times` describe the smooth part about the weights `origin`."""

    name: str
    #: Whether `solve` is exact.
    is_direct = False
    #: Whether one weight's last digit can change another's slope by more than the penalty.
    misleads_sweeps = False
    #: Whether `solve` would have a better preconditioner after `try_harder`.
    has_a_better_solve = False
    #: Whether the Hessian is that of an earlier point.
    is_stale = False
    #: The sweeps that are worth making between two calls of `solve`.
    n_sweeps: int
    diagonal: np.ndarray
    _guard_share = _RIDGE
    #: Whether a `solve` has met weights that the guard alone tells apart.
    _is_nearly_singular = False

    def __init__(
        self, objective: LinearObjective, x: np.ndarray, gradient: np.ndarray, working: WorkingSet
    ) -> None:
        self._objective, self._x, self._working = objective, x, working
        self.origin, self.gradient = x[working.places], gradient[working.places]
        self.thresholds = objective.penalty.thresholds(working.column)
        #: The same, with an ordinary column's for an exempt one: a measure for slopes.
        self.usual_thresholds = np.where(self.thresholds, self.thresholds, objective.penalty.l1)
        self.bounds = objective.penalty.bounds_at(working.places)
        self._intercept_gradient = gradient[-1]
        self._centre = np.zeros(len(self.origin))

    def _eliminate(self, diagonal: np.ndarray, cross: np.ndarray, corner: np.ndarray) -> None:
        """From the loss's Hessian: the weights' diagonal, and the blocks with intercepts."""
        if not np.isfinite(diagonal).all():
            raise SquaresOverflow(self._working.column[~np.isfinite(diagonal)].min())
        free = np.arange(len(corner) * self._objective.fit_intercept)
        if self._objective.loss.shift_invariant:
            free = free[free != corner.diagonal().argmax()]
        inverse, block = np.zeros(corner.shape), np.ix_(free, free)
        extra = _RIDGE * corner.diagonal() + _LEAST_CURVATURE
        inverse[block] = np.linalg.inv((corner + np.diag(extra))[block])
        self._cross, self._response = cross, -cross @ inverse
        self._intercept_step = -inverse @ self._intercept_gradient
        #: What the intercepts gain on their own.
        self.free_gain = -float(self._intercept_step @ self._intercept_gradient) / 2
        self.gradient -= self._centre * self._intercept_gradient[self._working.output]
        self.gradient += cross @ self._intercept_step
        self._guard = self._guard_share * diagonal + _LEAST_CURVATURE
        penalty = self._objective.penalty.diagonal(len(self._x) - 1)[self._working.column, 0]
        self._ridge = penalty + self._guard + self._working.damping
        reduced = diagonal + np.einsum("ek,ek->e", cross, self._response)
        self.diagonal = np.maximum(reduced, 0) + self._ridge
        # Nothing would stop rounding error from moving an unpenalised constant column's weight.
        rounding = corner.diagonal()[self._working.output] * (CONSTANT_SPREAD * self._centre) ** 2
        if (is_constant := (self.thresholds == 0) & (reduced <= rounding) & (rounding > 0)).any():
            self.bounds = Bounds(*np.where(is_constant, self.origin, self.bounds))

    def guarded_gain(self, weights: np.ndarray) -> float:
        """The gain along directions whose curvature is lost in rounding. It is understated."""
        return float(self._guard @ (weights - self.origin) ** 2) / 2

    def hides_slope(self, weights: np.ndarray, gain: float) -> bool:
        """Whether the guard, and not the curvature, ended the move to `weights`."""
        moves = np.abs(weights - self.origin)
        is_cancelled = self.diagonal * moves**2 > _CANCELLING * abs(gain)
        is_steep = self._guard * moves > _LEAST_SLOPE * self.usual_thresholds
        return self._is_nearly_singular and bool((is_cancelled & is_steep).any())

    def pieces(self, signs: np.ndarray) -> Bounds:
        """The range over which each weight's L1 term is linear, on the side that its sign says."""
        (lower, upper), has_corner = self.bounds, self.thresholds > 0
        return Bounds(
            np.where(has_corner & (signs >= 0), np.maximum(lower, 0), lower),
            np.where(has_corner & (signs <= 0), np.minimum(upper, 0), upper),
        )

    def step_to(self, weights: np.ndarray) -> np.ndarray:
        """The change to the whole point, intercepts included."""
        step, moves = np.zeros(self._x.shape), weights - self.origin
        step[self._working.places] = moves
        step[-1] = self._intercept_step + moves @ self._response
        step[-1] -= np.bincount(self._working.output, self._centre * moves, len(step[-1]))
        self._objective.project(step[-1:])
        return step

    @abstractmethod
    def times(self, moves: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The `chosen` entries of the Hessian times `moves`."""

    @abstractmethod
    def sweeps(self, weights: np.ndarray) -> Iterator[float]:
        """Improves `weights` in place, again and again. Yields at most twice each sweep's gain."""

    def slopes(self, weights: np.ndarray) -> np.ndarray:
        return self.gradient + self.times(weights - self.origin, np.arange(len(weights)))

    def solve(self, free: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Solves, roughly, with the Hessian of the weights `free`."""
        return self._by_cg(free, right, self._inverse_of_diagonal(free), CG_STEPS)[0]

    def try_harder(self) -> None:  # noqa: B027
        """For when rough solves are slowing the fit down. It affects the fit's later models."""

    def _inverse_of_diagonal(self, free: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda right: right / self.diagonal[free]

    def _by_cg(
        self,
        free: np.ndarray,
        right: np.ndarray,
        inverse: Callable[[np.ndarray], np.ndarray],
        most_steps: int,
    ) -> tuple[np.ndarray, bool]:
        """With `inverse` as the preconditioner. Also returns whether the steps ran out."""
        moves, scale = np.zeros(len(self.origin)), self.diagonal[free] ** -0.5

        def product(scaled: np.ndarray) -> np.ndarray:
            moves[free] = scale * scaled
            return scale * self.times(moves, free)

        A, M = (
            LinearOperator((len(free), len(free)), each, dtype=float)
            for each in (product, lambda scaled: inverse(scaled / scale) / scale)
        )
        scaled, has_run_out = cg(A, scale * right, rtol=0.03, maxiter=most_steps, M=M)
        return scale * scaled, bool(has_run_out)

    def _completed(self, product: np.ndarray, moves: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Adds the ridge and the intercepts' response to a product with the loss's Hessian."""
        return product + (self._ridge * moves + self._cross @ (moves @ self._response))[chosen]


class MatrixQuadratic(Quadratic):
    """Holds the Hessian, summed in one pass. Moves `centre` to the columns' weighted means.

    It takes the Hessian of an `earlier` model instead, if that has all the working weights.
    """

    name, is_direct, n_sweeps = "l1-matrix", True, 10

    def __init__(
        self,
        objective: LinearObjective,
        x: np.ndarray,
        gradient: np.ndarray,
        working: WorkingSet,
        centre: np.ndarray,
        earlier: MatrixQuadratic | None = None,
    ) -> None:
        super().__init__(objective, x, gradient, working)
        self._centre, size = centre[working.places], len(self.origin)
        self._keys = working.output * len(x) + working.column
        if earlier is not None and np.isin(self._keys, earlier._keys).all():
            shared = np.append(np.isin(earlier._keys, self._keys), np.ones(x.shape[1], bool))
            self._centre, self.is_stale = earlier._centre[shared[: -x.shape[1]]], True
            hessian = earlier._hessian[shared][:, shared]
        else:
            hessian = self._sum_hessian()
        self._hessian: np.ndarray = hessian
        cross, corner = hessian[:size, size:], hessian[size:, size:]
        self._eliminate(hessian.diagonal()[:size], cross, corner)
        self._matrix = self._without_intercepts(hessian[:size, :size])
        if objective.fit_intercept and not self.is_stale:
            totals = np.maximum(corner.diagonal()[working.output], _LEAST_CURVATURE)
            centre[working.places] += cross[np.arange(size), working.output] / totals

    def _sum_hessian(self) -> np.ndarray:
        return _working_hessian(self._objective, self._x, self._working, self._centre)

    def _without_intercepts(self, hessian: np.ndarray) -> np.ndarray:
        matrix = hessian + self._cross @ self._response.T
        np.fill_diagonal(matrix, self.diagonal)
        return matrix

    def times(self, moves: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return (self._matrix @ moves)[chosen]

    def sweeps(self, weights: np.ndarray) -> Iterator[float]:
        slopes, limits = self.slopes(weights), (self.thresholds, *self.bounds)
        while True:
            yield coordinates.sweep_matrix(self._matrix, *limits, weights, slopes)

    def solve(self, free: np.ndarray, right: np.ndarray) -> np.ndarray:
        factor = Cholesky.of(self._matrix[free][:, free], _RIDGES)
        self._is_nearly_singular |= factor is None or factor.is_nearly_singular
        return right / self.diagonal[free] if factor is None else factor.solve(right)[0]


def inverse_of(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The product with a matrix's inverse, or failing that with its diagonal's."""
    factor = Cholesky.of(matrix, _RIDGES)
    return lambda right: right / matrix.diagonal() if factor is None else factor.solve(right)[0]


def _working_hessian(
    objective: LinearObjective, x: np.ndarray, working: WorkingSet, centre: np.ndarray
) -> np.ndarray:
    """The loss's Hessian in the working weights and then the intercepts, for centred columns."""
    n_outputs, width = x.shape[1], len(x) - 1
    used, place = np.unique(working.column, return_inverse=True)
    ones, offsets = np.ones(len(used) + 1), np.append(centre, np.zeros(n_outputs))[:, None]
    place = np.append(place, np.full(n_outputs, len(used)))
    output = np.append(working.output, np.arange(n_outputs))
    members = [np.flatnonzero(output == k) for k in range(n_outputs)]
    step = rows_per_product(len(place))

    def add(sums: tuple[np.ndarray, ...], block: Block) -> None:
        factors = objective.steering_factors(block, x)
        own = objective.loss.hessian_diagonal(factors) * block.weight[:, None]
        for start in range(0, len(block.y), step):
            objective.rows.pool.check_abandoned()
            rows = slice(start, start + step)
            some = block.X.rows(rows)
            X = some.dense() if len(used) == width else some.columns(used)
            if n_outputs == 1:
                terms = standardised(X, own[rows, 0], centre, ones, np.float64)
                sums[1][...] += terms.T @ terms
                continue
            centred = np.vstack([X.T, np.ones(len(X))])[place] - offsets
            terms = centred * (factors[rows].T * np.sqrt(block.weight[rows]))[output]
            sums[0][...] -= terms @ terms.T
            # A class's own block is summed apart, as p - p^2 would lose its digits.
            for k, member in enumerate(members):
                terms = centred[member] * np.sqrt(own[rows, k])
                sums[k + 1][...] += terms @ terms.T

    sizes = [len(place), *map(len, members)]
    hessian, *blocks = objective.rows.reduce(lambda: tuple(np.zeros((n, n)) for n in sizes), add)
    for member, own_block in zip(members, blocks, strict=True):
        hessian[np.ix_(member, member)] = own_block
    return hessian


class PassQuadratic(Quadratic):
    """Holds nothing for each row or pair of weights, and pays a pass for each product."""

    name, n_sweeps = "l1-passes", 2

    def __init__(
        self, objective: LinearObjective, x: np.ndarray, gradient: np.ndarray, working: WorkingSet
    ) -> None:
        super().__init__(objective, x, gradient, working)
        self._product = replace(objective, penalty=Penalty()).hessian_at(x)
        n_outputs = x.shape[1]
        cross, corner = np.zeros((len(self.origin), n_outputs)), np.zeros((n_outputs, n_outputs))
        for k in range(n_outputs * objective.fit_intercept):
            unit = np.zeros(x.shape)
            unit[-1, k] = 1
            image = self._product(unit)
            cross[:, k], corner[k] = image[working.places], image[-1]
        total, mean, scatter = objective.moments(x)
        self._eliminate((scatter + total * mean**2)[working.places], cross, corner)
        self._caution = 1.0

    def times(self, moves: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        if not moves.any():
            return np.zeros(len(chosen))
        direction = np.zeros(self._x.shape)
        direction[self._working.places] = moves
        return self._completed(
            self._product(direction)[self._working.places][chosen], moves, chosen
        )

    def sweeps(self, weights: np.ndarray) -> Iterator[float]:
        """Moves every weight at once, with the diagonal raised until it bounds the curvature."""
        slopes, everything = self.slopes(weights), np.arange(len(weights))
        while True:
            curvature = self._caution * self.diagonal
            pull = curvature * weights - slopes
            new = self._objective.penalty.proximal(pull, curvature, self._working.places)
            moves = new - weights
            change = self.times(moves, everything)
            allowed, found = moves @ (curvature * moves), moves @ change
            if found > 1.5 * allowed:
                self._caution *= found / allowed
                continue
            weights[:] = new
            slopes += change
            yield float(allowed) / 2
