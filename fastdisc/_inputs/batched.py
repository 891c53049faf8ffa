"""From a stream or a Dask collection to labelled rows."""

from __future__ import annotations

from typing import Any

from fastdisc._inputs.first_pass import first_pass
from fastdisc._rows.chunked.opening import open_chunks
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource
from fastdisc._rows.stream import is_batched, is_dask


def label_batches(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    class_weight: Any,
    pool: Pool,
    offset: Any = None,
) -> tuple[RowSource, dict[str, Any]]:
    """The rows, and the fitted attributes that follow from the data alone."""
    chunks = open_chunks(X, y, sample_weight, pool, bool(estimator.verbose), offset)
    return first_pass(chunks, estimator.basis, class_weight, pool)


def as_in_training(X: Any, model: Any) -> Any:
    """A stream with its columns read as they were for the model's fit; any other X as it is."""
    basis = vars(model).get("basis_")
    if basis is None or not basis._is_tabular or not is_batched(X) or is_dask(X):
        return X
    return X._as_frames()
