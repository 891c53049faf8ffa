"""Applying a model to DATA's batches."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from fastdisc._rows.stream import Batch

_Result = TypeVar("_Result")


def applied(method: Callable[..., _Result], batch: Batch, *arguments: Any) -> _Result:
    """One of a model's methods, with the rows' offsets if they have any."""
    return method(batch.X, *arguments, **({} if batch.offset is None else {"offset": batch.offset}))


def each_result(
    function: Callable[[Batch], _Result], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, _Result]]:
    """Holds a model's refusal until DATA has been read, as a fault of the file matters more."""
    refusal, n_rows = None, 0
    for batch in batches:
        if refusal is None:
            try:
                result = function(batch)
            except ValueError as error:
                refusal = _counted_from(n_rows, str(error))
            else:
                yield batch, result
        n_rows += batch.X.shape[0]
    if refusal is not None:
        raise ValueError(refusal)


def _counted_from(start: int, message: str) -> str:
    """A model counts rows from the start of the batch."""
    return re.sub(r"(?<=at row )\d+", lambda row: str(start + int(row[0])), message, count=1)
