"""An estimator beside its twin: on all the rows, or on the largest sample that time allows."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning

from fastdisc._inputs.arguments import check_count
from fastdisc._verify.given import with_given_model
from fastdisc._verify.options import OptionsByName
from fastdisc._verify.plain import take_rows
from fastdisc._verify.predictions import METHODS
from fastdisc._verify.report import Report
from fastdisc._verify.twins.base import Twin, timed

_FIRST_SAMPLE_ROWS = 32
_MOST_GROWTH = 8


class _OutOfTime(Exception):
    pass


@dataclass
class Comparison:
    estimator: Any
    #: The class of its `Twin`.
    twin: Any
    #: "fit" or "fit_proba".
    method: str
    X: Any
    y: Any
    n_rows: int
    fit_params: dict[str, Any]
    max_seconds: float

    def __post_init__(self) -> None:
        self._order, self._least, self._why_least, self._sample_options = self.twin.sampling(
            self.estimator, self.y, self.n_rows, self.fit_params
        )
        self._labels = self.twin.plain_labels(self.y) if self.method == "fit" else self.y
        self._name = type(self.estimator).__name__

    def fit_to_all(self, model: Any) -> Any:
        return getattr(model, self.method)(self.X, self.y, **self.fit_params)

    def in_full(self, model: Any) -> Report:
        """Checks a model that was fitted to all the rows, at its own weights."""
        checks = self.twin(model, self.X, self._labels, **self.fit_params)
        fast_seconds = _warm_seconds(checks.predict)
        errors = checks.at_own_weights(self.max_seconds)
        of_predictions, seconds = checks.of_predictions()
        whose = "the given model" if model is self.estimator else "a clone fitted to all rows"
        figures = checks.tolerance, self.n_rows, fast_seconds, seconds, checks.gap
        told = _told(whose, checks, model)
        return Report(f"{self._name} on all rows", errors | of_predictions, *figures, told)

    def on_a_sample(self, max_rows: int | None) -> Report:
        """Fits a clone and the reference to growing samples, then checks any fitted estimator."""
        if max_rows is not None and check_count("max_rows", max_rows) < self._least:
            raise ValueError(
                f"max_rows must be at least {self._least}, {self._why_least}, got {max_rows}."
            )
        with _without_warnings():
            by_name = OptionsByName(self.estimator, self.X, self.fit_params.get("sample_weight"))
        most = min(len(self._order), max_rows or self.n_rows)
        first = min(max(self._least, _FIRST_SAMPLE_ROWS), most)
        report = _largest_in_time(partial(self._of_size, by_name), first, most, self.max_seconds)
        if not hasattr(self.estimator, "n_features_in_"):
            return report
        sample = take_rows(self.X, np.sort(self._order[: report.n_rows]))
        return with_given_model(
            report,
            self.estimator,
            sample,
            lambda: self.twin.prediction_errors(self.estimator, sample)[0],
            partial(self._refit_in_time, report),
            partial(self.in_full, self.estimator),
        )

    def _quiet_clone(self) -> Any:
        names = self.estimator.get_params()
        off = {name: False for name in names if name.endswith(("verbose", "warm_start"))}
        return clone(self.estimator).set_params(**off)

    def _of_size(
        self, by_name: OptionsByName, size: int, check_time: Callable[[], None]
    ) -> tuple[Report, float]:
        """The report on one sample, and the seconds that the reference took."""
        rows = np.sort(self._order[:size])
        X, y = take_rows(self.X, rows), self._labels[rows]
        params = self.twin.sample_params(self.fit_params, rows, self.n_rows)
        model = self._quiet_clone().set_params(**self._sample_options)
        fit = partial(getattr(model, self.method), X, y, **params)
        with _without_warnings():
            model.set_params(**by_name.for_sample(X, params.get("sample_weight"), y))
            if _took_newton_start(fit()) and size < self.n_rows:
                solvers = [key for key in model.get_params() if key.endswith("solver")]
                model.set_params(**dict.fromkeys(solvers, "lbfgs"))
                fit()
            fast_seconds = timed(fit)[1]  # the first call may compile
        started, checks = time.perf_counter(), self.twin(model, X, y, **params)
        errors, seconds = checks.against_own_fit(check_time)
        errors |= checks.of_predictions()[0]
        where = "a sample" if size < self.n_rows else "all rows"
        told = _told(f"a clone fitted to {where}", checks, model)
        figures = checks.tolerance, size, fast_seconds, seconds, checks.gap
        report = Report(f"{self._name} on {where}", errors, *figures, told)
        return report, time.perf_counter() - started

    def _refit_in_time(self, report: Report) -> Any:
        """A clone fitted to all the rows, or None if that would take too long."""
        # A small fit's time is mostly overhead, so this estimate errs on the high side.
        seconds = report.fast_seconds * self.n_rows / report.n_rows
        if report.n_rows < self.n_rows and seconds > self.max_seconds:
            return None
        with _without_warnings():
            return self.fit_to_all(self._quiet_clone())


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


def _took_newton_start(model: Any) -> bool:
    """That start bypasses the kernels of a large fit, which a small sample is there to check.

    A grid with an L1 penalty runs those kernels anyway, and takes no other solver.
    """
    parts = getattr(model, "estimators_", [model])
    names = {name for part in parts for name in getattr(part, "route_", ())}
    return "newton" in names and not any(np.any(getattr(part, "l1_ratios_", 0)) for part in parts)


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
