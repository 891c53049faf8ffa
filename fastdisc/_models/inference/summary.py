"""From a fit's inverse Hessian to its `Summary`: contrasts, robust errors and tests."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import minimize

from fastdisc._inputs import arguments
from fastdisc._models.inference.checks import clusters_of, reference_code, warn_unless_counts
from fastdisc._models.inference.curvature import LEAST_PART, Curvature, curvature_of
from fastdisc._models.inference.methods import Given
from fastdisc._models.inference.problem import Problem, problem_of
from fastdisc._models.inference.selection import chosen_columns, renamed_terms
from fastdisc._models.inference.table import (
    ALIASED,
    AT_BOUND,
    SEPARATED,
    ZEROED,
    Summary,
    TermTests,
)
from fastdisc._models.inference.wald import wald_test
from fastdisc._objectives.hessian.influence import cluster_scatter, row_scatter
from fastdisc._objectives.hessian.information import by_class, intercept_loss
from fastdisc.basis._terms import Terms


def summary(
    model: Any,
    given: Given,
    feature_names: Any,
    level: float,
    reference: Any,
    cov: str,
    groups: Any,
    wanted: Any,
) -> Summary:
    level = arguments.check_number("level", level, 1e-300, 1 - 2**-53, "between 0 and 1")
    arguments.check_choice("cov", cov, ("model", "robust", "cluster"))
    clusters, base = clusters_of(given.X, groups, cov), reference_code(model.classes_, reference)
    terms = renamed_terms(model, feature_names)
    columns = chosen_columns(model, terms, wanted)
    with problem_of(model, given) as problem:
        if clusters is not None and len(clusters) != (n_rows := problem.rows.n_rows):
            raise ValueError(f"groups has {len(clusters):,} entries, but X has {n_rows:,} rows.")
        table = _table(problem, terms, columns, model.classes_, base, cov, clusters, level)
        if cov == "model":
            warn_unless_counts(problem, table.total_weight)
    return table


def _table(
    problem: Problem,
    terms: Terms,
    columns: np.ndarray,
    classes: np.ndarray,
    reference: int,
    cov: str,
    clusters: np.ndarray | None,
    level: float,
) -> Summary:
    curvature = curvature_of(problem, columns, reference)
    sandwich, n_clusters = None, None
    if cov != "model":
        sandwich, n_clusters = _sandwich(problem, curvature, clusters)
    shown = slice(not problem.has_intercept, None)
    marks = _marks(problem, curvature, reference)[:, shown]
    coef = np.delete(curvature.coef - curvature.coef[reference], reference, axis=0)[:, shown]
    coef[(marks == ALIASED) | (marks == SEPARATED)] = np.nan
    covariance = curvature.inverse if sandwich is None else sandwich
    for _ in range(2):
        contrasts = _contrasts(curvature, covariance, reference, len(classes))
        covariance = contrasts[:, :, shown].reshape(len(covariance), -1).T
    is_marked = marks.ravel() != ""
    covariance[is_marked] = covariance[:, is_marked] = np.nan
    weights = problem.rows.class_totals(len(classes))[1]
    names = ["intercept", *(terms.column_names[j] for j in columns)]
    shrinkage = curvature.prior.multiply(curvature.inverse).sum()
    return Summary(
        names=np.array(names, dtype=object)[shown],
        coef=coef[0] if len(classes) == 2 else coef,
        covariance=covariance,
        classes=np.delete(classes, reference),
        reference=classes[reference],
        level=level,
        deviance=2 * problem.survey.loss,
        null_deviance=2 * _null_loss(problem, weights),
        n_rows=problem.rows.n_rows,
        total_weight=float(weights.sum()),
        marks=marks[0] if len(classes) == 2 else marks,
        terms=_term_tests(curvature, terms, sandwich, n_clusters),
        n_parameters=float(curvature.is_estimated.sum() - shrinkage),
        cov=cov,
        n_clusters=n_clusters,
        is_penalised=problem.is_penalised,
        is_partial=len(columns) < terms.width,
    )


def _sandwich(
    problem: Problem, curvature: Curvature, clusters: np.ndarray | None
) -> tuple[np.ndarray, int | None]:
    """inv(H) B inv(H), where B is the scatter of the rows' gradients, or of their clusters'."""
    arguments, count = (problem.rows, curvature.limit, curvature.design), None
    if clusters is None:
        scatter = row_scatter(*arguments)
    else:
        scatter, count = cluster_scatter(*arguments, clusters)
        if count < 2:
            raise ValueError("groups must put the rows with weight into 2 clusters or more.")
        scatter *= count / (count - 1)
    return curvature.inverse @ scatter @ curvature.inverse, count


def _contrasts(
    curvature: Curvature, weights: np.ndarray, reference: int, n_classes: int
) -> np.ndarray:
    """Each row of the design's weights as log odds against the reference, in the user's columns."""
    design = curvature.design
    grid = design.uncentred(np.array(weights, order="C")).reshape(len(weights), *design.shape)
    signs = np.delete(np.eye(n_classes) - np.eye(n_classes)[reference], reference, axis=0)
    signs = signs[:, design.classes]
    return grid if np.array_equal(signs, np.eye(len(signs))) else signs @ grid


def _marks(problem: Problem, curvature: Curvature, reference: int) -> np.ndarray:
    """Why each contrast has no standard error; "" if it has one."""
    design, n_classes = curvature.design, problem.n_classes

    def either(flags: np.ndarray) -> np.ndarray:
        """Whether a contrast's own class has the flag, or the reference has."""
        return np.delete(flags | flags[reference], reference, axis=0)

    def of_design(flags: np.ndarray) -> np.ndarray:
        grid = np.zeros(curvature.coef.shape, bool)
        grid[design.classes] = flags.reshape(design.shape)
        return either(grid)

    def of_problem(flags: np.ndarray) -> np.ndarray:
        return either(np.insert(by_class(flags[design.columns]), 0, 0, axis=0).T != 0)

    marks = np.full((n_classes - 1, design.shape[1]), "", object)
    marks[of_problem(problem.is_zeroed)] = ZEROED
    marks[of_problem(problem.is_at_bound)] = AT_BOUND
    marks[of_design(curvature.is_aliased)] = ALIASED
    marks[of_design(curvature.is_estimated)] = ""
    moves = _contrasts(curvature, curvature.null, reference, n_classes)
    sizes = np.abs(curvature.null).reshape(-1, *design.shape).max(axis=1)
    sizes[:, 0] += sizes[:, 1:] @ np.abs(design.centre)
    marks[(np.abs(moves) > LEAST_PART * sizes[:, None]).any(axis=0)] = SEPARATED
    return marks


def _term_tests(
    curvature: Curvature, terms: Terms, sandwich: np.ndarray | None, n_clusters: Any
) -> TermTests:
    of_column = terms.of_column[curvature.design.columns]
    numbers = np.unique(of_column)
    tests = [wald_test(curvature, np.flatnonzero(of_column == t), sandwich) for t in numbers]
    df, chi2 = np.array(tests, float).reshape(-1, 2).T
    if n_clusters is not None:
        # The clusters' gradients add up to 0, so they span one direction fewer than their number.
        chi2[df >= n_clusters - 1] = np.nan
    return TermTests(np.array([terms.names[t] for t in numbers], dtype=object), df, chi2)


def _null_loss(problem: Problem, class_weights: np.ndarray) -> float:
    """The least loss of the intercepts alone, beside any offset."""
    total, n_outputs = class_weights.sum(), problem.x.shape[1]
    logs = np.log(class_weights / total if problem.has_intercept else 1 / problem.n_classes)
    if not problem.rows.has_offset:
        return -float((class_weights * logs).sum())
    if not problem.has_intercept:
        return intercept_loss(problem.rows, np.zeros(n_outputs))[0]

    def mean_loss(intercepts: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = intercept_loss(problem.rows, intercepts)
        return loss / total, gradient / total

    start = (logs - logs[0])[-n_outputs:]
    return float(total * minimize(mean_loss, start, jac=True, method="BFGS", tol=1e-8).fun)
