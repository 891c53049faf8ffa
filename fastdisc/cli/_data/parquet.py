"""DATA as Parquet, whose columns are chosen by name."""

from __future__ import annotations

import os
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import fastdisc as fd
from fastdisc._rows.stream import Batch, NamedArray, Stream
from fastdisc.cli._data.base import Data

_COLUMN_OPTIONS = ("target", "qid", "weight")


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
class ParquetData(Data):
    path: str
    target: str | None
    qid: str | None
    weight: str | None
    features: list[str] | None

    def whole(self, ranks: bool) -> tuple[Any, np.ndarray, dict[str, Any]]:
        with closing(self._counted(iter(self._to_fit(ranks)))) as batches:
            return _gathered(list(batches))

    def fit_streamed(self, estimator: Any, ranks: bool) -> int:
        return self._fit_counting(estimator, self._to_fit(ranks))

    def metadata(self) -> dict[str, Any]:
        return {f"{name}_column": getattr(self, name) for name in _COLUMN_OPTIONS}

    def _to_fit(self, ranks: bool) -> Stream:
        if self.qid is not None and not ranks:
            raise ValueError("--qid needs --model ranker.")
        self._check_has_target()
        return self._stream(self.features, self.target, self.qid, self.weight)

    def _check_has_target(self) -> None:
        if self.target is None:
            raise ValueError(f"{self.path} is Parquet, so name its labels with --target COLUMN.")

    def _stream(self, features: Any, target: Any, qid: Any, weight: Any) -> Stream:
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
        from fastdisc.io._parquet.files import find_files

        with find_files(self.path)[0].opened() as parquet:
            own = set(parquet.schema_arrow.names)
        pairs = zip(names, stems, strict=True)
        return list(dict.fromkeys(name if name in own else stem for name, stem in pairs))

    def _batches_for(self, model: Any, has_labels: bool, ranks: bool) -> Generator[Batch]:
        names = getattr(model, "feature_names_in_", None)
        if has_labels:
            self.target = self.target or model.metadata_.get("target_column")
            self.qid = self.qid or model.metadata_.get("qid_column")
            self._check_has_target()
        # Without names, every column that no option names is a feature.
        others = [getattr(self, name) for name in _COLUMN_OPTIONS]
        if names is None:
            stream = self._stream(self.features, *others)
        else:
            features = self.features or self._columns_behind(list(names))
            stream = self._stream(features, *(others if has_labels else [None] * 3))
        with closing(iter(stream)) as batches:
            for batch in batches:
                yield replace(batch, X=np.asarray(batch.X)) if names is None else batch


def _gathered(batches: list[Batch]) -> tuple[Any, np.ndarray, dict[str, Any]]:
    columns = {
        name: np.concatenate([getattr(batch, name) for batch in batches])
        for name in ("X", "y", "sample_weight", "qid")
        if getattr(batches[0], name) is not None
    }
    X = NamedArray.of(np.asarray(columns.pop("X")), batches[0].X.columns)
    return X, columns.pop("y"), columns
