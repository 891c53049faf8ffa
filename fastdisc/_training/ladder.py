"""Which preconditioner to build, and when: each may cost about as much as the fit so far."""

from __future__ import annotations

import math

import numpy as np

from fastdisc._objectives import terms
from fastdisc._objectives.linear import LinearObjective
from fastdisc._training import costs
from fastdisc._training.factor import NeedsFloat64
from fastdisc._training.preconditioners import (
    Diagonal,
    Factored,
    Hessian,
    PerClass,
    Pooled,
    Preconditioner,
)

_MOST_TERMS = 1 << 23
#: The fewest terms per parameter that are worth factoring, from the best rung down.
_LEAST_TERMS: dict[type[Factored], float] = {Hessian: 15, PerClass: 4, Pooled: 8}
_HEIGHTS = (Diagonal, Pooled, PerClass, Hessian)
_FIRST_BUDGET_IN_PASSES = 6
_NEGLIGIBLE_COST = 2e6
_BUDGET_SHARE = 0.8
# A preconditioner is used for at least this share of its own cost before it is replaced.
_USE_SHARE = 0.4
_CHEAP_PASSES, _REMOTE_PASSES = 32, 300


class Ladder:
    """Climbs from a diagonal, through blocks for each class, to the sampled and exact Hessian."""

    def __init__(self, objective: LinearObjective, rng: np.random.Generator) -> None:
        self._objective, self._rng = objective, rng
        self._pass_cost = costs.pass_cost(objective)
        self._dtype: type = np.float32
        self._rungs = list(_LEAST_TERMS) if objective.loss.n_outputs > 1 else [Hessian]
        self._spent = self._spent_at_build = self._last_cost = 0.0
        #: The share of the loss in a diagonal.
        self.data_share = 1.0

    def count_pass(self) -> None:
        self._spent += self._pass_cost

    @property
    def hessian_is_remote(self) -> bool:
        """Whether a whole Hessian is impossible, or dearer than hundreds more passes."""
        return self._least_cost(Hessian) > self._budget + _REMOTE_PASSES * self._pass_cost

    @property
    def exact_is_cheap(self) -> bool:
        return self._price(Hessian).at(math.inf) <= _CHEAP_PASSES * self._pass_cost

    def replacement(
        self, x: np.ndarray, current: Preconditioner, steps_left: float
    ) -> Preconditioner | None:
        """A better preconditioner at x, or None if it is too early or too late to pay for one."""
        used = self._spent - self._spent_at_build
        if used < _USE_SHARE * self._last_cost:
            return None
        saving = SAVE * steps_left * self._pass_cost
        budget = min(self._budget, max(saving, _NEGLIGIBLE_COST))
        rung = self._best_within(budget)
        height, current_height = (_HEIGHTS.index(each) for each in (rung or Diagonal, type(current)))
        # Renewing a lower rung gains little and forgets what L-BFGS has learnt.
        is_recent = used < max(_USE_SHARE * self._spent_at_build, 8 * self._pass_cost)
        if height < current_height or (height == current_height and is_recent and rung is not Hessian):
            return None
        return self._buy(rung, x, budget)

    def affordable(self, x: np.ndarray) -> Preconditioner:
        """The best preconditioner within the budget."""
        return self._buy(self._best_within(self._budget), x, self._budget)

    def _buy(self, rung: type[Factored] | None, x: np.ndarray, budget: float) -> Preconditioner:
        if rung is None:
            self._pay(self._pass_cost)
            return Diagonal(self._objective, self._objective.moments(x), self.data_share)
        per_parameter = self._price(rung).terms_for(budget)
        if rung is not Hessian:  # its error is mostly in what it leaves out, not in its sample
            per_parameter = min(per_parameter, LOW * _LEAST_TERMS[rung])
        return self._build(rung, x, per_parameter)

    def exact(self, x: np.ndarray) -> Factored:
        """The Hessian from every term, or from as many as can be held."""
        return self._build(Hessian, x, math.inf)

    @property
    def _budget(self) -> float:
        first = _FIRST_BUDGET_IN_PASSES * self._pass_cost
        return max(first + _BUDGET_SHARE * self._spent, _NEGLIGIBLE_COST)

    def _best_within(self, budget: float) -> type[Factored] | None:
        return next((rung for rung in self._rungs if self._least_cost(rung) <= budget), None)

    def _least_cost(self, rung: type[Factored]) -> float:
        return self._price(rung).at(_LEAST_TERMS[rung])

    def _price(self, rung: type[Factored]) -> costs.Price:
        loss = self._objective.loss
        itemsize = 4 if self._dtype is np.float32 else 8
        if rung is Hessian:
            n_free = loss.n_outputs - loss.shift_invariant
            return costs.price(self._objective, 1, n_free, loss.n_pairs, itemsize)
        n_factors = loss.n_outputs if rung is PerClass else 1
        return costs.price(self._objective, n_factors, 1, loss.n_outputs, itemsize)

    def _pay(self, cost: float) -> None:
        self._spent += cost
        self._spent_at_build, self._last_cost = self._spent, cost

    def _build(self, rung: type[Factored], x: np.ndarray, per_parameter: float) -> Factored:
        objective, price = self._objective, self._price(rung)
        rows = objective.rows
        limit = _MOST_TERMS if rows.capacity >= rows.n_rows else min(rows.capacity, _MOST_TERMS)
        if price.n_terms > limit:
            per_parameter = min(per_parameter, limit / price.n_parameters)
        moments = objective.moments(x)
        per_coefficient = per_parameter * price.n_parameters / x.size
        seed = int(self._rng.integers(2**62)) if math.isfinite(per_parameter) else 0
        drawn = terms.draw(objective, x, moments, per_coefficient, seed, rung.coupled)
        self._pay(price.fixed + len(drawn.row) * price.per_term)
        # Softmax's smallest terms would be subnormal in float32; sampling lifts or drops them.
        suits_float32 = math.isfinite(per_parameter) or objective.loss.n_outputs == 1
        if suits_float32 and self._dtype is np.float32 and self._last_cost > _NEGLIGIBLE_COST:
            try:
                return rung(objective, moments, drawn, np.float32)
            except NeedsFloat64:
                self._dtype = np.float64
        return rung(objective, moments, drawn, np.float64)


LOW = 2
SAVE = 0.8
