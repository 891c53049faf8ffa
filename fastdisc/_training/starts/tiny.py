"""The start of a logistic fit so small that Python's share of a step would dwarf its arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from fastdisc._kernels.solver.newton import descend
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic, Softmax
from fastdisc._rows.memory import MemoryRows

# Work is counted in entries of the rows' outer squares; a row's loss costs about 250 of them.
_MOST_WORK, _WORK_OF_A_LOSS = 1 << 21, 250
_MOST_STEPS = 50
# Status this far inside `tol` lets the cheapest stopping test hold, as a rule.
_SHARE_OF_TOL = 1e-3
_is_sample = ContextVar("is_sample", default=False)


@contextmanager
def as_sample(is_sample: bool) -> Iterator[None]:
    """Meanwhile, a small table that stands for a large one is fitted by the large one's kernels."""
    token = _is_sample.set(is_sample)
    try:
        yield
    finally:
        _is_sample.reset(token)


def solve_tiny(
    objective: LinearObjective,
    given: np.ndarray | None,
    tol: float,
    max_iter: int,
    on_step: Callable[[float], None],
) -> np.ndarray | None:
    """A point from compiled Newton steps; None if it does not apply, or takes none."""
    rows, loss, (width, n_outputs) = objective.rows, objective.loss, objective.shape
    size = width * n_outputs
    work = (rows.n_rows + size // 3) * (size**2 + _WORK_OF_A_LOSS * n_outputs)
    is_suited = isinstance(loss, Logistic | Softmax) and objective.l2 and work <= _MOST_WORK
    if not (is_suited and isinstance(rows, MemoryRows)) or _is_sample.get():
        return None
    y, weight = rows.targets.filled()
    X = rows.read(slice(0, len(y))).dense()
    columns, centre = np.ones((width, len(y))), np.zeros(width - 1)
    x = np.zeros(objective.shape) if given is None else given.copy()
    if objective.fit_intercept:
        totals = np.maximum(np.bincount(y, weight, loss.n_classes), 1e-300)
        centre = weight @ X / totals.sum()
        x[-1] = loss.best_constant(totals)[0] if given is None else x[-1] + centre @ x[:-1]
    np.subtract(X.T, centre[:, None], out=columns[:-1])
    penalty, free = np.full(width, objective.l2), slice(width - 1 + objective.fit_intercept)
    penalty[-1] = 0
    moved, limits = x[free].T.copy(), (_SHARE_OF_TOL * tol, min(max_iter, _MOST_STEPS))
    steps = descend(columns[free], y, weight, penalty[free], moved, *limits)
    for value, n_reads in steps:
        rows.tally.rows += n_reads * rows.n_rows
        on_step(value)
    x[free] = moved.T
    x[-1] -= centre @ x[:-1]
    return objective.project(x) if steps else None
