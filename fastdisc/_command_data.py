"""Reads a command's DATA."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from fastdisc.io._svmlight import read_files
from fastdisc.io._svmlight_text import CHUNK_BYTES, ChunkReader, through_codec

#: The `qid` argument, if it was asked for and the file has one.
Queries = dict[str, Any]
_QID_BEFORE_ANY_COMMENT = re.compile(rb"(?:^|[\r\n])[^#\r\n]*qid:")


def read(
    path: str, index_base: int | None, wants_qid: bool
) -> tuple[Any, np.ndarray, Queries, bool]:
    query_id = wants_qid and _needs_qid(path)
    zero_based: Any = "auto" if index_base is None else index_base == 0
    try:
        (dataset,), zero_based = read_files([path], zero_based=zero_based, query_id=query_id)
    except ValueError as error:  # the reader's messages name its Python argument
        message = str(error).replace("zero_based=False", "see --index-base")
        rule = "a ranker needs on all rows of a pipe, and on all or none of a file"
        raise ValueError(message.replace("query_id=True requires", rule)) from error
    X, y, *qids = dataset
    if len(y) == 0:
        raise ValueError(f"{path} has no rows.")
    return X, y, {"qid": qids[0]} if qids else {}, zero_based


def read_for(
    model: Any, path: str, index_base: int | None, wants_qid: bool
) -> tuple[Any, np.ndarray, Queries]:
    """The file's rows at the model's width and index base."""
    width = model.n_features_in_
    remembered = model.metadata_.get("zero_based")
    if index_base is None and isinstance(remembered, bool):
        index_base = int(not remembered)
    X, y, queries, zero_based = read(path, index_base, wants_qid)
    if index_base is None and not zero_based and X.shape[1] < width:
        warnings.warn(
            f"Neither the model nor {path} tells whether indices start at 0 or at 1. They were "
            "read as starting at 1; pass --index-base to say.",
            stacklevel=1,
        )
    if X.shape[1] > width:
        warnings.warn(
            f"{path} has {X.shape[1]} columns and the model {width}; the "
            f"{np.count_nonzero(X.indices >= width)} values in unseen columns were dropped.",
            stacklevel=1,
        )
    X.resize(X.shape[0], width)
    vars(model).pop("feature_names_in_", None)  # the file's columns have only positions
    return X, y, queries


def _needs_qid(path: str) -> bool:
    """Every row needs one if any has one."""
    if Path(path).exists() and not Path(path).is_file():
        return True  # a pipe cannot be read twice
    with open(path, "rb") as file, through_codec(file, path, "rb") as text:
        reader, buffer = ChunkReader(text, path), bytearray(CHUNK_BYTES)
        while (chunk := reader.read(buffer)) is not None:
            lines = bytes(chunk.text)
            if b"qid:" in lines and _QID_BEFORE_ANY_COMMENT.search(lines):
                return True
    return False
