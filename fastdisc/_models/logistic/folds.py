"""Folds as selections of rows: from a splitter in memory, and by place in streams and on Dask."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.model_selection import check_cv

from fastdisc._inputs.arguments import check_count
from fastdisc._rows.by_row import as_cells, check_present
from fastdisc._rows.device.arrays import to_host
from fastdisc._rows.device.source import DeviceRows
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import RowSource

Result = TypeVar("Result")
_DEFAULT_FOLDS = 5
# Folds that share a read each hold their own Hessian meanwhile.
_MOST_SIDE_BY_SIDE = 10


class Fold(NamedTuple):
    number: int
    train: RowSource
    test: RowSource
    #: The test rows' positions, if they are in memory.
    test_positions: np.ndarray | None = None


def fold_count(cv: Any) -> int | None:
    """None if `cv` is not a number of folds."""
    if cv is None:
        return _DEFAULT_FOLDS
    return check_count("cv", cv, 2) if isinstance(cv, Integral) else None


def splitter_for(cv: Any, labels: np.ndarray, groups: Any) -> Any:
    if groups is not None and not hasattr(cv, "split"):
        raise ValueError(
            "groups would be ignored, as cv is not a splitter. Use one that keeps groups "
            "together, such as cv=sklearn.model_selection.StratifiedGroupKFold(5)."
        )
    if groups is not None:
        check_present(as_cells(groups), "groups")
    return check_cv(fold_count(cv) or cv, labels, classifier=True)


def split(rows: MemoryRows | DeviceRows, splits: Any) -> Iterator[Fold]:
    """`splits` are pairs of positions. One fold is held at a time."""
    for number, (train, test) in enumerate(splits):
        # Rows are read sooner in the order that they are stored.
        train = np.sort(_positions(train, rows.n_rows, f"Fold {number}'s training rows"))
        test = _positions(test, rows.n_rows, f"Fold {number}'s test rows")
        yield Fold(number, rows.select(train), rows.select(test), test)


def _positions(given: Any, n_rows: int, name: str) -> np.ndarray:
    positions = np.asarray(to_host(given))
    if positions.dtype == bool and positions.shape == (n_rows,):
        positions = np.flatnonzero(positions)
    if not positions.size:
        raise ValueError(f"{name} are empty.")
    if positions.ndim != 1 or positions.dtype.kind not in "iu":
        raise ValueError(f"{name} must be a list of positions, or a mask of all {n_rows} rows.")
    if not -n_rows <= int(positions.min()) <= int(positions.max()) < n_rows:
        raise ValueError(f"{name} include a position outside the {n_rows} rows of X.")
    positions = positions.astype(np.intp, copy=False)
    return positions % n_rows if positions.min() < 0 else positions


def by_place(rows: RowSource, n_folds: int, task: Callable[[Fold], Result]) -> list[Result]:
    """The task's result for each fold, where row i is tested in fold i % n_folds."""
    if n_folds > rows.n_rows:
        raise ValueError(f"cv={n_folds} asks for more folds than the {rows.n_rows} rows.")

    def on_fold(number: int, own: RowSource) -> Result:
        train = own.where(lambda places: places % n_folds != number)
        return task(Fold(number, train, own.where(lambda places: places % n_folds == number)))

    results: list[Result] = []
    for first in range(0, n_folds, _MOST_SIDE_BY_SIDE):
        numbers = range(n_folds)[first : first + _MOST_SIDE_BY_SIDE]
        results += rows.side_by_side([partial(on_fold, number) for number in numbers])
    return results
