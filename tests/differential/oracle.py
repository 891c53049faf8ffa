"""Exact Newton's method in extended precision, sharing nothing with fastdisc.

Values, gradients and line searches are in long doubles. A step comes from a QR factor of the
Hessian's square root, so no column is ever squared. The search goes by slopes, which lets it cross
the plateaus that outliers make. It sets out from a fit's weights, and any lower objective that it
reaches proves that fit short of the minimum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular, svd

LONG = np.longdouble
# On columns of unit length, a direction this short is rounding error in float64 data.
_ROUNDING = 1e-13


def _sigmoids(scores):
    tail = np.exp(-np.abs(scores))
    near, far = 1 / (1 + tail), tail / (1 + tail)
    return np.where(scores > 0, near, far), np.where(scores > 0, far, near)


# A loss takes rows-by-outputs scores. It gives each row's value and slopes, and a matrix R for
# which R'R is that row's Hessian. With one output, the rows come multiplied by their signs.


def logistic(margins):
    right, wrong = _sigmoids(margins)
    return np.logaddexp(0, -margins), -wrong, np.sqrt(right * wrong)[:, None]


def squared_hinge(margins):
    short = np.maximum(1 - margins, 0)
    return short**2, -2 * short, np.sqrt(2.0 * (short > 0))[:, None]


def hinge(width):
    """With its corner rounded over this width."""

    def loss(margins):
        short = np.maximum(1 - margins, 0)
        slope = np.minimum(short / width, 1)
        curvature = ((short > 0) & (short < width)) / width
        return slope * (short - slope * width / 2), -slope, np.sqrt(curvature)[:, None]

    return loss


def squared_error(targets):
    def loss(scores):
        errors = scores - targets[:, None]
        return errors**2 / 2, errors, np.ones_like(errors)[:, None]

    return loss


def sigmoid_squared_error(margins):
    right, wrong = _sigmoids(margins)
    return wrong**2 / 2, -right * wrong**2, (wrong * np.sqrt(right))[:, None]


def softmax(y):
    def loss(scores):
        is_own = np.arange(scores.shape[1]) == y[:, None]
        gaps = scores - scores.max(axis=1, keepdims=True)
        is_top = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
        others = (np.exp(gaps) * ~is_top).sum(axis=1)
        p = np.exp(gaps) / (1 + others[:, None])
        not_p = np.where(is_top, (others / (1 + others))[:, None], 1 - p)
        centring = np.where(np.eye(scores.shape[1], dtype=bool), not_p[:, None], -p[:, None])
        values = np.log1p(others) - gaps[is_own]
        return values[:, None], np.where(is_own, -not_p, p), np.sqrt(p)[:, :, None] * centring

    return loss


def shifted(loss, offset):
    return lambda scores: loss(scores + offset)


class Objective(NamedTuple):
    """sum_i weight_i loss(Z_i w) + sum_j (l2_j w_j^2 / 2 + l1_j |w_j|), within the bounds"""

    Z: np.ndarray
    weight: np.ndarray
    loss: Callable
    #: These have the shape of w, which is columns by outputs.
    l2: np.ndarray
    l1: np.ndarray
    is_free: np.ndarray
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf

    def value(self, w):
        w = w.astype(LONG)
        losses = self.loss(self.Z @ w)[0][:, 0]
        return float(self.weight @ losses + (self.l2 * w * w / 2 + self.l1 * abs(w)).sum())

    def descend(self, w, most_steps=80, longest=1e12):
        """The weights that it ends at, rounded to float64 as a fit's must be."""
        w = np.clip(w, self.lower, self.upper)
        w, value, n_idle = w.astype(LONG), self.value(w), 0
        for _ in range(most_steps):
            scores = self.Z @ w
            _, slopes, roots = self.loss(scores)
            gradient = self.Z.T @ (self.weight[:, None] * slopes) + self.l2 * w
            signs = np.where(w != 0, np.sign(w), -np.sign(gradient) * (abs(gradient) > self.l1))
            step = self._newton_step(w, gradient + self.l1 * signs, signs, roots)
            with np.errstate(all="ignore"):
                ends = np.where((self.l1 > 0) & (w * step < 0), 0, np.copysign(np.inf, step))
                ends = np.clip(ends, self.lower, self.upper)
                stops = np.where(step != 0, (ends - w) / step, np.inf)
            changes = self.Z @ step
            length = self._search(w, step, signs, scores, changes, min(stops.min(), longest))
            w = np.where(stops <= length, ends, w + length * step)
            value, last = self.value(w), value
            is_curved = abs(roots).max(axis=1) > 1e-14
            has_moved = (length * abs(changes) * is_curved).max() > 1e-3 or length == stops.min()
            n_idle = 0 if has_moved or value < last * (1 - 1e-11) else n_idle + 1
            if n_idle == 2:
                break
        return w.astype(float)

    def _newton_step(self, w, gradient, signs, roots):
        is_low, is_high = w <= self.lower, w >= self.upper
        is_free = self.is_free & ~np.where(gradient > 0, is_low, is_high)
        chosen = np.flatnonzero(is_free & ((signs != 0) | (self.l1 == 0)))
        columns, outputs = np.divmod(chosen, w.shape[1])
        roots = (roots * np.sqrt(self.weight)[:, None, None]).astype(float)
        rows = np.flatnonzero(roots.any(axis=(1, 2)))
        root = roots[rows][:, :, outputs] * self.Z[rows].astype(float)[:, None, columns]
        root = np.vstack([*root.swapaxes(0, 1), np.diag(np.sqrt(self.l2.flat[chosen]))])
        lengths = np.linalg.norm(root, axis=0)
        lengths = np.where(lengths > 1e-100, lengths, 1)
        # Exempt columns may depend on one another, as all do without a penalty.
        is_penalised, step = self.l1.any() or self.l2[: max(len(w) - 1, 1)].all(), np.zeros_like(w)
        root = np.vstack([root / lengths, np.eye(len(chosen)) * _ROUNDING * is_penalised])
        while len(chosen):
            root = qr(root, mode="r")[0][: len(chosen)]
            downhill = -(gradient.flat[chosen] / lengths).astype(float)
            if is_penalised:
                solved = solve_triangular(root, solve_triangular(root, downhill, trans="T"))
            else:
                _, sizes, axes = svd(root, lapack_driver="gesvd")
                solved = axes.T @ (
                    axes @ downhill / np.where(sizes > _ROUNDING, sizes, np.inf) ** 2
                )
            # A weight at 0 may leave it only downhill.
            is_held = (w.flat[chosen] == 0) & (self.l1.flat[chosen] > 0) & (solved * downhill <= 0)
            is_held |= np.where(solved < 0, is_low.flat[chosen], is_high.flat[chosen])
            if not is_held.any():
                step.flat[chosen] = solved / lengths
                break
            chosen, lengths, root = chosen[~is_held], lengths[~is_held], root[:, ~is_held]
        return step

    def _search(self, w, step, signs, scores, changes, longest):
        def slope(length):
            of_loss = self.weight @ (self.loss(scores + length * changes)[1] * changes).sum(axis=1)
            return of_loss + ((self.l2 * (w + length * step) + self.l1 * signs) * step).sum()

        if not (first := slope(0)) < 0:
            return 0
        low, high, length = 0, None, min(LONG(1), longest)
        for _ in range(120):
            found = slope(length)
            if abs(found) < -0.05 * first or (found < 0 and length == longest):
                return length
            low, high = (length, high) if found < 0 else (low, length)
            length = min(4 * length, longest) if high is None else (low + high) / 2
        return low


def gaussian_log_posteriors(X, y, weight, is_pooled):
    """By a QR factor of the centred rows; None if a covariance is singular."""
    X, classes = X.astype(LONG), range(y.max() + 1)
    totals = np.bincount(y, weight)
    means = np.array([weight[y == k] @ X[y == k] / totals[k] for k in classes])
    centred, scores = (X - means[y]) * np.sqrt(weight)[:, None], []
    for k in classes:
        own = np.full(len(y), True) if is_pooled else y == k
        root = np.linalg.qr((centred[own] / np.sqrt(weight[own].sum())).astype(float), mode="r")
        sizes = np.sqrt(weight[own] @ X[own] ** 2 / weight[own].sum())
        if len(root) < X.shape[1] or not sizes.all():
            return None
        if svd((root / sizes).astype(float), compute_uv=False).min() <= _ROUNDING:
            return None
        white = (X - means[k]) @ solve_triangular(root, np.eye(len(root))).astype(LONG)
        volume = np.log(abs(root.diagonal())).sum()
        scores.append(np.log(totals[k]) - (white**2).sum(axis=1) / 2 - volume)
    scores = np.transpose(scores)
    return (scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)).astype(float)
