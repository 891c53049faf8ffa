"""`fastdisc predict`: named columns, or bare values with a line for each row."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastdisc._rows.stream import Batch
from fastdisc.cli import _writers
from fastdisc.cli._data import SPACE_ADVICE, Data, kept_of
from fastdisc.cli._estimators import has_many_labels, ranks
from fastdisc.cli._scoring import applied, each_result
from fastdisc.cli._text import as_written, is_whole, warn
from fastdisc.io._atomic import replacing
from fastdisc.io._spool import Spool

_ROWS_PER_WRITE = 1 << 14


def predict(
    model: Any,
    model_file: str,
    data: Data,
    output: str | None,
    output_format: str | None,
    proba: bool,
    keep: list[str] | None,
    top: int | None,
) -> int:
    if proba and not hasattr(model, "predict_proba"):
        raise ValueError(
            f"The {type(model).__name__} in {model_file} gives no probabilities. Leave --proba "
            "out, or train with --model logistic, lda or qda, or --model sgd -p loss=log_loss."
        )
    if top and ranks(model):
        raise ValueError(f"--top gives a row's best classes, but {model_file} is a ranker.")
    if top and top > len(model.classes_):
        raise ValueError(f"--top is {top}, but the model has {len(model.classes_)} classes.")
    asks_for_names = keep or top or output_format or _writers.format_of(output) == "parquet"
    with closing(data.batches_for(model, has_labels=False, keep=keep)) as batches:
        if asks_for_names or data.format == "CSV":
            results = each_result(partial(_columns, model, proba, top), batches)
            _writers.write_tables(_beside_kept(results), output, output_format)
        else:
            _write_bare(model, proba, batches, data.path, output)
    return 0


def _columns(model: Any, proba: bool, top: int | None, batch: Batch) -> dict[str, Any]:
    if ranks(model):
        return {"score": model.predict(batch.X)}
    if top:
        labels, values = applied(model.predict_top, batch, top)
        kind = "proba" if hasattr(model, "predict_proba") else "score"
        columns = {}
        for place in range(labels.shape[1]):
            columns[f"label_{place + 1}"] = _labels(model, labels[:, place])
            columns[f"{kind}_{place + 1}"] = values[:, place]
        return columns
    if has_many_labels(model):
        columns = {"label": pa.array(_label_lists(model, batch.X), pa.string())}
    else:
        columns = {"label": _labels(model, applied(model.predict, batch))}
    if proba:
        names = (f"proba_{label}" for label in as_written(model.classes_).tolist())
        columns |= zip(names, applied(model.predict_proba, batch).T, strict=True)
    return columns


def _labels(model: Any, predicted: np.ndarray) -> Any:
    """Of one type in every batch."""
    reject = getattr(model, "reject_label", None)
    possible = as_written(model.classes_).tolist() + [reject] * (reject is not None)
    if len(set(map(type, possible))) > 1:
        texts = {label: str(label) for label in possible}
        return pa.array([texts[label] for label in predicted.tolist()])
    return pa.array(predicted.astype(np.int64) if is_whole(model.classes_) else predicted)


def _label_lists(model: Any, X: Any) -> np.ndarray:
    """As svmlight writes them, such as "2,7"."""
    rows = model.decision_function(X) > 0
    return np.array([",".join(map(str, np.flatnonzero(row).tolist())) for row in rows], str)


def _beside_kept(results: Iterable[tuple[Batch, dict[str, Any]]]) -> Iterator[pa.Table]:
    for number, (batch, columns) in enumerate(results):
        kept: dict[str, Any] = {}
        given = kept_of(batch)
        for name, values in given.items():
            own = name
            while own in columns or (own != name and own in given):
                own = f"data_{own}"
            if own != name and number == 0:
                warn(f"The predictions have a column {name!r}, so the kept one is named {own!r}.")
            kept[own] = values
        yield pa.table(kept | columns)


def _write_bare(
    model: Any, proba: bool, batches: Iterable[Batch], path: str, output: str | None
) -> None:
    """Without a header, and with tabs between a row's values."""
    method = model.predict_proba if proba else model.predict
    if is_listed := has_many_labels(model) and not proba:
        method = partial(_label_lists, model)
    as_integers = not proba and not ranks(model)
    # Nothing is written until all rows have passed, so that no reader takes a part for the whole.
    purpose = f"the predictions for {path}"
    with closing(Spool(purpose, SPACE_ADVICE, memory_bytes=_writers.HELD_BYTES)) as spool:
        for _, result in each_result(partial(applied, method), batches):
            as_integers = as_integers and is_whole(result)
            table = result.reshape(len(result), -1)
            spool.add([table.astype(str) if table.dtype.kind in "OT" else table])
        tables = (table.astype(np.int64) if as_integers else table for (table,) in spool)
        texts = (text for table in tables for text in _lines(table, output, is_listed))
        if output is None:
            sys.stdout.writelines(texts)
        else:
            with replacing(output) as file:
                file.writelines(text.encode() for text in texts)


def _lines(table: np.ndarray, output: str | None, is_listed: bool) -> Iterator[str]:
    on_terminal = output is None and sys.stdout.isatty()
    for_spreadsheet = _writers.format_of(output) is not None
    for start in range(0, len(table), _ROWS_PER_WRITE):
        rows = table[start : start + _ROWS_PER_WRITE]
        if table.dtype.kind == "U" and not is_listed:
            cells = _writers.text_cells(pa.array(rows[:, 0]), "\t", on_terminal, for_spreadsheet)
            yield "".join((cell or '""') + "\n" for cell in cells.to_pylist())
        else:
            yield "".join("\t".join(map(str, row)) + "\n" for row in rows.tolist())
