"""From a stream or a Dask collection to labelled rows."""

from __future__ import annotations

from typing import Any

from fastdisc._inputs.first_pass import first_pass
from fastdisc._rows.chunked.opening import open_chunks
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource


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
