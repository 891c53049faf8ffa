"""DATA as svmlight text, whose columns have positions and no names."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastdisc._rows.stream import Batch, MakeBatches, Stream, checked_batches
from fastdisc.cli._data.base import SPACE_ADVICE, Data, Gathered
from fastdisc.cli._estimators import has_many_labels, has_table_basis, ranks
from fastdisc.cli._text import warn
from fastdisc.io._svmlight.load import checked_options, read_files
from fastdisc.io._svmlight.scan import SvmlightStream
from fastdisc.io._svmlight.text import CHUNK_BYTES, ChunkReader, LineError, through_codec

_MOST_SCORES = 1 << 21
_QID_BEFORE_ANY_COMMENT = re.compile(rb"(?:^|[\r\n])[^#\r\n]*qid:")


class SvmlightData(Data):
    format = "svmlight"

    def __init__(self, paths: list[str], flags: dict[str, Any]) -> None:
        if len(paths) > 1:
            raise ValueError(f"svmlight is read from one file, but {paths[1]} follows {paths[0]}.")
        super().__init__(paths, flags)
        if "://" in self.path and not Path(self.path).exists():
            raise ValueError(f"svmlight is read from a local file, so download {self.path}.")
        self.index_base: int | None = flags.get("index_base")

    def prepare(self, estimator: Any) -> None:
        self._ranks = ranks(estimator)

    def whole(self) -> Gathered:
        with _reworded():
            options = self._options(self._ranks)
            ((X, y, *qids),), zero_based = read_files([self.path], **options)
        self._check_has_rows(X.shape[0])
        self.index_base = int(not zero_based)
        return X, y, {"qid": qids[0]} if qids else {}

    def fit_streamed(self, estimator: Any) -> int:
        if self.multilabel:
            raise ValueError("--multilabel fits in memory, so leave --stream out.")
        with _reworded():
            stream = self._stream(self._ranks)
            stream._verbose = bool(estimator.verbose)
            estimator.fit(counting := _Counting(stream, self._check_has_rows))
        if stream._layout is not None:
            self.index_base = int(not stream._layout[1])
        return counting.n_rows

    def metadata(self) -> dict[str, Any]:
        return {"zero_based": self.index_base == 0}

    def _options(self, wants_qid: bool) -> dict[str, Any]:
        zero_based = "auto" if self.index_base is None else self.index_base == 0
        query_id = wants_qid and _needs_qid(self.path)
        return {"zero_based": zero_based, "query_id": query_id, "multilabel": self.multilabel}

    def _stream(self, wants_qid: bool) -> SvmlightStream:
        options = checked_options(None, **self._options(wants_qid), dtype=np.float64)
        stream = SvmlightStream([self.path], options, None, cache=True)
        stream._advice = SPACE_ADVICE
        return stream

    def _batches_for(
        self, model: Any, has_labels: bool, as_trained: bool, keep: list[str]
    ) -> Generator[Batch]:
        if keep:
            raise ValueError(f"{self.path} is read as svmlight, which has no column {keep[0]!r}.")
        if has_table_basis(model) and hasattr(model, "feature_names_in_"):
            raise ValueError(
                f"The model finds its columns by name, but {self.path} is read as svmlight. If it "
                "is a table in text, add --format csv."
            )
        if self.multilabel and not has_many_labels(model):
            raise ValueError("The model has one label a row, so leave --multilabel out.")
        self.multilabel = has_many_labels(model)
        batches = self._as_wide_as(model, has_labels)
        return self._with_labels_of(model, batches, has_labels) if self.multilabel else batches

    def _with_labels_of(
        self, model: Any, batches: Generator[Batch], has_labels: bool
    ) -> Generator[Batch]:
        """In batches small enough to hold a score for each row and label."""
        n_labels, n_unknown = len(model.classes_), 0
        step = max(1, _MOST_SCORES // n_labels)
        with closing(batches):
            for batch in batches:
                n_unknown += int(np.count_nonzero(batch.y.indices >= n_labels))
                batch.y.resize(n_rows := batch.X.shape[0], n_labels)
                for rows in (slice(start, start + step) for start in range(0, n_rows, step)):
                    yield replace(batch, X=batch.X[rows], y=batch.y[rows])
        if n_unknown and has_labels:
            warn(
                f"{n_unknown:,} of the labels in {self.path} are above {n_labels - 1}, the model's "
                "last, and are left out."
            )

    def _as_wide_as(self, model: Any, has_labels: bool) -> Generator[Batch]:
        width, widest, n_dropped, has_rows = model.n_features_in_, 0, 0, False
        remembered = model.metadata_.get("zero_based")
        if self.index_base is None and isinstance(remembered, bool):
            self.index_base = int(not remembered)
        vars(model).pop("feature_names_in_", None)  # the file's columns have only positions
        with _reworded():
            stream = self._stream(ranks(model) and has_labels)
            stream._verbose = sys.stderr.isatty()
            is_guessed = self.index_base is None
            with closing(iter(stream) if is_guessed else stream._batches_as_parsed()) as batches:
                for batch in batches:
                    widest, has_rows = max(widest, batch.X.shape[1]), True
                    if batch.X.shape[1] > width:
                        n_dropped += int(np.count_nonzero(batch.X.indices >= width))
                    batch.X.resize(batch.X.shape[0], width)
                    yield batch
        if has_rows and stream._layout and not stream._layout[1] and widest < width:
            warn(
                f"Neither the model nor {self.path} tells whether indices start at 0 or at 1. They "
                "were read as starting at 1; pass --index-base to say."
            )
        if widest > width:
            warn(
                f"{self.path} has {widest} columns and the model {width}; the {n_dropped} values "
                "in unseen columns were dropped."
            )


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


@contextmanager
def _reworded() -> Iterator[None]:
    """The reader's messages name its Python arguments."""
    try:
        yield
    except LineError as error:
        message = str(error).replace("zero_based=False", "see --index-base")
        if "looks like CSV" in message:
            message += " If it is a table, add --format csv."
        rule = "a ranker needs on all rows of a pipe, and on all or none of a file"
        raise ValueError(message.replace("query_id=True requires", rule)) from error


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
