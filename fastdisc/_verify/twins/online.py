"""The checks for `Perceptron` and `SGDClassifier`: the reference takes the same rows in turn."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._kernels.online.shuffle import shuffled
from fastdisc._models.online.perceptron import Perceptron
from fastdisc._training.online.epochs import epoch_seed, held_out
from fastdisc._verify.plain import relative_error
from fastdisc._verify.twins.base import Errors, Findings, timed
from fastdisc._verify.twins.classifier import ClassifierTwin

_ROWS_PER_TIME_CHECK = 256


class OnlineTwin(ClassifierTwin):
    def __init__(
        self,
        model: Any,
        X: Any,
        y: np.ndarray,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> None:
        super().__init__(model, X, y, sample_weight)
        coef, intercept = np.zeros(model.coef_.shape), np.zeros(model.intercept_.shape)
        coef += 0 if coef_init is None else coef_init
        intercept += 0 if intercept_init is None else intercept_init
        self._start = coef[:, self._columns].tolist(), intercept.tolist()
        self._seed = model._learner.seed
        self._learnt_from = np.arange(len(y))
        if model.early_stopping and X_val is None and self._seed is not None:
            is_held = held_out(np.array(self._y), model.validation_fraction, self._seed)
            self._learnt_from = np.flatnonzero(~is_held)

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        replayed, seconds = timed(self._replay, list(self._rows), check_time)
        return self._errors(replayed), seconds

    def at_own_weights(self, max_seconds: float) -> Errors:
        return self._errors(self._replay(self._rows, lambda: None))

    def _replay(self, rows: Any, check_time: Callable[[], None]) -> Any:
        model = self._model
        fit = reference.fit_perceptron if isinstance(model, Perceptron) else reference.fit_sgd
        known = inspect.signature(fit).parameters
        options = {name: value for name, value in model.get_params().items() if name in known}
        if "alpha" in options and model.penalty is None:
            options["alpha"] = 0.0
        orders = self._orders(check_time)
        return fit(rows, self._y, orders, self._weights, start=self._start, **options)

    def _orders(self, check_time: Callable[[], None]) -> Iterator[list[int]]:
        rows, n_learnt = self._learnt_from, int(self._model.t_) - 1
        per_epoch = int(np.count_nonzero(np.array(self._weights)[rows]))
        if n_learnt % per_epoch:
            raise ValueError(
                f"The model learnt from {n_learnt} rows, which is not whole epochs of these "
                f"{per_epoch}. Pass every row that it was trained on, in order."
            )
        for before in range(0, n_learnt, per_epoch):
            order = rows
            if self._model.shuffle and self._seed is not None:
                order = rows[shuffled(len(rows), epoch_seed(self._seed, before))]
            for start in range(0, len(order), _ROWS_PER_TIME_CHECK):
                check_time()
                yield order[start : start + _ROWS_PER_TIME_CHECK].tolist()

    def _errors(self, replayed: Any) -> Errors:
        expected = reference.linear_scores(self._rows, *replayed)
        scores = self._model.decision_function(self._X).reshape(len(self._y), -1)
        weights = (np.column_stack(model) for model in (self._fitted, replayed))
        return {
            "weights, given the same order of rows": relative_error(*weights),
            "scores, given the same order of rows": relative_error(scores, expected),
        }
