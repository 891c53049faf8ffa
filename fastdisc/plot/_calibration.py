"""The reliability diagram: do a model's probabilities come true as often as they say?"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils import check_consistent_length, column_or_1d

from fastdisc._inputs.arguments import check_count
from fastdisc._inputs.design import check_aligned
from fastdisc._inputs.labels import encode_labels
from fastdisc._models.base.by_batches import on_batch
from fastdisc._rows.by_row import as_cells
from fastdisc._rows.containers import as_weights
from fastdisc._rows.stream import Batch, is_batched, is_dask
from fastdisc.plot._common import axes, colour_of, short

_MOST_CURVES = 6
_Z = float(ndtri(0.975))


def calibration(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    bins: int = 10,
    ax: Any = None,
) -> Any:
    """Draws how often a class occurs against its predicted probability.

    Bars are 95% Wilson intervals, and the legend gives the mean distance from the diagonal. With
    over six classes, it draws each row's likeliest class.

    Parameters
    ----------
    model : fitted classifier
        One with `predict_proba`.
    X, y, sample_weight, offset : as in score
        Labelled rows that the fit has not seen.
    bins : int, default=10
        The number of bins, each of equal weight.
    ax : matplotlib Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes drawn on.
    """
    bins = check_count("bins", bins, 1)
    if not hasattr(model, "predict_proba"):
        raise ValueError(f"calibration needs probabilities, which {model!r} does not give.")
    if is_dask(X) or not is_batched(X):
        check_aligned(X, y=y, sample_weight=sample_weight)
        options = {} if offset is None else {"offset": offset}
        parts = [
            _scored(
                model, model.predict_proba(X, **options), Batch(X, y, sample_weight=sample_weight)
            )
        ]
    elif y is None and sample_weight is None and offset is None:
        scored = ((on_batch("predict_proba", model, batch.X, batch.offset), batch) for batch in X)
        parts = [_scored(model, chances, batch) for chances, batch in scored if len(chances)]
    else:
        raise ValueError("A stream's batches hold y, the weights and any offset. Leave those out.")
    if not any(weight.any() for *_, weight in parts):
        raise ValueError("There is no row with any weight to draw.")
    chances, codes, weight = map(np.concatenate, zip(*parts, strict=True))
    classes = model.classes_
    if len(classes) > _MOST_CURVES:
        curves = [("the likeliest class", chances.max(axis=1), chances.argmax(axis=1) == codes)]
    else:
        shown = range(len(classes) == 2, len(classes))
        curves = [(short(classes[k]), chances[:, k], codes == k) for k in shown]

    ax = axes(ax, (5.2, 5))
    ax.plot([0, 1], [0, 1], "--", color="0.6", linewidth=1)
    handles, names, top = [], [], 0.0
    for k, (name, chance, occurs) in enumerate(curves):
        predicted, observed, sizes, low, high = _binned(chance, occurs, weight, bins)
        errors = np.maximum([observed - low, high - observed], 0)
        style = {"fmt": "o-", "markersize": 4, "color": colour_of(k, len(curves)), "linewidth": 1.2}
        handles.append(ax.errorbar(predicted, observed, errors, **style))
        names.append(f"{name}: off by {np.average(abs(predicted - observed), weights=sizes):.3f}")
        top = max(top, predicted.max(), high.max())
    span = np.array([-0.02, 1.02]) * (
        1 if top > 0.5 else 1.1 * top
    )  # a rare class needs a close look
    ax.set(xlabel="predicted probability", ylabel="observed share", xlim=span, ylim=span)
    ax.grid(alpha=0.25)
    ax.legend(handles, names, frameon=False, loc="upper left")
    return ax


def _scored(model: Any, chances: Any, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows' probabilities, class numbers and weights."""
    if batch.y is None:
        raise ValueError("calibration needs the true labels, but y is None.")
    chances, labels = np.asarray(chances), column_or_1d(as_cells(batch.y))
    check_consistent_length(chances, labels)
    present, codes = encode_labels(labels)
    numbers = {label: k for k, label in enumerate(model.classes_.tolist())}
    if unknown := [label for label in present.tolist() if label not in numbers]:
        raise ValueError(f"y holds {unknown[:10]}, but the classes are {list(numbers)[:10]}.")
    weight = as_weights(1 if batch.sample_weight is None else batch.sample_weight, len(labels))
    return chances, np.array([numbers[label] for label in present.tolist()], int)[codes], weight


def _binned(
    chance: np.ndarray, occurs: np.ndarray, weight: np.ndarray, n_bins: int
) -> tuple[np.ndarray, ...]:
    """Each bin's mean prediction, observed share, weight and interval. Ties share a bin."""
    n_bins = min(n_bins, len(chance))
    cuts = np.arange(1, n_bins) / n_bins
    edges = np.quantile(chance, cuts, weights=weight, method="inverted_cdf") if len(cuts) else cuts
    places = edges.searchsorted(chance)
    sums = np.array([np.bincount(places, weight * each) for each in (1, chance, occurs, weight)])
    sizes, predicted, observed, squares = sums[:, sums[0] > 0]
    # Uneven weights tell as much as this many equal rows would (Kish).
    share, n = observed / sizes, sizes**2 / squares
    middle = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    margin = _Z * np.sqrt(np.abs(share * (1 - share)) / n + (_Z / (2 * n)) ** 2) / (1 + _Z**2 / n)
    return predicted / sizes, share, sizes, middle - margin, middle + margin
