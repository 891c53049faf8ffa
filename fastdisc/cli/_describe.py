"""What `train` and `inspect` tell of a fitted model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastdisc.basis._terms import Terms
from fastdisc.cli._estimators import has_many_labels, reader_of
from fastdisc.cli._text import as_written, print_grid

_CLASSES_SHOWN = 5


def fit_figures(model: Any) -> Iterator[tuple[str, object]]:
    """Those that this kind of model has."""
    last = (getattr(model, "history_", None) or [{}])[-1]
    if hasattr(model, "classes_"):
        yield "labels" if has_many_labels(model) else "classes", len(model.classes_)
    if getattr(model, "n_queries_", 0):
        yield "queries", model.n_queries_
        yield "skipped", model.n_skipped_queries_
    if hasattr(model, "estimators_"):
        yield "models", len(model.estimators_)
    if hasattr(model, "n_pairs_"):
        yield "pairs", model.n_pairs_
    if hasattr(model, "C_"):
        least, most = np.min(model.C_), np.max(model.C_)
        yield "C", f"{least:.6g}" if least == most else f"{least:.3g}..{most:.3g}"
    if hasattr(model, "l1_ratio_"):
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


def terms_of(model: Any) -> Terms:
    return Terms(vars(reader_of(model)) | vars(model))


def print_columns(model: Any, described: Iterable[tuple[str, str, str, str]]) -> None:
    """How each column of a table was read, from a scan's `describe()` and the model's terms."""
    terms, names = terms_of(model), model.feature_names_in_.tolist()
    uses: dict[str, list[str]] = {}
    for place, inputs in enumerate(terms.inputs):
        for name in (names[j] for j in inputs):
            uses.setdefault(name, []).append(_term_in_words(terms, place))
    rows = [("column", "holds", "read as", "")]
    for name, use, kind, note in described:
        if use == "target" and hasattr(model, "classes_"):
            labels = list(map(repr, as_written(model.classes_).tolist()))
            more = ["..."] * (len(labels) > _CLASSES_SHOWN)
            use = f"target: {', '.join(labels[:_CLASSES_SHOWN] + more)}"
        elif use in ("feature", "category"):
            use = "; ".join(uses.get(name, ["numbers" if f"{name}[0]" in uses else "unused"]))
        rows.append((name, kind, use.removeprefix("sample_"), note))
    print_grid(rows, n_left=4)


def _term_in_words(terms: Terms, place: int) -> str:
    kind, width = terms.kinds[place], len(terms.columns[place])
    if kind == "number":
        return kind
    kind = "category" if kind == "categorical" else kind
    what = terms.names[place] if len(terms.inputs[place]) > 1 else kind
    return f"{what}, {width:,} column{'s' * (width != 1)}"
