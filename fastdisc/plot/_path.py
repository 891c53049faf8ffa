"""The regularisation path of a cross-validation."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._inputs.arguments import check_choice, check_count
from fastdisc.basis._terms import Terms
from fastdisc.plot._common import LEGEND_BESIDE, axes, colour_of, short

_MOST_GREY_LINES = 300


def path(model: Any, *, show: str = "coefficients", top: int = 8, ax: Any = None) -> Any:
    """Draws a cross-validation's coefficients or score against C, as means over the folds.

    Parameters
    ----------
    model : fitted LogisticRegressionCV
        The search to draw.
    show : {"coefficients", "score"}, default="coefficients"
        The coefficients are those at the chosen l1_ratio. The score has a line for each l1_ratio,
        with a band of one standard error.
    top : int, default=8
        Name this many coefficients, the largest at the chosen C.
    ax : matplotlib Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.
    """
    check_choice("show", show, ("coefficients", "score"))
    top = check_count("top", top)
    if not hasattr(model, "coefs_paths_"):
        raise ValueError(f"path needs a fitted LogisticRegressionCV, got {model!r}.")
    order = np.argsort(model.Cs_)[: np.isfinite(model.Cs_).sum()]
    if len(order) < 2:
        raise ValueError("A path needs two finite values of C or more.")
    ax = axes(ax, (8, 4.6))
    is_score = show == "score"
    handles, names = _scores(ax, model, order) if is_score else _coefficients(ax, model, order, top)
    if np.isfinite(model.C_):
        handles.append(ax.axvline(model.C_, color="k", linestyle="--", linewidth=1))
        names.append(f"chosen C = {model.C_:.3g}")
    ax.set(xscale="log", xlabel="C (the penalty weakens to the right)")
    ax.legend(handles, names, **LEGEND_BESIDE)
    return ax


def _coefficients(ax: Any, model: Any, order: np.ndarray, top: int) -> tuple[list[Any], list[str]]:
    ratio, (n_outputs, width) = (
        np.abs(model.l1_ratios_ - model.l1_ratio_).argmin(),
        model.coef_.shape,
    )
    Cs = model.Cs_[order]
    lines = model.coefs_paths_[:, ratio, :, :, :width].mean(axis=0)[order].reshape(len(Cs), -1)
    ranks = np.lexsort([-np.abs(lines).max(axis=0), -np.abs(model.coef_).ravel()])
    named, rest = ranks[:top], ranks[top : top + _MOST_GREY_LINES]
    ax.axhline(0, color="0.6", linewidth=0.8)
    if len(rest):
        ax.plot(Cs, lines[:, rest], color="0.8", linewidth=0.7, zorder=1)
    handles, names, columns = [], [], Terms(vars(model)).column_names
    for number, line in enumerate(named[np.argsort(-lines[-1, named])]):
        handles += ax.plot(Cs, lines[:, line], color=colour_of(number, len(named)))
        output, column = divmod(int(line), width)
        of_class = f", for {short(model.classes_[output])}" if n_outputs > 1 else ""
        names.append(short(columns[column]) + of_class)
    ax.set_ylabel("coefficient")
    return handles, names


def _scores(ax: Any, model: Any, order: np.ndarray) -> tuple[list[Any], list[str]]:
    Cs, scores, handles = model.Cs_[order], model.scores_[:, :, order], []
    for number, by_fold in enumerate(scores.swapaxes(0, 1)):
        colour, mean = colour_of(number, scores.shape[1]), by_fold.mean(axis=0)
        error = by_fold.std(axis=0) / np.sqrt(max(len(by_fold) - 1, 1))
        handles += ax.plot(Cs, mean, "o-", markersize=4, color=colour)
        ax.fill_between(Cs, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
    scoring = model.scoring or "accuracy"
    ax.set_ylabel(f"{scoring if isinstance(scoring, str) else 'score'} on the test folds")
    ax.grid(alpha=0.25)
    return handles, [f"l1_ratio = {ratio:g}" for ratio in model.l1_ratios_]
