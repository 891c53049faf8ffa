"""The checks of `summary`'s reference class, clusters and weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._inputs.design import check_aligned
from fastdisc._models.inference.problem import Problem
from fastdisc._models.inference.text import listed
from fastdisc._rows.by_row import as_cells, check_present
from fastdisc._warn import warn

_MANY_ROWS, _LARGE_WEIGHT = 1000, 100


def reference_code(classes: np.ndarray, reference: Any) -> int:
    if reference is None:
        return 0
    if np.ndim(reference) or not (matches := [label == reference for label in classes]).count(True):
        known = listed(classes.tolist())
        raise ValueError(f"reference must be one of the classes {known}, got {reference!r}.")
    return matches.index(True)


def clusters_of(X: Any, groups: Any, cov: str) -> np.ndarray | None:
    """Each row's cluster, numbered from 0."""
    if groups is None:
        if cov == "cluster":
            raise ValueError("cov='cluster' needs groups, with each row's cluster.")
        return None
    if cov != "cluster":
        raise ValueError(f"groups is for cov='cluster'; with cov={cov!r}, leave it out.")
    check_aligned(X, groups=groups)
    if (cells := as_cells(groups)).ndim != 1:
        raise ValueError(f"groups must have one entry for each row, got the shape {cells.shape}.")
    check_present(cells, "groups")
    if cells.dtype.kind != "O":
        return np.unique(cells, return_inverse=True)[1]
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(cell, len(numbers)) for cell in cells], int)


def warn_unless_counts(problem: Problem, total_weight: float) -> None:
    if sign := _unlike_counts(problem, total_weight):
        warn(
            f"The weights do not look like counts: {sign}. cov='model' counts a row of weight w as "
            "w observations, so their scale sets the errors. For sampling or class weights, pass "
            "cov='robust'.",
        )


def _unlike_counts(problem: Problem, total_weight: float) -> str | None:
    if not problem.survey.has_counts:
        return "some are not whole numbers"
    # A survey's weights may be rounded. Among so many counts, some would be small.
    rows = problem.rows
    is_heavy = rows.n_rows >= _MANY_ROWS and total_weight >= _LARGE_WEIGHT * rows.n_rows
    if is_heavy and (least := rows.least_weight()) >= _LARGE_WEIGHT:
        return f"the least of {rows.n_rows:,} is {least:,.0f}"
    return None
