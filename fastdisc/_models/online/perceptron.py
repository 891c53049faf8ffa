"""The perceptron."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastdisc._inputs import arguments
from fastdisc._kernels.online.perceptron import joint, one_vs_rest, perceptron_kernel
from fastdisc._models.online.base import OnlineClassifier
from fastdisc._training.online.epochs import Stop
from fastdisc._training.online.learner import Learner, Rule

# Mistakes are a noisy measure, and few of them cost little, so a plateau must hold many.
_PLATEAU_EPOCHS, _PLATEAU_MISTAKES = 10, 20_000


@dataclass(kw_only=True, eq=False, repr=False)
class Perceptron(OnlineClassifier):
    """The perceptron: when ``t * score <= margin``, add ``eta0 * t * x`` to the weights.

    t is the row's label, as +1 or -1. A fit stops after an epoch without a mistake, and warns if
    its mistakes level off or `max_iter` runs out. With ``tol=None`` and enough epochs it separates
    any separable rows; if the classes overlap, set `average`.

    Parameters
    ----------
    eta0 : float, default=1.0
        The step; each row's weight multiplies it.
    margin : float, default=0.0
        A row is a mistake unless it is right by more than this.
    average : bool or int, default=False
        Report the mean of the weights after each row; from that row on, if it is an integer.
        Mistakes are those of the latest weights, so the mean may still miss a separable row.
    multi_class : {"ovr", "joint"}, default="ovr"
        A perceptron for each class against the rest, or the linear machine, which moves only the
        true class and the best wrong one. Two classes always have a single output.
    max_iter : int, default=1000
        The most epochs.
    tol : float or None, default=1e-3
        An epoch is idle unless its mistakes fall by this share of the fewest so far, or its
        validation accuracy rises by this much. None turns the plateau rule off.
    n_iter_no_change : int or "auto", default="auto"
        The idle epochs in a row that end a fit. "auto" waits for 10, and without early stopping
        also until they hold 20,000 mistakes.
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
        Go on from the last fit, if it had the same classes and width. A table must have the same
        levels too.
    n_jobs : int or None, default=None
        Threads; a fit's epochs use at most two. It never changes the result.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the order and the held-out rows. None is a fixed seed.
    penalty, alpha
        For code written for scikit-learn. A penalty is refused.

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
        Whether an epoch had no mistake, or early stopping ended the fit.
    history_ : list of dict
        The "mistakes", "passes" and "seconds" of each epoch, and any "validation_accuracy".
    """

    eta0: float = 1.0
    margin: float = 0.0
    average: bool | int = False
    multi_class: str = "ovr"
    max_iter: int = 1000
    tol: float | None = 1e-3
    n_iter_no_change: int | str = "auto"
    shuffle: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    fit_intercept: bool = True
    class_weight: dict[Any, float] | str | None = None
    basis: Any = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = 0
    penalty: None = None
    alpha: float = 0.0

    def _needs_reference(self) -> bool:
        return bool(self.fit_intercept)

    def _rule(self) -> Rule:
        if self.penalty is not None or self.alpha != 0:
            raise ValueError(
                "The perceptron has no penalty. Leave penalty and alpha out, or use "
                "SGDClassifier(loss='hinge', alpha=...)."
            )
        is_joint = (
            arguments.check_choice("multi_class", self.multi_class, ("ovr", "joint")) != "ovr"
        )
        return Rule(
            partial(_kernel, is_joint),
            (
                arguments.check_positive("eta0", self.eta0),
                arguments.check_number("margin", self.margin, 0, sys.float_info.max, "0 or more"),
            ),
            arguments.check_flag("fit_intercept", self.fit_intercept),
            arguments.check_average(self.average),
        )

    def _patience(self) -> tuple[int, int]:
        if self.n_iter_no_change == "auto":
            return _PLATEAU_EPOCHS, _PLATEAU_MISTAKES
        return arguments.check_count("n_iter_no_change", self.n_iter_no_change, least=1), 0

    def _figures(self, total: float, n_rows: int, learner: Learner | None) -> dict[str, float]:
        return {"mistakes": int(total)}

    def _shortfall(self, stop: Stop, history: list[dict[str, float]]) -> str | None:
        if stop in (Stop.NO_MISTAKES, Stop.VALIDATION_PLATEAU):
            return None
        cause, remedy = (
            ("the mistakes had stopped falling", "set tol=None and raise max_iter")
            if stop is Stop.PLATEAU
            else (f"it reached max_iter={self.max_iter}", "raise max_iter")
        )
        alternatives = (
            "LogisticRegression" if self.average else "average=True or LogisticRegression"
        )
        return (
            f"The perceptron stopped because {cause}, with {history[-1]['mistakes']} mistakes in "
            f"epoch {len(history)}. If the classes are separable, {remedy}, or scale the columns. "
            f"If not, use {alternatives}."
        )

    def _divergence(self) -> str:
        return f"The weights overflowed with the step size eta0={self.eta0}. Lower it, or scale X."


def _kernel(is_joint: bool, is_single: bool) -> Any:
    return perceptron_kernel(joint if is_joint and not is_single else one_vs_rest, is_single)
