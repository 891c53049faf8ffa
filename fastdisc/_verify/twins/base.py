"""What `verify` needs to know of each kind of estimator."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from fastdisc._verify.explanation import explanation_errors

LEAST_TOLERANCE = 1e-7
_BY_ROW = ("sample_weight", "offset")

Errors = dict[str, float]
#: The errors by name, and some seconds of the reference's.
Findings = tuple[Errors, float]
_P = ParamSpec("_P")
_T = TypeVar("_T")


def timed(call: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> tuple[_T, float]:
    started = time.perf_counter()
    return call(*args, **kwargs), time.perf_counter() - started


class Sampling(NamedTuple):
    #: Rows, so that any first part of `least` or more is a fair sample.
    order: np.ndarray
    least: int
    why_least: str
    #: Arguments that a clone needs changed to fit a sample.
    parameters: dict[str, Any]


class Twin(ABC):
    """A fitted model and its training data, in the reference's terms.

    Subclasses are made from the model, X, y, and the other arguments of `fit`.
    """

    _model: Any
    _X: Any
    tolerance = LEAST_TOLERANCE
    #: The duality gap that the last check found, relative to the objective.
    gap: float | None = None

    @staticmethod
    @abstractmethod
    def sampling(estimator: Any, y: Any, n_rows: int, fit_params: dict[str, Any]) -> Sampling: ...

    @staticmethod
    def plain_labels(y: Any) -> np.ndarray:
        """y as an array with an entry for each row."""
        return np.asarray(y).ravel()

    @staticmethod
    def sample_params(fit_params: dict[str, Any], rows: np.ndarray, n_rows: int) -> dict[str, Any]:
        """The other arguments of `fit`, for these of the `n_rows` rows."""
        return {
            key: np.asarray(value)[rows] if key in _BY_ROW and np.ndim(value) else value
            for key, value in fit_params.items()
        }

    @abstractmethod
    def predict(self) -> object:
        """The fast side of what `of_predictions` times."""

    @staticmethod
    @abstractmethod
    def prediction_errors(model: Any, X: Any) -> Findings:
        """Of each method that predicts, on any rows; and the seconds of the reference's scores."""

    def of_predictions(self) -> Findings:
        errors, seconds = self.prediction_errors(self._model, self._X)
        return errors | explanation_errors(self._model, self._X), seconds

    @abstractmethod
    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        """The errors beside an independent fit, and the seconds that this fit took."""

    @abstractmethod
    def at_own_weights(self, max_seconds: float) -> Errors:
        """The errors of the fit, judged from the model's weights."""


def worst_gap(gaps: Iterable[float | None]) -> float | None:
    return max((gap for gap in gaps if gap is not None), default=None)


def shares_of(max_seconds: float) -> Iterator[float]:
    """Half the time that is left, for one check after another. Most need little of theirs."""
    deadline = time.perf_counter() + max_seconds
    while True:
        yield max(deadline - time.perf_counter(), 0) / 2
