"""Fitting a copy of an estimator to each of many two-class problems, and reading its scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from fastdisc._inputs.labelled import Labelled
from fastdisc._inputs.labels import Labels
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import NoRows

# Fits side by side share nothing, so they scale better than the threads of one fit, as long as
# each worker has this many to even out their lengths.
_FITS_PER_WORKER = 2


class Problem(NamedTuple):
    """The class that becomes 0, or None for all the rest, and the class that becomes 1."""

    negative: int | None
    positive: int

    def codes(self, n_classes: int) -> np.ndarray:
        """Each class's new number; -1 leaves it out."""
        codes = np.full(n_classes, 0 if self.negative is None else -1, np.int32)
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
    if data.rows.allows_passes_side_by_side:
        each = min(math.ceil(_FITS_PER_WORKER * n_threads / len(problems)), n_threads)

    def fit(problem: Problem) -> Any:
        with Pool(each, within=workers) as pool, _naming(problem, data.classes):
            model = clone(estimator).fit(data.part(problem.codes(len(data.classes)), pool), None)
        on_fit()
        return model

    with Pool(n_threads // each) as workers:
        return workers.map(fit, problems)


def fit_on_copies(
    estimator: Any,
    X: Any,
    targets: Labels,
    problems: Sequence[Problem],
    n_jobs: int | None,
    on_fit: Callable[[], Any],
) -> list[Any]:
    """For any other estimator. It need not be safe in threads, so joblib runs it."""
    jobs = (delayed(_fit_on_copy)(clone(estimator), X, targets, problem) for problem in problems)
    models = []
    for model in Parallel(n_jobs, return_as="generator")(jobs):
        models.append(model)
        on_fit()
    return models


def _fit_on_copy(model: Any, X: Any, targets: Labels, problem: Problem) -> Any:
    y = problem.codes(len(targets.classes))[targets.codes].astype(np.int64)
    rows = np.flatnonzero(y >= 0)
    weighting = {} if targets.weight is None else {"sample_weight": targets.weight[rows]}
    with _naming(problem, targets.classes):
        model.fit(X if len(rows) == len(y) else _safe_indexing(X, rows), y[rows], **weighting)
    return model


@contextmanager
def _naming(problem: Problem, classes: np.ndarray) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        labels = classes.tolist()
        other = "the rest" if problem.negative is None else repr(labels[problem.negative])
        error.add_note(f"While fitting {labels[problem.positive]!r}, as 1, against {other}, as 0.")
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
