"""The effective number of parameters of each column: 1 - r inv(H)_ii, summed over its weights.

H is the objective's Hessian, and r the column's L2 strength. The number is near 1 for a weight that
the rows determine, and near 0 for one that the penalty does. A softmax column has K - 1 weights.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import helmert

from fastdisc._objectives.objective import Grams, Objective
from fastdisc._training.linalg.cholesky import RIDGES, Cholesky
from fastdisc._training.precondition.base import Context, Diagonal, Preconditioner
from fastdisc._training.precondition.factored import ExactHessian
from fastdisc._training.precondition.sparse import SparseHessian
from fastdisc.optimize._line_search import Point
from fastdisc.optimize._truncated_cg import truncated_cg

# A whole Hessian may cost this many passes. Without one, a round's solves would take as many.
_MOST_PASSES, _MOST_PASSES_IF_COLLINEAR = 150, 2000
_CG_RTOL, _MOST_CG_STEPS = 0.03, 100


class Curvature(NamedTuple):
    """What the Hessian at one point tells."""

    newton_step: np.ndarray
    #: By column. An estimate may be negative for one column; only sums over many mean much.
    effective: np.ndarray


class Traces(Protocol):
    #: A gain in log-likelihood that is too small to tell from the estimate's own error.
    noise: float
    #: For the full fits among the rounds. A tight one makes them the same from any source.
    fit_tol: float

    def at(self, objective: Objective, point: Point) -> Curvature: ...


class ExactTraces:
    """By inverting the Hessian."""

    noise, fit_tol = 0.0, 1e-15

    def __init__(self, context: Context) -> None:
        self._context = context

    def at(self, objective: Objective, point: Point) -> Curvature:
        grams = self._context.exact_grams(objective, point.x)
        self._context.centre = grams.mean[:, 0]
        effective = _effective_parameters(objective, grams)
        return Curvature(-ExactHessian(objective, grams).solve(point.gradient), effective)


def _effective_parameters(objective: Objective, grams: Grams) -> np.ndarray:
    """Softmax weights sum to 0 over the classes, so they are taken in orthonormal contrasts."""
    loss, strengths = objective.loss, objective.penalty.diagonal(objective.rows.n_columns)[:, 0]
    ends = np.ones((1, 1))
    if loss.shift_invariant:
        ends = np.subtract(*helmert(loss.n_outputs).T[loss.pairs.T])
    width, n_free = len(strengths) + objective.fit_intercept, ends.shape[1]
    matrices = np.array([gram[:width, :width] for gram in grams.matrices.values()])
    blocks = np.tensordot(ends[:, :, None] * ends[:, None], matrices, (0, 0))
    hessian = blocks.transpose(0, 2, 1, 3).reshape(n_free * width, -1)
    diagonal = np.tile(np.append(strengths, 0)[:width], n_free)
    # The floor is for an unpenalised column that is constant.
    np.fill_diagonal(hessian, np.maximum(hessian.diagonal() + diagonal, 1e-200))
    if (factor := Cholesky.of(hessian, RIDGES)) is None:
        raise ValueError("The objective's curvature overflows: X or the weights are too large.")
    effective = 1 - diagonal * np.square(factor.whitening()).sum(axis=0)
    return np.asarray(effective.reshape(n_free, width).sum(axis=0)[: len(strengths)])


class ProbedTraces:
    """By Hutchinson's estimate: for random signs z and u = inv(H) sqrt(r) z, the mean of
    z_i sqrt(r_i) u_i is r_i inv(H)_ii.

    The signs stay the same from call to call, and so does most of H. Each call therefore only
    corrects the last u by a rough solve, and u becomes exact as the penalties settle.
    """

    fit_tol = 1e-4

    def __init__(self, context: Context, signs: np.ndarray) -> None:
        """`signs` has a matrix shaped like the coefficients for each probe."""
        self._context, self._probes = context, signs.astype(float)
        if context.objective.loss.shift_invariant:
            self._probes -= self._probes.mean(axis=2, keepdims=True)
        self.noise = 2 / len(signs)
        self._solved = np.zeros((len(signs), *context.objective.shape))

    def at(self, objective: Objective, point: Point) -> Curvature:
        roots = np.sqrt(objective.penalty.diagonal(objective.rows.n_columns))
        product = objective.hessian_at(point.x)
        solve = self._rough_inverse(objective, point.x, product)
        for probe, solved in zip(self._probes, self._solved, strict=True):
            residual = -product(solved) if solved.any() else np.zeros(solved.shape)
            residual[:-1] += roots * probe
            solved += solve(residual)
        terms = self._probes * (self._probes - roots * self._solved[:, :-1])
        return Curvature(-solve(point.gradient), terms.sum(axis=2).mean(axis=0))

    def _rough_inverse(
        self, objective: Objective, x: np.ndarray, product: Callable[[np.ndarray], np.ndarray]
    ) -> Callable[[np.ndarray], np.ndarray]:
        context, is_table = self._context, objective.rows.matrix_type.has_collinear_columns
        context.objective = objective
        budget = objective.pass_cost * (_MOST_PASSES_IF_COLLINEAR if is_table else _MOST_PASSES)
        kinds: list[type[Preconditioner]] = [SparseHessian, ExactHessian]
        whole = min(kinds, key=lambda kind: kind.least_cost(context))
        kind = whole if whole.least_cost(context) <= budget else Diagonal
        built = kind.build(context, x, budget)[0]
        context.centre = built.mean[:, 0]
        # A sparse Hessian of rows that are not held is that of a sample.
        if built.is_whole and (kind is ExactHessian or objective.rows.random_access is not None):
            return built.solve
        return lambda b: truncated_cg(product, built.solve, b, _CG_RTOL, _MOST_CG_STEPS)[0]
