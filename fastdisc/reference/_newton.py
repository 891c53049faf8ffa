"""Minimises an objective f by Newton's method with a backtracking line search.

Each step solves H step = -g, for the gradient g and the Hessian H. Its length a starts at 1, and
is halved until f(w + a step) <= f(w) + 1e-4 a g.step (Armijo's condition).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from fastdisc.reference._algebra import Vector, add_multiple, dot

_MOST_UNKNOWNS_FOR_CHOLESKY = 500


class Problem(Protocol):
    def objective(self, w: Vector) -> float: ...

    def gradient(self, w: Vector) -> Vector: ...

    def newton_step(self, w: Vector, downhill: Vector, max_cg_steps: int | None) -> Vector:
        """Solves H step = downhill, for the Hessian H at w or a stand-in for it."""


def suits_cholesky(w: Vector, max_cg_steps: int | None) -> bool:
    """Otherwise a step is solved by conjugate gradient."""
    return max_cg_steps is None and len(w) <= _MOST_UNKNOWNS_FOR_CHOLESKY


def damped_newton(
    problem: Problem,
    w: Vector,
    tol: float,
    max_iter: int,
    max_cg_steps: int | None,
    callback: Callable[[], None] | None = None,
) -> Vector:
    """Stops when a step promises less than `tol` of the objective."""
    value = first_value = problem.objective(w)
    for _ in range(max_iter):
        if callback is not None:
            callback()
        downhill = [-derivative for derivative in problem.gradient(w)]
        step = problem.newton_step(w, downhill, max_cg_steps)
        slope, length = dot(downhill, step), 1.0
        while length * slope > tol * max(value, 1e-6 * first_value):
            trial = add_multiple(w, length, step)
            if (trial_value := problem.objective(trial)) <= value - 1e-4 * length * slope:
                w, value = trial, trial_value
                break
            length /= 2
        else:
            break
    return w
