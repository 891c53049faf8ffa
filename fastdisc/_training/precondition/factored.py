"""Preconditioners that factor Gram matrices: the whole Hessian, or each class's own block of it.

For softmax, the Gram matrix G_ab of each pair of classes is added to the blocks (a, a) and (b, b),
and subtracted from (a, b) and (b, a).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np

from fastdisc._objectives import costs
from fastdisc._objectives.hessian.active_set import UNBOUNDED
from fastdisc._objectives.objective import (
    CONSTANT_SPREAD,
    Drift,
    Grams,
    Objective,
    Price,
    reciprocal_or_zero,
)
from fastdisc._training import routes
from fastdisc._training.linalg.cholesky import Blocks, Cholesky, NeedsFloat64, ScaledFactor
from fastdisc._training.linalg.device_cholesky import DeviceCholesky
from fastdisc._training.precondition.base import Context, Preconditioner


class Factored(Preconditioner):
    """Built from Gram matrices, which it consumes unless the fit has bounds."""

    def __init__(self, objective: Objective, grams: Grams) -> None:
        super().__init__(objective, grams, grams.centre[:, None])
        self._grams = grams
        if objective.penalty.bounds is not None:
            self._kept = {group: gram.copy() for group, gram in grams.matrices.items()}
        self._scale = grams.scale.copy()
        self._scale[-1] *= objective.fit_intercept
        penalty = objective.penalty.diagonal(len(grams.centre))
        self._penalty = np.append(penalty, 0) * self._scale**2
        if not objective.penalty.least_curvature:
            spread = grams.squares()[:-1]
            rounding = grams.total.sum() * (CONSTANT_SPREAD * grams.centre * self._scale[:-1]) ** 2
            self._scale[:-1][(spread <= rounding) & (penalty[:, 0] == 0)] = 0

    def _take_gram(self, group: int, penalty_share: float) -> np.ndarray:
        width = len(self._scale)
        gram = self._grams.matrices.pop(group, None)
        gram = np.zeros((width, width), self._grams.dtype) if gram is None else gram
        gram.ravel()[:: width + 1] += penalty_share * self._penalty
        return gram

    def _factor(self, blocks: Blocks) -> Cholesky:
        return Cholesky(blocks, self._scale, self._objective.rows.pool)

    def _free_factor(self, matrix: np.ndarray, scale: np.ndarray) -> Cholesky:
        """Of a matrix that was cut from the kept ones."""
        self.holding_cost += costs.factoring(1, 1, len(matrix), matrix.itemsize)
        try:
            return Cholesky({(0, 0): matrix}, scale, self._objective.rows.pool)
        except NeedsFloat64:
            return Cholesky({(0, 0): matrix.astype(float)}, scale, self._objective.rows.pool)

    @property
    def skips_columns(self) -> bool:
        """Whether P saw no variation in some column, and so will never move its coefficient."""
        return not self._scale[:-1].all()


def edge_drift(
    hessian: Preconditioner, drift: Drift, solve: Callable[[np.ndarray], np.ndarray]
) -> Drift:
    """Adds how much of the Hessian comes from any rows or pairs that are leaving."""
    if hessian._objective.loss.has_edge and hessian.total.min() < 1e-280:
        return Drift(UNBOUNDED, 0.0)  # it saw no row of some output, whose intercept it skips
    if drift.leaving is None:
        return drift
    return Drift(max(drift.ratio, drift.leaving.overstatement(solve)), drift.move)


class Hessian(Factored):
    """The whole Hessian, exact or sampled.

    Outputs that the loss does not couple are factored apart, and a quadratic's share one factor.
    """

    is_whole = True
    #: After `holding`: the factor of the free weights, and their columns and outputs.
    _free: tuple[Cholesky, tuple[np.ndarray, np.ndarray]]

    def __init__(self, objective: Objective, grams: Grams) -> None:
        super().__init__(objective, grams)
        loss = objective.loss
        #: Each factor, and the outputs of each system that it solves.
        self._systems: list[tuple[ScaledFactor, list[list[int]]]] = []
        if grams.on_device is not None:
            self._factor_on_device(grams.on_device.matrix)
        elif loss.is_coupled:
            self._factor_together()
        else:
            for pair in range(loss.n_pairs):
                factor = self._factor({(0, 0): self._take_gram(pair, 1)})
                if pair in grams.roots:
                    factor.add_squares(grams.roots[pair][:, None])
                outputs = range(loss.n_outputs) if loss.is_quadratic else [pair]
                self._systems.append((factor, [[output] for output in outputs]))
        self.is_nearly_singular = any(factor.is_nearly_singular for factor, _ in self._systems)

    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        return edge_drift(self, self._grams.drift(x, step), self.solve)

    @property
    def _free_outputs(self) -> list[int]:
        """Softmax has a direction for each column that changes no probability. Holding the
        best-known class at 0 removes them; the penalty on weights that sum to 0 is then a term on
        every pair.
        """
        loss = self._objective.loss
        held = self.total.argmax() if loss.shift_invariant else loss.n_outputs
        return [output for output in range(loss.n_outputs) if output != held]

    def _factor_on_device(self, matrix: Any) -> None:
        loss, device, free = self._objective.loss, self._objective.rows.device, self._free_outputs
        assert device is not None
        xp, width = device.xp, len(self._scale)
        places = device.upload((width * np.array(free)[:, None] + np.arange(width)).ravel())
        matrix = xp.take(xp.take(matrix, places, axis=0), places, axis=1)
        shares = device.upload(np.eye(len(free)) - loss.shift_invariant / loss.n_outputs)
        penalty = xp.where(device.is_diagonal(width), device.upload(self._penalty), 0.0)
        matrix += xp.reshape(shares[:, None, :, None] * penalty[None, :, None, :], matrix.shape)
        self._systems.append((DeviceCholesky(device, matrix, self._scale), [free]))

    def _factor_together(self) -> None:
        loss, grams, free = self._objective.loss, self._grams, self._free_outputs
        place = {output: position for position, output in enumerate(free)}
        width = len(self._scale)
        blocks: Blocks = {(k, k): np.zeros((width, width), grams.dtype) for k in place.values()}
        for pair, outputs in enumerate(loss.pairs.tolist()):
            gram = self._take_gram(pair, 1 / loss.n_outputs if loss.shift_invariant else 1)
            ends = [place[output] for output in outputs if output in place]
            for end in ends:
                blocks[end, end] += gram
            if len(ends) == 2:
                blocks[max(ends), min(ends)] = np.negative(gram, out=gram)
        whole = self._factor(blocks)
        if grams.roots:
            signs = np.eye(loss.n_outputs + 1)[:, free, None]
            ends_of = {pair: signs[loss.pairs[pair]] for pair in grams.roots}
            roots = [
                rows[:, None] * np.subtract(*ends_of[pair]) for pair, rows in grams.roots.items()
            ]
            whole.add_squares(np.concatenate(roots))
        self._systems.append((whole, [free]))

    def decrement(self, gradient: np.ndarray, solved: np.ndarray, enough: float) -> float:
        """Where the factor's ridge stands in for the curvature, only the penalty's is certain."""
        found, penalty = float(np.vdot(gradient, solved)), self._objective.penalty
        if not (self.is_nearly_singular and penalty.l2):
            return found
        centred = (gradient - self._centre * gradient[-1]).T
        least = penalty.diagonal(len(gradient) - 1)[:, 0] / self._objective.loss.n_free
        # As without any penalty, an exempt column's ridge is taken to stand for exact dependence.
        least[least == 0] = 1e300
        least = np.append(least, least.min(initial=1e300))
        return found + sum(
            factor.hidden_decrement(centred[outputs], np.tile(least, len(outputs)))
            for factor, systems in self._systems
            for outputs in systems
            if factor.is_nearly_singular
        )

    def holding(self, is_held: np.ndarray) -> Self:
        """For a cross-entropy. As in `_free_outputs`, a column whose weights can all shift at once
        has one class left out. In the others, the held weights take that class's place.
        """
        face, loss, width = super().holding(is_held), self._objective.loss, len(self._scale)
        is_free = np.vstack([~is_held, np.ones(loss.n_outputs, bool)])
        is_loose = np.asarray(is_free.all(axis=1) & loss.shift_invariant)
        is_free[is_loose, self.total.argmax()] = False
        output, column = np.divmod(np.flatnonzero(is_free.T), width)
        own = [slice(*output.searchsorted([k, k + 1])) for k in range(loss.n_outputs + 1)]
        matrix: np.ndarray = np.zeros((len(column), len(column)), self._grams.dtype)
        for pair, gram in self._kept.items():
            first, second = (own[end] for end in loss.pairs[pair])
            for rows, columns, sign in (first, first, 1), (second, second, 1), (second, first, -1):
                matrix[rows, columns] += sign * gram[column[rows]][:, column[columns]]
        places = np.full((loss.n_outputs, width), -1)
        places[output, column] = np.arange(len(column))
        for first, second in combinations_with_replacement(range(loss.n_outputs), 2):
            both = is_free[:, first] & is_free[:, second]
            share = (first == second) - is_loose[both] / loss.n_outputs
            matrix[places[second, both], places[first, both]] += share * self._penalty[both]
        face.holding_cost = 0.0
        factor = face._free_factor(matrix, self._scale[column])
        if roots := self._grams.roots:
            signs = np.subtract(*np.eye(loss.n_outputs + 1)[loss.pairs.T])[:, output]
            parts = [root[:, column] * signs[pair] for pair, root in roots.items()]
            factor.add_squares(np.concatenate(parts)[:, None])
        face._free = factor, (column, output)
        return face

    def _times_centred(self, step: np.ndarray) -> np.ndarray:
        unit = reciprocal_or_zero(self._grams.scale)
        moves = np.vstack([step.T * unit, np.zeros(len(step))])
        image = np.zeros(moves.shape)
        for group, gram in self._kept.items():
            first, second = self._objective.loss.pairs[group]
            move = moves[first] - moves[second]
            product = gram @ move
            if (root := self._grams.roots.get(group)) is not None:
                product += root @ move @ root
            image[first] += product
            image[second] -= product
        image = np.ascontiguousarray((image[:-1] * unit).T)
        self._objective.penalty.add_gradient(step[:-1], image[:-1])
        return image

    def shortest(self, gradient: np.ndarray) -> np.ndarray:
        """Like `solve`, but with nothing along the directions in which P is singular."""
        return self._uncentred(gradient, partial(self._solve_each, ScaledFactor.shortest))

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        if self.is_held is None:
            return self._solve_each(ScaledFactor.solve, gradient)
        (factor, places), step = self._free, np.zeros(gradient.shape)
        step[places] = factor.solve(gradient[places])[0]
        return step

    def _solve_each(
        self, solve: Callable[[ScaledFactor, np.ndarray], np.ndarray], gradient: np.ndarray
    ) -> np.ndarray:
        if gradient.shape[1] == 1:
            return np.ascontiguousarray(solve(self._systems[0][0], gradient.T).T)
        step = np.zeros(gradient.shape)
        for factor, systems in self._systems:
            for outputs in systems:
                step.T[outputs] = solve(factor, gradient.T[outputs])
        return step


class ExactHessian(Hessian):
    name = "exact-hessian"

    @classmethod
    def least_cost(cls, context: Context) -> float:
        return context.objective.hessian_cost

    @classmethod
    def build(
        cls, context: Context, x: np.ndarray, budget: float, objective: Objective | None = None
    ) -> tuple[Self, float]:
        objective = objective or context.objective
        built = cls(objective, context.exact_grams(objective, x))
        if context.limits is not None:
            built.name = "outlier-hessian" if context.limits.any() else "root-hessian"
        return built, cls.least_cost(context)


class _Sampled(Factored):
    """From as many of the Hessian's terms as the budget allows."""

    @classmethod
    def price(cls, context: Context) -> tuple[Price, int, int]:
        """And the fewest and the most terms that are worth drawing."""
        price = context.objective.sampled_price(cls.is_whole, np.dtype(context.dtype).itemsize)
        fewest, most = routes.HESSIAN_TERMS if cls.is_whole else routes.PER_CLASS_TERMS
        return price, fewest * price.n_parameters, min(most * price.n_parameters, routes.MOST_TERMS)

    @classmethod
    def least_cost(cls, context: Context) -> float:
        (price, fewest, _), objective = cls.price(context), context.objective
        is_distinct = cls.is_whole or objective.loss.n_pairs > 1
        is_held = fewest <= objective.rows.capacity * objective.loss.n_outputs
        return price.fixed + price.per_term * fewest if is_distinct and is_held else math.inf

    @classmethod
    def build(cls, context: Context, x: np.ndarray, budget: float) -> tuple[Self, float]:
        (price, _, most), objective = cls.price(context), context.objective
        count = min((budget - price.fixed) / price.per_term, most, objective.rows.capacity)
        grams, n_terms = objective.sampled_grams(x, count, context.rng, cls.is_whole)
        try:
            built = cls(objective, grams(context.dtype))
        except NeedsFloat64:
            context.dtype = np.float64
            built = cls(objective, grams(context.dtype))
        return built, price.fixed + n_terms * price.per_term


class SampledHessian(_Sampled, Hessian):
    name = "sampled-hessian"


class PerClass(_Sampled):
    """Each class's own block of the Hessian, without the blocks between classes."""

    name = "per-class"

    def __init__(self, objective: Objective, grams: Grams) -> None:
        super().__init__(objective, grams)
        outputs = range(objective.loss.n_outputs)
        self._factors = [self._factor({(0, 0): self._take_gram(k, 1)}) for k in outputs]
        self._free: list[Any] = [slice(None) for _ in outputs]

    def holding(self, is_held: np.ndarray) -> Self:
        face, width = super().holding(is_held), len(self._scale)
        face._factors, face._free, face.holding_cost = list(self._factors), list(self._free), 0.0
        changes = is_held if self.is_held is None else is_held != self.is_held
        for k in np.flatnonzero(changes.any(axis=0)).tolist():
            free = face._free[k] = np.append(np.flatnonzero(~is_held[:, k]), width - 1)
            gram = self._kept[k][free][:, free] if k in self._kept else np.zeros((len(free),) * 2)
            gram.flat[:: len(free) + 1] += self._penalty[free]
            face._factors[k] = face._free_factor(gram, self._scale[free])
        return face

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        for output, (factor, free) in enumerate(zip(self._factors, self._free, strict=True)):
            gradient[free, output] = factor.solve(gradient[free, output])[0]
        return gradient
