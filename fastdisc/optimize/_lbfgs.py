"""L-BFGS: a Newton-like direction -H g from gradients g alone. H estimates the inverse Hessian.

H starts as inv(P), for any preconditioner P. Each of the last few steps s, with the change y that
it made in the gradient, updates it to

    (I - s y' / s.y) H (I - y s' / s.y) + s s' / s.y

The two-loop recursion applies H without forming it (Nocedal, 1980, "Updating quasi-Newton matrices
with limited storage").
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy


class _Secant(NamedTuple):
    step: np.ndarray
    change: np.ndarray
    solved_change: np.ndarray
    curvature: float


class Lbfgs:
    """The caller supplies inv(P) @ gradient, so a step costs one solve with P.

    With `rescale`, only P's shape is trusted: inv(P) is scaled by the last s.y / (y' inv(P) y).
    """

    def __init__(self, memory: int, rescale: bool) -> None:
        self._secants: deque[_Secant] = deque(maxlen=memory)
        self._rescale = rescale
        self._scale = 1.0
        self._last: list[np.ndarray] = []

    def direction(self, x: np.ndarray, gradient: np.ndarray, solved: np.ndarray) -> np.ndarray:
        """Learns from the move to x and returns the next step; `solved` is inv(P) @ gradient."""
        self._learn([x.ravel(), gradient.ravel(), solved.ravel()])
        remainder, step = -gradient.ravel(), -solved.ravel()
        shares = []
        for secant in reversed(self._secants):
            shares.append(secant.step @ remainder / secant.curvature)
            remainder = daxpy(secant.change, remainder, a=-shares[-1])
            step = daxpy(secant.solved_change, step, a=-shares[-1])
        step *= self._scale
        for secant, share in zip(self._secants, reversed(shares), strict=True):
            step = daxpy(secant.step, step, a=share - secant.change @ step / secant.curvature)
        return step.reshape(x.shape)

    def forget(self) -> None:
        """Drops the pairs (s, y). The next is the move from the point of the last `direction`."""
        self._secants.clear()

    def rebase(self, solve: Callable[[np.ndarray], np.ndarray]) -> None:
        """Changes to a new P at the point of the last `direction`, and keeps the pairs (s, y)."""
        for _ in range(len(self._secants)):
            secant = self._secants.popleft()
            solved = solve(secant.change)
            if (size := float(secant.change @ solved)) > 0:
                self._secants.append(secant._replace(solved_change=solved))
                self._scale = secant.curvature / size if self._rescale else 1.0
        self._last = []

    def _learn(self, current: list[np.ndarray]) -> None:
        last, self._last = self._last, current
        if not last or not self._secants.maxlen:
            return
        step, change, solved_change = (new - old for new, old in zip(current, last, strict=True))
        curvature, size = float(step @ change), float(change @ solved_change)
        if curvature > 0 and size > 0:
            self._secants.append(_Secant(step, change, solved_change, curvature))
            if self._rescale:
                self._scale = curvature / size
