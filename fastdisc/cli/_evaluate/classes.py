"""A classifier's figures, measured a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from fastdisc._inputs.labels import as_weights
from fastdisc._rows.stream import Batch
from fastdisc.cli._evaluate.curves import Curves
from fastdisc.cli._scoring import applied, each_result
from fastdisc.cli._text import as_written, is_whole, warn

_LABELS_SHOWN = 10


class _Outcome(NamedTuple):
    """A model's view of one batch. Classes are positions, and -1 is none of them."""

    weight: np.ndarray
    predicted: np.ndarray
    log_probabilities: np.ndarray | None
    #: A column for each class, which ranks its rows against the rest.
    scores: np.ndarray | None


def classification_figures(
    model: Any, path: str, batches: Iterable[Batch], is_detailed: bool, positive: str | None
) -> dict[str, Any]:
    classes = model.classes_
    ranked = _ranked_classes(classes, positive)
    strangers = _Strangers(classes)
    n_rows = n_errors = n_rejected = 0
    total = wrong_total = known_total = loss = squares = 0.0
    # Its last column, which -1 reaches, is for the rows that a rule rejects.
    confusion = np.zeros((len(classes), len(classes) + 1) if is_detailed else 0)
    results = each_result(lambda batch: _outcome(model, batch, is_detailed), batches)
    with closing(Curves(len(ranked))) as curves:
        for batch, (weight, predicted, logs, scores) in results:
            truth = _places(batch.y, classes)
            strangers.note(batch.y, truth >= 0)
            is_wrong = (predicted != truth) | (truth < 0)
            n_rows += len(truth)
            n_errors += int(np.count_nonzero(is_wrong))
            n_rejected += int(np.count_nonzero(predicted < 0))
            total += weight.sum()
            wrong_total += weight[is_wrong].sum()
            counts = (truth >= 0) & (weight > 0)
            truth, weight = truth[counts], weight[counts]
            known_total += weight.sum()
            if logs is not None:
                loss -= logs[counts, truth] @ weight
            if scores is None:
                continue
            np.add.at(confusion, (truth, predicted[counts]), weight)
            curves.add(scores[counts][:, ranked], truth[:, None] == ranked, weight)
            if logs is not None:
                misses = np.exp(logs[counts][:, ranked]) - (truth[:, None] == ranked)
                squares += np.square(misses).sum(axis=1) @ weight
        areas = curves.mean_areas()

    strangers.report(path, has_loss=logs is not None)
    if not known_total:
        raise ValueError(f"{path} has no row with a known label and any weight.")
    figures: dict[str, Any] = {"rows": n_rows, "errors": n_errors}
    figures["accuracy"] = 1 - wrong_total / total
    if logs is not None:
        figures["log_loss"] = loss / known_total
    if rejects := getattr(model, "reject_label", None) is not None:
        figures["rejected"] = n_rejected
    if not is_detailed:
        return figures
    if not areas:
        warn(f"{path} has rows of only one class, for which there is no AUC or average precision.")
    figures |= areas | ({} if logs is None else {"brier_score": squares / known_total})
    names = as_written(classes).tolist()
    figures |= {"positive": names[ranked[0]]} if len(classes) == 2 else {}
    confusion = as_written(confusion if rejects else confusion[:, :-1])
    return figures | {"classes": names, "confusion_matrix": confusion}


def _ranked_classes(classes: np.ndarray, positive: str | None) -> np.ndarray:
    """The classes that get a curve and count in the Brier score: all, or one of two."""
    if positive is None:
        return np.arange(len(classes) == 2, len(classes))
    names = list(map(str, as_written(classes).tolist()))
    places = np.flatnonzero(_is_named(classes, positive))
    if len(names) != 2 or len(places) != 1:
        raise ValueError(
            f"--positive names one of two classes, but got {positive!r}, and the model's classes "
            f"are {names[:_LABELS_SHOWN]}."
        )
    return places


def _is_named(classes: np.ndarray, text: str) -> list[bool]:
    """A label that was read as a boolean or a number is named in any spelling: TRUE, +1, 1.0."""

    def is_named(label: Any) -> bool:
        if isinstance(label, bool):
            return text.lower() == str(label).lower()
        with suppress(ValueError):
            return text == str(label) or float(text) == label
        return False

    return list(map(is_named, classes.tolist()))


def _outcome(model: Any, batch: Batch, is_detailed: bool) -> _Outcome:
    weight = as_weights(1 if batch.sample_weight is None else batch.sample_weight, batch.X.shape[0])
    logs = scores = None
    if hasattr(model, "predict_log_proba"):
        logs = applied(model.predict_log_proba, batch)
        predicted = logs.argmax(axis=1)
    else:
        predicted = _places(applied(model.predict, batch), model.classes_)
    if is_detailed:
        if logs is None and hasattr(model, "predict_proba"):
            with np.errstate(divide="ignore"):
                logs = np.log(applied(model.predict_proba, batch))
        scores = applied(model.decision_function, batch) if logs is None else logs
        if len(model.classes_) == 2:  # log-odds keep apart the probabilities that round to 1
            scores = np.outer(scores if logs is None else logs[:, 1] - logs[:, 0], [-1, 1])
    return _Outcome(weight, predicted, logs, scores)


class _Strangers:
    """The labels of DATA that are none of the model's classes."""

    def __init__(self, classes: np.ndarray) -> None:
        self._classes = classes
        self._labels: np.ndarray | None = None
        self._are_whole, self._has_known = True, False

    def note(self, labels: np.ndarray, is_known: np.ndarray) -> None:
        self._has_known |= bool(is_known.any())
        if len(new := labels[~is_known]):
            self._are_whole &= is_whole(new)
            new = new if self._labels is None else np.append(self._labels, new)
            self._labels = np.unique(new)[:_LABELS_SHOWN]

    def report(self, path: str, has_loss: bool) -> None:
        if self._labels is None:
            return
        labels = self._labels.astype(np.int64) if self._are_whole else self._labels
        problem = (
            f"{path} has the labels {labels.tolist()}, but the model's classes are "
            f"{as_written(self._classes)[:_LABELS_SHOWN].tolist()}."
        )
        if not self._has_known:
            raise ValueError(problem)
        warn(f"{problem} Those rows count as errors{', and have no log loss' * has_loss}.")


def _places(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position among the classes, or -1."""
    places = np.full(len(labels), -1)
    for place, label in enumerate(classes.tolist()):
        places[labels == label] = place
    return places
