"""What the solver is asked for, and what it answers."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fastdisc.optimize._nonlinear_cg import POLAK_RIBIERE

SOLVERS = ("auto", "lbfgs", "newton-cholesky", "newton-cg")
#: Nonlinear conjugate gradient, and gradient descent.
GRADIENT_SOLVERS = ("cg", "gd")
#: A smaller `tol` asks for more than float64 can tell, and is raised to this.
LEAST_TOL = 1e-16
#: `tol` is relative to the objective, or to this share of the constant model's if that is larger.
OBJECTIVE_FLOOR = 1e-10
#: However small `tol` is, rounding may cost this share of the objective without a warning.
HARMLESS = 1e-7


class Settings(NamedTuple):
    solver: str
    tol: float
    max_iter: int
    rng: np.random.Generator
    #: For the solver "cg".
    beta: str = POLAK_RIBIERE
    #: For the solver "gd"; None searches along the line.
    step: float | None = None

    @property
    def usable_tol(self) -> float:
        return max(self.tol, LEAST_TOL)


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
    n_steps: int
