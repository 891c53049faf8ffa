"""What the commands need of DATA, in any format."""

from __future__ import annotations

import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from fastdisc._rows.stream import Batch, MakeBatches, Stream, checked_batches
from fastdisc.io._svmlight.scan import progress

SPACE_ADVICE = "Free some space, or name another folder in the variable TMPDIR."


class Data(ABC):
    """DATA and the options for reading it. `ranks` says that the model is a ranker."""

    path: str

    @abstractmethod
    def whole(self, ranks: bool) -> tuple[Any, np.ndarray, dict[str, Any]]:
        """X, y and the other arguments of `fit`."""

    @abstractmethod
    def fit_streamed(self, estimator: Any, ranks: bool) -> int:
        """Returns the number of rows."""

    @abstractmethod
    def metadata(self) -> dict[str, Any]:
        """What a model should remember of the rows that were read."""

    @abstractmethod
    def _batches_for(self, model: Any, has_labels: bool, ranks: bool) -> Generator[Batch]: ...

    def batches_for(self, model: Any, has_labels: bool, ranks: bool) -> Generator[Batch]:
        """The rows with the model's columns. Any warning comes after the last."""
        return self._counted(self._batches_for(model, has_labels, ranks))

    def _fit_counting(self, estimator: Any, stream: Stream) -> int:
        estimator.fit(counting := _Counting(stream, self._check_has_rows))
        return counting.n_rows

    def _counted(self, batches: Generator[Batch]) -> Generator[Batch]:
        n_rows = 0
        with closing(batches), progress(self.path, sys.stderr.isatty()) as advance:
            for batch in batches:
                if size := batch.X.shape[0]:
                    yield batch
                    n_rows += size
                    advance(size)
        self._check_has_rows(n_rows)

    def _check_has_rows(self, n_rows: int) -> None:
        if n_rows == 0:
            raise ValueError(f"{self.path} has no rows.")


class _Counting(Stream):
    """Tells how many rows a fit has read."""

    def __init__(self, stream: Stream, check: Callable[[int], None]) -> None:
        super().__init__(stream.make_batches)
        self._stream, self._is_guarded, self._check = stream, stream._is_guarded, check
        self.n_rows = 0

    @contextmanager
    def _for_many_passes(self) -> Iterator[MakeBatches]:
        def counted() -> Iterator[Batch]:
            n_rows = 0
            with closing(checked_batches(make_batches)) as batches:
                for batch in batches:
                    n_rows += batch.X.shape[0]
                    yield batch
            self._check(n_rows)
            self.n_rows = n_rows

        with self._stream._for_many_passes() as make_batches:
            yield counted


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
