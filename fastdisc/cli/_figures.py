"""The figures that `train` reports, and those that `evaluate` measures a batch at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import fastdisc as fd
from fastdisc._inputs.labels import as_weights
from fastdisc._rows.stream import Batch
from fastdisc.cli._data import warn

_LABELS_SHOWN = 10


class FirstError:
    """Keeps a model's refusal until DATA has been read, as a fault of the file matters more."""

    def __init__(self) -> None:
        self._message: str | None = None
        self.n_rows = 0

    def attempt(self, function: Callable[[Any], Any], X: Any) -> Any:
        """`function` of the next batch, or None from the first refusal on."""
        start, self.n_rows = self.n_rows, self.n_rows + X.shape[0]
        if self._message is None:
            try:
                return function(X)
            except ValueError as error:  # it counts rows from the start of the batch
                self._message = re.sub(
                    r"(?<=at row )\d+", lambda row: str(start + int(row[0])), str(error), count=1
                )
        return None

    def check(self) -> None:
        if self._message is not None:
            raise ValueError(self._message)


def fit_figures(model: Any) -> Iterator[tuple[str, object]]:
    """Those that this kind of model has."""
    last = (getattr(model, "history_", None) or [{}])[-1]
    if hasattr(model, "classes_"):
        yield "classes", len(model.classes_)
    if getattr(model, "n_queries_", 0):
        yield "queries", model.n_queries_
        yield "skipped", model.n_skipped_queries_
    if hasattr(model, "estimators_"):
        yield "models", len(model.estimators_)
    if hasattr(model, "n_pairs_"):
        yield "pairs", model.n_pairs_
    if hasattr(model, "C_"):
        yield "C", f"{model.C_:.6g}"
        yield "l1_ratio", f"{model.l1_ratio_:.6g}"
    if hasattr(model, "objective_"):
        yield "objective", f"{model.objective_:.10g}"
    if "loss" in last:
        yield "loss", f"{last['loss']:.6g}"
    if "mistakes" in last:
        yield "mistakes", last["mistakes"]
    if hasattr(model, "t_") or "mistakes" in last:  # the batch solver's iterations are not epochs
        yield "epochs", model.n_iter_
    if hasattr(model, "converged_"):
        yield "converged", "yes" if model.converged_ else "no"
    if hasattr(model, "n_passes_"):
        yield "passes", f"{model.n_passes_:.1f}"


def ranking_figures(model: Any, path: str, batches: Iterable[Batch]) -> dict[str, object]:
    first_error = FirstError()
    parts = [
        (b.y, first_error.attempt(model.predict, b.X), b.qid, b.sample_weight) for b in batches
    ]
    if parts[0][2] is None and model.n_queries_:
        warn(f"The model was trained on queries, but {path} has no qid, so it is one list.")
    first_error.check()
    columns: list[Any] = [
        None if column[0] is None else np.concatenate(column) for column in zip(*parts, strict=True)
    ]
    del parts
    y, scores, qid, weight = columns
    ranking = y, scores, qid
    values = {"pairwise_accuracy": fd.metrics.pairwise_accuracy(*ranking, sample_weight=weight)}
    if y.min() >= 0:
        values |= {"ndcg@10": fd.metrics.ndcg(*ranking, k=10), "ndcg": fd.metrics.ndcg(*ranking)}
    else:
        warn(f"{path} has negative targets, for which there is no NDCG.")
    if y.max() > 0:
        values["map"] = fd.metrics.mean_average_precision(*ranking)
    counts = {"rows": len(y)} | ({} if qid is None else {"queries": len(np.unique(qid))})
    return {**counts, **{name: f"{value:.4f}" for name, value in values.items()}}


def classification_figures(model: Any, path: str, batches: Iterable[Batch]) -> dict[str, object]:
    has_probabilities, first_error = hasattr(model, "predict_log_proba"), FirstError()
    method = model.predict_log_proba if has_probabilities else model.predict
    strangers, are_strangers_whole = None, True
    n_known = n_errors = n_rejected = 0
    total = wrong_total = known_total = loss = 0.0

    def weights_and_result(X: Any) -> tuple[np.ndarray, np.ndarray]:
        given = batch.sample_weight
        return as_weights(1 if given is None else given, len(truth)), method(X)

    for batch in batches:
        truth = _places(batch.y, model.classes_)
        known = truth >= 0
        n_known += int(np.count_nonzero(known))
        if len(new := batch.y[~known]):
            are_strangers_whole &= is_whole(new)
            strangers = np.unique(new if strangers is None else np.append(strangers, new))
            strangers = strangers[:_LABELS_SHOWN]
        if (outcome := first_error.attempt(weights_and_result, batch.X)) is None:
            continue
        weight, result = outcome
        if has_probabilities:
            predicted, counts = result.argmax(axis=1), known & (weight > 0)
            loss -= result[counts, truth[counts]] @ weight[counts]
        else:
            predicted = _places(result, model.classes_)
        is_wrong = (predicted != truth) | ~known
        n_errors += int(np.count_nonzero(is_wrong))
        n_rejected += int(np.count_nonzero(predicted < 0))
        total += weight.sum()
        wrong_total += weight[is_wrong].sum()
        known_total += weight[known].sum()

    if strangers is not None:
        classes = model.classes_
        problem = (
            f"{path} has the labels {_shown(strangers, are_strangers_whole)}, but the model's "
            f"classes are {_shown(classes, is_whole(classes))}."
        )
        if not n_known:
            raise ValueError(problem)
        also = ", and have no log loss" if has_probabilities else ""
        warn(f"{problem} Those rows count as errors{also}.")
    first_error.check()
    if not known_total:
        raise ValueError(f"{path} has no row with a known label and any weight.")
    figures: dict[str, object] = {"rows": first_error.n_rows, "errors": n_errors}
    figures["accuracy"] = f"{1 - wrong_total / total:.4f}"
    if has_probabilities:
        figures["log_loss"] = f"{loss / known_total:.4f}"
    elif getattr(model, "reject_label", None) is not None:
        figures["rejected"] = n_rejected
    return figures


def _places(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position among the classes, or -1."""
    places = np.full(len(labels), -1)
    for place, label in enumerate(classes.tolist()):
        places[labels == label] = place
    return places


def is_whole(labels: np.ndarray) -> bool:
    """Labels are read as floats, but were most likely written as integers."""
    return bool(
        labels.dtype.kind == "f" and (np.abs(labels) < 2**63).all() and not (labels % 1).any()
    )


def _shown(labels: np.ndarray, as_integers: bool) -> list[Any]:
    return list((labels.astype(np.int64) if as_integers else labels)[:_LABELS_SHOWN].tolist())
