"""`verify`: choosing the rows, timing both sides, and keeping to the time allowed."""

from __future__ import annotations

import inspect
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning

from fastdisc._inputs.arguments import check_count, check_number
from fastdisc._models.logistic.strength import is_auto
from fastdisc._rows.containers import as_frame, as_storage
from fastdisc._rows.device.arrays import is_on_device, to_host
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.pool import Pool
from fastdisc._verify.given import with_given_model
from fastdisc._verify.plain import take_rows
from fastdisc._verify.predictions import METHODS
from fastdisc._verify.report import Report
from fastdisc._verify.terms.options import OptionsByName, is_for_shares, plain_shares
from fastdisc._verify.twin import Twin, timed

#: Each estimator's twin, by module and class.
_TWINS = {
    "LeastSquaresClassifier": ("least_squares", "LeastSquaresTwin"),
    "LinearDiscriminantAnalysis": ("gaussian", "GaussianTwin"),
    "LinearSVC": ("svc", "SvcTwin"),
    "LogisticRegression": ("logistic", "LogisticTwin"),
    "LogisticRegressionCV": ("logistic_cv", "LogisticCvTwin"),
    "OneVsOneClassifier": ("multiclass", "MulticlassTwin"),
    "OneVsRestClassifier": ("multiclass", "MulticlassTwin"),
    "PairwiseRanker": ("ranker", "RankerTwin"),
    "Perceptron": ("online", "OnlineTwin"),
    "QuadraticDiscriminantAnalysis": ("gaussian", "GaussianTwin"),
    "SGDClassifier": ("online", "OnlineTwin"),
}
_FIRST_SAMPLE_ROWS = 32
_MOST_GROWTH = 8


class _OutOfTime(Exception):
    pass


def twin_of(estimator: Any) -> Any:
    for kind in type(estimator).__mro__:
        if kind.__module__.startswith("fastdisc.") and kind.__name__ in _TWINS:
            module, name = _TWINS[kind.__name__]
            if name == "LogisticTwin" and is_auto(estimator):
                module, name = "terms.auto", "AutoTwin"
            return getattr(import_module(f"fastdisc._verify.{module}"), name)
    raise TypeError(
        "verify takes fastdisc's own estimators, or a fitted scikit-learn LogisticRegression by "
        f"itself, not {type(estimator).__name__}."
    )


def _foreign_twin(estimator: Any) -> Any:
    """None for fastdisc's estimators, which thus never import scikit-learn's."""
    if any(kind.__module__.startswith("fastdisc.") for kind in type(estimator).__mro__):
        return None
    module = import_module("fastdisc._verify.scikit_learn")
    return module.ScikitLearnTwin if module.is_supported(estimator) else None


def verify(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    full: bool = False,
    max_rows: int | None = None,
    max_seconds: float = 10,
    **fit_params: Any,
) -> Report:
    """Checks an estimator against the pure-Python reference, and leaves it unchanged.

    By default a clone and the reference are each fitted to a sample that holds every class, or
    whole queries. A fitted estimator's predictions on that sample are checked too and, time
    permitting, its weights. With ``full=True`` the fitted model itself is checked on all its rows.

    Parameters
    ----------
    estimator : estimator
        Any of fastdisc's, fitted or not; or a fitted scikit-learn `LogisticRegression`, which is
        always checked in full, against its own objective.
    X, y : as in fit
        Rows in memory, and their labels. For a model from `fit_proba`, y is the shares.
    full : bool, default=False
        Check the fitted model, or a fitted clone if it is unfitted, on all the rows. They must be
        those that it was trained on; after `partial_fit`, all the chunks in order.
    max_rows : int, optional
        The largest sample. It starts at 32 rows, or two for each class, and grows until this limit,
        the time limit or a failure. For a repeatable check, pass ``max_seconds=float("inf")`` too.
    max_seconds : float, default=10
        About how long the sample may grow, or with `full` the reference may descend. The smallest
        sample, a first Newton step and the passes over the rows are always finished.
    **fit_params
        Those of `fit`, such as `sample_weight`, `offset` and `qid`.

    Returns
    -------
    Report
        It prints what was checked, and is false if a check failed.

    Notes
    -----
    The default mode does not check the given weights of an online learner, or of a model fitted to
    other rows, and a small sample does not reach the code that serves only large data. It uses
    three stratified folds in place of a cross-validation's own; with `full`, a shuffling splitter
    needs an integer `random_state`.

    With `full`, an online fit is replayed whole in plain Python, and a ranker's every pair is
    visited. It cannot check a mixture of `fit` and `partial_fit` on different rows, a ranker from
    `fit_pairs`, or a ranker's rule from a warm start. A replay can fail by rounding alone, if a
    fixed `step` is too long or a pair leads by exactly `margin`.

    scikit-learn's `LogisticRegressionCV`, its one-vs-rest models, and ``multi_class="multinomial"``
    with two classes are refused.
    """
    foreign = _foreign_twin(estimator)
    twin = foreign or twin_of(estimator)
    check_number("max_seconds", max_seconds, 0, math.inf, "0 or more")
    method = "fit_proba" if is_for_shares(estimator, y, fit_params) else "fit"
    known = inspect.signature(getattr(estimator, method)).parameters
    if hasattr(estimator, "uses_offset_") and fit_params.get("offset") is None:
        raise ValueError(
            "The model was fitted with an offset, so verify needs it too: pass offset=."
        )
    if unknown := sorted(set(fit_params) - set(known)):
        raise TypeError(f"Neither verify nor the estimator's fit takes {', '.join(unknown)}.")
    if foreign and max_rows is not None:
        raise ValueError("A scikit-learn model is checked on every row, so leave max_rows out.")
    if full and max_rows is not None:
        raise ValueError("full=True checks every row, so leave max_rows out.")
    if is_on_device(X) and hasattr(estimator, "device"):
        # The reference reads a copy on the host, from which each fit goes back to the device.
        estimator = copy(estimator).set_params(device=X.device)
        X, y, fit_params = to_host(X), to_host(y), {k: to_host(v) for k, v in fit_params.items()}
    with Pool() as pool:
        n_rows = _count_rows(X, pool)
    if method == "fit_proba":
        y, fit_params["classes"] = plain_shares(estimator, y, fit_params.get("classes"), n_rows)
    order, least, why_least, parameters = twin.sampling(estimator, y, n_rows, fit_params)
    labels, name = twin.plain_labels(y) if method == "fit" else y, type(estimator).__name__
    is_fitted = hasattr(estimator, "n_features_in_")

    def fit(model: Any, *data: Any, **params: Any) -> Any:
        return getattr(model, method)(*data, **params)

    def in_full(model: Any) -> Report:
        checks = twin(model, X, labels, **fit_params)
        fast_seconds = _warm_seconds(checks.predict)
        errors = checks.at_own_weights(max_seconds)
        of_predictions, seconds = checks.of_predictions()
        whose = "the given model" if model is estimator else "a clone fitted to all rows"
        figures = checks.tolerance, n_rows, fast_seconds, seconds, checks.gap
        return Report(
            f"{name} on all rows", errors | of_predictions, *figures, _told(whose, checks, model)
        )

    if full or foreign:
        return in_full(
            estimator if is_fitted or foreign else fit(clone(estimator), X, y, **fit_params)
        )

    if max_rows is not None and check_count("max_rows", max_rows) < least:
        raise ValueError(f"max_rows must be at least {least}, {why_least}, got {max_rows}.")
    quiet = {
        key: False for key in estimator.get_params() if key.endswith(("verbose", "warm_start"))
    }
    template = clone(estimator).set_params(**quiet, **parameters)
    with _without_warnings():
        by_name = OptionsByName(estimator, X, fit_params.get("sample_weight"))

    def compare(size: int, check_time: Callable[[], None]) -> tuple[Report, float]:
        rows = np.sort(order[:size])
        sample = take_rows(X, rows), labels[rows]
        params = twin.sample_params(fit_params, rows, n_rows)
        model = clone(template)
        with _without_warnings():
            model.set_params(
                **by_name.for_sample(sample[0], params.get("sample_weight"), sample[1])
            )
            if _took_tiny_start(fit(model, *sample, **params)) and size < n_rows:
                solvers = [key for key in model.get_params() if key.endswith("solver")]
                fit(model.set_params(**dict.fromkeys(solvers, "lbfgs")), *sample, **params)
            fast_seconds = timed(fit, model, *sample, **params)[1]  # the first call may compile
        started, checks = time.perf_counter(), twin(model, *sample, **params)
        errors, seconds = checks.against_own_fit(check_time)
        errors |= checks.of_predictions()[0]
        where = "a sample" if size < n_rows else "all rows"
        told = _told(f"a clone fitted to {where}", checks, model)
        figures = checks.tolerance, size, fast_seconds, seconds, checks.gap
        return Report(f"{name} on {where}", errors, *figures, told), time.perf_counter() - started

    most = min(len(order), max_rows or n_rows)
    first = min(max(least, _FIRST_SAMPLE_ROWS), most)
    report = _largest_in_time(compare, first, most, max_seconds)
    if not is_fitted:
        return report
    sample = take_rows(X, np.sort(order[: report.n_rows]))

    def refit() -> Any:
        # A small fit's time is mostly overhead, so this estimate errs on the high side.
        if report.n_rows < n_rows and report.fast_seconds * n_rows / report.n_rows > max_seconds:
            return None
        with _without_warnings():
            return fit(clone(estimator).set_params(**quiet), X, y, **fit_params)

    return with_given_model(
        report,
        estimator,
        sample,
        lambda: twin.prediction_errors(estimator, sample)[0],
        refit,
        lambda: in_full(estimator),
    )


def _told(whose: str, checks: Twin, model: Any) -> tuple[str, ...]:
    methods = ", ".join(method for method in METHODS if hasattr(model, method))
    fit = "fit, which has no duality gap" if checks.gap is None else "fit, by a duality gap"
    return (f"{whose}: its {fit}, and its {methods}",)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """A small sample is often separable where the whole is not; the report tells the rest."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", DataConversionWarning)  # its levels look like ids
        warnings.filterwarnings("ignore", "Some rows are perfectly separable")
        warnings.filterwarnings("ignore", "The labels .* set in the training rows")
        warnings.filterwarnings("ignore", "Some pairs can be ordered")
        yield


def _count_rows(X: Any, pool: Pool) -> int:
    """Also refuses an X that no fit would take."""
    has_cells = Frame.of(X) is not None or getattr(getattr(X, "dtype", None), "kind", "") in (
        "O",
        "U",
    )
    return as_frame(X).n_rows if has_cells else as_storage(X, pool).shape[0]


def _took_tiny_start(model: Any) -> bool:
    """That start bypasses the kernels of a large fit, which a small sample is there to check.

    A grid with an L1 penalty runs those kernels anyway, and takes no other solver.
    """
    parts = getattr(model, "estimators_", [model])
    names = {name for part in parts for name in getattr(part, "route_", ())}
    return "tiny" in names and not any(np.any(getattr(part, "l1_ratios_", 0)) for part in parts)


def _largest_in_time(
    compare: Callable[[int, Callable[[], None]], tuple[Report, float]],
    size: int,
    most: int,
    seconds: float,
) -> Report:
    """The report on the largest sample that finishes in time, or on the first that fails."""
    report, spent = compare(size, lambda: None)
    deadline = time.perf_counter() + seconds - spent

    def check_time() -> None:
        if time.perf_counter() > deadline:
            raise _OutOfTime

    while report.ok and size < most:
        growth = 0.7 * (deadline - time.perf_counter()) / spent
        if growth < min(1.5, most / size):
            break
        size = min(math.ceil(size * min(growth, _MOST_GROWTH)), most)
        try:
            report, spent = compare(size, check_time)
        except _OutOfTime:
            break
    return report


def _warm_seconds(call: Callable[[], object]) -> float:
    """The time of a second call, since the first may compile."""
    call()
    return timed(call)[1]
