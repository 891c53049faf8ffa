"""`fastdisc inspect`: a model's terms and coefficients, and with DATA their standard errors."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

import fastdisc as fd
from fastdisc.cli._data import Data
from fastdisc.cli._describe import fit_figures, terms_of
from fastdisc.cli._text import as_written, print_figures, print_grid
from fastdisc.cli._writers import write_tables


def inspect(
    model: Any,
    model_file: str,
    data: Data | None,
    terms: list[str] | None,
    cov: str | None,
    groups: str | None,
    output: str | None,
    output_format: str | None,
) -> int:
    is_for_reading = output is None and output_format is None
    if data is not None:
        summary = _summary(model, model_file, data, terms, cov, groups)
        if is_for_reading:
            print(summary)
        else:
            write_tables([pa.table(summary.to_frame().reset_index())], output, output_format)
    elif cov is not None or groups is not None:
        raise ValueError("Standard errors need DATA: the rows that the model was trained on.")
    elif is_for_reading:
        _print_model(model, _coefficients(model, terms))
    else:
        write_tables([_coefficients(model, terms)], output, output_format)
    return 0


def _summary(
    model: Any, path: str, data: Data, terms: list[str] | None, cov: str | None, groups: str | None
) -> Any:
    if not hasattr(model, "summary"):
        raise ValueError(
            f"The {type(model).__name__} in {path} has no standard errors. Leave DATA out, or "
            "train with --model logistic."
        )
    cov = cov or ("model" if groups is None else "cluster")
    if (cov == "cluster") != (groups is not None):
        raise ValueError("--cov cluster and --groups COLUMN go together.")
    if groups is None and (stream := data.large_training_stream(model)) is not None:
        return model.summary(stream, cov=cov, terms=terms)
    X, y, others = data.training_rows(model, groups)
    return model.summary(X, y, cov=cov, terms=terms, **others)


def _coefficients(model: Any, chosen: list[str] | None) -> pa.Table:
    """A row for each column of `coef_`. QDA has none, and shows each class's mean instead."""
    terms, values = terms_of(model), _by_output(model)
    if chosen is not None:
        columns = np.concatenate([terms.find(name, "--terms") for name in chosen])
    elif hasattr(model, "feature_names_in_") or "basis_" in vars(model):
        columns = np.arange(terms.width)
    else:  # sparse rows may have millions of columns, most of them never set
        columns = np.flatnonzero(np.any([own != 0 for own in values.values()], axis=0))
    of_column = terms.of_column[columns]
    names = {
        "term": [terms.names[place] for place in of_column],
        "column": [terms.column_names[place] for place in columns],
    }
    numbers = {name: own[columns] for name, own in values.items()}
    if chosen is None and hasattr(model, "intercept_") and hasattr(model, "coef_"):
        names = {key: ["(intercept)", *own] for key, own in names.items()}
        pairs = zip(numbers.items(), np.ravel(model.intercept_), strict=True)
        numbers = {name: np.append(intercept, own) for (name, own), intercept in pairs}
    return pa.table({key: pa.array(own, pa.string()) for key, own in names.items()} | numbers)


def _by_output(model: Any) -> dict[str, np.ndarray]:
    classes = as_written(getattr(model, "classes_", np.empty(0))).tolist()
    if not hasattr(model, "coef_"):
        parts = model.estimators_ if hasattr(model, "estimators_") else None
        if parts is not None:
            raise ValueError(f"A wrapper of {type(parts[0]).__name__} has no coefficients to show.")
        return {f"mean_{label}": own for label, own in zip(classes, model.means_, strict=True)}
    if len(coef := np.atleast_2d(model.coef_)) == 1:
        return {"coef": coef[0]}
    if isinstance(model, fd.OneVsOneClassifier):
        classes = [f"{second}_vs_{first}" for first, second in combinations(classes, 2)]
    return {f"coef_{label}": own for label, own in zip(classes, coef, strict=True)}


def _print_model(model: Any, table: pa.Table) -> None:
    terms, remembered = terms_of(model), model.metadata_
    figures = {"model": " ".join(repr(model).split()), "columns": model.n_features_in_}
    figures |= {"terms": len(terms)} | dict(fit_figures(model))
    for role in ("target", "weight", "qid", "offset"):
        if (name := remembered.get(f"{role}_column")) is not None:
            figures[role] = ", ".join(name) if isinstance(name, list) else name
    if len(getattr(model, "classes_", ())) == 2 and "coef" in table.column_names:
        figures["positive"] = as_written(model.classes_).tolist()[1]
    if "zero_based" in remembered:
        figures["x0"] = f"index {int(not remembered['zero_based'])}"
    print_figures(figures)
    print()
    rows, last = [table.column_names], None
    for term, name, *numbers in zip(*table.to_pydict().values(), strict=True):
        rows.append([term * (term != last), name, *(f"{number:.6g}" for number in numbers)])
        last = term
    if table["term"].equals(table["column"]):
        print_grid([row[1:] for row in rows], n_left=1)
    else:
        print_grid(rows, n_left=2)
