"""Step rules: which way to go from a point with the gradient g, and how far.

Each works on top of a preconditioner P, an approximation of the Hessian H, so the columns' units do
not matter. Along a direction d, a quadratic model expects the objective to fall by -g'd / 2. The
methods are those of Nocedal and Wright, "Numerical Optimization", chapters 3, 5 and 7.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.costs import MOST_PARAMETERS
from fastdisc._objectives.objective import Objective
from fastdisc._training.precondition.base import Preconditioner
from fastdisc._training.result import Settings
from fastdisc.optimize._lbfgs import Lbfgs
from fastdisc.optimize._line_search import Point, search_line
from fastdisc.optimize._nonlinear_cg import Conjugate, fixed_step
from fastdisc.optimize._truncated_cg import truncated_cg

# L-BFGS remembers more steps where the rows dwarf the weights, as that then costs nothing.
_MEMORY, _VALUES_PER_WEIGHT, _MEMORY_BYTES = (10, 20), 500, 1 << 30
# A line search ends once the slope has fallen to this share. A Newton direction costs much more
# than a trial along it, so it is followed further.
_FLATNESS, _NEWTON_FLATNESS = 0.7, 0.25
_MOST_CG_STEPS, _LOOSEST_CG_RESIDUAL, _TRUSTED_CG_RESIDUAL = 500, 0.3, 1e-3
# A direction this much flatter than a factored matrix expects is rounding error among collinear
# columns, along which CG would take an endless step.
_FLAT_DIRECTION = 1e-4


class Renewal(Enum):
    """When a rule wants a new preconditioner."""

    WHEN_SLOW = auto()
    WHEN_AFFORDABLE = auto()
    EXACT_AT_EACH_STEP = auto()
    AT_GROWING_INTERVALS = auto()


class Step(NamedTuple):
    """A direction from a point, not yet taken."""

    point: Point
    preconditioner: Preconditioner
    #: inv(P) g
    solved: np.ndarray
    direction: np.ndarray
    #: The decrease that a quadratic model expects.
    estimate: float
    #: Whether the direction is -inv(H) g for the true Hessian, solved tightly.
    is_newtons: bool = False
    #: With bounds: the gradient less their multipliers, and what that leaves out of the gap.
    reduced: np.ndarray | None = None
    slack: float = 0.0

    @property
    def gradient(self) -> np.ndarray:
        """The one that vanishes at the minimum."""
        return self.point.gradient if self.reduced is None else self.reduced

    def without_bounds(self) -> Step:
        """That of the unbounded function whose gap, with `slack`, is at least this one's."""
        direction = self.direction if self.is_newtons else -self.solved
        point = self.point._replace(gradient=self.gradient)
        # A tight solve's estimate is evidence in itself, and has no part in `slack`.
        estimate = self.estimate if self.is_newtons else max(self.estimate - self.slack, 0.0)
        return Step(point, self.preconditioner, self.solved, direction, estimate, self.is_newtons)


def _step(point: Point, preconditioner: Preconditioner, solved: np.ndarray, d: np.ndarray) -> Step:
    return Step(point, preconditioner, solved, d, abs(float(np.vdot(point.gradient, d))) / 2)


def _has_hessians_scale(point: Point, preconditioner: Preconditioner) -> bool:
    """The curvature at the constant model is about to fall throughout, so that does not count."""
    return preconditioner.is_whole and bool(point.x[:-1].any())


class StepRule(ABC):
    name: str
    renewal = Renewal.WHEN_SLOW
    #: The loss's share in a diagonal preconditioner, against the penalty's.
    data_share = 1.0
    #: Whether a step has gone uphill, by more than rounding, or overflowed.
    has_overshot = False

    def __init__(self, objective: Objective, on_pass: Callable[[], None]) -> None:
        self._objective, self._on_pass = objective, on_pass
        self._preconditioner: Preconditioner | None = None

    @abstractmethod
    def propose(self, point: Point, preconditioner: Preconditioner, target: float) -> Step:
        """`target` is the gap to the minimum at which the fit may end."""

    @abstractmethod
    def search(self, step: Step) -> Point | None:
        """The next point, or None if no lower one can be found."""

    def successor(self, last: Step) -> StepRule | None:
        """The rule that takes over if this one crawls."""
        return None

    def _evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        self._on_pass()
        return self._objective.value_and_gradient(x)


class QuasiNewton(StepRule):
    """L-BFGS, which corrects inv(P) by the last few steps and their changes to the gradient."""

    name = "lbfgs"

    def propose(self, point: Point, preconditioner: Preconditioner, target: float) -> Step:
        if preconditioner is not self._preconditioner:
            self._adopt(point, preconditioner)
        if (
            preconditioner.is_redrawn
            and (bound := preconditioner.penalty_bound(point.gradient)) <= target
        ):
            # The fit is about to end, so a solve would be wasted.
            return Step(point, preconditioner, point.gradient, -point.gradient, bound)
        solved = preconditioner.solve(point.gradient)
        direction = self._lbfgs.direction(point.x, point.gradient, solved)
        return _step(point, preconditioner, solved, direction)

    def _adopt(self, point: Point, new: Preconditioner, face: Preconditioner | None = None) -> None:
        """`face` is `new` with any weights held at their bounds."""
        x, (usual, longest) = point.x, _MEMORY
        if type(new) is type(self._preconditioner) and not new.is_whole:
            # A diagonal or blocks, renewed, still lack what the steps have learnt.
            self._lbfgs.rebase(lambda vector: (face or new).solve(vector.reshape(x.shape)).ravel())
        else:
            is_tall = self._objective.n_operations > _VALUES_PER_WEIGHT * x.size
            memory = min(max(_MEMORY_BYTES // (3 * x.nbytes), 2), longest if is_tall else usual)
            self._lbfgs: Lbfgs = Lbfgs(memory, rescale=not _has_hessians_scale(point, new))
        self._preconditioner = new
        self._flatness = _NEWTON_FLATNESS if new.is_whole else _FLATNESS

    def search(self, step: Step) -> Point | None:
        return self._noted(search_line(self._evaluate, step.point, step.direction, self._flatness))

    def _noted(self, lower: Point | None) -> Point | None:
        self._flatness = _FLATNESS
        if lower is None:
            self._preconditioner = None  # so the next proposal forgets what misled this one
        return lower


class Auto(QuasiNewton):
    def successor(self, last: Step) -> StepRule:
        return NewtonCg(self._objective, self._on_pass, last.estimate)


class NewtonCholesky(QuasiNewton):
    """With the exact Hessian at each point and so no memory, that is Newton's method."""

    name, renewal = "newton-cholesky", Renewal.EXACT_AT_EACH_STEP


class NewtonCg(StepRule):
    """Solves H d = -g by conjugate gradient, with a pass for each product."""

    name, renewal = "newton-cg", Renewal.WHEN_AFFORDABLE
    # Hard wide problems have many directions where the penalty is all the curvature. CG resolves
    # those in one step unless the diagonal spreads them out, so the loss's part is played down.
    data_share = 1e-3
    flatness = _NEWTON_FLATNESS

    def __init__(
        self, objective: Objective, on_pass: Callable[[], None], estimate: float = math.inf
    ) -> None:
        super().__init__(objective, on_pass)
        self._estimate = estimate

    def propose(self, point: Point, preconditioner: Preconditioner, target: float) -> Step:
        solved = preconditioner.solve(point.gradient)
        bound = preconditioner.penalty_bound(point.gradient)
        step = Step(point, preconditioner, solved, -solved, bound)
        if bound <= target:  # the fit is about to end, so a solve would be wasted
            return step
        # Solving more exactly as the minimum nears keeps Newton's fast convergence, but no step
        # need go far past the target.
        nearness = max(self._estimate / max(point.value, 1e-300), 1e-8)
        enough = _LOOSEST_CG_RESIDUAL * math.sqrt(target / bound)
        step, _ = self._solve(step, min(_LOOSEST_CG_RESIDUAL, max(nearness**0.25, enough)))
        if 100 * step.estimate <= target:  # a loose solve may have missed a flat direction
            step, is_solved = self._solve(step, _TRUSTED_CG_RESIDUAL)
            step = step._replace(is_newtons=is_solved)
        self._estimate = step.estimate
        return step

    def _hessian_at(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        hessian_times = self._objective.hessian_at(x)

        def product(direction: np.ndarray) -> np.ndarray:
            self._on_pass()
            return hessian_times(direction)

        return product

    def _solve(self, step: Step, rtol: float) -> tuple[Step, bool]:
        (point, preconditioner, solved), product = step[:3], self._hessian_at(step.point.x)
        limits = rtol, _MOST_CG_STEPS, 0.0 if preconditioner.is_diagonal else _FLAT_DIRECTION
        d, is_solved = truncated_cg(product, preconditioner.solve, -point.gradient, *limits)
        return _step(point, preconditioner, solved, d), is_solved

    def search(self, step: Step) -> Point | None:
        return search_line(self._evaluate, step.point, step.direction, self.flatness)


class NonlinearCg(StepRule):
    """Adds a share `beta` of the last direction to -inv(P) g; with None, it is steepest descent.

    It proposes -inv(P) g alone, which is what the stopping test can judge.
    """

    def __init__(self, objective: Objective, on_pass: Callable[[], None], beta: str | None) -> None:
        super().__init__(objective, on_pass)
        self.name, self._beta = "cg" if beta else "gd", beta

    def propose(self, point: Point, preconditioner: Preconditioner, target: float) -> Step:
        if preconditioner is not self._preconditioner:
            self._conjugate = Conjugate(self._beta, _has_hessians_scale(point, preconditioner))
            self._preconditioner = preconditioner
        solved = preconditioner.solve(point.gradient)
        return _step(point, preconditioner, solved, -solved)

    def search(self, step: Step) -> Point | None:
        return self._conjugate.step(self._evaluate, step.point, step.solved)


class FixedStep(NonlinearCg):
    """Subtracts `length` times the gradient. The preconditioner serves only to say when to stop."""

    renewal = Renewal.AT_GROWING_INTERVALS

    def __init__(self, objective: Objective, on_pass: Callable[[], None], length: float) -> None:
        super().__init__(objective, on_pass, None)
        self.name, self._length = "fixed-step", length

    def search(self, step: Step) -> Point | None:
        point = fixed_step(self._evaluate, step.point, self._length)
        self.has_overshot |= point is None or point.value > (1 + 1e-9) * step.point.value
        return point


def rule_for(objective: Objective, settings: Settings, on_pass: Callable[[], None]) -> StepRule:
    solver, size = settings.solver, objective.shape[0] * objective.loss.n_free
    if solver == "newton-cholesky" and size > MOST_PARAMETERS:
        raise ValueError(
            f"solver='newton-cholesky' takes at most {MOST_PARAMETERS:,} parameters; the Hessian "
            f"of these {size:,} would take {8 * size**2 / 1e9:,.1f} GB. Use solver='auto'."
        )
    if settings.step is not None:
        return FixedStep(objective, on_pass, settings.step)
    if solver in ("cg", "gd"):
        return NonlinearCg(objective, on_pass, settings.beta if solver == "cg" else None)
    rules = {rule.name: rule for rule in (QuasiNewton, NewtonCholesky, NewtonCg)} | {"auto": Auto}
    return rules[solver](objective, on_pass)
