"""Pictures of a linear model's coefficients, and of what one term adds to its scores."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._inputs.arguments import check_count
from fastdisc._models.inference.selection import terms_that_fit
from fastdisc._models.inference.table import Summary
from fastdisc._rows.stream import is_batched
from fastdisc.basis._base import name_of
from fastdisc.basis._terms import Terms
from fastdisc.plot import _terms
from fastdisc.plot._common import LEGEND_BESIDE, axes, colour_of, short
from fastdisc.plot._estimates import Estimates, terms_of

_GRID_POINTS = 200


def coefficients(
    model: Any, X: Any = None, y: Any = None, *, summary: Any = None, top: int = 20, ax: Any = None
) -> Any:
    """Draws the coefficients that are furthest from 0, in their columns' own units.

    Parameters
    ----------
    model : fitted linear model, or Summary
        Where there are intervals, those furthest from 0 are drawn.
    X, y : as in fit, optional
        The training data, from which a logistic model gets intervals.
    summary : Summary, optional
        Gives the intervals instead, as for `effects`.
    top : int, default=20
        How many to draw.
    ax : matplotlib Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.
    """
    top = check_count("top", top, 1)
    if isinstance(model, Summary):
        if not (X is None and y is None and summary is None):
            raise ValueError("A summary is drawn as it is. Leave out X, y and summary=.")
        estimates = Estimates.of_table(model)
    elif (table := _table(model, terms := terms_of(model), X, y, summary)) is not None:
        estimates = Estimates.of_table(table)
    elif X is not None:
        raise ValueError("X is for the intervals, which need y too.")
    else:
        estimates = Estimates.of_model(model, terms, np.arange(terms.width))
    coef, margins = estimates.coef, estimates.margins()
    sizes = np.abs(coef) - (0 if margins is None else np.nan_to_num(margins))
    shown = np.argsort(-np.nan_to_num(sizes, nan=-1e300).max(axis=0), kind="stable")[:top]
    shown = shown[_falling(coef[:, shown])]
    labels = [_label(estimates.names[j], estimates.marks[:, j]) for j in shown]
    ax = _dots(
        ax, estimates, labels, coef[:, shown], None if margins is None else margins[:, shown]
    )
    ax.set_xlabel(_axis_label(f"{estimates.unit}, for each unit", estimates))
    if len(shown) < len(estimates.names):
        ax.set_title(f"{len(shown)} of {len(estimates.names):,} coefficients")
    return ax


def effects(
    model: Any,
    term: Any,
    X: Any = None,
    y: Any = None,
    *,
    summary: Any = None,
    top: int = 30,
    ax: Any = None,
) -> Any:
    """Draws what one term adds to the score: a number's curve, or a point for each level.

    It is measured from the reference level if there is one, and otherwise from the term's mean in
    training. A cross or a date shows its coefficients.

    Parameters
    ----------
    model : fitted linear model
        The model to draw.
    term : str
        The term's name, which is that of its input column.
    X, y : as in fit, optional
        The training data, from which a logistic model gets intervals. A curve spans the values in
        X; a spline needs none.
    summary : Summary, optional
        Gives the intervals instead. Pass it to reuse it, to choose `cov` or `level`, or if the fit
        had weights or an offset. With over two classes, the intervals are against its reference
        class.
    top : int, default=30
        Of many levels, draw this many of the commonest.
    ax : matplotlib Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.
    """
    terms, top = terms_of(model), check_count("top", top, 1)
    number = int(terms.of_column[terms.find(name_of(term), "term")[0]])
    columns, name = terms.columns[number], terms.names[number]
    if (table := _table(model, terms, X, y, summary, number)) is None:
        estimates = Estimates.of_model(model, terms, columns)
    else:
        estimates = Estimates.of_table(table, [terms.column_names[j] for j in columns])
    means = getattr(model, "column_means_", None)
    means = None if means is None else means[columns]
    is_curve = terms.kinds[number] in ("number", "spline", "function")
    if is_curve and len(terms.inputs[number]) == 1:
        ax, origin = _curve(ax, model, terms, number, estimates, means, X), ", from the mean"
        ax.set(xlabel=short(name), ylabel=_axis_label(estimates.unit + origin, estimates))
    else:
        ax, origin = _levels(ax, model, terms, number, estimates, means, top)
        ax.set_xlabel(_axis_label(estimates.unit + origin, estimates))
    return ax


def _table(
    model: Any, terms: Terms, X: Any, y: Any, summary: Any, term: int | None = None
) -> Summary | None:
    if summary is not None:
        if not isinstance(summary, Summary) or y is not None:
            raise ValueError("summary= takes the result of model.summary, in place of y.")
        return summary
    if y is None and not is_batched(X):
        return None
    if not hasattr(model, "summary"):
        raise ValueError(f"y is for the intervals, which {type(model).__name__} does not have.")
    # In a wide model the widest terms are held at their fitted values.
    fits = terms_that_fit(model, terms)
    numbers = np.flatnonzero(fits) if term is None or fits[term] else [term]
    wanted = None if fits.all() else [terms.names[t] for t in numbers]
    return model.summary(X, y, terms=wanted or None)


def _curve(
    ax: Any, model: Any, terms: Terms, term: int, estimates: Estimates, means: Any, X: Any
) -> Any:
    seen = _terms.values_of(model, terms, term, X)
    is_discrete = _terms.has_levels(model, terms, term)
    grid = np.unique(seen) if is_discrete else np.linspace(seen.min(), seen.max(), _GRID_POINTS)
    has_missing = terms.is_level[terms.columns[term]].any() and terms.kinds[term] != "function"
    rows = _terms.expanded(model, terms, term, np.append(grid, [np.nan] * int(has_missing)))
    if means is None:
        some = np.quantile(seen, (np.arange(_GRID_POINTS) + 0.5) / _GRID_POINTS)
        means = _terms.expanded(model, terms, term, some).mean(axis=0)
    # Missing cells can be separated while the curve is sound.
    means = means * ~(terms.is_level[terms.columns[term]] & np.isnan(estimates.coef).any(axis=0))
    values, margins = estimates.combined(rows - means)
    if np.isnan(estimates.coef).all() or np.isnan(values).all():
        why = " or ".join(sorted({*estimates.marks.ravel()} - {""}))
        raise ValueError(f"{terms.names[term]!r} has no curve: the summary marks it {why!r}.")
    ax = axes(ax)
    ax.axhline(0, color="0.6", linewidth=0.8)
    handles, names = [], list(estimates.series) if len(values) > 1 else []
    for k, own in enumerate(values):
        colour, curve = colour_of(k, len(values)), own[: len(grid)]
        handles += ax.plot(grid, curve, "." if is_discrete else "-", color=colour)
        if margins is not None:
            margin, band = margins[k, : len(grid)], ax.vlines if is_discrete else ax.fill_between
            band(grid, curve - margin, curve + margin, color=colour, alpha=0.2, lw=int(is_discrete))
        if has_missing:
            beside = grid[-1] + np.ptp(grid) * (0.06 + 0.015 * k)
            error = None if margins is None else margins[k, -1]
            ax.errorbar(beside, own[-1], error, fmt="D", color=colour, markersize=5)
    if has_missing:
        style = {"rotation": 90, "ha": "center", "color": "0.3"}
        ax.text(beside, 0.02, "missing", transform=ax.get_xaxis_transform(), **style)
    if len(seen) >= _GRID_POINTS // 10 and X is not None:  # a tick for each fiftieth of the rows
        ticks = np.quantile(seen, np.linspace(0, 1, 51))
        ax.plot(ticks, np.full(51, 0.015), "|", color="0.4", transform=ax.get_xaxis_transform())
    if names:
        ax.legend(handles, names, **LEGEND_BESIDE)
    return ax


def _levels(
    ax: Any, model: Any, terms: Terms, term: int, estimates: Estimates, means: Any, top: int
) -> tuple[Any, str]:
    """Also gives the words for what the effects are measured from."""
    name, kind, count = terms.names[term], terms.kinds[term], len(estimates.names)
    has_shares = means is not None and terms.is_level[terms.columns[term]].all()
    sizes = means if has_shares else np.nan_to_num(np.abs(estimates.coef)).max(axis=0)
    shown = np.sort(np.argsort(-sizes, kind="stable")[:top])
    rows = (shown[:, None] == np.arange(count)).astype(float)
    labels = [
        _label(estimates.names[j].removeprefix(f"{name}="), estimates.marks[:, j]) for j in shown
    ]
    origin, reference = "", None
    if kind in ("categorical", "bins"):
        if (reference := _terms.reference_of(model, terms, term)) is not None:
            rows = np.vstack([np.zeros(count), rows])
            labels.insert(0, short(reference.removeprefix(f"{name}=")) + " (reference)")
        elif not np.isnan(estimates.coef).any():
            # Only the penalty fixes what all levels share, which would widen every interval.
            rows, origin = rows - (1 / count if means is None else means), ", from the mean"
    values, margins = estimates.combined(rows)
    is_numbered = sum(label[:1].isdigit() for label in labels) >= len(labels) - 2 > 0
    order = _falling(values) if kind == "categorical" and not is_numbered else np.arange(len(rows))
    labels = [labels[j] for j in order]
    ax = _dots(
        ax, estimates, labels, values[:, order], None if margins is None else margins[:, order]
    )
    which = "commonest" if has_shares else "largest"
    ax.set_title(short(name) + f": the {top} {which} of {count:,}" * (top < count))
    return ax, origin


def _dots(
    ax: Any, estimates: Estimates, labels: list[str], values: np.ndarray, margins: Any
) -> Any:
    """A line for each label from the top down, with a point for each series."""
    n_series = len(values)
    ax = axes(ax, (6.8, 1.4 + len(labels) * min(0.16 + 0.08 * n_series, 0.6)))
    ax.axvline(0, color="0.6", linewidth=0.8)
    handles = []
    for k, own in enumerate(values):
        places = np.arange(len(labels)) + 0.7 * (k - (n_series - 1) / 2) / n_series
        style = {"fmt": "o", "markersize": 4, "color": colour_of(k, n_series), "elinewidth": 1.2}
        handles.append(
            ax.errorbar(own, places, None, None if margins is None else margins[k], **style)
        )
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    for place in range(0, len(labels), 2):
        ax.axhspan(place - 0.5, place + 0.5, color="0.95", linewidth=0, zorder=0)
    if n_series > 1:
        ax.legend(handles, estimates.series, **LEGEND_BESIDE)
    return ax


def _falling(values: np.ndarray) -> np.ndarray:
    """By the first series, with NaN last."""
    return np.argsort(-values[0], kind="stable")


def _label(name: str, marks: np.ndarray) -> str:
    return short(name) + (f" ({marks[0]})" if marks[0] and (marks == marks[0]).all() else "")


def _axis_label(text: str, estimates: Estimates) -> str:
    return f"{text}\n({estimates.interval})" if estimates.interval else text
