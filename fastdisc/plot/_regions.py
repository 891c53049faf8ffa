"""Pictures of rows with two columns, and of the boundaries among them."""

from __future__ import annotations

from itertools import islice
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Patch
from sklearn.base import clone
from sklearn.utils.validation import check_array, check_consistent_length

from fastdisc._inputs.arguments import check_count
from fastdisc._inputs.labels import check_labels_present
from fastdisc._models.online.perceptron import Perceptron
from fastdisc._rows.by_row import as_cells
from fastdisc._rows.containers import column_names
from fastdisc.basis import Calendar, Categorical
from fastdisc.plot._common import LEGEND_BESIDE, axes, colour_of, literal, spans_of

_MARKERS = "os^Dv<>ph*"
_MOST_POINTS = 2000
_MOST_EPOCHS = 1000
_GREY, _DARK_GREY, _HATCH = "0.9", "0.6", "///"


def decision_regions(
    model: Any, X: Any, y: Any = None, *, resolution: int = 400, ax: Any = None
) -> Any:
    """Draws what a classifier predicts around rows of two columns. Rejected areas are hatched.

    Parameters
    ----------
    model : fitted classifier
        The model to draw.
    X : array or frame of shape (n_rows, 2)
        The rows that set the view.
    y : array of shape (n_rows,), optional
        With labels, up to 2,000 of the rows are drawn too.
    resolution : int, default=400
        The grid's points along each axis.
    ax : matplotlib Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.
    """
    if _has_levels(getattr(model, "basis_", None)):
        raise ValueError("A picture needs two columns of numbers, but the model has categories.")
    points = _plane(X)
    count = max(check_count("resolution", resolution), 2)
    across, up = np.meshgrid(*(np.linspace(*span, count) for span in spans_of(points)))
    grid = _like(X, np.column_stack([across.ravel(), up.ravel()]))
    predicted = np.asarray(model.predict(grid)).reshape(across.shape)

    ax = axes(ax)
    classes, is_rejected = np.asarray(model.classes_).tolist(), np.ones(across.shape, bool)
    handles = []
    for number, label in enumerate(classes):
        inside, colour = predicted == label, colour_of(number, len(classes))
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
    ax.legend(handles, list(map(literal, classes)), **LEGEND_BESIDE)
    return ax


class _Update(NamedTuple):
    row: int
    before: np.ndarray
    after: np.ndarray


def perceptron_steps(
    X: Any, y: Any, *, step: int | None = None, estimator: Any = None, ax: Any = None
) -> Any:
    """Draws the perceptron's updates on two columns and two classes, taking the rows in order.

    Parameters
    ----------
    X : array of shape (n_rows, 2)
        The rows.
    y : array of shape (n_rows,)
        Their labels.
    step : int, optional
        Draw this update alone: the row that was wrong, and the boundary before and after. By
        default the first ten are drawn, from faint to dark.
    estimator : Perceptron, optional
        Gives the settings.
    ax : matplotlib Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.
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

    ax = axes(ax)
    handles, names = _scatter(ax, points, labels, classes.tolist()), list(map(literal, classes))
    last = updates[-1]
    drawn = [update.after for update in updates] if step is None else [last.before, last.after]
    across, up = np.meshgrid(*spans_of(np.vstack([points, *_nearest_points(drawn, points)])))

    def scores(weights: np.ndarray) -> np.ndarray:
        return np.asarray(weights[0] * across + weights[1] * up + weights[2])

    def boundary(weights: np.ndarray, name: str, **style: Any) -> None:
        if scores(weights).min() < 0 < scores(weights).max():
            handles.extend(
                ax.contour(across, up, scores(weights), [0], **style).legend_elements()[0]
            )
            names.append(name)

    shades = [colour_of(0, 2), colour_of(1, 2)]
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
    ax.legend(handles, names, **LEGEND_BESIDE)
    return ax


def _nearest_points(boundaries: list[np.ndarray], points: np.ndarray) -> list[np.ndarray]:
    """A point on each boundary, for the picture to include: early ones pass far from the rows."""
    spans = np.array(spans_of(points))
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


def _has_levels(basis: Any) -> bool:
    return isinstance(basis, Categorical | Calendar) or any(
        map(_has_levels, getattr(basis, "bases_", ()))
    )


def _plane(X: Any) -> np.ndarray:
    points: np.ndarray = check_array(X, dtype=np.float64, input_name="X")
    if points.shape[1] != 2:
        raise ValueError(f"A picture needs two columns, but X has {points.shape[1]}.")
    return points


def _like(X: Any, points: np.ndarray) -> Any:
    """A frame if X is one, since a model checks its columns' names."""
    names = column_names(X)
    return points if names is None else type(X)(dict(zip(names, points.T, strict=True)))


def _scatter(ax: Any, points: np.ndarray, y: Any, classes: list[Any]) -> list[Any]:
    check_consistent_length(points, y)
    shown = np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]
    points, labels = points[shown], np.asarray(y).ravel()[shown]
    return [
        ax.scatter(
            *points[labels == label].T,
            s=26 if len(points) < 500 else 10,
            color=colour_of(number, len(classes)),
            marker=_MARKERS[number % len(_MARKERS)],
            edgecolors="white",
            linewidths=0.4,
            zorder=3,
        )
        for number, label in enumerate(classes)
    ]


def _name_axes(ax: Any, X: Any) -> None:
    names = column_names(X)
    across, up = ("column 0", "column 1") if names is None else map(literal, names)
    ax.set(xlabel=across, ylabel=up)
