"""`fastdisc evaluate`: which figures a model gets, and how they are printed."""

from __future__ import annotations

import json
import math
from contextlib import closing
from typing import Any

import numpy as np

from fastdisc.cli._data import Data
from fastdisc.cli._estimators import has_many_labels, ranks
from fastdisc.cli._evaluate.classes import classification_figures
from fastdisc.cli._evaluate.labels import label_figures
from fastdisc.cli._evaluate.ranking import Convention, ranking_figures
from fastdisc.cli._text import print_figures, print_grid, say

_MOST_CLASSES_IN_A_GRID, _CONFUSIONS_LISTED = 25, 20


def evaluate(
    model: Any,
    model_file: str,
    data: Data,
    as_json: bool,
    details: bool,
    positive: str | None,
    **given: Any,
) -> int:
    """`given` holds the flags of a ranker's `Convention`."""
    given = {name: value for name, value in given.items() if value is not None}
    if given and not ranks(model):
        raise ValueError(
            f"--{next(iter(given))} is for a ranker, but {model_file} is a classifier."
        )
    if positive is not None and (ranks(model) or has_many_labels(model)):
        raise ValueError(f"--positive is for a classifier of two classes, unlike {model_file}.")
    # Scripts read the short list that numbers in svmlight or Parquet give, so it never grows.
    details = details or as_json or bool(given) or positive is not None or data.is_table(model)
    with closing(data.batches_for(model, has_labels=True)) as batches:
        if ranks(model):
            figures = ranking_figures(model, data.path, batches, details, Convention(**given))
        elif has_many_labels(model):
            figures = label_figures(model, batches)
        else:
            figures = classification_figures(model, data.path, batches, details, positive)
    if as_json:
        print(json.dumps({name: _for_json(own) for name, own in figures.items()}, default=str))
        return 0
    classes, confusion = figures.pop("classes", None), figures.pop("confusion_matrix", None)
    print_figures({name: _rounded(name, value) for name, value in figures.items()})
    if confusion is not None:
        print()
        _print_confusion(classes, confusion)
    if "ndcg" in figures:
        say("note", Convention(**given))
    return 0


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _rounded(name: str, value: Any) -> Any:
    return f"{value:.4f}" if isinstance(value, float) and name != "positive" else value


def _print_confusion(classes: list[Any], confusion: np.ndarray) -> None:
    predicted = [*classes, "(rejected)"][: confusion.shape[1]]
    shown = "{:d}".format if confusion.dtype.kind == "i" else "{:.6g}".format
    if len(classes) <= _MOST_CLASSES_IN_A_GRID:
        rows = ([name, *map(shown, row)] for name, row in zip(classes, confusion, strict=True))
        print_grid([["true \\ predicted", *predicted], *rows], n_left=1)
        return
    mistakes = [(confusion[i, j], i, j) for i, j in np.argwhere(confusion) if i != j]
    commonest = sorted(mistakes, key=lambda mistake: -mistake[0])[:_CONFUSIONS_LISTED]
    rows = ([classes[i], predicted[j], shown(count)] for count, i, j in commonest)
    print("The commonest mistakes; --json gives the whole confusion matrix.")
    print_grid([["true", "predicted", "rows"], *rows], n_left=2)
