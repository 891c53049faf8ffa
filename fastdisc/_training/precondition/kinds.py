"""Approximations P of the Hessian. They only steer: the gradient is always exact."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from fastdisc._objectives.hessian.active_set import UNBOUNDED
from fastdisc._objectives.hessian.grams import CONSTANT_SPREAD, Drift, Grams
from fastdisc._objectives.linear import Moments, Objective, reciprocal_or_zero
from fastdisc._training.linalg.cholesky import Blocks, Factor


class Preconditioner(ABC):
    """Works on centred columns, where the intercept hardly interacts with the coefficients."""

    def __init__(self, objective: Objective, sums: Moments | Grams, centre: np.ndarray) -> None:
        self._objective = objective
        self.mean, self.total = sums.mean, sums.total
        self._centre = np.zeros((len(centre) + 1, centre.shape[1]))
        self._centre[:-1] = centre

    @abstractmethod
    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        """May overwrite its argument."""

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """inv(P) @ gradient"""
        return self._uncentred(gradient, self._solve_centred)

    def _uncentred(
        self, gradient: np.ndarray, solve_centred: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        centred = self._centre * gradient[-1]
        step = solve_centred(np.subtract(gradient, centred, out=centred))
        step[-1] -= np.einsum("jk,jk->k", self._centre, step)
        return self._objective.project(step)


class Diagonal(Preconditioner):
    """For wide data. `data_share` scales the loss's part of the diagonal against the penalty's."""

    def __init__(self, objective: Objective, moments: Moments, data_share: float) -> None:
        super().__init__(objective, moments, moments.mean)
        diagonal = np.vstack([moments.scatter, moments.total]) * data_share
        diagonal[:-1] += objective.l2
        self._inverse = reciprocal_or_zero(diagonal)

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        gradient *= self._inverse
        return gradient


class Factored(Preconditioner):
    """Built from Gram matrices, which it consumes."""

    def __init__(self, objective: Objective, grams: Grams) -> None:
        super().__init__(objective, grams, grams.centre[:, None])
        self._grams = grams
        self._scale = grams.scale.copy()
        self._scale[-1] *= objective.fit_intercept
        self._penalty = objective.l2 * self._scale**2
        self._penalty[-1] = 0
        if not objective.l2:
            spread = sum(gram.diagonal()[:-1] for gram in grams.matrices.values())
            rounding = grams.total.sum() * (CONSTANT_SPREAD * grams.centre * self._scale[:-1]) ** 2
            self._scale[:-1][spread <= rounding] = 0

    def _take_gram(self, group: int, penalty_share: float) -> np.ndarray:
        width = len(self._scale)
        gram = self._grams.matrices.pop(group, None)
        gram = np.zeros((width, width), self._grams.dtype) if gram is None else gram
        gram.ravel()[:: width + 1] += penalty_share * self._penalty
        return gram

    def _factor(self, blocks: Blocks) -> Factor:
        return Factor(blocks, self._scale, self._objective.rows.pool)

    @property
    def skips_columns(self) -> bool:
        """Whether P saw no variation in some column, and so will never move its coefficient."""
        return not self._scale[:-1].all()


class Pooled(Factored):
    """The classes share one covariance of the columns, each at its own size."""

    def __init__(self, objective: Objective, grams: Grams) -> None:
        super().__init__(objective, grams)
        self._shared = self._factor({(0, 0): self._take_gram(0, len(self.total))})
        # The penalty is the same for every class, which evens their sizes out.
        self._sizes = 0.8 * self.total / self.total.sum() + 0.2 / len(self.total)

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        for output, size in enumerate(self._sizes):
            gradient[:, output] = self._shared.solve(gradient[:, output])[0] / size
        return gradient


class PerClass(Factored):
    """Each class's own block of the Hessian, without the blocks between classes."""

    def __init__(self, objective: Objective, grams: Grams) -> None:
        super().__init__(objective, grams)
        outputs = range(objective.loss.n_outputs)
        self._factors = [self._factor({(0, 0): self._take_gram(k, 1)}) for k in outputs]

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        for output, factor in enumerate(self._factors):
            gradient[:, output] = factor.solve(gradient[:, output])[0]
        return gradient


class Hessian(Factored):
    """The whole Hessian, exact or sampled. It alone can tell the distance left.

    Outputs that the loss does not couple are factored apart, and a quadratic's share one factor.
    """

    def __init__(self, objective: Objective, grams: Grams) -> None:
        super().__init__(objective, grams)
        self.drift = grams.drift
        loss = objective.loss
        if loss.has_edge:  # a cycle of references would keep old factors in memory
            self.drift = partial(Hessian._edge_drift, weakref.proxy(self))
        #: Each factor, and the outputs of each system that it solves.
        self._systems: list[tuple[Factor, list[list[int]]]] = []
        if loss.is_coupled:
            self._factor_together()
        else:
            for pair in range(loss.n_pairs):
                factor = self._factor({(0, 0): self._take_gram(pair, 1)})
                if pair in grams.roots:
                    factor.add_squares(grams.roots[pair][:, None])
                outputs = range(loss.n_outputs) if loss.is_quadratic else [pair]
                self._systems.append((factor, [[output] for output in outputs]))
        self.is_nearly_singular = any(factor.is_nearly_singular for factor, _ in self._systems)

    def _edge_drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        if self.total.min() < 1e-280:
            return Drift(UNBOUNDED, 0.0)  # it saw no row of some output, whose intercept it skips
        drift = self._grams.drift(x, step)
        return (
            drift if drift.leaving is None else Drift(drift.leaving.overstatement(self.solve), 0.0)
        )

    def _factor_together(self) -> None:
        """Softmax has a direction for each column that changes no probability. Holding the
        best-known class at 0 removes them; the penalty on weights that sum to 0 is then a term on
        every pair.
        """
        loss, grams = self._objective.loss, self._grams
        held = self.total.argmax() if loss.shift_invariant else loss.n_outputs
        free = [output for output in range(loss.n_outputs) if output != held]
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

    def shortest(self, gradient: np.ndarray) -> np.ndarray:
        """Like `solve`, but with nothing along the directions in which P is singular."""
        return self._uncentred(gradient, partial(self._solve_each, Factor.shortest))

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        return self._solve_each(Factor.solve, gradient)

    def _solve_each(
        self, solve: Callable[[Factor, np.ndarray], np.ndarray], gradient: np.ndarray
    ) -> np.ndarray:
        if gradient.shape[1] == 1:
            return np.ascontiguousarray(solve(self._systems[0][0], gradient.T).T)
        step = np.zeros(gradient.shape)
        for factor, systems in self._systems:
            for outputs in systems:
                step.T[outputs] = solve(factor, gradient.T[outputs])
        return step
