"""A whole fit: find a first point, descend from it, and check what the answer is worth."""

from __future__ import annotations

import math

import numpy as np

from fastdisc._objectives.objective import Objective
from fastdisc._rows.rotation import Rotation
from fastdisc._training import routes
from fastdisc._training.bounded.rules import BoundedAuto, BoundedQuasiNewton
from fastdisc._training.descent import descend
from fastdisc._training.directions import rule_for
from fastdisc._training.l1.proximal import minimise_l1
from fastdisc._training.precondition import sparse
from fastdisc._training.precondition.base import Context
from fastdisc._training.precondition.policy import NeedsRotation, Policy
from fastdisc._training.progress import Progress
from fastdisc._training.result import HARMLESS, Settings, Solution, Status
from fastdisc._training.starts import STARTS
from fastdisc._training.starts.base import Request, Starter
from fastdisc._training.starts.sample import draw_sample
from fastdisc._training.stopping import GapTest
from fastdisc._training.uneven_weights import judge_weights
from fastdisc.optimize._line_search import Point


def minimise(
    objective: Objective, warm: np.ndarray | None, settings: Settings, progress: Progress
) -> Solution:
    """`warm` is the user's own first point, if there is one."""
    policy = Policy(Context(objective, settings.rng), progress)
    request = Request(objective, settings, progress, policy, warm, is_warm=warm is not None)
    return solve(request, Starter(STARTS))[0]


def foreseen_sample(objective: Objective, settings: Settings) -> int:
    """The count of the calibrated sample that `minimise` will ask for, or 0. It reads no rows."""
    cost = sparse.SparseHessian.least_cost(Context(objective, settings.rng))
    is_used = objective.penalty.is_smooth and settings.solver != "newton-cholesky"
    return sparse.n_rows_held(objective) if is_used and math.isfinite(cost) else 0


def solve(
    request: Request,
    starter: Starter,
    known: Point | None = None,
    n_rotations: int = routes.MOST_ROTATIONS,
) -> tuple[Solution, Point | None]:
    """The solution, and where it is at hand its gradient too. `known` is a point to beat."""
    _, settings, progress, policy = request[:4]
    # A fixed step promises the textbook's updates, on the columns as they are.
    policy.n_rotations, steps_before = n_rotations * (settings.step is None), len(progress.history)
    try:
        return _solve(request, starter, known)
    except NeedsRotation as need:
        rotation, reached, n_steps = need.rotation, need.x, len(progress.history) - steps_before
    progress.ran("rotated-columns")
    objective = request.objective.rotated(rotation)
    moved = objective.centred(rotation.of_point(reached))
    given = None if request.x is None else objective.centred(rotation.of_point(request.x))
    request = request._replace(
        objective=objective,
        settings=settings._replace(max_iter=max(settings.max_iter - n_steps, 0)),
        policy=Policy(Context(objective, settings.rng), progress),
        x=moved if n_steps else given,
    )
    known = objective.at(moved) if reached[:-1].any() else None
    solution, _ = solve(request, Starter(STARTS), known, n_rotations - 1)
    solution = _unrotated(solution, rotation, request)
    return solution._replace(n_steps=n_steps + solution.n_steps), None


def _unrotated(solution: Solution, rotation: Rotation, request: Request) -> Solution:
    """Huge columns may need more digits in their weights than float64 has."""
    test = GapTest(request.objective, max(request.settings.tol, HARMLESS))
    point = request.objective.at(rotation.rounded(solution.x))
    rise = 0.0 if test.is_as_good_as_zero(point) else point.value - solution.value
    if solution.status.is_converged and rise > test.target(point):
        solution = solution._replace(status=Status.STALLED, relative_gap=rise / test.size(point))
    return solution._replace(x=rotation.undone(solution.x), value=point.value)


def _solve(
    request: Request, starter: Starter, known: Point | None
) -> tuple[Solution, Point | None]:
    objective, settings, progress, policy = request[:4]
    rule = rule_for(objective, settings, policy.count_pass)
    if objective.penalty.bounds is not None:
        kind = BoundedAuto if settings.solver == "auto" else BoundedQuasiNewton
        rule = kind(objective, policy.count_pass)
    point, guess = starter.first_point(request, known)
    rest, last = settings._replace(max_iter=settings.max_iter - guess.n_steps), None
    if objective.penalty.is_smooth:
        policy.begin(point.x, rule, guess.hessian)
        test = GapTest(objective, settings.usable_tol)
        solution, step, _ = descend(point, rule, policy, test, rest.max_iter, progress)
        last = step.point
    else:
        sample = guess.sample or draw_sample(request)
        solution = minimise_l1(objective, point, sample, rest, progress)
    solution = solution._replace(n_steps=guess.n_steps + solution.n_steps)
    return judge_weights(solution, objective, settings.tol), last
