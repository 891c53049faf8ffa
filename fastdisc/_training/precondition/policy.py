"""Which preconditioner to build, and when: each may cost about as much as the fit so far."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Generic, TypeVar, cast

import numpy as np

from fastdisc._objectives import costs
from fastdisc._objectives.hessian import terms
from fastdisc._objectives.hessian.grams import Drift, Grams, exact_drift, exact_grams
from fastdisc._objectives.hessian.outliers import ordinary_limits
from fastdisc._objectives.linear import LinearObjective, Objective
from fastdisc._objectives.losses import SquaredHinge
from fastdisc._training.linalg.cholesky import NeedsFloat64
from fastdisc._training.precondition.kinds import (
    Diagonal,
    Factored,
    Hessian,
    PerClass,
    Pooled,
    Preconditioner,
)

_RUNGS: tuple[type[Preconditioner], ...] = (Diagonal, Pooled, PerClass, Hessian)
# The fewest and the most terms to draw for each parameter. The lower rungs' error lies mostly in
# what they leave out, so a large sample is wasted on them.
_TERMS: dict[type[Factored], tuple[int, int]] = {
    Hessian: (15, 10_000),
    PerClass: (4, 8),
    Pooled: (8, 16),
}
_MOST_TERMS = 1 << 22

_FIRST_BUDGET_IN_PASSES = 7
_LEAST_BUDGET = 2e6
# A build may cost this share of the fit so far, and of the steps that it would save.
_SHARE_OF_SPENT, _SHARE_OF_SAVED = 0.8, 0.7
# A preconditioner is used for at least this share of its own cost before it is replaced.
_LEAST_USE = 0.4
# A lower rung is renewed after no less than this many passes, or diagonals.
_LEAST_LIFE = 8
_DENSE_DIAGONAL_IN_PASSES = 3
_REMOTE_PASSES = 300
_BLOCKING_REACH = 1e-6


Target = TypeVar("Target", bound=Objective)


class Ladder(ABC, Generic[Target]):
    """Climbs from a diagonal, through blocks for each class, to the sampled and exact Hessian."""

    def __init__(self, objective: Target, rng: np.random.Generator) -> None:
        self._objective, self._rng = objective, rng
        self._pass_cost, self._exact_cost = self._costs()
        self._spent = self._spent_at_build = self._last_cost = 0.0
        self._is_always_exact = False
        #: The share of the loss in a diagonal.
        self.data_share = 1.0

    @abstractmethod
    def _costs(self) -> tuple[float, float]:
        """Of a pass, and of the exact Hessian."""

    @abstractmethod
    def _price(self, rung: type[Factored]) -> costs.Price: ...

    @abstractmethod
    def _exact_grams(self, x: np.ndarray, current: Preconditioner | None) -> Grams: ...

    @abstractmethod
    def _sampled(self, rung: type[Factored], x: np.ndarray, count: float) -> tuple[Factored, int]:
        """A preconditioner from about `count` terms, and their number."""

    @abstractmethod
    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        """That of the exact Hessian at x."""

    def count_pass(self) -> None:
        self._spent += self._pass_cost

    @property
    def hessian_is_remote(self) -> bool:
        """Whether a whole Hessian is impossible, or dearer than hundreds more passes."""
        return self._best_within(self._budget + _REMOTE_PASSES * self._pass_cost) is not Hessian

    def replacement(
        self, x: np.ndarray, current: Preconditioner, steps_left: float
    ) -> Preconditioner | None:
        """A better preconditioner at x, or None if it is too early or too late to pay for one."""
        used = self._spent - self._spent_at_build
        if used < _LEAST_USE * self._last_cost:
            return None
        budget = min(self._budget, _SHARE_OF_SAVED * steps_left * self._pass_cost)
        rung = self._best_within(budget)
        climb = _RUNGS.index(rung or Diagonal) - _RUNGS.index(type(current))
        # Renewing a lower rung gains little.
        least_life = _LEAST_LIFE * (self._diagonal_cost if rung is None else self._pass_cost)
        is_recent = used < max(_LEAST_USE * self._spent_at_build, least_life)
        if climb < 0 or (climb == 0 and is_recent and rung is not Hessian):
            return None
        return self._buy(rung, x, budget, current)

    def affordable(self, x: np.ndarray, current: Preconditioner | None) -> Preconditioner:
        """The best preconditioner within the budget."""
        return self._buy(self._best_within(self._budget), x, self._budget, current)

    def exact(self, x: np.ndarray, current: Preconditioner | None) -> Hessian:
        """Whatever it costs: for Newton's method, or after a line search has failed."""
        return self._buy_exact(x, current)

    def _buy_exact(self, x: np.ndarray, current: Preconditioner | None) -> Hessian:
        self._pay(self._exact_cost)
        return Hessian(self._objective, self._exact_grams(x, current))

    def vetted(self, x: np.ndarray, built: Preconditioner) -> Preconditioner:
        """`built`, or a sounder preconditioner if it shows that the data needs one."""
        return built

    @property
    def _diagonal_cost(self) -> float:
        rows = self._objective.rows
        return self._pass_cost * (1 if rows.reading_cost else rows.matrix_type.passes_for_moments)

    @property
    def _budget(self) -> float:
        first = _FIRST_BUDGET_IN_PASSES * self._pass_cost
        return max(first + _SHARE_OF_SPENT * self._spent, _LEAST_BUDGET)

    def _best_within(self, budget: float) -> type[Factored] | None:
        """None stands for the diagonal."""
        if self._exact_cost <= budget:
            return Hessian
        for rung in _TERMS if self._objective.loss.n_pairs > 1 else [Hessian]:
            price = self._price(rung)
            least = price.n_parameters * _TERMS[rung][0]
            is_held = least <= self._objective.rows.capacity * self._objective.loss.n_outputs
            if is_held and price.fixed + price.per_term * least <= budget:
                return rung
        return None

    def _pay(self, cost: float) -> None:
        self._spent += cost
        self._spent_at_build, self._last_cost = self._spent, cost

    def _buy(
        self,
        rung: type[Factored] | None,
        x: np.ndarray,
        budget: float,
        current: Preconditioner | None,
    ) -> Preconditioner:
        objective = self._objective
        if rung is None:
            self._pay(self._diagonal_cost)
            return Diagonal(objective, objective.moments(x), self.data_share)
        if self._exact_cost <= budget or self._is_always_exact:
            return self._buy_exact(x, current)
        price = self._price(rung)
        count = min(
            (budget - price.fixed) / price.per_term,
            _TERMS[rung][1] * price.n_parameters,
            _MOST_TERMS,
            objective.rows.capacity,
        )
        built, n_terms = self._sampled(rung, x, count)
        self._pay(price.fixed + n_terms * price.per_term)
        return built


def exact_cost(objective: LinearObjective) -> float:
    """Of the exact Hessian, with every matrix that must be factored."""
    n_matrices = objective.loss.n_matrices
    factoring = costs.factoring(n_matrices, 1, objective.shape[0], 8) if n_matrices > 1 else 0
    return costs.exact_cost(objective) + factoring


class RowLadder(Ladder[LinearObjective]):
    """For a loss that is a sum over rows."""

    _dtype: type = np.float32
    _has_looked = False
    _limits: np.ndarray | None = None

    def _costs(self) -> tuple[float, float]:
        return costs.pass_cost(self._objective), exact_cost(self._objective)

    def _price(self, rung: type[Factored]) -> costs.Price:
        loss = self._objective.loss
        itemsize = 4 if self._dtype is np.float32 else 8
        if rung is Hessian:
            return costs.sampled_price(
                self._objective, loss.n_matrices, loss.n_free, loss.n_pairs, itemsize
            )
        n_factors = loss.n_outputs if rung is PerClass else 1
        return costs.sampled_price(self._objective, n_factors, 1, loss.n_outputs, itemsize)

    def _exact_grams(self, x: np.ndarray, current: Preconditioner | None) -> Grams:
        centre = None if current is None else current.mean[:, 0]
        return exact_grams(self._objective, x, centre, self._limits)

    def exact(self, x: np.ndarray, current: Preconditioner | None) -> Hessian:
        if not isinstance(loss := self._objective.loss, SquaredHinge):
            return super().exact(x, current)
        # An outlier can halt a line search just outside the margin. Unless this Hessian counts
        # it, the next step runs into it again.
        wary = replace(self._objective, loss=SquaredHinge(loss.n_classes, _BLOCKING_REACH))
        self._pay(self._exact_cost)
        centre = None if current is None else current.mean[:, 0]
        return Hessian(wary, exact_grams(wary, x, centre, self._limits))

    def _sampled(self, rung: type[Factored], x: np.ndarray, count: float) -> tuple[Factored, int]:
        objective = self._objective
        drawn = terms.draw(objective, x, count, int(self._rng.integers(2**62)), rung is Hessian)
        try:
            built = rung(objective, drawn.grams(self._dtype, pooled=rung is Pooled))
        except NeedsFloat64:
            self._dtype = np.float64
            built = rung(objective, drawn.grams(self._dtype, pooled=rung is Pooled))
        return built, len(drawn.row)

    def from_terms(self, x: np.ndarray, count: int) -> Hessian | None:
        """A sampled Hessian, unless it would cost more than hundreds of passes."""
        price, count = self._price(Hessian), min(count, _MOST_TERMS)
        if price.fixed + price.per_term * count > _REMOTE_PASSES * self._pass_cost:
            return None
        return cast(Hessian, self._sampled(Hessian, x, count)[0])

    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        drift = exact_drift(self._objective, x, x, step)
        if drift.leaving is None:
            return drift
        return Drift(drift.leaving.overstatement_beside(self._objective.l2), 0.0)

    def vetted(self, x: np.ndarray, built: Preconditioner) -> Preconditioner:
        """`built`, unless extreme values have made it singular; they are then kept apart."""
        if self._has_looked or not (isinstance(built, Hessian) and built.is_nearly_singular):
            return built
        self._has_looked = True
        self._limits = ordinary_limits(self._objective.rows)
        self._is_always_exact = self._limits is not None
        return self._buy_exact(x, None) if self._is_always_exact else built
