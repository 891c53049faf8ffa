"""What each command does. Each returns its exit status."""

from __future__ import annotations

import csv
import io
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastdisc as fd
from fastdisc._command_data import read, read_for
from fastdisc._command_models import Choice, Parameters, build, set_verbose
from fastdisc._demo import demo
from fastdisc.io._atomic import check_writable, replacing

__all__ = ["demo", "evaluate", "predict", "train", "verify"]

_ROWS_PER_WRITE = 1 << 14


def train(
    data: str, output: str, model: Choice, parameters: Parameters, index_base: int | None
) -> int:
    estimator = build(model, parameters, verbose=sys.stderr.isatty())
    _check_output(output, data)
    X, y, queries, zero_based = read(data, index_base, _ranks(estimator))
    started = time.perf_counter()
    estimator.fit(X, y, **queries)
    seconds = time.perf_counter() - started
    fd.save(set_verbose(estimator, 0), output, {"zero_based": zero_based})
    _print_table(
        rows=X.shape[0],
        columns=X.shape[1],
        **dict(_fit_figures(estimator)),
        seconds=f"{seconds:.3f}",
    )
    return 0


def predict(
    model_file: str, data: str, output: str | None, proba: bool, index_base: int | None
) -> int:
    if output is not None:
        _check_output(output, data, model_file)
    model = fd.load(model_file)
    if proba and not hasattr(model, "predict_proba"):
        raise ValueError(
            f"The {type(model).__name__} in {model_file} gives no probabilities. Leave --proba "
            "out, or train with --model logistic, lda or qda, or --model sgd -p loss=log_loss."
        )
    X, _, _ = read_for(model, data, index_base, wants_qid=False)
    if _ranks(model):
        table = model.predict(X)[:, None]
    else:
        table = model.predict_proba(X) if proba else _as_written(model.predict(X))[:, None]
    if output is None:
        sys.stdout.writelines(_lines(table))
    else:
        with replacing(output) as file:
            file.writelines(text.encode() for text in _lines(table))
    return 0


def evaluate(model_file: str, data: str, index_base: int | None) -> int:
    model = fd.load(model_file)
    X, y, queries = read_for(model, data, index_base, _ranks(model))
    if _ranks(model):
        figures = _ranking_figures(model, data, X, y, **queries)
    else:
        figures = _classification_figures(model, data, X, y)
    _print_table(rows=len(y), **figures)
    return 0


def _ranking_figures(
    model: Any, data: str, X: Any, y: np.ndarray, qid: np.ndarray | None = None
) -> dict[str, object]:
    if qid is None and model.n_queries_:
        warnings.warn(
            f"The model was trained on queries, but {data} has no qid, so it is one list.",
            stacklevel=1,
        )
    ranking = y, model.predict(X), qid
    values = {"pairwise_accuracy": fd.metrics.pairwise_accuracy(*ranking)}
    if y.min() >= 0:
        values |= {"ndcg@10": fd.metrics.ndcg(*ranking, k=10), "ndcg": fd.metrics.ndcg(*ranking)}
    else:
        warnings.warn(f"{data} has negative targets, for which there is no NDCG.", stacklevel=1)
    if y.max() > 0:
        values["map"] = fd.metrics.mean_average_precision(*ranking)
    counts = {} if qid is None else {"queries": len(np.unique(qid))}
    return {**counts, **{name: f"{value:.4f}" for name, value in values.items()}}


def _classification_figures(model: Any, data: str, X: Any, y: np.ndarray) -> dict[str, object]:
    truth = _places(y, model.classes_)
    known, has_probabilities = truth >= 0, hasattr(model, "predict_log_proba")
    if not known.all():
        problem = (
            f"{data} has the labels {_as_written(np.unique(y[~known]))[:10].tolist()}, but the "
            f"model's classes are {_as_written(model.classes_)[:10].tolist()}."
        )
        if not known.any():
            raise ValueError(problem)
        also = ", and have no log loss" if has_probabilities else ""
        warnings.warn(f"{problem} Those rows count as errors{also}.", stacklevel=1)
    if has_probabilities:
        logs = model.predict_log_proba(X)
        predicted = logs.argmax(axis=1)
        others: dict[str, object] = {"log_loss": f"{-logs[known, truth[known]].mean():.4f}"}
    else:
        predicted, others = _places(model.predict(X), model.classes_), {}
        if getattr(model, "reject_label", None) is not None:
            others["rejected"] = np.count_nonzero(predicted < 0)
    errors = np.count_nonzero((predicted != truth) | ~known)
    return {"errors": errors, "accuracy": f"{1 - errors / len(y):.4f}", **others}


def _places(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position among the classes, or -1."""
    places = np.full(len(labels), -1)
    for place, label in enumerate(classes.tolist()):
        places[labels == label] = place
    return places


def verify(
    data: str,
    model: Choice,
    parameters: Parameters,
    full: bool,
    max_seconds: float,
    index_base: int | None,
) -> int:
    estimator = build(model, parameters)
    X, y, queries, _ = read(data, index_base, _ranks(estimator))
    report = fd.verify(estimator, X, y, full=full, max_seconds=max_seconds, **queries)
    print(report)
    return 0 if report.ok else 1


def _ranks(model: Any) -> bool:
    return isinstance(model, fd.PairwiseRanker)


def _fit_figures(model: Any) -> Iterator[tuple[str, object]]:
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


def _check_output(output: str, *inputs: str) -> None:
    """Refuses a bad destination before the work rather than after."""
    check_writable(output)
    if Path(output).is_file() and any(Path(output).samefile(path) for path in inputs):
        raise ValueError(f"The output {output} is also an input, which writing would destroy.")


def _as_written(labels: np.ndarray) -> np.ndarray:
    """Labels are read as floats, but were most likely written as integers."""
    is_whole = (
        labels.dtype.kind == "f" and (np.abs(labels) < 2**63).all() and not (labels % 1).any()
    )
    return labels.astype(np.int64) if is_whole else labels


def _lines(table: np.ndarray) -> Iterator[str]:
    for start in range(0, len(table), _ROWS_PER_WRITE):
        text = io.StringIO()
        rows = table[start : start + _ROWS_PER_WRITE].tolist()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
        yield text.getvalue()


def _print_table(**values: object) -> None:
    width = max(10, *map(len, values))
    for name, value in values.items():
        print(f"{name:<{width}} {value}")
