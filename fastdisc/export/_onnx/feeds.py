"""A frame's columns as an exported model's inputs, read as the model itself would read them."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import scipy.sparse as sp
from onnx import ModelProto, helper

from fastdisc._inputs.offsets import as_offset
from fastdisc._rows.containers import as_frame
from fastdisc._rows.frames.columns import Column, as_text
from fastdisc._rows.frames.vectors import vectors_of
from fastdisc.export._onnx.model import INPUTS


def feeds_of(exported: ModelProto, X: Any, offset: Any) -> dict[str, np.ndarray]:
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    if exported.producer_name != "fastdisc" or INPUTS not in metadata:
        raise ValueError("onnx_inputs takes a model from fastdisc.export.to_onnx.")
    contents = json.loads(metadata[INPUTS])
    if (offset is None) == any(own["holds"] == "offset" for own in contents.values()):
        raise ValueError(f"This model {'needs an' if offset is None else 'takes no'} offset.")
    feeds: dict[str, np.ndarray] = {}
    for given in exported.graph.input:
        content, tensor = contents[given.name], given.type.tensor_type
        width = tensor.shape.dim[1].dim_value
        if content["holds"] == "matrix":
            values = X.toarray() if sp.issparse(X) else np.asarray(X)
        elif content["holds"] == "offset":
            n_rows = len(next(iter(feeds.values())))
            values = as_offset(offset, n_rows, max(width, 2))
        elif content["holds"] == "vector":
            known, is_missing = vectors_of(_column(X, content), width)
            values = np.full((len(is_missing), width), np.nan)
            values[~is_missing] = known
        else:
            values = _values(_column(X, content), content)[:, None]
        feeds[given.name] = values.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feeds


def _column(X: Any, content: dict[str, Any]) -> Column:
    if content["label"] is None:
        return as_frame(X)[content["place"]]
    frame = as_frame(X, labels=np.array([content["label"]], object))
    return frame[0 if frame.is_labelled else content["place"]]


def _values(column: Column, content: dict[str, Any]) -> np.ndarray:
    holds, missing = content["holds"], content["missing"]
    if holds == "time":
        instants, zone = column.instants
        if (zone is None) != (content["zone"] is None) and not np.isnat(instants).all():
            raise column.error("has a time zone, or had one in training, but not both")
        return (instants - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    if holds not in ("text", "integer"):
        return column.numbers
    codes, values = column.distinct
    values = list(map(as_text, values)) if holds == "text" else values
    if missing in values:
        raise column.error(
            f"holds {missing!r}, which stands for a missing cell",
            column.distinct.first_row(values.index(missing)),
            "Export the model with another missing=.",
        )
    return np.array([missing if value is None else value for value in values], object)[codes]
