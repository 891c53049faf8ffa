"""Linear classifiers by stochastic gradient."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fastdisc._inputs import arguments
from fastdisc._kernels.online import row_losses
from fastdisc._kernels.online.adaptive_sgd import adaptive_kernel
from fastdisc._kernels.online.layout import NO_AVERAGE, RECENT_AVERAGE
from fastdisc._kernels.online.scheduled_sgd import scheduled_kernel
from fastdisc._models.base.by_batches import by_batches
from fastdisc._models.base.scoring import available_if, log_probabilities, probabilities
from fastdisc._models.online.base import OnlineClassifier
from fastdisc._training.online.epochs import Stop
from fastdisc._training.online.learner import Learner, Rule

# Each loss, and the size of its automatic step, which is smaller where the loss curves more.
_LOSSES = {
    "hinge": (row_losses.hinge, 2.0),
    "squared_hinge": (row_losses.squared_hinge, 0.5),
    "log_loss": (row_losses.log_loss, 8.0),
    "squared_error": (row_losses.squared_error, 0.5),
    "sigmoid_squared_error": (row_losses.sigmoid_squared_error, 32.0),
}
_LEARNING_RATES = ("auto", "constant", "optimal", "invscaling")
_DEFAULT_ETA0 = 0.01
# Squared losses aim at scores of 1, so scores of a million mean that each step overshoots the last.
_MOST_SQUARED_LOSS = 1e12


def _has_probabilities(model: SGDClassifier) -> bool:
    if model.loss != "log_loss":
        raise AttributeError(f"Probabilities need loss='log_loss', not {model.loss!r}.")
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class SGDClassifier(OnlineClassifier):
    """Minimises the mean weighted loss plus ``alpha * |coef_|^2 / 2``, one row at a time.

    The default step needs no scaling of the columns, and no tuning. The fit comes near the minimum;
    `LogisticRegression` and `LinearSVC` reach it.

    Parameters
    ----------
    loss : str, default="hinge"
        A function of the margin m, which is the score times the label as +1 or -1.

        - "hinge": ``max(0, 1 - m)``; "squared_hinge": its square.
        - "log_loss": ``log(1 + exp(-m))``. Only this gives probabilities, and with many classes it
          is a softmax. The others are one-vs-rest.
        - "squared_error": ``(1 - m)^2 / 2``; "sigmoid_squared_error": ``sigmoid(-m)^2 / 2``.
    alpha : float, default=1e-4
        The strength of the L2 penalty. The intercept is not penalised.
    learning_rate : {"auto", "constant", "optimal", "invscaling"}, default="auto"
        "auto" learns a step for each column. After t rows, "constant" is `eta0`, "invscaling" is
        ``eta0 / (1 + t)**power_t``, and "optimal" is ``eta0 / (1 + eta0 * alpha * t)``. These three
        need scaled columns; a fit that diverges raises a ValueError.
    eta0 : float or None, default=None
        The first step; for "auto", a factor on every step. None is 1 for "auto",
        ``min(alpha**-0.25, 0.5 / alpha)`` for "optimal", and otherwise 0.01.
    power_t : float, default=0.5
        For "invscaling" alone.
    average : "auto", bool or int, default="auto"
        True reports the mean of the weights after each row, and an integer that from this row on.
        "auto" is a mean that favours recent rows under the "auto" step, and otherwise False.
    max_iter : int, default=1000
        The most epochs.
    tol : float or None, default=1e-3
        An epoch is idle unless its objective, or its validation accuracy, beats the best so far by
        this much. None asks for exactly `max_iter` epochs, without a warning.
    n_iter_no_change : int, default=5
        The idle epochs in a row that end a fit.
    shuffle : bool, default=True
        Take the rows in a new order each epoch.
    early_stopping : bool, default=False
        Hold out `validation_fraction` of each class, and keep the epoch most accurate on it.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each row's weight, by its label. "balanced" gives every class the same total
        weight.
    basis : a basis from `fastdisc.basis`, a formula, or None, default=None
        Turns X's columns into the model's, such as splines or categories; `coef_` is for those.
        With None, a frame that holds text, dates or missing cells is read by `Table()`.
    warm_start : bool, default=False
        Go on from the last fit, step included, if it had the same classes and width. A table must
        have the same levels too.
    n_jobs : int or None, default=None
        Threads; a fit's epochs use at most two. It never changes the result.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the order and the held-out rows. None is a fixed seed.
    penalty : "l2" or None, default="l2"
        None means ``alpha=0``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (n_classes, n_columns)
        The weights. Two classes have a single row, which scores `classes_[1]`.
    intercept_ : ndarray
        One for each row of `coef_`.
    n_iter_, t_, n_passes_
        The epochs, the count of rows seen as in scikit-learn, and the times that the data was read.
    basis_ : basis
        The fitted basis, if there is one. Its `get_feature_names_out()` names the columns of
        `coef_`.
    n_features_in_, feature_names_in_
        The number of X's columns, and their names if it had any.
    converged_ : bool
        Whether progress levelled off within `max_iter` epochs. It does not show a minimum.
    history_ : list of dict
        Each epoch's mean "loss", each row's taken just before its update; the "objective", which
        adds the penalty at the epoch's end; "passes", "seconds" and any "validation_accuracy".
    """

    loss: str = field(default="hinge", kw_only=False)
    alpha: float = 1e-4
    learning_rate: str = "auto"
    eta0: float | None = None
    power_t: float = 0.5
    average: bool | int | str = "auto"
    max_iter: int = 1000
    tol: float | None = 1e-3
    n_iter_no_change: int = 5
    shuffle: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    fit_intercept: bool = True
    class_weight: dict[Any, float] | str | None = None
    basis: Any = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = None
    penalty: str | None = "l2"

    @available_if(_has_probabilities)
    @by_batches
    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Each class's probability, in the order of `classes_`; for the log loss alone.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        offset : number or array, optional
            Added to the scores. A model that was fitted with an offset needs one; pass 0 for none.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Each row sums to 1.
        """
        return self._outputs(X, probabilities, offset)

    @available_if(_has_probabilities)
    @by_batches
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The logarithm of `predict_proba`, finite even where the probability rounds to 0.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        offset : number or array, optional
            Added to the scores. A model that was fitted with an offset needs one; pass 0 for none.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        return self._outputs(X, log_probabilities, offset)

    def _needs_reference(self) -> bool:
        return bool(self.fit_intercept) and self._alpha() == 0

    def _rule(self) -> Rule:
        if self.loss == "perceptron":
            raise ValueError("In place of loss='perceptron', use fastdisc.Perceptron.")
        loss, gain = _LOSSES[arguments.check_choice("loss", self.loss, _LOSSES)]
        rate = arguments.check_choice("learning_rate", self.learning_rate, _LEARNING_RATES)
        fit_intercept = arguments.check_flag("fit_intercept", self.fit_intercept)
        alpha, eta0 = self._alpha(), self._eta0()
        power = arguments.check_number("power_t", self.power_t, 0, 100, "from 0 to 100")
        if power != 0.5 and rate != "invscaling":
            raise ValueError("power_t needs learning_rate='invscaling'. Set that, or leave it out.")
        if isinstance(self.average, str) and self.average == "auto":
            average = RECENT_AVERAGE if rate == "auto" else NO_AVERAGE
        else:
            average = arguments.check_average(self.average)
        if rate == "auto":
            kernel_for = partial(adaptive_kernel, loss, is_averaged=bool(average))
            return Rule(kernel_for, (alpha, gain * eta0), fit_intercept, average, True)
        if eta0 * alpha >= 1:
            raise ValueError(
                f"The step size eta0={eta0} times alpha={alpha} must be below 1, or the penalty "
                "would flip the weights. Lower either, or use learning_rate='auto'."
            )
        decay = {"constant": (0.0, 1.0), "optimal": (eta0 * alpha, 1.0), "invscaling": (1.0, power)}
        is_squared = self.loss in ("squared_hinge", "squared_error")
        return Rule(
            partial(scheduled_kernel, loss),
            (alpha, eta0, *decay[rate]),
            fit_intercept,
            average,
            most_loss=_MOST_SQUARED_LOSS if is_squared else math.inf,
        )

    def _alpha(self) -> float:
        if self.penalty not in ("l2", None):
            raise ValueError(
                f"Only the L2 penalty is available, got penalty={self.penalty!r}. Leave it out and "
                "set alpha; alpha=0 means no penalty. For exact zeros, use "
                "LogisticRegression(l1_ratio=1)."
            )
        alpha = arguments.check_number("alpha", self.alpha, 0, sys.float_info.max, "0 or more")
        return alpha if self.penalty else 0.0

    def _eta0(self) -> float:
        alpha = self._alpha()
        if self.learning_rate == "optimal" and not alpha:
            raise ValueError("learning_rate='optimal' needs a penalty with alpha above 0.")
        if self.eta0 is not None:
            return arguments.check_positive("eta0", self.eta0)
        if self.learning_rate == "optimal":
            return float(min(alpha**-0.25, 0.5 / alpha))
        return 1.0 if self.learning_rate == "auto" else _DEFAULT_ETA0

    def _patience(self) -> tuple[int, int]:
        return arguments.check_count("n_iter_no_change", self.n_iter_no_change, least=1), 0

    def _figures(self, total: float, n_rows: int, learner: Learner | None) -> dict[str, float]:
        loss = total / max(n_rows, 1)
        if learner is None:
            return {"loss": loss}
        alpha, weights = self._alpha(), learner.weights()
        penalty = alpha / 2 * float(np.vdot(weights, weights)) if alpha else 0.0
        return {"objective": loss + penalty, "loss": loss}

    def _shortfall(self, stop: Stop, history: list[dict[str, float]]) -> str | None:
        if stop is not Stop.OUT_OF_EPOCHS or self.tol is None:
            return None
        return (
            f"The fit used all max_iter={self.max_iter} epochs before its progress fell below "
            f"tol={self.tol:g}. Raise max_iter, or set tol=None to ask for that many epochs."
        )

    def _divergence(self) -> str:
        step = f"the step size eta0={self._eta0():g} (learning_rate={self.learning_rate!r})"
        if self.learning_rate == "auto":
            return (
                f"X or the weights are too large, or a column is too small: float64 overflows with "
                f"{step}. Scale the columns."
            )
        return (
            f"The fit diverged with {step}. Lower eta0, scale the columns, or use "
            "learning_rate='auto'."
        )
