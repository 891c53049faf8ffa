"""Reads a command's DATA: whole, as a stream to fit, or in batches for a model."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import fastdisc as fd
from fastdisc._rows.stream import Batch, MakeBatches, NamedArray, Stream, checked_batches
from fastdisc.io._svmlight import checked_options, read_files
from fastdisc.io._svmlight_scan import SvmlightStream, progress
from fastdisc.io._svmlight_text import CHUNK_BYTES, ChunkReader, LineError, through_codec

_QID_BEFORE_ANY_COMMENT = re.compile(rb"(?:^|[\r\n])[^#\r\n]*qid:")
_COLUMN_OPTIONS = ("target", "qid", "weight")
SPACE_ADVICE = "Free some space, or name another folder in the variable TMPDIR."


def is_parquet(path: Path) -> bool:
    if path.is_dir() or path.suffix.lower() == ".parquet":
        return True
    if not path.is_file():
        return False
    with path.open("rb", buffering=0) as file:
        start = file.read(4)
        file.seek(-len(start), os.SEEK_CUR)  # on some systems, /dev/stdin has one shared position
    return start == b"PAR1"


@dataclass
class Data:
    """DATA and the options for reading it."""

    path: str
    index_base: int | None
    target: str | None
    qid: str | None
    weight: str | None
    features: list[str] | None

    def __post_init__(self) -> None:
        if self.is_parquet and self.index_base is not None:
            raise ValueError(f"--index-base is for svmlight, but {self.path} is Parquet.")
        for name in (*_COLUMN_OPTIONS, "features"):
            if not self.is_parquet and getattr(self, name) is not None:
                raise ValueError(f"--{name} is for Parquet, but {self.path} is read as svmlight.")

    @cached_property
    def is_parquet(self) -> bool:
        return is_parquet(Path(self.path))

    def metadata(self) -> dict[str, Any]:
        """What a model should remember of the rows that were read."""
        if self.is_parquet:
            return {f"{name}_column": getattr(self, name) for name in _COLUMN_OPTIONS}
        return {"zero_based": self.index_base == 0}

    def whole(self, ranks: bool) -> tuple[Any, np.ndarray, dict[str, Any]]:
        """X, y and the other arguments of `fit`."""
        if self.is_parquet:
            with closing(self._counted(iter(self._to_fit(ranks)))) as batches:
                return _gathered(list(batches))
        with _reworded():
            options = self._svmlight_options(ranks)
            ((X, y, *qids),), zero_based = read_files([self.path], **options)
        self._check_has_rows(len(y))
        self.index_base = int(not zero_based)
        return X, y, {"qid": qids[0]} if qids else {}

    def fit_streamed(self, estimator: Any, ranks: bool) -> int:
        """Returns the number of rows."""
        with _reworded():
            stream = self._to_fit(ranks) if self.is_parquet else self._svmlight(ranks)
            if isinstance(stream, SvmlightStream):
                stream._verbose = bool(estimator.verbose)
            estimator.fit(counting := _Counting(stream, self._check_has_rows))
        if isinstance(stream, SvmlightStream) and stream._layout is not None:
            self.index_base = int(not stream._layout[1])
        return counting.n_rows

    def batches_for(self, model: Any, has_labels: bool, ranks: bool) -> Generator[Batch]:
        """The rows with the model's columns. Any warning comes after the last."""
        read = self._parquet_for if self.is_parquet else self._svmlight_for
        return self._counted(read(model, has_labels, ranks))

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

    def _svmlight_options(self, wants_qid: bool) -> dict[str, Any]:
        zero_based = "auto" if self.index_base is None else self.index_base == 0
        return {"zero_based": zero_based, "query_id": wants_qid and _needs_qid(self.path)}

    def _svmlight(self, wants_qid: bool) -> SvmlightStream:
        options = checked_options(None, **self._svmlight_options(wants_qid), dtype=np.float64)
        stream = SvmlightStream([self.path], options, None, cache=True)
        stream._advice = SPACE_ADVICE
        return stream

    def _svmlight_for(self, model: Any, has_labels: bool, ranks: bool) -> Generator[Batch]:
        width, widest, n_dropped, has_rows = model.n_features_in_, 0, 0, False
        remembered = model.metadata_.get("zero_based")
        if self.index_base is None and isinstance(remembered, bool):
            self.index_base = int(not remembered)
        vars(model).pop("feature_names_in_", None)  # the file's columns have only positions
        with _reworded():
            stream = self._svmlight(ranks and has_labels)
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

    def _to_fit(self, ranks: bool) -> Stream:
        if self.qid is not None and not ranks:
            raise ValueError("--qid needs --model ranker.")
        self._check_has_target()
        return self._parquet(self.features, self.target, self.qid, self.weight)

    def _check_has_target(self) -> None:
        if self.target is None:
            raise ValueError(f"{self.path} is Parquet, so name its labels with --target COLUMN.")

    def _parquet(self, features: Any, target: Any, qid: Any, weight: Any) -> Stream:
        try:
            return fd.io.scan_parquet(
                self.path, features=features, target=target, qid=qid, sample_weight=weight
            )
        except ValueError as error:
            raise ValueError(str(error).replace("use in features", "use in --features")) from error

    def _columns_behind(self, names: list[str]) -> list[str]:
        """A list column `v` gave the model the features `v[0]`, `v[1]` and so on."""
        stems = [re.sub(r"\[\d+\]$", "", name) for name in names]
        if stems == names or find_spec("pyarrow") is None:
            return names
        from fastdisc.io._parquet_files import find_files

        with find_files(self.path)[0].opened() as parquet:
            own = set(parquet.schema_arrow.names)
        pairs = zip(names, stems, strict=True)
        return list(dict.fromkeys(name if name in own else stem for name, stem in pairs))

    def _parquet_for(self, model: Any, has_labels: bool, ranks: bool) -> Generator[Batch]:
        names = getattr(model, "feature_names_in_", None)
        if has_labels:
            self.target = self.target or model.metadata_.get("target_column")
            self.qid = self.qid or model.metadata_.get("qid_column")
            self._check_has_target()
        # Without names, every column that no option names is a feature.
        others = [getattr(self, name) for name in _COLUMN_OPTIONS]
        if names is None:
            stream = self._parquet(self.features, *others)
        else:
            features = self.features or self._columns_behind(list(names))
            stream = self._parquet(features, *(others if has_labels else [None] * 3))
        with closing(iter(stream)) as batches:
            for batch in batches:
                yield replace(batch, X=np.asarray(batch.X)) if names is None else batch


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


def _gathered(batches: list[Batch]) -> tuple[Any, np.ndarray, dict[str, Any]]:
    columns = {
        name: np.concatenate([getattr(batch, name) for batch in batches])
        for name in ("X", "y", "sample_weight", "qid")
        if getattr(batches[0], name) is not None
    }
    X = NamedArray.of(np.asarray(columns.pop("X")), batches[0].X.columns)
    return X, columns.pop("y"), columns


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


@contextmanager
def _reworded() -> Iterator[None]:
    """The reader's messages name its Python arguments."""
    try:
        yield
    except LineError as error:
        message = str(error).replace("zero_based=False", "see --index-base")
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
