"""Pictures of how fits and descents proceed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_array

from fastdisc import optimize
from fastdisc._inputs.arguments import check_choice, check_count
from fastdisc.plot._common import axes, literal, spans_of


def convergence(models: Any, *, x: str = "passes", minimum: Any = None, ax: Any = None) -> Any:
    """Draws how fits progressed, from their `history_`.

    A cross-validation has a line for each of its fits, above that fit's own minimum. Online
    learners show their mistakes or their loss.

    Parameters
    ----------
    models : fitted estimator, or dict of them
        A dict's keys go in the legend.
    x : {"passes", "seconds", "steps"}, default="passes"
        The horizontal axis.
    minimum : float, optional
        Objectives are drawn as their relative distance above this; by default, the lowest that any
        reached.
    ax : matplotlib Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.
    """
    check_choice("x", x, ("passes", "seconds", "steps"))
    named = models if isinstance(models, Mapping) else {type(models).__name__: models}
    histories = {name: getattr(model, "history_", None) for name, model in named.items()}
    if not histories or not all(histories.values()):
        raise ValueError("Each model needs a history_ with a step in it, from an iterative fit.")
    records: list[Any] = list(histories.values())
    shared = set.intersection(*(set(history[0]) for history in records))
    figure = next((name for name in ("objective", "mistakes", "loss") if name in shared), None)
    if figure is None:
        raise ValueError("These models record different figures; draw them on separate axes.")

    ax = axes(ax)
    single = [history for history in records if "fold" not in history[0]]
    if minimum is None and single:
        minimum = min(step[figure] for history in single for step in history)
    handles = []
    for history in records:
        if "fold" in history[0]:
            handles.append(_draw_each_fit(ax, history, x))
            continue
        along = [step.get(x, number) for number, step in enumerate(history, 1)]
        values = np.array([step[figure] for step in history], float)
        values = _above(values, minimum) if figure == "objective" else values
        handles += ax.plot(along, values, marker="o" if len(values) <= 40 else "", markersize=4)
    ax.set(xlabel="passes over the data" if x == "passes" else x, ylabel=f"{figure} in the epoch")
    if figure == "objective":
        ax.set(yscale="log", ylabel="objective above the minimum (relative)")
    if x != "seconds":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlim(left=0)
    ax.grid(alpha=0.3)
    ax.legend(handles, list(map(literal, histories)), frameon=False)
    return ax


def _above(values: np.ndarray, lowest: float) -> np.ndarray:
    return np.where(values > lowest, (values - lowest) / (abs(lowest) or 1), np.nan)


def _draw_each_fit(ax: Any, history: list[dict[str, float]], x: str) -> Any:
    """Each fold and penalty has an objective of its own, so no line joins two of them."""
    fits = defaultdict(list)
    for number, step in enumerate(history, 1):
        fit = step["fold"], step["C"], step["l1_ratio"]
        fits[fit].append((step.get(x, number), step["objective"]))
    line = None
    for steps in fits.values():
        along, values = np.transpose(steps)
        colour = None if line is None else line.get_color()
        (line,) = ax.plot(along, _above(values, values.min()), ".-", color=colour, linewidth=1)
    return line


def descent_paths(A: Any, b: Any, x0: Any = None, *, n_steps: int = 30, ax: Any = None) -> Any:
    """Draws gradient descent beside conjugate gradient on ``x'Ax / 2 - b'x``.

    Both search each line exactly.

    Parameters
    ----------
    A : array of shape (2, 2)
        Symmetric and positive definite.
    b : array of shape (2,)
        The right-hand side.
    x0 : array of shape (2,), optional
        The start.
    n_steps : int, default=30
        The most steps of gradient descent.
    ax : matplotlib Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.
    """
    matrix, right = check_array(A, dtype=np.float64), np.asarray(b, np.float64)
    if matrix.shape != (2, 2) or right.shape != (2,):
        raise ValueError(f"A must be 2 by 2 and b of length 2, got {matrix.shape}, {right.shape}.")
    if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise ValueError("A must be symmetric and positive definite, or there is no minimum.")
    start = np.zeros(2) if x0 is None else np.asarray(x0, np.float64)
    conjugate, steepest = [start], [start]
    optimize.cg(matrix, right - matrix @ start, callback=lambda x: conjugate.append(start + x))
    best = conjugate[-1]
    for _ in range(check_count("n_steps", n_steps)):
        if np.linalg.norm(steepest[-1] - best) <= 1e-8 * np.linalg.norm(start - best):
            break
        # The first step of conjugate gradient is one of steepest descent.
        move = optimize.cg(matrix, right - matrix @ steepest[-1], maxiter=1).x
        steepest.append(steepest[-1] + move)

    ax = axes(ax)
    spans = spans_of(np.array([*steepest, *conjugate, best + (best - start) / 4]))
    half = max(high - low for low, high in spans) / 2
    middles = np.mean(spans, axis=1)
    across, up = np.meshgrid(*(np.linspace(at - half, at + half, 200) for at in middles))
    away = np.stack([across, up], axis=-1) - best
    ax.contour(across, up, np.sqrt((away @ matrix * away).sum(axis=-1)), 14, colors="0.8")
    for name, path in {"gradient descent": steepest, "conjugate gradient": conjugate}.items():
        style = "o-" if path is steepest else "s--"
        ax.plot(*np.transpose(path), style, markersize=4, label=f"{name}, {len(path) - 1} steps")
    ax.plot(*start, "ko", label="start")
    ax.plot(*best, "k*", markersize=12, label="minimum")
    ax.set(aspect="equal", xlabel="x[0]", ylabel="x[1]")
    ax.legend()
    return ax
