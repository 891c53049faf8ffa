"""For many classes: Newton's step, by CG on a Hessian that keeps a few classes of each row.

Every pass draws that sample anew, and a product with it costs about a tenth of a pass. Far from the
minimum the step is damped (Levenberg, 1944): with V the columns' variances, it solves

    (H + m V) d = -g,    m = c |g| / (|x| + r)

in V's norms. A step is then at most (|x| + r) / c long, and m fades with the gradient.
"""

from __future__ import annotations

import math
from typing import Self

import numpy as np

from fastdisc._objectives.many_classes import ManyClassObjective
from fastdisc._objectives.objective import reciprocal_or_zero
from fastdisc._training import routes
from fastdisc._training.precondition.base import Context, Diagonal
from fastdisc.optimize._recurrence import Recurrence

# c, and r as the root mean square of the scores.
_DAMPING, _LEAST_SCORE = 0.3, 0.2
# CG ends once a step gains under this share of the mean gain so far (Nash and Sofer, 1990).
_LEAST_GAIN, _MOST_CG_STEPS = 0.3, 300


class SampledClasses(Diagonal):
    """The diagonal, damped likewise, preconditions CG."""

    name, is_diagonal, is_redrawn = "sampled-classes", False, True

    def __init__(self, objective: ManyClassObjective, x: np.ndarray) -> None:
        self._sample = objective.class_sample(x)
        self._moments, self._missed = objective.sampled_moments(self._sample)
        super().__init__(objective, self._moments, 1.0)
        self._objective: ManyClassObjective = objective
        mean, variance = objective.spreads
        self._origin = np.append(mean * objective.fit_intercept, 1)
        self._variance = variance + mean**2 * (not objective.fit_intercept)

    @classmethod
    def least_cost(cls, context: Context) -> float:
        objective = context.objective
        if not (isinstance(objective, ManyClassObjective) and objective.can_draw):
            return math.inf
        cost = objective.sampled_product_cost
        return (
            cost if cost <= routes.SAMPLED_CLASSES_MOST_PASSES * objective.pass_cost else math.inf
        )

    @classmethod
    def build(cls, context: Context, x: np.ndarray, budget: float) -> tuple[Self, float]:
        assert isinstance(context.objective, ManyClassObjective)
        return cls(context.objective, x), cls.least_cost(context)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        objective, moments, shape = self._objective, self._moments, gradient.shape
        damping = self._damping(gradient)
        of_coef, of_intercept = damping * self._variance[:, None], damping + self._missed
        damped = moments._replace(scatter=moments.scatter + of_coef, total=moments.total + damping)
        diagonal = Diagonal(objective, damped, 1.0)
        of_coef = of_coef + objective.penalty.diagonal(len(of_coef))

        def product(vector: np.ndarray) -> np.ndarray:
            v = vector.reshape(shape)
            image = objective.sampled_times(self._sample, v)
            image[:-1] += of_coef * v[:-1]
            image += np.outer(self._origin, of_intercept * (self._origin @ v))
            return image.ravel()

        steps = Recurrence(
            product, lambda r: diagonal.solve(r.reshape(shape)).ravel(), gradient.flatten()
        )
        step, gained = np.zeros(gradient.size), 0.0
        for count in range(1, _MOST_CG_STEPS):
            steps.aim()
            self.solve_cost += objective.sampled_product_cost
            if not steps.curvature > 0:
                return (step if gained else steps.direction).reshape(shape)
            gained += (gain := steps.length * steps.size)
            step = steps.advance(step)
            if count * gain < _LEAST_GAIN * gained:
                break
        return step.reshape(shape)

    def _damping(self, gradient: np.ndarray) -> float:
        x, variance = self._sample.x, self._variance
        centred = gradient[:-1] - self.mean * gradient[-1]
        slope = reciprocal_or_zero(variance) @ np.einsum("jk,jk->j", centred, centred)
        length = variance @ np.einsum("jk,jk->j", x[:-1], x[:-1])
        radius = math.sqrt(length) + _LEAST_SCORE * math.sqrt(x.shape[1])
        return _DAMPING * math.sqrt(slope) / radius
