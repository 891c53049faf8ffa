"""Fitting a copy of an estimator to each of many two-class problems, and reading its scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from fastdisc._inputs.labelled import Labelled, Part
from fastdisc._inputs.labels import Labels
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import NoRows

TWO_CLASSES = np.arange(2)
# Fits side by side share nothing, so they scale better than the threads of one fit, as long as
# each worker has this many to even out their lengths.
_FITS_PER_WORKER = 2


class Problem(Protocol):
    @property
    def description(self) -> str: ...

    def targets(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's 0 or 1, or -1 if it is left out; and the rows' weights."""

    def part(self, data: Labelled, pool: Pool) -> Part: ...


class ClassProblem(NamedTuple):
    """The class that becomes 0, or None for all the rest, and the class that becomes 1."""

    negative: int | None
    positive: int
    classes: np.ndarray
    #: Only for `targets`.
    labels: Labels | None

    @property
    def description(self) -> str:
        names = self.classes.tolist()
        other = "the rest" if self.negative is None else repr(names[self.negative])
        return f"{names[self.positive]!r}, as 1, against {other}, as 0"

    def targets(self) -> tuple[np.ndarray, np.ndarray | None]:
        assert self.labels is not None
        return self._codes()[self.labels.codes], self.labels.weight

    def part(self, data: Labelled, pool: Pool) -> Part:
        return data.part(self._codes(), pool)

    def _codes(self) -> np.ndarray:
        """Each class's new number; -1 leaves it out."""
        codes = np.full(len(self.classes), 0 if self.negative is None else -1, np.int32)
        if self.negative is not None:
            codes[self.negative] = 0
        codes[self.positive] = 1
        return codes


def fit_in_place(
    estimator: Any, data: Labelled, problems: Sequence[Problem], on_fit: Callable[[], Any]
) -> list[Any]:
    """For an estimator that calls `labelled`: each copy reads its rows where they are."""
    n_threads = data.rows.pool.share_of_threads()
    each = n_threads
    if data.rows.allows_passes_side_by_side and problems:
        each = min(math.ceil(_FITS_PER_WORKER * n_threads / len(problems)), n_threads)

    def fit(problem: Problem) -> Any:
        with Pool(each, within=workers) as pool, _naming(lambda: problem.description):
            model = clone(estimator).fit(problem.part(data, pool), None)
        on_fit()
        return model

    with Pool(n_threads // each) as workers:
        return workers.map(fit, problems)


def fit_on_copies(
    estimator: Any,
    X: Any,
    problems: Sequence[Problem],
    n_jobs: int | None,
    on_fit: Callable[[], Any],
) -> list[Any]:
    """For any other estimator. It need not be safe in threads, so joblib runs it."""
    jobs = (
        delayed(_fit_on_copy)(clone(estimator), X, *each.targets(), each.description)
        for each in problems
    )
    models = []
    for model in Parallel(n_jobs, return_as="generator")(jobs):
        models.append(model)
        on_fit()
    return models


def _fit_on_copy(model: Any, X: Any, y: np.ndarray, weight: Any, description: str) -> Any:
    rows = np.flatnonzero(y >= 0)
    weighting = {} if weight is None else {"sample_weight": weight[rows]}
    with _naming(lambda: description):
        X = X if len(rows) == len(y) else _safe_indexing(X, rows)
        model.fit(X, y[rows].astype(np.int64), **weighting)
    return model


@contextmanager
def _naming(describe: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"While fitting {describe()}.")
        raise


def signed_scores(model: Any, X: Any) -> np.ndarray:
    """Positive where the model chooses 1, and negative where it chooses 0."""
    if isinstance(X, NoRows):
        return np.empty(0)
    if hasattr(model, "decision_function"):
        return np.ravel(model.decision_function(X))
    if hasattr(model, "predict_proba"):
        return np.diff(model.predict_proba(X)).ravel()
    return 2.0 * np.ravel(model.predict(X)) - 1
