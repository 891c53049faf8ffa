"""Solves A x = b for a symmetric positive-definite A, using only products with A.

Conjugate gradient does so by minimising x'A x / 2 - b.x (Hestenes and Stiefel, 1952, "Methods of
conjugate gradients for solving linear systems"); `_recurrence` has its steps. This module checks
the answer against the recomputed residual b - A x, restarts if rounding has misled the steps, and
explains a failure.

A long solve of a large dense A takes its steps on a copy rounded to 16 bits. Each restart from the
true residual then adds a few digits, as in iterative refinement. If A is too ill-conditioned for
that, the copy is dropped.
"""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from fastdisc._rows.pool import Pool
from fastdisc.optimize._arguments import check_maxiter, check_tolerance, finite_copy, length_of
from fastdisc.optimize._operators import Function, Operator, as_operator
from fastdisc.optimize._recurrence import Recurrence
from fastdisc.optimize._result import Callback, Log, Reason, Result
from fastdisc.optimize._triangle import Rounded

_EPSILON = float(np.finfo(float).eps)
# A restart that leaves more than this share of the true residual is limited by rounding error.
_LEAST_PROGRESS = 0.9
# Curvature below this many machine epsilons times the largest seen may really be 0.
_ROUNDINGS = 16
# Rounding A costs about this many products. It waits for as many steps, and for a pace that
# promises this many times more.
_STEPS_TO_ROUND, _LEAST_PAYBACK = 3, 4
# The rounded copy is dropped if a run on it cannot get below this share of the residual.
_MOST_ROUNDED_SHARE = 0.02


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-8,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback | None = None,
    n_jobs: int | None = None,
) -> Result:
    """Solves A x = b for a symmetric positive-definite A, by conjugate gradient.

    Parameters
    ----------
    A : array, sparse matrix, LinearOperator or function of a vector
        Contiguous float32 and float64 arrays, in either order, and CSR matrices are read in place.
        A long solve of 5,000 to 30,000 dense float64 rows also holds about n^2 bytes.
    b : array-like of shape (n,) or (n, 1)
    x0 : array-like of the same shape, or None for zeros
    rtol, atol : float, default=1e-8 and 0.0
        Converged means that the recomputed ``|b - A x|`` is at most ``max(rtol |b|, atol)``.
    maxiter : int or None, default=None
        None allows 10 n steps, and at least 1,000.
    M : "jacobi", anything that A may be, or None, default=None
        Approximates the inverse of A. "jacobi" divides by A's diagonal.
    callback : callable or None, default=None
        Called after each step with a copy of x.
    n_jobs : int or None, default=None
        Threads; None uses every core that the process may use. It never changes the result.

    Returns
    -------
    Result
        `x` has the shape of b. If A or M proves unfit, `reason` says how, and `x` is the iterate
        of least residual.
    """
    shape, b = np.shape(b), _vector("b", b)
    log, pool = Log(callback, shape), Pool(n_jobs)
    x = np.zeros(len(b)) if x0 is None else _vector("x0", x0)
    if len(x) != len(b):
        raise ValueError(f"x0 has {len(x)} entries, but b has {len(b)}.")
    target = max(check_tolerance("rtol", rtol) * length_of(b), check_tolerance("atol", atol))
    if math.isinf(length_of(b)):
        raise ValueError("b is too large: its length overflows float64.")
    maxiter = check_maxiter(maxiter, max(10 * len(b), 1000))
    operator = as_operator("A", A, len(b), pool)
    inverse = _preconditioner(M, operator, pool)
    if not b.any():
        return Result(np.zeros(shape), Reason.CONVERGED, 0.0, 0.0, [])
    # An open pool holds BLAS to one thread, which would slow the user's own product.
    needs_pool = not (isinstance(operator, Function) and isinstance(inverse, Function | None))
    # Rounding makes steps cheaper but more, so it suits neither a tight `maxiter` nor a dear M.
    may_round = maxiter >= len(b) and (M is None or isinstance(M, str))
    with pool if needs_pool else nullcontext(), np.errstate(all="ignore"):
        result = _Solver(operator, inverse, b, target, maxiter, log, may_round).solve(x)
    return replace(result, x=result.x.reshape(shape))


def _vector(name: str, values: Any) -> np.ndarray:
    vector = finite_copy(name, values)
    if vector.ndim == 0 or vector.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be one vector, got shape {vector.shape}.")
    return vector.ravel()


def _preconditioner(M: Any, A: Operator, pool: Pool) -> Operator | None:
    if not isinstance(M, str):
        return None if M is None else as_operator("M", M, A.size, pool)
    if M != "jacobi":
        raise ValueError(f"M must be 'jacobi', a matrix, an operator or None, got {M!r}.")
    if A.diagonal is None:
        raise ValueError("M='jacobi' needs A's diagonal, which an operator does not tell.")
    # A diagonal that is not positive is A's fault, which the steps will find and name.
    diagonal = np.abs(A.diagonal)
    diagonal[diagonal == 0] = diagonal.max(initial=0) or 1
    return Function("M", lambda residual: residual / diagonal, A.size)


class _Solver:
    """Runs the recurrence, and restarts it from the true residual if its own has drifted."""

    def __init__(
        self,
        A: Operator,
        M: Operator | None,
        b: np.ndarray,
        target: float,
        maxiter: int,
        log: Log,
        may_round: bool,
    ) -> None:
        self._A, self._M, self._b = A, M, b
        self._target, self._maxiter, self._log = target, maxiter, log
        self._most_curvature = 0.0
        self._may_round = may_round
        self._rounded: Rounded | None = None

    def solve(self, x: np.ndarray) -> Result:
        residual = self._residual(x)
        reason = Reason.NOT_SYMMETRIC if self._A.is_asymmetric_at_a_glance() else None
        while reason is None and not length_of(residual) <= self._target:
            reached, reason = self._run(x, residual)
            left = self._residual(reached)
            share = length_of(left) / length_of(residual)
            if share < 1 or (reason is Reason.MAX_ITER and math.isfinite(share)):
                x, residual = reached, left
            if not math.isfinite(share):
                reason = Reason.NOT_FINITE
            if self._rounded is not None and reason is not Reason.MAX_ITER:
                # Only steps on A itself may find fault with it.
                if reason is not None or share > 2 * _MOST_ROUNDED_SHARE:
                    self._rounded, reason = None, None
            elif length_of(residual) > self._target or reason is not None:
                reason = self._diagnosis(reason, share)
        if length_of(residual) <= self._target:
            reason = Reason.CONVERGED
        assert reason is not None
        objective = self._objective(x, residual)
        return Result(x, reason, objective, length_of(residual), self._log.history)

    def _residual(self, x: np.ndarray) -> np.ndarray:
        return self._b - self._A.times(x) if x.any() else self._b

    def _objective(self, x: np.ndarray, residual: np.ndarray) -> float:
        return -float(x @ (self._b + residual)) / 2

    def _run(self, x: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, Reason | None]:
        """Steps until the recurrence's residual is small (the reason is then None), or it fails."""
        least = length_of(residual)
        if not math.isfinite(least):
            return x, Reason.NOT_FINITE
        # With a residual of about 1, no square underflows. A power of two changes no digit.
        scale = math.ldexp(0.5, math.frexp(least)[1])
        goal = max(self._target, _EPSILON * least)
        x, best, objective = x.copy(), x.copy(), self._objective(x, residual)
        precondition = None if self._M is None else self._M.times
        n_kept = min(self._A.spare_vectors, self._maxiter)
        product = self._A.symmetric_times if self._rounded is None else self._rounded.times
        steps = Recurrence(product, precondition, residual / scale, n_kept)
        first, rounded_from = least, x.copy()
        while (n_steps := len(self._log.history)) < self._maxiter:
            is_far = (least / first) ** _LEAST_PAYBACK > goal / first
            if self._may_round and n_steps == _STEPS_TO_ROUND and is_far:
                self._rounded, self._may_round, rounded_from = self._A.rounded(), False, x.copy()
                steps.product = product if self._rounded is None else self._rounded.times
            if not steps.size > 0:
                return best, Reason.BAD_PRECONDITIONER if steps.size <= 0 else Reason.NOT_FINITE
            steps.aim()
            if (trouble := self._trouble(steps)) is not None:
                return best, trouble
            objective -= steps.length * steps.size / 2 * scale * scale
            x = steps.advance(x, scale)
            running = scale * math.sqrt(steps.residual @ steps.residual)
            self._log.record(x, objective, running)
            # Below the error that rounding A has put into it, the residual says nothing.
            error = 0.0 if self._rounded is None else self._rounded.error(x - rounded_from)
            if error > _MOST_ROUNDED_SHARE * first:
                # Where the copy is nearly singular, the last step may have thrown x far off.
                return best, Reason.STALLED
            if running <= max(goal, error):
                return x, None
            if running < least:
                best[:], least = x, running
        return x, Reason.MAX_ITER

    def _trouble(self, steps: Recurrence) -> Reason | None:
        curvature = steps.curvature / steps.squared_direction
        if not math.isfinite(curvature):
            return Reason.NOT_FINITE
        self._most_curvature = max(self._most_curvature, curvature)
        flat = _ROUNDINGS * _EPSILON
        if curvature > flat * self._most_curvature:
            return None
        # Unknowns in very different units also give tiny curvature, but not relative to diag(A).
        diagonal = self._A.diagonal
        is_positive = diagonal is not None and diagonal.min() > 0
        if is_positive and steps.curvature > flat * (steps.direction**2 @ diagonal):
            return None
        rounding = _ROUNDINGS * self._A.epsilon
        if curvature < -rounding * self._most_curvature:
            return Reason.INDEFINITE
        # For a semi-definite A, d'A d = 0 implies A d = 0. So if A d is not negligible, positive
        # and negative curvature have cancelled.
        typical = np.random.default_rng(0).standard_normal(self._A.size)
        stretch = length_of(self._A.times(typical)) / length_of(typical)
        bound = math.sqrt(rounding * self._A.size) * stretch * length_of(steps.direction)
        return Reason.INDEFINITE if length_of(steps.image) > bound else Reason.SINGULAR

    def _diagnosis(self, reason: Reason | None, share: float) -> Reason | None:
        """Why a run left this share of the residual; None if another is worth trying."""
        if reason is Reason.NOT_FINITE:
            for operator in filter(None, (self._A, self._M)):
                operator.check_finite()
            return reason
        if self._A.is_asymmetric():
            return Reason.NOT_SYMMETRIC
        if reason is not None or share < _LEAST_PROGRESS:
            return reason
        return Reason.STALLED
