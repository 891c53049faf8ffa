"""A whole batch fit: start, descend to the tolerance, and say how it ended."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.costs import MOST_PARAMETERS
from fastdisc._objectives.linear import LinearObjective, Objective
from fastdisc._training.directions import GRADIENT_SOLVERS, ConjugateDescent, Descent, FixedDescent
from fastdisc._training.precondition.kinds import Hessian, Preconditioner
from fastdisc._training.starts.sample import RowStart, Start
from fastdisc._training.starts.score_space import score_space_of
from fastdisc._training.starts.span import span_of
from fastdisc._training.starts.tiny import solve_tiny
from fastdisc._training.stopping import OBJECTIVE_FLOOR
from fastdisc.optimize._line_search import Point
from fastdisc.optimize._nonlinear_cg import POLAK_RIBIERE

#: A smaller `tol` asks for more than float64 can tell, and is raised to this.
LEAST_TOL = 1e-16

#: A step is slow unless it cuts the estimated gap by this factor.
PACE = 20
# Curvature that fades by the first factor, once the objective is within the second of its final
# value, belongs to rows that the weights can separate without limit.
_FADED, _SETTLED = 100, 1e-6


class Settings(NamedTuple):
    solver: str
    tol: float
    max_iter: int
    rng: np.random.Generator
    #: For the solver "cg".
    beta: str = POLAK_RIBIERE
    #: For the solver "gd"; None searches along the line.
    step: float | None = None


class Status(Enum):
    CONVERGED = auto()
    #: Converged in the objective, but some weights have no finite optimum.
    PARTLY_SEPARATED = auto()
    SEPARATED = auto()
    OUT_OF_STEPS = auto()
    STALLED = auto()
    #: Not converged, with a fixed step that raised the objective.
    OVERSHOT = auto()
    #: Not confirmed, as some rows outweigh the others by too much.
    UNEVEN_WEIGHTS = auto()

    @property
    def is_converged(self) -> bool:
        return self in (Status.CONVERGED, Status.PARTLY_SEPARATED)


class Solution(NamedTuple):
    x: np.ndarray
    value: float
    status: Status
    #: The decrease that still seemed possible, relative to the objective.
    relative_gap: float


def minimise(
    objective: Objective,
    given: np.ndarray | None,
    settings: Settings,
    on_step: Callable[[float], None],
    start_type: type[Start] = RowStart,
) -> Solution:
    """Minimises from `given`, or from a sample's solution. Reports each step's objective."""
    is_plain = start_type is RowStart and settings.solver == "auto"
    values: list[float] = []

    def report_previous(value: float) -> None:
        if values:
            on_step(values[-1])
        values.append(value)

    if is_plain and isinstance(objective, LinearObjective):
        given = _head_start(objective, given, settings, report_previous)
    descent, constant_value = _begin(objective, given, settings, start_type)
    if values:  # a head start rounds differently, and the history must end on the fit's objective
        on_step(descent.point.value)
    rest = settings._replace(max_iter=settings.max_iter - len(values))
    return descend(objective, descent, constant_value, rest, on_step)


def _head_start(
    objective: LinearObjective,
    given: np.ndarray | None,
    settings: Settings,
    on_step: Callable[[float], None],
) -> np.ndarray | None:
    """Where a method for few rows gets to. The descent still judges that point."""
    tol = max(settings.tol, LEAST_TOL)
    if given is None and (span := span_of(objective)):
        return span.solve(tol, settings.max_iter, PACE, settings.rng, on_step)
    if given is None and (space := score_space_of(objective)):
        return space.solve(objective.l2, tol, settings.max_iter, on_step)[0]
    reached = solve_tiny(objective, given, tol, settings.max_iter, on_step)
    return given if reached is None else reached


def descend(
    objective: Objective,
    descent: Descent,
    constant_value: float,
    settings: Settings,
    on_step: Callable[[float], None],
) -> Solution:
    """Steps until `tol` is met. `constant_value` is the objective of the best constant model."""
    tol, max_iter = settings.tol, settings.max_iter
    floor = OBJECTIVE_FLOOR * constant_value
    watch = _SeparationWatch(objective.loss.is_convex)
    for n_steps in range(max_iter + 1):
        value = descent.point.value
        size = max(value, floor)
        if not objective.l2:
            watch.observe(descent)
        target = max(tol, LEAST_TOL) * size
        if not objective.l2 and value < floor:
            status = Status.SEPARATED
        elif descent.is_within(target):
            status = Status.CONVERGED
        elif n_steps == max_iter:
            status = Status.OUT_OF_STEPS
        elif descent.step():
            on_step(descent.point.value)
            continue
        else:
            status = Status.CONVERGED if descent.is_within(target) else Status.STALLED
        break
    if status is Status.CONVERGED and watch.saw_separation(descent.point.x):
        status = Status.PARTLY_SEPARATED
    is_short = status in (Status.OUT_OF_STEPS, Status.STALLED)
    if is_short and isinstance(descent, FixedDescent) and descent.has_overshot:
        status = Status.OVERSHOT
    return Solution(descent.point.x, value, status, descent.estimate / size)


def _begin(
    objective: Objective, given: np.ndarray | None, settings: Settings, start_type: type[Start]
) -> tuple[Descent, float]:
    """The solver at its first point, and the objective of the best constant model."""
    solver = settings.solver
    if solver == "newton-cholesky":
        check_hessian_fits(objective)
    if settings.step is not None and given is None:
        given = np.zeros(objective.shape)
    start = start_type(objective, given, settings.rng)
    point, ladder = start.point, start.ladder()
    inherited = None if solver == "newton-cholesky" else start.preconditioner
    descent: Descent
    if settings.step is not None and given is not None:
        if point.x is not given:  # the textbook takes no better start
            point = Point(given, *objective.value_and_gradient(given))
        descent = FixedDescent(objective, point, settings.step, ladder, PACE)
    elif solver in GRADIENT_SOLVERS:
        beta = settings.beta if solver == "cg" else None
        descent = ConjugateDescent(objective, point, beta, ladder, inherited, PACE)
    else:
        descent = Descent(objective, point, solver, ladder, inherited, PACE)
    return descent, start.constant_value


def check_hessian_fits(objective: Objective) -> None:
    size = objective.shape[0] * objective.loss.n_free
    if size > MOST_PARAMETERS:
        raise ValueError(
            f"solver='newton-cholesky' takes at most {MOST_PARAMETERS:,} parameters; the Hessian "
            f"of these {size:,} would take {8 * size**2 / 1e9:,.1f} GB. Use solver='auto'."
        )


class _SeparationWatch:
    """Notices curvature that keeps fading after the objective has stopped falling."""

    def __init__(self, is_convex: bool) -> None:
        self._is_convex, self._saw_earlier = is_convex, False
        self._last_x = np.empty(0)
        self._latest: Preconditioner | None = None
        self._settled: Hessian | None = None
        self._settled_value = math.inf

    def observe(self, descent: Descent) -> None:
        value, current = descent.point.value, descent.preconditioner
        if value < (1 - _SETTLED) * self._settled_value:
            # A convex objective that falls again was only held up by an outlier. Any other can
            # win a row at its very last step, while the separable rows stay so.
            self._saw_earlier = not self._is_convex and self.saw_separation(self._last_x)
            self._settled, self._settled_value = None, value
        elif self._settled is None and current is not self._latest and isinstance(current, Hessian):
            self._settled = current
        self._latest, self._last_x = current, descent.point.x

    def saw_separation(self, x: np.ndarray) -> bool:
        if self._saw_earlier or (hessian := self._settled) is None:
            return self._saw_earlier
        return hessian.drift(x, np.zeros_like(x)).ratio > _FADED
