"""Which preconditioner to build, and when.

A better one saves passes but costs some, and nobody knows beforehand how many the fit will need. So
each build may cost about as much as the fit so far, which keeps the waste within a small factor.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from fastdisc._rows.rotation import Rotation
from fastdisc._training import routes
from fastdisc._training.directions import QuasiNewton, Renewal, Step, StepRule
from fastdisc._training.linalg.dependence import rows_needed, separating_rotation
from fastdisc._training.precondition.base import Context, Diagonal, Preconditioner
from fastdisc._training.precondition.factored import ExactHessian, PerClass, SampledHessian
from fastdisc._training.precondition.kronecker import Kronecker
from fastdisc._training.precondition.row_space import RowSpaceHessian
from fastdisc._training.precondition.sampled_classes import SampledClasses
from fastdisc._training.precondition.sparse import SparseHessian
from fastdisc._training.progress import Progress
from fastdisc._training.stopping import Evidence
from fastdisc.optimize._line_search import Point

#: From the weakest, which is always built if no other can be afforded, to the strongest.
PRECONDITIONERS: tuple[type[Preconditioner], ...] = (
    Diagonal,
    Kronecker,
    PerClass,
    SampledClasses,
    SampledHessian,
    ExactHessian,
    SparseHessian,
    RowSpaceHessian,
)


class NeedsRotation(Exception):
    """The fit has reached x, and should go on in other columns."""

    def __init__(self, rotation: Rotation, x: np.ndarray) -> None:
        self.rotation, self.x = rotation, x


def _strength(kind: type[Preconditioner]) -> int:
    return len(PRECONDITIONERS) if kind.is_whole else PRECONDITIONERS.index(kind)


class Policy:
    """Holds the `current` preconditioner of one fit, and the account of what the fit has spent."""

    current: Preconditioner
    #: How often the fit may still raise `NeedsRotation`.
    n_rotations = 0

    def __init__(self, context: Context, progress: Progress, is_loose: bool = False) -> None:
        self.context, self._progress = context, progress
        self._pace = routes.SAMPLE_PACE if is_loose else routes.PACE
        self._spent = self._spent_at_build = self._last_cost = 0.0
        self._has_sought_outliers = False
        self._vetted: Preconditioner | None = None

    def begin(self, x: np.ndarray, rule: StepRule, offered: Preconditioner | None = None) -> None:
        """Finds a first preconditioner for a rule. A start may have one to offer."""
        self._renewal, self.context.data_share = rule.renewal, rule.data_share
        # Conjugate directions need a P that is linear, and that lasts.
        self._kinds = [
            kind for kind in PRECONDITIONERS if not kind.is_redrawn or isinstance(rule, QuasiNewton)
        ]
        self._gains: deque[float] = deque(maxlen=routes.CRAWL_STEPS + 1)
        self._estimate, self._n_steps = math.inf, 0
        self._patience = routes.ROTATION_AFTER_PASSES * self.context.objective.pass_cost
        self._spent_at_look = self._spent
        if self._renewal is Renewal.EXACT_AT_EACH_STEP:
            offered = self.exact(x)
        self._adopt(x, offered or self._build(self._best_within(self._budget), x, self._budget))

    def count_pass(self) -> None:
        self._spent += self.context.objective.pass_cost

    def count_step(self, step: Step, reached: Point) -> None:
        self._gains.append(step.point.value - reached.value)
        self._estimate, self._n_steps = step.estimate, self._n_steps + 1
        self._spent += self.current.solve_cost
        self._fall += self._gains[-1]
        self._has_leapt = self._gains[-1] < routes.LEAP * reached.value < self._fall

    def renew_if_slow(self, step: Step, evidence: Evidence) -> bool:
        """Before a step. Tells whether `current` has changed."""
        if self._is_blind(step):
            self.context.limits = np.zeros(len(step.point.x) - 1)
            self._adopt(step.point.x, self.exact(step.point.x))
            return True
        pace = min(self._pace, routes.ITERATIVE_PACE) if self.current.solve_cost else self._pace
        is_slow = self._renewal is Renewal.WHEN_SLOW and step.estimate * pace > self._estimate
        if self._renewal is Renewal.AT_GROWING_INTERVALS:
            is_slow = self._n_steps >= routes.CRAWL_STEPS and self._n_steps.bit_count() == 1
        elif self._renewal is not Renewal.WHEN_SLOW:
            return False
        steps_left = self._steps_left(evidence.shortfall)
        return (is_slow or evidence.is_stale) and self._renew_if_it_pays(step.point.x, steps_left)

    def _is_blind(self, step: Step) -> bool:
        """Whether squaring has lost a direction that matters, which square roots would keep."""
        context, current, gradient = self.context, self.current, step.gradient
        may_change = context.limits is None or context.limits.any()
        if not (current.is_nearly_singular and may_change and context.objective.may_keep_all_roots):
            return False
        shown = routes.ROOTS_HIDDEN_GAIN * float(np.vdot(gradient, step.solved))
        return not self._is_hessian_remote and current.decrement(gradient, step.solved, 0) > shown

    def renew_after_step(self, x: np.ndarray) -> None:
        if not self.current.is_whole and self._spent - self._spent_at_look > self._patience:
            self._spent_at_look, self._patience = self._spent, 4 * self._patience
            self._check_columns(x)
        if self._renewal is Renewal.EXACT_AT_EACH_STEP:
            self._adopt(x, self.exact(x))
        elif self.current.is_redrawn:
            self._adopt(x, self._build(self._best_within(self._budget), x, self._budget))
        elif self._renewal is Renewal.WHEN_AFFORDABLE or self._is_outdated:
            self._renew_if_it_pays(x, math.inf)

    @property
    def _is_outdated(self) -> bool:
        """Whether a dear solve would only show that the last steps have changed the curvature."""
        is_dear = self._renewal is Renewal.WHEN_SLOW and self.current.solve_cost > 0
        return is_dear and self._has_leapt

    def renew_after_failure(self, x: np.ndarray) -> bool:
        """When a line search has failed: the exact Hessian if at all possible."""
        if self._renewal is Renewal.AT_GROWING_INTERVALS:
            return False
        self._check_columns(x)
        if self._is_hessian_remote and self._renewal is not Renewal.EXACT_AT_EACH_STEP:
            self._adopt(x, self._build(self._best_within(self._budget), x, self._budget))
        else:
            self._adopt(x, self.exact(x))
        return True

    @property
    def is_crawling(self) -> bool:
        """Whether the steps gain little on a diagonal, with no Hessian in sight."""
        gains = self._gains
        is_slow = len(gains) > routes.CRAWL_STEPS and gains[-1] * routes.CRAWL_GAIN >= gains[0]
        is_stuck = is_slow and self.current.is_diagonal and self._is_hessian_remote
        return is_stuck and math.isinf(SparseHessian.least_cost(self.context))

    def exact(self, x: np.ndarray) -> ExactHessian:
        """Whatever it costs."""
        objective = self.context.objective.after_stall()
        built, cost = ExactHessian.build(self.context, x, math.inf, objective)
        self._pay(cost)
        return built

    def vetted(self, x: np.ndarray, built: Preconditioner) -> Preconditioner:
        """`built`, unless outliers have made it singular. From then on they are kept apart."""
        if built.may_hide_directions and built is not self._vetted:
            self._check_columns(x)
        self._vetted = built
        if self._has_sought_outliers or not built.is_nearly_singular:
            return built
        self._has_sought_outliers = True
        if (limits := self.context.objective.outlier_limits()) is None:
            return built
        self.context.limits, self.context.centre = limits, None
        return self._build(ExactHessian, x, math.inf)

    def _check_columns(self, x: np.ndarray) -> None:
        if self.n_rotations:
            objective, rng = self.context.objective, self.context.rng
            sample = objective.curved_sample(x, rows_needed(len(x)), rng)
            ridge = objective.penalty.mixing_ridge(len(x) - 1)
            rotation = separating_rotation(sample, ridge, objective.may_centre)
            if rotation is not None:
                raise NeedsRotation(rotation, x)

    def _adopt(self, x: np.ndarray, built: Preconditioner) -> None:
        self.current, self._fall = self.vetted(x, built), 0.0
        self.context.centre = self.current.mean[:, 0]
        self._progress.ran(self.current.name)

    def _renew_if_it_pays(self, x: np.ndarray, steps_left: float) -> bool:
        used, pass_cost = self._spent - self._spent_at_build, self.context.objective.pass_cost
        if self.current.is_final or used < routes.LEAST_USE * self._last_cost:
            return False
        budget = min(
            self._budget,
            routes.SHARE_OF_SAVED * steps_left * (pass_cost + self.current.solve_cost),
        )
        kind = self._best_within(budget)
        rise = _strength(kind) - _strength(type(self.current))
        life = routes.LEAST_LIFE * (
            kind.least_cost(self.context) if kind.is_diagonal else pass_cost
        )
        is_recent = used < max(routes.LEAST_USE * self._spent_at_build, life)
        if rise < 0 or (rise == 0 and is_recent and not kind.is_whole):
            return False
        self._adopt(x, self._build(kind, x, budget))
        return True

    def _steps_left(self, shortfall: float) -> float:
        """To close the gap at the rate of the last few steps."""
        span = min(len(self._gains) - 1, 4)
        if span < 1 or not 0 < self._gains[-1] < self._gains[-1 - span]:
            return math.inf
        rate = math.log(self._gains[-1 - span] / self._gains[-1]) / span
        return math.log(max(shortfall, 1)) / rate

    @property
    def _budget(self) -> float:
        objective, least = self.context.objective, routes.LEAST_BUDGET
        if objective.rows.matrix_type.has_collinear_columns:
            cheapest = min(
                kind.least_cost(self.context) for kind in PRECONDITIONERS if kind.is_whole
            )
            if cheapest <= routes.MOST_PASSES_IF_COLLINEAR * objective.pass_cost:
                least = max(least, cheapest)
        first = routes.FIRST_BUDGET_IN_PASSES * objective.pass_cost
        return max(first + routes.SHARE_OF_SPENT * self._spent, least)

    @property
    def _is_hessian_remote(self) -> bool:
        budget = self._budget + routes.REMOTE_PASSES * self.context.objective.pass_cost
        return (
            min(kind.least_cost(self.context) for kind in (SampledHessian, ExactHessian)) > budget
        )

    def _best_within(self, budget: float) -> type[Preconditioner]:
        weakest, *others = self._kinds
        affordable = (kind for kind in others[::-1] if kind.least_cost(self.context) <= budget)
        return next(affordable, weakest)

    def _build(self, kind: type[Preconditioner], x: np.ndarray, budget: float) -> Preconditioner:
        if self.context.limits is not None and not kind.is_diagonal:
            kind = ExactHessian  # no sample can keep outliers apart
        built, cost = kind.build(self.context, x, budget)
        self._pay(cost)
        return built

    def _pay(self, cost: float) -> None:
        self._spent += cost
        self._spent_at_build, self._last_cost = self._spent, cost
