"""A whole fit: find a first point, descend from it, and check what the answer is worth."""

from __future__ import annotations

import numpy as np

from fastdisc._objectives.objective import Objective
from fastdisc._training import routes
from fastdisc._training.descent import descend
from fastdisc._training.directions import rule_for
from fastdisc._training.l1.proximal import minimise_l1
from fastdisc._training.precondition.base import Context
from fastdisc._training.precondition.policy import NeedsRotation, Policy
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings, Solution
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
    x = reached if n_steps else request.x
    request = request._replace(
        objective=objective,
        settings=settings._replace(max_iter=max(settings.max_iter - n_steps, 0)),
        policy=Policy(Context(objective, settings.rng), progress),
        x=None if x is None else objective.project(rotation.of_point(x)),
    )
    solution, _ = solve(request, Starter(STARTS), None, n_rotations - 1)
    x = objective.project(rotation.undone(solution.x))
    return solution._replace(x=x, n_steps=n_steps + solution.n_steps), None


def _solve(
    request: Request, starter: Starter, known: Point | None
) -> tuple[Solution, Point | None]:
    objective, settings, progress, policy = request[:4]
    rule = rule_for(objective, settings, policy.count_pass)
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
