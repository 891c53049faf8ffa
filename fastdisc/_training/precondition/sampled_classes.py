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

from fastdisc._objectives.covariance import Covariance
from fastdisc._objectives.many_classes import ManyClassObjective
from fastdisc._objectives.objective import Moments, reciprocal_or_zero
from fastdisc._training import routes
from fastdisc._training.precondition.base import Context, Preconditioner
from fastdisc.optimize._recurrence import Recurrence

# c, and r as the root mean square of the scores.
_DAMPING, _LEAST_SCORE = 0.3, 0.2
# CG ends once a step gains under this share of the mean gain so far (Nash and Sofer, 1990).
_LEAST_GAIN, _MOST_CG_STEPS = 0.3, 300
# The variances come from few rows, so the share of them that lies within classes needs a floor.
_LEAST_WITHIN = 0.05
# About what a hard solve takes once the columns are decorrelated.
_STEPS_WITH_AXES = 8
_PER_MULTIPLICATION = 0.04
# If a step of under this share of x meets so many times the expected curvature, the sample grows.
_SHORT_STEP, _MOST_SURPRISE, _GROWTH = 0.2, 1.15, 1.5
# If it meets less, the next is lengthened by this share of the ratio, up to a limit.
_CAUTION, _LONGEST = 0.9, 1.5


class SampledClasses(Preconditioner):
    """CG is preconditioned by each class's own curvature and mean, with one covariance for all."""

    name, is_redrawn = "sampled-classes", True

    def __init__(self, objective: ManyClassObjective, x: np.ndarray) -> None:
        self._sample = objective.class_sample(x)
        total, means, self._missed = objective.sampled_means(self._sample)
        super().__init__(objective, Moments(total, means, np.empty(0)), means)
        self._objective: ManyClassObjective = objective
        mean, variances, _ = objective.columns
        self._origin = np.append(mean * objective.fit_intercept, 1)
        self._variances = variances + mean**2 * (not objective.fit_intercept)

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
        objective, shape = self._objective, gradient.shape
        length, damping = self._learn_from_last_step(gradient), self._damping(gradient)
        ridge = damping * self._variances[:, None] + objective.penalty.diagonal(shape[0] - 1)
        of_intercept = damping + self._missed
        self._prepare(ridge[:, 0], damping)

        def product(vector: np.ndarray) -> np.ndarray:
            v = vector.reshape(shape)
            image = objective.sampled_times(self._sample, v)
            image[:-1] += ridge * v[:-1]
            image += np.outer(self._origin, of_intercept * (self._origin @ v))
            return image.ravel()

        def precondition(residual: np.ndarray) -> np.ndarray:
            return self._uncentred(residual.reshape(shape), self._solve_centred).ravel()

        step, count = _newton_step(Recurrence(product, precondition, gradient.flatten()))
        self._account_for(count)
        objective.learnt.last_solve = self._sample.x, gradient, step.reshape(shape)
        return length * step.reshape(shape)

    def _damping(self, gradient: np.ndarray) -> float:
        x, variances = self._sample.x, self._variances
        centred = gradient[:-1] - self.mean * gradient[-1]
        slope = reciprocal_or_zero(variances) @ np.einsum("jk,jk->j", centred, centred)
        radius = self._length(x) + _LEAST_SCORE * math.sqrt(x.shape[1])
        return _DAMPING * math.sqrt(slope) / radius

    def _prepare(self, ridge: np.ndarray, damping: float) -> None:
        """Works out the diagonal, along the covariance's axes if it has any."""
        objective, total = self._objective, self.total
        covariance = objective.learnt.whole or objective.columns
        between = covariance.onto_axes(self.mean.T - covariance.mean) ** 2
        between = total / total.sum() @ between * (1 if objective.fit_intercept else -1)
        variances = np.maximum(covariance.variances - between, _LEAST_WITHIN * covariance.variances)
        ridge = ridge if covariance.axes is None else ridge @ covariance.axes**2
        diagonal = np.vstack([np.outer(variances, total) + ridge[:, None], total + damping])
        self._inverse = reciprocal_or_zero(diagonal)
        self._axes = None if covariance.axes is None else covariance.axes.astype(objective.dtype)

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        if (axes := self._axes) is None:
            return np.multiply(gradient, self._inverse, out=gradient)
        turned = axes.T @ gradient[:-1].astype(axes.dtype, copy=False)
        turned *= self._inverse[:-1]
        gradient[:-1] = axes @ turned
        gradient[-1] *= self._inverse[-1]
        return gradient

    def _account_for(self, n_products: int) -> None:
        """Finds the covariance's axes once slow solves have cost as much as that would."""
        objective, learnt = self._objective, self._objective.learnt
        (width, n_classes), each = objective.shape, objective.sampled_product_cost
        self.solve_cost = n_products * each
        turning = _PER_MULTIPLICATION * 2 * width**2 * n_classes
        learnt.excess_cost += max(n_products * each - _STEPS_WITH_AXES * (each + turning), 0)
        if learnt.whole is None and learnt.excess_cost > Covariance.cost_of_axes(objective.rows):
            learnt.whole = objective.covariance(has_axes=True)

    def _learn_from_last_step(self, gradient: np.ndarray) -> float:
        """Compares the curvature that it met with its sample's. Returns the next step's length."""
        learnt, x = self._objective.learnt, self._sample.x
        if learnt.last_solve is None:
            return 1.0
        before, old_gradient, solved = learnt.last_solve
        step, size = x - before, float(np.vdot(solved, old_gradient))
        if not (size > 0 and (expected := np.vdot(step, old_gradient) ** 2 / size) > 0):
            return 1.0
        surprise = float(np.vdot(step, gradient - old_gradient) / expected)
        # On a short step the Hessian holds, so it was the sample that left some directions flat.
        if surprise > _MOST_SURPRISE and self._length(step) < _SHORT_STEP * self._length(x):
            learnt.sample_factor *= _GROWTH
        # While the classes move apart, curvature fades along each step, which thus falls short.
        return min(max(_CAUTION / max(surprise, 1e-9), 1.0), _LONGEST)

    def _length(self, x: np.ndarray) -> float:
        return math.sqrt(self._variances @ np.einsum("jk,jk->j", x[:-1], x[:-1]))


def _newton_step(steps: Recurrence) -> tuple[np.ndarray, int]:
    """The step, and the products that it took."""
    step, gained = np.zeros(len(steps.residual)), 0.0
    for count in range(1, _MOST_CG_STEPS):
        steps.aim()
        if not steps.curvature > 0:
            return step if gained else steps.direction, count
        gained += (gain := steps.length * steps.size)
        step = steps.advance(step)
        if count * gain < _LEAST_GAIN * gained:
            break
    return step, count
