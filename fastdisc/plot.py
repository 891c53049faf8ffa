"""Pictures of models and of how they are fitted. They need the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_array, check_consistent_length

from fastdisc import optimize
from fastdisc._inputs.arguments import check_choice, check_count
from fastdisc._inputs.labels import check_labels_present
from fastdisc._models.online.perceptron import Perceptron
from fastdisc._rows.by_row import as_cells
from fastdisc._rows.containers import column_names
from fastdisc.basis import Calendar, Categorical

try:
    import matplotlib.pyplot as plt
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as missing:
    raise ImportError("fastdisc.plot needs matplotlib: pip install 'fastdisc[plot]'.") from missing

__all__ = ["convergence", "decision_regions", "descent_paths", "perceptron_steps"]

_MARKERS = "os^Dv<>ph*"
_MOST_POINTS = 2000
_MOST_EPOCHS = 1000
_GREY, _DARK_GREY, _HATCH = "0.9", "0.6", "///"
_LEGEND_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}


def decision_regions(
    model: Any, X: Any, y: Any = None, *, resolution: int = 400, ax: Any = None
) -> Any:
    """What a fitted classifier predicts around two-column rows. Rejected areas are hatched.

    With y, up to 2,000 of the rows are drawn too.
    """
    if _has_levels(getattr(model, "basis_", None)):
        raise ValueError("A picture needs two columns of numbers, but the model has categories.")
    points = _plane(X)
    count = max(check_count("resolution", resolution), 2)
    across, up = np.meshgrid(*(np.linspace(*span, count) for span in _spans(points)))
    grid = _like(X, np.column_stack([across.ravel(), up.ravel()]))
    predicted = np.asarray(model.predict(grid)).reshape(across.shape)

    ax = _axes(ax)
    classes, is_rejected = np.asarray(model.classes_).tolist(), np.ones(across.shape, bool)
    handles = []
    for number, label in enumerate(classes):
        inside, colour = predicted == label, _colour(number, len(classes))
        is_rejected &= ~inside
        ax.contourf(across, up, inside, [0.5, 2], colors=[colour], alpha=0.25)
        handles.append(Patch(color=colour, alpha=0.4))
    if y is not None:
        handles = _scatter(ax, points, y, classes)
    if is_rejected.any():
        area = ax.contourf(across, up, is_rejected, [0.5, 2], colors=_GREY, hatches=[_HATCH])
        area.set(edgecolor=_DARK_GREY, linewidth=0)
        key = Patch(facecolor=_GREY, edgecolor=_DARK_GREY, hatch=_HATCH, linewidth=0)
        handles, classes = [*handles, key], [*classes, "rejected"]
    _name_axes(ax, X)
    ax.legend(handles, list(map(_text, classes)), **_LEGEND_BESIDE)
    return ax


def convergence(models: Any, *, x: str = "passes", minimum: Any = None, ax: Any = None) -> Any:
    """How fits progressed, against "passes", "seconds" or "steps".

    `models` is a fitted estimator, or a dict of them by the names for the legend. Objectives are
    drawn as their relative distance above `minimum`, by default the lowest that any reached.
    A cross-validation has a line for each of its fits, above that fit's own minimum. Online
    learners show their mistakes or their loss.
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

    ax = _axes(ax)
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
    ax.legend(handles, list(map(_text, histories)), frameon=False)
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


class _Update(NamedTuple):
    row: int
    before: np.ndarray
    after: np.ndarray


def perceptron_steps(
    X: Any, y: Any, *, step: int | None = None, estimator: Any = None, ax: Any = None
) -> Any:
    """The perceptron on two columns and two classes, taking the rows in order.

    `step=k` draws the k-th update: the row that was wrong, and the boundary before and after.
    Otherwise the first ten are drawn, from faint to dark. `estimator` gives the settings.
    """
    points, labels = _plane(X), as_cells(y)
    check_labels_present(labels)
    check_consistent_length(points, labels)
    classes = np.unique(labels)
    if len(classes) != 2:
        raise ValueError(f"perceptron_steps draws two classes, but y has {len(classes)}.")
    model = clone(Perceptron() if estimator is None else estimator).set_params(average=False)
    wanted = 10 if step is None else check_count("step", step)
    updates = list(islice(_updates(model, points, labels, classes), wanted))
    if step is not None and not 1 <= step <= len(updates):
        raise ValueError(f"There is no update {step}: they count from 1, and end on separation.")

    ax = _axes(ax)
    handles, names = _scatter(ax, points, labels, classes.tolist()), list(map(_text, classes))
    last = updates[-1]
    drawn = [update.after for update in updates] if step is None else [last.before, last.after]
    across, up = np.meshgrid(*_spans(np.vstack([points, *_nearest_points(drawn, points)])))

    def scores(weights: np.ndarray) -> np.ndarray:
        return np.asarray(weights[0] * across + weights[1] * up + weights[2])

    def boundary(weights: np.ndarray, name: str, **style: Any) -> None:
        if scores(weights).min() < 0 < scores(weights).max():
            handles.extend(
                ax.contour(across, up, scores(weights), [0], **style).legend_elements()[0]
            )
            names.append(name)

    shades = [_colour(0, 2), _colour(1, 2)]
    reach = np.abs(scores(last.after)).max() + 1
    ax.contourf(across, up, scores(last.after), [-reach, 0, reach], colors=shades, alpha=0.12)
    if step is None:
        for number, update in enumerate(updates, 1):
            colour = plt.get_cmap("viridis_r")(number / len(updates))
            width = 2.5 if update is last else 1.2
            boundary(update.after, f"after update {number}", colors=[colour], linewidths=width)
    else:
        boundary(last.before, "before", colors="0.4", linestyles="dashed")
        boundary(last.after, "after", colors="k")
        handles.append(ax.scatter(*points[last.row], s=200, c="none", edgecolors="C3", lw=2))
        names.append("mistake")
        ax.set_title(f"Update {step}")
    _name_axes(ax, X)
    ax.legend(handles, names, **_LEGEND_BESIDE)
    return ax


def _nearest_points(boundaries: list[np.ndarray], points: np.ndarray) -> list[np.ndarray]:
    """A point on each boundary, for the picture to include: early ones pass far from the rows."""
    spans = np.array(_spans(points))
    middle, size = spans.mean(axis=1), np.ptp(spans, axis=1)
    nearest = []
    for weights in boundaries:
        if (normal := weights[:2] * size).any():  # in the picture's units
            score = weights[:2] @ middle + weights[2]
            nearest.append(middle - score / (normal @ normal) * normal * size)
    return nearest


def _updates(model: Any, points: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> Any:
    weights = np.zeros(3)
    for _ in range(_MOST_EPOCHS):
        at_start = weights
        for row in range(len(points)):
            model.partial_fit(points[row : row + 1], labels[row : row + 1], classes=classes)
            after = np.append(model.coef_[0], model.intercept_)
            if (after != weights).any():
                yield _Update(row, weights, after)
                weights = after
        if weights is at_start:
            return


def descent_paths(A: Any, b: Any, x0: Any = None, *, n_steps: int = 30, ax: Any = None) -> Any:
    """Gradient descent beside conjugate gradient on x'Ax / 2 - b.x, for a 2 by 2 matrix A.

    Both search each line exactly; gradient descent takes at most `n_steps`.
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

    ax = _axes(ax)
    spans = _spans(np.array([*steepest, *conjugate, best + (best - start) / 4]))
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


def _axes(ax: Any) -> Any:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _has_levels(basis: Any) -> bool:
    return isinstance(basis, Categorical | Calendar) or any(
        map(_has_levels, getattr(basis, "bases_", ()))
    )


def _plane(X: Any) -> np.ndarray:
    points: np.ndarray = check_array(X, dtype=np.float64, input_name="X")
    if points.shape[1] != 2:
        raise ValueError(f"A picture needs two columns, but X has {points.shape[1]}.")
    return points


def _spans(points: np.ndarray) -> list[tuple[float, float]]:
    margins = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0) / 12, 1)
    return list(zip(points.min(axis=0) - margins, points.max(axis=0) + margins, strict=True))


def _like(X: Any, points: np.ndarray) -> Any:
    """A frame if X is one, since a model checks its columns' names."""
    names = column_names(X)
    return points if names is None else type(X)(dict(zip(names, points.T, strict=True)))


def _colour(number: int, n_classes: int) -> Any:
    return f"C{number}" if n_classes <= 10 else plt.get_cmap("turbo")(number / (n_classes - 1))


def _scatter(ax: Any, points: np.ndarray, y: Any, classes: list[Any]) -> list[Any]:
    check_consistent_length(points, y)
    shown = np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]
    points, labels = points[shown], np.asarray(y).ravel()[shown]
    return [
        ax.scatter(
            *points[labels == label].T,
            s=26 if len(points) < 500 else 10,
            color=_colour(number, len(classes)),
            marker=_MARKERS[number % len(_MARKERS)],
            edgecolors="white",
            linewidths=0.4,
            zorder=3,
        )
        for number, label in enumerate(classes)
    ]


def _name_axes(ax: Any, X: Any) -> None:
    names = column_names(X)
    across, up = ("column 0", "column 1") if names is None else map(_text, names)
    ax.set(xlabel=across, ylabel=up)


def _text(label: Any) -> str:
    """Matplotlib would read what stands between dollar signs as mathematics."""
    return str(label).replace("$", r"\$")
