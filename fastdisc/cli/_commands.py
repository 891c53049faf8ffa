"""What each command does. Each returns its exit status."""

from __future__ import annotations

import csv
import io
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import fastdisc as fd
from fastdisc.cli._data import SPACE_ADVICE, Data, is_parquet
from fastdisc.cli._demo import demo
from fastdisc.cli._estimators import Choice, Parameters, build, set_verbose
from fastdisc.cli._figures import (
    FirstError,
    classification_figures,
    fit_figures,
    is_whole,
    ranking_figures,
)
from fastdisc.io._atomic import check_writable, replacing
from fastdisc.io._spool import Spool

__all__ = ["demo", "evaluate", "predict", "train", "verify"]

_ROWS_PER_WRITE, _HELD_BYTES = 1 << 14, 1 << 24


def train(data: Data, output: str, model: Choice, parameters: Parameters, stream: bool) -> int:
    estimator = build(model, parameters, verbose=sys.stderr.isatty())
    _check_output(output, data.path)
    if stream:
        started = time.perf_counter()
        n_rows = data.fit_streamed(estimator, _ranks(estimator))
    else:
        X, y, others = data.whole(_ranks(estimator))
        started, n_rows = time.perf_counter(), len(y)
        estimator.fit(X, y, **others)
    seconds = time.perf_counter() - started
    fd.save(set_verbose(estimator, 0), output, data.metadata())
    _print_table(
        rows=n_rows,
        columns=estimator.n_features_in_,
        **dict(fit_figures(estimator)),
        seconds=f"{seconds:.3f}",
    )
    return 0


def predict(model_file: str, data: Data, output: str | None, proba: bool) -> int:
    if output is not None:
        _check_output(output, data.path, model_file)
    model = fd.load(model_file)
    if proba and not hasattr(model, "predict_proba"):
        raise ValueError(
            f"The {type(model).__name__} in {model_file} gives no probabilities. Leave --proba "
            "out, or train with --model logistic, lda or qda, or --model sgd -p loss=log_loss."
        )
    method = model.predict_proba if proba else model.predict
    as_integers, first_error = not proba and not _ranks(model), FirstError()
    # Nothing is written until all rows have passed, so that no reader takes a part for the whole.
    purpose = f"the predictions for {data.path}"
    with closing(Spool(purpose, SPACE_ADVICE, memory_bytes=_HELD_BYTES)) as spool:
        with closing(data.batches_for(model, has_labels=False, ranks=_ranks(model))) as batches:
            for batch in batches:
                if (result := first_error.attempt(method, batch.X)) is not None:
                    as_integers = as_integers and is_whole(result)
                    table = result.reshape(len(result), -1)
                    spool.add([table.astype(str) if table.dtype.kind in "OT" else table])
        first_error.check()
        tables = (table.astype(np.int64) if as_integers else table for (table,) in spool)
        texts = (text for table in tables for text in _lines(table))
        if output is None:
            sys.stdout.writelines(texts)
        else:
            with replacing(output) as file:
                file.writelines(text.encode() for text in texts)
    return 0


def evaluate(model_file: str, data: Data) -> int:
    model = fd.load(model_file)
    measure = ranking_figures if _ranks(model) else classification_figures
    with closing(data.batches_for(model, has_labels=True, ranks=_ranks(model))) as batches:
        figures = measure(model, data.path, batches)
    _print_table(**figures)
    return 0


def verify(
    data: Data, model: Choice, parameters: Parameters, full: bool, max_seconds: float
) -> int:
    estimator = build(model, parameters)
    X, y, others = data.whole(_ranks(estimator))
    report = fd.verify(estimator, X, y, full=full, max_seconds=max_seconds, **others)
    print(report)
    return 0 if report.ok else 1


def _ranks(model: Any) -> bool:
    return isinstance(model, fd.PairwiseRanker)


def _check_output(output: str, *inputs: str) -> None:
    """Refuses a bad destination before the work rather than after."""
    check_writable(output)
    target = Path(output).resolve()
    if target.is_file() and any(
        target.samefile(path) or (Path(path).resolve() in target.parents and is_parquet(target))
        for path in inputs
    ):
        raise ValueError(f"The output {output} is also an input, which writing would destroy.")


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
