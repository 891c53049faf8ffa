"""What the commands need of DATA, in any format."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from fastdisc._models.inference.text import printable
from fastdisc._rows.stream import Batch, NamedArray, Stream
from fastdisc.cli._data.paths import shown
from fastdisc.io._svmlight.scan import progress

SPACE_ADVICE = "Free some space, or name another folder in the variable TMPDIR."
#: X, y, and the other arguments of `fit`.
Gathered = tuple[Any, Any, dict[str, Any]]


class Data(ABC):
    """DATA, and the `flags` for reading it that were given."""

    format: str

    def __init__(self, paths: list[str], flags: dict[str, Any]) -> None:
        self.paths, self._flags = paths, flags
        #: What messages call it.
        self.path = shown(paths[0]) + f" (and {len(paths) - 1:,} more)" * (len(paths) > 1)
        self.multilabel = "multilabel" in flags

    # For a new fit. `prepare` comes first.

    @abstractmethod
    def prepare(self, estimator: Any) -> None:
        """Suits the reading to the estimator, and the estimator's basis to the columns."""

    @abstractmethod
    def whole(self) -> Gathered: ...

    @abstractmethod
    def fit_streamed(self, estimator: Any) -> int:
        """Returns the number of rows."""

    def streams_by_default(self) -> bool:
        return False

    @abstractmethod
    def metadata(self) -> dict[str, Any]:
        """What a model should remember of the rows that were read."""

    def print_reading(self, model: Any) -> None:  # noqa: B027
        """Shows what was a guess, so that a misread is noticed."""

    # For a fitted model.

    def is_table(self, model: Any) -> bool:
        """Whether it is more than numbers in svmlight or Parquet."""
        return False

    @abstractmethod
    def _batches_for(
        self, model: Any, has_labels: bool, as_trained: bool, keep: list[str]
    ) -> Generator[Batch]: ...

    def batches_for(
        self, model: Any, has_labels: bool, as_trained: bool = False, keep: list[str] | None = None
    ) -> Generator[Batch]:
        """The rows with the model's columns, and if `as_trained` with the weights of its fit.

        Any warning comes after the last.
        """
        return self._counted(self._batches_for(model, has_labels, as_trained, keep or []))

    def training_rows(self, model: Any, groups: str | None = None) -> Gathered:
        batches = list(self.batches_for(model, True, True, None if groups is None else [groups]))
        X, y, others = gathered(batches)
        if groups is not None:
            others["groups"] = np.concatenate(
                [own for batch in batches for own in kept_of(batch).values()]
            )
        return X, y, others

    def large_training_stream(self, model: Any) -> Stream | None:
        """`training_rows` as a stream, if they are too many to hold."""
        return None

    def _counted(self, batches: Generator[Batch]) -> Generator[Batch]:
        n_rows = 0
        with closing(batches), progress(printable(self.path), sys.stderr.isatty()) as advance:
            for batch in batches:
                if size := batch.X.shape[0]:
                    yield batch
                    n_rows += size
                    advance(size)
        self._check_has_rows(n_rows)

    def _check_has_rows(self, n_rows: int) -> None:
        if n_rows == 0:
            raise ValueError(f"{self.path} has no rows.")


def kept_of(batch: Batch) -> dict[str, Any]:
    """The columns that a scan was asked to keep."""
    kept = getattr(batch, "kept", None)
    return {} if kept is None else dict(zip(kept.column_names, kept.columns, strict=True))


def gathered(batches: Iterable[Batch]) -> Gathered:
    first, *_ = batches = list(batches)
    columns = {
        name: _stacked([getattr(batch, name) for batch in batches])
        for name in ("X", "y", "sample_weight", "qid", "offset")
        if getattr(first, name) is not None
    }
    return columns.pop("X"), columns.pop("y"), columns


def _stacked(parts: list[Any]) -> Any:
    if sp.issparse(first := parts[0]):
        return sp.vstack(parts, "csr")
    if isinstance(first, pa.Table):
        return pa.concat_tables(parts, promote_options="permissive")
    whole = np.asarray(np.concatenate(parts))
    return NamedArray.of(whole, first.columns) if isinstance(first, NamedArray) else whole
