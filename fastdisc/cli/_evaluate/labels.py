"""The figures of a model with many labels a row, measured a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np

from fastdisc._rows.stream import Batch
from fastdisc.cli._evaluate.curves import Curves
from fastdisc.cli._scoring import each_result


def label_figures(model: Any, batches: Iterable[Batch]) -> dict[str, Any]:
    n_labels, has_probabilities = len(model.classes_), hasattr(model, "predict_proba")
    n_rows = n_errors = n_best_right = 0
    loss = squares = 0.0
    n_found, n_predicted, n_true = np.zeros((3, n_labels))
    with closing(Curves(n_labels)) as curves:
        for batch, scores in each_result(lambda batch: model.decision_function(batch.X), batches):
            truth, predicted = batch.y.toarray() > 0, scores > 0
            n_rows += len(truth)
            n_errors += int(np.count_nonzero((truth != predicted).any(axis=1)))
            n_best_right += int(truth[np.arange(len(truth)), scores.argmax(axis=1)].sum())
            n_found += (truth & predicted).sum(axis=0)
            n_predicted += predicted.sum(axis=0)
            n_true += truth.sum(axis=0)
            curves.add(scores, truth, np.ones(len(truth)))
            if has_probabilities:  # each is the sigmoid of its score
                losses = np.logaddexp(0, np.where(truth, -scores, scores))
                loss += losses.sum()
                squares += np.square(np.expm1(-losses)).sum()
        areas = curves.mean_areas()

    n_cells, sizes = n_rows * n_labels, n_predicted + n_true
    figures: dict[str, Any] = {"rows": n_rows, "labels": n_labels, "errors": n_errors}
    figures["accuracy"] = 1 - n_errors / n_rows
    figures["hamming_loss"] = (sizes - 2 * n_found).sum() / n_cells
    if has_probabilities:
        figures |= {"log_loss": loss / n_cells, "brier_score": squares / n_cells}
    if sizes.any():
        figures["micro_f1"] = 2 * n_found.sum() / sizes.sum()
        figures["macro_f1"] = np.mean(2 * n_found[sizes > 0] / sizes[sizes > 0])
    return figures | {"precision@1": n_best_right / n_rows} | areas
