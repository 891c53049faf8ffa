"""Many L2-penalised logistic fits in step: each pass serves every label that has not converged.

Each label runs its own L-BFGS, with a backtracking line search that takes one trial a pass. On
columns centred at the label's own mean, its Hessian is near t S + l2 I, for its total curvature t
and the columns' covariance S, so one eigendecomposition of S preconditions them all. A label is
done when the penalty's bound on its gap is within `tol`: first in float32, and then in float64.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fastdisc._objectives.covariance import Covariance
from fastdisc._objectives.many_labels import SharedLosses

_MEMORY, _MOST_PASSES, _SUFFICIENT_DECREASE, _SHORTEST_STEP = 8, 100, 0.01, 1e-4
# Without patience, a label must be on course to end in so many passes, at twice its recent pace.
_PASSES_IN_HASTE, _RECENT_PASSES, _SPEEDING_UP = 40, 6, 2
# Newton's step for a rare label overshoots, so it moves the scores by at most this deviation, or
# by as much as they have already.
_LONGEST_STEP = 1.5
# The objective's rounding error, as a share of it.
_VALUE_NOISE = {np.float32: 1e-6, np.float64: 1e-12}


@dataclass
class LabelFits:
    """Each field has an entry for each of `labels`."""

    labels: np.ndarray
    x: np.ndarray
    #: The columns' means, weighted by the label's curvature at some recent point.
    mean: np.ndarray
    value: np.ndarray
    n_steps: np.ndarray
    n_passes: np.ndarray
    is_converged: np.ndarray
    #: Of lists, as in `Progress`.
    history: np.ndarray

    def take(self, chosen: np.ndarray) -> LabelFits:
        return LabelFits(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def record(self, moved: np.ndarray, seconds: float) -> None:
        figures = self.value[moved].tolist(), self.n_passes[moved].astype(float).tolist()
        for steps, value, passes in zip(self.history[moved], *figures, strict=True):
            steps.append({"objective": value, "passes": passes, "seconds": seconds})

    def put(self, places: np.ndarray, other: LabelFits) -> None:
        for each in fields(self):
            getattr(self, each.name)[places] = getattr(other, each.name)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("kj,kj->k", a, b)


def _will_finish(distances: np.ndarray) -> np.ndarray:
    """From the log of each label's bound over its target, with a row for each pass so far."""
    if len(distances) <= _RECENT_PASSES:
        return np.ones(distances.shape[1], bool)
    before, now = distances[:-_RECENT_PASSES].min(axis=0), distances.min(axis=0)
    pace = (before - now) / _RECENT_PASSES
    return np.asarray(now < _SPEEDING_UP * pace * (_PASSES_IN_HASTE - len(distances)))


@dataclass(frozen=True)
class LabelSolver:
    losses: SharedLosses
    covariance: Covariance
    l2: float
    fit_intercept: bool
    tol: float
    max_iter: int
    #: Whether slow labels are kept on, because separate fits would cost even more.
    is_patient: bool

    def solve(self, labels: np.ndarray, intercepts: np.ndarray) -> LabelFits:
        """From constant models. A label that has not converged needs the general solver."""
        count, mean = len(labels), self.covariance.mean * self.fit_intercept
        x = np.zeros((count, len(mean) + 1))
        x[:, -1] = intercepts * self.fit_intercept
        counts = np.zeros(count), np.zeros(count, int), np.zeros(count, int), np.zeros(count, bool)
        histories, started = np.fromiter(([] for _ in labels), object), time.perf_counter()
        fits = LabelFits(labels, x, np.tile(mean, (count, 1)), *counts, histories)
        if self.losses.gains_by_float32(labels):
            self._descend(fits, np.float32, self.tol / 2, started)
        self._descend(fits, np.float64, self.tol, started)
        for steps, value in zip(fits.history, fits.value.tolist(), strict=True):
            if steps:  # the last may have been in float32
                steps[-1]["objective"] = value
        return fits

    def _descend(self, whole: LabelFits, dtype: Any, tol: float, started: float) -> None:
        places = np.arange(len(whole.labels))
        fits = whole.take(places)
        fits.value, gradient, total = self._evaluate(fits, fits.x, dtype, with_means=False)
        secants: list[tuple[np.ndarray, np.ndarray]] = []
        direction, length = self._direction(fits, gradient, total, secants), np.ones(len(places))
        distances = np.empty((_MOST_PASSES, len(places)))
        for count in range(1, _MOST_PASSES + 1):
            excess = self._gap_bound(fits, gradient, total) / (tol * fits.value)
            fits.is_converged, distances[count - 1, places] = excess <= 1, np.log(excess)
            slope = length * _dots(gradient, direction)
            goes_on = ~fits.is_converged & (slope < 0) & (length > _SHORTEST_STEP)
            goes_on &= (fits.n_steps < self.max_iter) & (count < _MOST_PASSES)
            goes_on &= self.is_patient or _will_finish(distances[:count, places])
            if not goes_on.all():
                whole.put(places, fits)
                if not goes_on.any():
                    return
                fits, secants = fits.take(goes_on), [(s[goes_on], y[goes_on]) for s, y in secants]
                arrays = places, gradient, total, direction, length, slope
                places, gradient, total, direction, length, slope = (a[goes_on] for a in arrays)
            step = length[:, None] * direction
            with_means = self.fit_intercept and count.bit_count() == 1
            value, new_gradient, new_total = self._evaluate(fits, fits.x + step, dtype, with_means)
            rise, is_flatter = value - fits.value, _dots(new_gradient, step) <= -0.8 * slope
            is_lower = rise <= _SUFFICIENT_DECREASE * slope
            is_lower |= is_flatter & (rise <= _VALUE_NOISE[dtype] * fits.value)
            # A label that stays where it was adds a secant of zeros, which teaches nothing.
            step[~is_lower], new_gradient[~is_lower] = 0, gradient[~is_lower]
            secants = [*secants[1 - _MEMORY :], (step, new_gradient - gradient)]
            fits.x += step
            fits.n_steps += is_lower
            fits.value, gradient = np.where(is_lower, value, fits.value), new_gradient
            fits.record(np.flatnonzero(is_lower), time.perf_counter() - started)
            total = np.where(is_lower, new_total, total)
            direction[is_lower] = self._direction(fits, gradient, total, secants)[is_lower]
            parabolas_lowest = np.nan_to_num(slope / (slope - rise) / 2)
            length = np.where(is_lower, 1.0, length * np.clip(parabolas_lowest, 0.1, 0.5))

    def _evaluate(
        self, fits: LabelFits, x: np.ndarray, dtype: Any, with_means: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        loss, gradient, total, mean = self.losses.sums(x, fits.labels, dtype, with_means)
        coef = x[:, :-1]
        gradient[:, :-1] += self.l2 * coef
        gradient[:, -1] *= self.fit_intercept
        fits.n_passes += 1
        if mean is not None:
            np.copyto(fits.mean, mean, where=np.isfinite(mean))
        return loss + self.l2 / 2 * _dots(coef, coef), gradient, total

    def _gap_bound(self, fits: LabelFits, gradient: np.ndarray, total: np.ndarray) -> np.ndarray:
        """As `Preconditioner.penalty_bound`. The intercept's part is doubled, since its curvature
        fades where the classes are far apart."""
        centred, slope = gradient[:, :-1] - fits.mean * gradient[:, -1:], gradient[:, -1]
        return _dots(centred, centred / self.l2) / 2 + slope * (slope / total)

    def _direction(
        self,
        fits: LabelFits,
        gradient: np.ndarray,
        total: np.ndarray,
        secants: list[tuple[np.ndarray, np.ndarray]],
    ) -> np.ndarray:
        """The two-loop recursion of `Lbfgs`, for every label at once."""
        covariance = self.covariance
        curvatures = total[:, None] * covariance.variances + self.l2

        def solved(vectors: np.ndarray) -> np.ndarray:
            centred = vectors[:, :-1] - fits.mean * vectors[:, -1:]
            coef = covariance.from_axes(covariance.onto_axes(centred) / curvatures)
            return np.column_stack([coef, vectors[:, -1] / total - _dots(fits.mean, coef)])

        def deviation(vectors: np.ndarray) -> np.ndarray:
            return np.sqrt(covariance.onto_axes(vectors[:, :-1]) ** 2 @ covariance.variances)

        remainder, updates = -gradient, []
        for step, change in reversed(secants):
            product = _dots(step, change)
            inverse = np.divide(1, product, out=np.zeros(len(product)), where=product > 0)
            share = inverse * _dots(step, remainder)
            remainder -= share[:, None] * change
            updates.append((step, change, inverse, share))
        direction = solved(remainder)
        if updates:  # under a weak penalty most directions curve far less than S suggests
            _, change, inverse, _ = updates[0]
            size = inverse * _dots(change, solved(change))
            direction /= np.where(size > 0, np.minimum(size, 1), 1)[:, None]
        for step, change, inverse, share in reversed(updates):
            direction += (share - inverse * _dots(change, direction))[:, None] * step
        longest = np.maximum(deviation(fits.x), _LONGEST_STEP)
        return direction * (longest / np.maximum(deviation(direction), longest))[:, None]
