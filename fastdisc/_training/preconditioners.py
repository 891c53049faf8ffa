"""Approximations P of the Hessian. They only steer: the gradient is always exact."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from fastdisc._objectives.linear import LinearObjective, Moments
from fastdisc._objectives.terms import Terms, gram_matrices, reciprocal_or_zero
from fastdisc._training.factor import Factor

# A column that varies by less than this share of its mean varies by rounding alone.
_CONSTANT_SPREAD = 1e-11


class Preconditioner(ABC):
    """Works on centred columns, where the intercept hardly interacts with the coefficients."""

    def __init__(self, objective: LinearObjective, moments: Moments, centre: np.ndarray) -> None:
        self.objective, self.moments = objective, moments
        self._centre = centre

    @abstractmethod
    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        """May overwrite its argument."""

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """inv(P) @ gradient"""
        centred = gradient.copy()
        centred[:-1] -= self._centre * gradient[-1]
        step = self._solve_centred(centred)
        step[-1] -= np.einsum("jk,jk->k", self._centre, step[:-1])
        return self.objective.project(step)


class Diagonal(Preconditioner):
    """For wide data. `data_share` scales the loss's part of the diagonal against the penalty's."""

    def __init__(self, objective: LinearObjective, moments: Moments, data_share: float) -> None:
        super().__init__(objective, moments, moments.mean)
        diagonal = np.vstack([moments.scatter, moments.total]) * data_share
        diagonal[:-1] += objective.l2
        self._inverse = reciprocal_or_zero(diagonal)

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        gradient *= self._inverse
        return gradient


class Factored(Preconditioner):
    """Built from sums of `Terms`, on columns that share one centre and scale for all outputs."""

    #: Whether its terms are those of pairs of outputs, or of each output on its own.
    coupled = False

    def __init__(
        self, objective: LinearObjective, moments: Moments, terms: Terms, dtype: type
    ) -> None:
        total = moments.total.sum()
        centre = moments.mean @ (moments.total / total)
        super().__init__(objective, moments, centre[:, None])
        scatter = np.empty(len(centre) + 1)
        scatter[:-1] = moments.scatter.sum(axis=1) + objective.l2
        scatter[:-1] += (moments.mean - self._centre) ** 2 @ moments.total
        scatter[-1] = total * objective.fit_intercept
        self._scale = np.sqrt(reciprocal_or_zero(scatter))
        self._penalty = objective.l2 * self._scale**2
        self._penalty[-1] = 0
        self._dtype = dtype
        self._grams = gram_matrices(terms, self._groups(terms), centre, self._scale, dtype)
        if not objective.l2:
            spread = sum(gram.diagonal()[:-1] for gram in self._grams.values())
            rounding = total * (_CONSTANT_SPREAD * centre * self._scale[:-1]) ** 2
            self._scale[:-1][spread <= rounding] = 0
        self._assemble(terms)

    def _groups(self, terms: Terms) -> np.ndarray:
        return terms.pair

    @abstractmethod
    def _assemble(self, terms: Terms) -> None: ...

    def _take_gram(self, group: int, penalty_share: float) -> np.ndarray:
        width = len(self._scale)
        gram = self._grams.pop(group, None)
        gram = np.zeros((width, width), self._dtype) if gram is None else gram
        gram.flat[:: width + 1] += penalty_share * self._penalty
        return gram

    def _factor(self, blocks: dict[tuple[int, int], np.ndarray]) -> Factor:
        return Factor(blocks, self._scale, self.objective.rows.pool)

    @property
    def skips_columns(self) -> bool:
        """Whether P saw no variation in some column, and so will never move its coefficient."""
        return not self._scale[:-1].all()


class Pooled(Factored):
    """The classes share one covariance of the columns, each at its own size."""

    def _groups(self, terms: Terms) -> np.ndarray:
        return np.zeros_like(terms.pair)

    def _assemble(self, terms: Terms) -> None:
        total = self.moments.total
        self._shared = self._factor({(0, 0): self._take_gram(0, len(total))})
        # The penalty is the same for every class, which evens their sizes out.
        self._sizes = (total / total.sum() + 0.2 / len(total)) / 1.2

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        for output, size in enumerate(self._sizes):
            gradient[:, output] = self._shared.solve(gradient[:, output])[0] / size
        return gradient


class PerClass(Factored):
    """Each class's own block of the Hessian, without the blocks between classes."""

    def _assemble(self, terms: Terms) -> None:
        outputs = range(self.objective.loss.n_outputs)
        self._factors = [self._factor({(0, 0): self._take_gram(k, 1)}) for k in outputs]

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        for output, factor in enumerate(self._factors):
            gradient[:, output] = factor.solve(gradient[:, output])[0]
        return gradient


class Hessian(Factored):
    """The whole Hessian, from all of its terms or a sample. Only it can tell the distance left.

    Softmax has a direction for each column that changes no probability. Holding the best-known
    class at 0 removes them; the penalty on weights that sum to 0 is then a term on every pair.
    """

    coupled = True

    def _assemble(self, terms: Terms) -> None:
        self.terms = terms
        loss = self.objective.loss
        held = self.moments.total.argmax() if loss.shift_invariant else loss.n_outputs
        free = [output for output in range(loss.n_outputs) if output != held]
        place = {output: position for position, output in enumerate(free)}
        self._free = np.array(free)
        width = len(self._scale)
        blocks = {(k, k): np.zeros((width, width), self._dtype) for k in place.values()}
        for pair, outputs in enumerate(loss.pairs.tolist()):
            gram = self._take_gram(pair, 1 / loss.n_outputs if loss.shift_invariant else 1)
            ends = [place[output] for output in outputs if output in place]
            for end in ends:
                blocks[end, end] += gram
            if len(ends) == 2:
                blocks[max(ends), min(ends)] = np.negative(gram, out=gram)
        self._whole = self._factor(blocks)

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        step = np.zeros(gradient.shape)
        step.T[self._free] = self._whole.solve(gradient.T.take(self._free, axis=0))
        return step
