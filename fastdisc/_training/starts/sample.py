"""Starts at the loose solution of a random sample, which is itself started the same way.

With p parameters and m of the n rows, that solution is about p n / (2 m) above the minimum. This is
within Newton's quick convergence, so a step or two on all rows finish the fit (Mokhtari et al.,
2016, "Adaptive Newton method for empirical risk minimization to statistical accuracy").
"""

from __future__ import annotations

import math

import numpy as np

from fastdisc._objectives.objective import Objective
from fastdisc._training import routes
from fastdisc._training.bounded.rules import quasi_newton_for
from fastdisc._training.descent import descend
from fastdisc._training.directions import Step
from fastdisc._training.l1.proximal import minimise_l1
from fastdisc._training.precondition.base import Context, Preconditioner
from fastdisc._training.precondition.factored import ExactHessian, Hessian, SampledHessian
from fastdisc._training.precondition.policy import Policy
from fastdisc._training.progress import Progress
from fastdisc._training.result import Status
from fastdisc._training.starts.base import Guess, Request, Start, Starter
from fastdisc._training.starts.moving_pass import refined
from fastdisc._training.stopping import Evidence, StoppingTest

_MOST_STEPS, _L1_TOL = 20, 3e-3


class _SamplingErrorTest(StoppingTest):
    """The sample's own minimum is about this far above the true one, so more care is wasted."""

    def assess(self, step: Step, last: Evidence | None) -> Evidence:
        error = step.point.x.size / 2 * self._objective.baseline.noise
        is_near = step.estimate < min(error, 0.05 * step.point.value)
        return Evidence(Status.CONVERGED if is_near else None)


class Sample(Start):
    name = "sample"

    @staticmethod
    def applies(request: Request) -> bool:
        # A sample's rare levels are fitted to noise, so it is a poor start for a table.
        is_table = request.objective.rows.matrix_type.has_collinear_columns
        return request.x is None and not is_table and _share(request) > 0

    def guess(self, request: Request) -> Guess | None:
        if (sample := draw_sample(request)) is None:
            return None
        settings, unseen = request.settings, Progress(sample.rows)
        policy = Policy(Context(sample, settings.rng), unseen, is_loose=True)
        inner = Request(sample, settings, unseen, policy, is_sample=True)
        point, guess = Starter([Sample]).first_point(inner)
        if not sample.penalty.is_smooth:
            loose = settings._replace(tol=_L1_TOL, max_iter=_MOST_STEPS)
            solution = minimise_l1(sample, point, guess.sample, loose, unseen, is_strict=False)
            return Guess(solution.x, sample=sample)
        rule, test = quasi_newton_for(sample, policy.count_pass), _SamplingErrorTest(sample, 0.0)
        policy.begin(point.x, rule, guess.hessian)
        solution, step, _ = descend(point, rule, policy, test, _MOST_STEPS, unseen)
        x = solution.x + step.direction if solution.status.is_converged else solution.x
        hessian = _hessian(Context(sample, settings.rng, policy.context.centre), x)
        return Guess(x) if hessian is None else refined(request, x, hessian, sample)


def draw_sample(request: Request) -> Objective | None:
    objective, share = request.objective, _share(request)
    least_of_a_class = routes.ROWS_FOR_A_START * objective.shape[0]
    return objective.sample(share, least_of_a_class, request.settings.rng) if share else None


def _share(request: Request) -> float:
    """Of the rows; 0 if no sample is worth drawing."""
    objective, rows = request.objective, request.objective.rows
    largest = routes.SAMPLE_LARGEST_SHARE if objective.suits_large_samples else routes.SAMPLE_SHARE
    per_parameter = rows.n_rows / math.prod(objective.shape)
    may_last = not request.is_sample and largest * per_parameter >= routes.ROWS_WORTH_GROWING_FOR
    wanted = routes.ROWS_TO_LAST if may_last else routes.ROWS_FOR_A_GOOD_START
    if objective.n_operations < routes.SAMPLE_LEAST_OPERATIONS or not per_parameter:
        return 0.0
    share = min(max(wanted / per_parameter, routes.SAMPLE_SHARE), largest)
    share = min(share, rows.capacity / rows.n_rows)
    return share if share * per_parameter >= routes.ROWS_FOR_A_START else 0.0


def _hessian(context: Context, x: np.ndarray) -> Preconditioner | None:
    """The sample's, if it can stand for that of all the rows."""
    sample = context.objective
    if sample.rows.n_rows < routes.ROWS_FOR_A_HESSIAN * x.size:
        return None
    hessian: Hessian
    if sample.hessian_cost <= routes.SAMPLE_HESSIAN_MOST_PASSES * sample.pass_cost:
        hessian, _ = ExactHessian.build(context, x, math.inf)
    else:
        price, _, most = SampledHessian.price(context)
        cost = price.fixed + price.per_term * min(routes.ROWS_TO_LAST * x.size, most)
        if cost > routes.REMOTE_PASSES * sample.pass_cost:
            return None
        hessian, _ = SampledHessian.build(context, x, cost)
    hessian.name = SampledHessian.name
    # A column that is constant in the sample need not be so in the other rows.
    return None if hessian.skips_columns else hessian
