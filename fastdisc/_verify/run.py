"""`verify`, and the checks on its arguments."""

from __future__ import annotations

import inspect
import math
from copy import copy
from typing import Any

from sklearn.base import clone

from fastdisc._inputs.arguments import check_number
from fastdisc._rows.containers import as_frame, as_storage
from fastdisc._rows.device.arrays import is_on_device, to_host
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.pool import Pool
from fastdisc._verify.comparison import Comparison
from fastdisc._verify.options import is_for_shares, plain_shares
from fastdisc._verify.report import Report
from fastdisc._verify.twins import foreign_twin, twin_of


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
    foreign = foreign_twin(estimator)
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
    comparison = Comparison(estimator, twin, method, X, y, n_rows, fit_params, max_seconds)
    if foreign or (full and hasattr(estimator, "n_features_in_")):
        return comparison.in_full(estimator)
    if full:
        return comparison.in_full(comparison.fit_to_all(clone(estimator)))
    return comparison.on_a_sample(max_rows)


def _count_rows(X: Any, pool: Pool) -> int:
    """Also refuses an X that no fit would take."""
    has_cells = Frame.of(X) is not None or getattr(getattr(X, "dtype", None), "kind", "") in (
        "O",
        "U",
    )
    return as_frame(X).n_rows if has_cells else as_storage(X, pool).shape[0]
