"""What `cg` and `minimize` return."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

Callback = Callable[[np.ndarray], object]


class Reason(Enum):
    """Why `cg` or `minimize` stopped. Each member's `value` says it in a sentence.

    Attributes
    ----------
    CONVERGED, MAX_ITER
        The tolerance was met, or the steps ran out. x is the last iterate.
    STALLED
        Rounding keeps the true residual above the tolerance. x is the best point checked.
    NOT_SYMMETRIC
        A differs from its transpose by more than about 1e-5. x is the best point checked.
    INDEFINITE, SINGULAR, BAD_PRECONDITIONER
        A has negative curvature, or curvature lost in rounding, or M is not positive definite. x is
        the iterate of least residual.
    NOT_FINITE
        An operator returned NaN, or a step overflowed. x is the best finite point.
    LINE_SEARCH_FAILED
        The gradient is wrong, the function has no minimum, or `gtol` is below rounding error. x is
        the lowest point evaluated.
    """

    CONVERGED = "the tolerance was met"
    MAX_ITER = "maxiter steps were not enough"
    STALLED = "rounding error keeps the residual above the tolerance"
    INDEFINITE = "A is not positive definite: it is indefinite, or negative definite"
    SINGULAR = "A is not positive definite: it is singular to working precision"
    NOT_SYMMETRIC = "A is not symmetric"
    BAD_PRECONDITIONER = "the preconditioner M is not positive definite"
    NOT_FINITE = "a step led to NaN or infinity"
    LINE_SEARCH_FAILED = "the line search found no lower point: check the gradient, or raise gtol"


@dataclass(frozen=True, eq=False)
class Result:
    """What `cg` and `minimize` return. Neither warns, so look at `converged`.

    Attributes
    ----------
    x : ndarray
        The answer, always finite and float64.
    converged : bool
        Whether the tolerance was met.
    reason : Reason
        Why the method stopped.
    objective : float
        The function at x; for `cg`, ``x'Ax / 2 - b'x``.
    residual : float
        The length of the gradient at x; for `cg`, of ``b - Ax``, recomputed.
    n_iter : int
        The number of steps.
    history : list of dict
        The "objective", "residual" and "seconds" after each step.
    """

    x: np.ndarray
    reason: Reason
    objective: float
    residual: float
    history: list[dict[str, float]] = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.reason is Reason.CONVERGED

    @property
    def n_iter(self) -> int:
        return len(self.history)


class Log:
    """Keeps the history, and shows each iterate to the user's callback."""

    def __init__(self, callback: Callback | None, shape: tuple[int, ...] | None = None) -> None:
        if not (callback is None or callable(callback)):
            raise ValueError(f"callback must be a function of x, or None, got {callback!r}.")
        self.history: list[dict[str, float]] = []
        self._callback, self._shape = callback, shape
        self._started = time.perf_counter()

    def record(self, x: np.ndarray, objective: float, residual: float) -> None:
        seconds = time.perf_counter() - self._started
        self.history.append({"objective": objective, "residual": residual, "seconds": seconds})
        if self._callback is not None:
            self._callback(x.copy() if self._shape is None else x.reshape(self._shape).copy())
