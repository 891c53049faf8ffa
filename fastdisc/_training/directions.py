"""The steps of the batch solver, on a preconditioner that is rebuilt when they are slow."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from fastdisc._objectives.linear import Objective
from fastdisc._training import stopping
from fastdisc._training.precondition.kinds import Diagonal, Hessian, Preconditioner
from fastdisc._training.precondition.policy import Ladder
from fastdisc.optimize._lbfgs import Lbfgs
from fastdisc.optimize._line_search import Point, search_line
from fastdisc.optimize._nonlinear_cg import Conjugate, fixed_step
from fastdisc.optimize._truncated_cg import truncated_cg

SOLVERS = ("auto", "lbfgs", "newton-cholesky", "newton-cg")
#: Nonlinear conjugate gradient, and gradient descent.
GRADIENT_SOLVERS = ("cg", "gd")

# L-BFGS remembers more steps where the rows dwarf the weights, as that then costs nothing.
_MEMORY, _VALUES_PER_WEIGHT, _MEMORY_BYTES = (10, 20), 500, 1 << 30
# A line search ends once the slope has fallen to this share. A Newton direction costs much more
# than a trial along it, so it is followed further.
_FLATNESS, _NEWTON_FLATNESS = 0.7, 0.25
# On wide data L-BFGS gives way to Newton-CG when this many steps gain less than this factor.
_PATIENCE, _LEAST_GAIN = 10, 20
# Hard wide problems have many directions where the penalty is all the curvature. CG resolves
# those in one step unless the diagonal spreads them out, so the loss's part is played down.
_DATA_SHARE_FOR_CG = 1e-3
_MOST_CG_STEPS = 500
# A direction this much flatter than a factored matrix expects is rounding error among collinear
# columns, along which CG would take an endless step.
_FLAT_DIRECTION = 1e-4
_LOOSEST_CG_RESIDUAL, _TRUSTED_CG_RESIDUAL = 0.3, 1e-3


class Descent:
    """Moves `point` downhill. A step counts as slow if it cuts `estimate` by less than `pace`."""

    #: The next step from `point`.
    direction: np.ndarray
    #: The decrease that a quadratic model expects from it.
    estimate = math.inf
    _is_slow: bool
    _distrust: float

    def __init__(
        self,
        objective: Objective,
        point: Point,
        solver: str,
        ladder: Ladder,
        preconditioner: Preconditioner | None,
        pace: float,
    ) -> None:
        self.point = point
        self._objective, self._solver, self._pace = objective, solver, pace
        self._ladder = ladder
        self._uses_cg = False
        self._target, self._shortfall = 0.0, math.inf
        self._gains: deque[float] = deque(maxlen=_PATIENCE + 1)
        if solver == "newton-cg":
            self._turn_to_cg()
        self._adopt(preconditioner or self._built(None))

    def step(self) -> bool:
        """Takes one step. False means that no lower point can be found."""
        may_rebuild = self._is_slow and self._solver != "newton-cholesky"
        if may_rebuild and (better := self._replacement()) is not None:
            self._adopt(better, type(better) is type(self.preconditioner) and not self._uses_cg)
        point = self._search()
        if point is None:
            self._adopt(self._built(self.preconditioner, exact=not self._ladder.hessian_is_remote))
            point = self._search()
        if point is None:
            return False
        self._gains.append(self.point.value - point.value)
        self.point = point
        previous = self.estimate
        if self._solver == "newton-cholesky":
            self._adopt(self._built(self.preconditioner))
        elif self._solver == "auto" and not self._uses_cg and self._is_crawling():
            self._turn_to_cg()
            self._adopt(self._built(self.preconditioner))
        elif self._uses_cg:
            self._adopt(self._replacement() or self.preconditioner)
        else:
            self._aim()
            self._is_slow = self.estimate * self._pace > previous
        return True

    def is_within(self, target: float) -> bool:
        """Whether the evidence puts the objective within `target` of its minimum."""
        self._target = target
        excess = self._evidence(target) if self.estimate <= target else self.estimate
        self._shortfall = excess / target if target else math.inf
        return excess <= target

    def _evidence(self, target: float) -> float:
        """The least excess over the minimum that can be shown, by the cheapest means first."""
        x, _, gradient = self.point
        excess = stopping.by_penalty(self._objective.l2, self.preconditioner, gradient)
        if excess > target and isinstance(self.preconditioner, Hessian):
            estimate = max(self.estimate, float(np.vdot(gradient, self._solved)) / 2, 1e-300)
            shown = estimate * self._distrust
            if shown <= target:
                drift = self.preconditioner.drift(x, self.direction)
                shown = stopping.by_hessian(estimate, drift, target)
                # Comparing takes a pass, so it is not repeated until it has a chance to succeed.
                self._distrust = shown / estimate
            self._is_slow |= shown > target * self._pace
            excess = min(excess, shown)
        is_worth_cg = excess > target and self._uses_cg and 100 * self.estimate <= target
        if is_worth_cg and self._aim_by_cg(_TRUSTED_CG_RESIDUAL):
            drift = self._ladder.drift(x, self.direction)
            excess = min(excess, stopping.by_hessian(10 * self.estimate, drift, target))
        return excess

    def _steps_left(self) -> float:
        """At the rate of the last few steps."""
        span = min(len(self._gains) - 1, 4)
        if span < 1 or not 0 < self._gains[-1] < self._gains[-1 - span]:
            return math.inf
        rate = math.log(self._gains[-1 - span] / self._gains[-1]) / span
        return math.log(max(self._shortfall, 1)) / rate

    def _is_crawling(self) -> bool:
        is_slow = len(self._gains) > _PATIENCE and self._gains[-1] * _LEAST_GAIN >= self._gains[0]
        is_diagonal = isinstance(self.preconditioner, Diagonal)
        return is_slow and is_diagonal and self._ladder.hessian_is_remote

    def _turn_to_cg(self) -> None:
        self._uses_cg = True
        self._ladder.data_share = _DATA_SHARE_FOR_CG

    def _built(self, current: Preconditioner | None, exact: bool = False) -> Preconditioner:
        if exact or self._solver == "newton-cholesky":
            return self._ladder.exact(self.point.x, current)
        return self._ladder.affordable(self.point.x, current)

    def _replacement(self) -> Preconditioner | None:
        steps_left = math.inf if self._uses_cg else self._steps_left()
        return self._ladder.replacement(self.point.x, self.preconditioner, steps_left)

    def _adopt(self, preconditioner: Preconditioner, is_renewal: bool = False) -> None:
        self.preconditioner = self._ladder.vetted(self.point.x, preconditioner)
        is_whole = isinstance(preconditioner, Hessian)
        if is_renewal and not is_whole:
            self._carry_over()
        else:
            # The curvature at the constant model is about to fall throughout.
            self._forget(trusts_scale=is_whole and bool(self.point.x[:-1].any()))
        self._is_new, self._is_slow, self._distrust = True, False, 1.0
        self._aim()

    def _forget(self, trusts_scale: bool) -> None:
        """Drops what the steps so far have learnt, which was relative to the old preconditioner."""
        x, (usual, longest) = self.point.x, _MEMORY
        memory = longest if self._objective.rows.n_stored > _VALUES_PER_WEIGHT * x.size else usual
        memory = min(max(_MEMORY_BYTES // (3 * x.nbytes), 2), memory)
        self._lbfgs = Lbfgs(memory, rescale=not trusts_scale)

    def _carry_over(self) -> None:
        """A lower rung, renewed, still lacks what the steps have learnt."""
        shape, solve = self.point.x.shape, self.preconditioner.solve
        self._lbfgs.rebase(lambda vector: solve(vector.reshape(shape)).ravel())

    def _aim(self) -> None:
        x, value, gradient = self.point
        self._solved = self.preconditioner.solve(gradient)
        if not self._uses_cg:
            self._set_direction(self._lbfgs.direction(x, gradient, self._solved))
            return
        bound = stopping.by_penalty(self._objective.l2, self.preconditioner, gradient)
        if bound <= self._target:  # the fit is about to end, so a solve would be wasted
            self.direction, self.estimate = -self._solved, bound
            return
        # Solving more exactly as the minimum nears keeps Newton's fast convergence, but no step
        # need go far past the target.
        nearness = max(self.estimate / max(value, 1e-300), 1e-8)
        enough = _LOOSEST_CG_RESIDUAL * math.sqrt(self._target / bound)
        self._aim_by_cg(min(_LOOSEST_CG_RESIDUAL, max(nearness**0.25, enough)))

    def _aim_by_cg(self, rtol: float) -> bool:
        x, _, gradient = self.point
        hessian_times = self._objective.hessian_at(x)

        def product(direction: np.ndarray) -> np.ndarray:
            self._ladder.count_pass()
            return hessian_times(direction)

        flat = 0.0 if isinstance(self.preconditioner, Diagonal) else _FLAT_DIRECTION
        solve = self.preconditioner.solve
        direction, is_solved = truncated_cg(product, solve, -gradient, rtol, _MOST_CG_STEPS, flat)
        self._set_direction(direction)
        return is_solved

    def _set_direction(self, direction: np.ndarray) -> None:
        self.direction = direction
        self.estimate = abs(float(np.vdot(self.point.gradient, direction))) / 2

    def _evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        self._ladder.count_pass()
        return self._objective.value_and_gradient(x)

    def _search(self) -> Point | None:
        is_newton = self._uses_cg or (self._is_new and isinstance(self.preconditioner, Hessian))
        self._is_new = False
        flatness = _NEWTON_FLATNESS if is_newton else _FLATNESS
        return search_line(self._evaluate, self.point, self.direction, flatness)


class ConjugateDescent(Descent):
    """Nonlinear CG in the preconditioner's coordinates; with `beta=None`, steepest descent there.

    `direction` is the preconditioned gradient's, which is what the stopping tests judge.
    """

    def __init__(
        self,
        objective: Objective,
        point: Point,
        beta: str | None,
        ladder: Ladder,
        preconditioner: Preconditioner | None,
        pace: float,
    ) -> None:
        self._beta = beta
        super().__init__(objective, point, "cg" if beta else "gd", ladder, preconditioner, pace)

    def _forget(self, trusts_scale: bool) -> None:
        self._conjugate = Conjugate(self._beta, trusts_scale)

    def _carry_over(self) -> None:
        self._forget(trusts_scale=False)

    def _aim(self) -> None:
        self._solved = self.preconditioner.solve(self.point.gradient)
        self._set_direction(-self._solved)

    def _search(self) -> Point | None:
        return self._conjugate.step(self._evaluate, self.point, self._solved)


class FixedDescent(ConjugateDescent):
    """Subtracts `length` times the gradient. The preconditioner serves only to say when to stop."""

    #: Whether a step has gone uphill, by more than rounding, or overflowed.
    has_overshot = False

    def __init__(
        self, objective: Objective, point: Point, length: float, ladder: Ladder, pace: float
    ) -> None:
        self._length, self._n_steps = length, 0
        super().__init__(objective, point, None, ladder, None, pace)

    def step(self) -> bool:
        point = fixed_step(self._evaluate, self.point, self._length)
        self.has_overshot |= point is None or point.value > (1 + 1e-9) * self.point.value
        if point is None:
            return False
        self.point = point
        self._n_steps += 1
        # Slow steps are no fault of the preconditioner, so it is renewed at ever longer intervals.
        is_due = self._n_steps >= _PATIENCE and self._n_steps.bit_count() == 1
        if (self._is_slow or is_due) and (better := self._replacement()) is not None:
            self._adopt(better)
        else:
            self._aim()
        return True
