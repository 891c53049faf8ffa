"""Checked batches, and the interface to whatever holds them: a stream or a cluster."""

from __future__ import annotations

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastdisc._rows.by_row import as_cells
from fastdisc._rows.coded import CodedStorage, stacked_tables
from fastdisc._rows.containers import as_storage, column_names, machine_memory
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Rows, Storage, stacked
from fastdisc._rows.stream import Batch, is_empty

Result = TypeVar("Result")
_BY_ROW = ("y", "weight", "qid", "offset")
BYTES_PER_ROW = 48
NO_ROWS = "There are no rows: every batch is empty, or there is none."
#: A fit keeps decoded rows in memory up to this size, or this share of a small machine's.
KEPT_BYTES, _KEPT_SHARE = 1 << 28, 1 / 8


def kept_bytes() -> float:
    return min(KEPT_BYTES, _KEPT_SHARE * machine_memory())


class Misjudged(Exception):
    """A column is of another kind than a table's first rows showed."""


class Schema(NamedTuple):
    width: int
    is_sparse: bool
    names: tuple[str, ...]
    has_qid: bool
    #: The shape of a row's offset, or None.
    offset_shape: tuple[int, ...] | None

    def check(self, other: Schema) -> None:
        """Kernels trust the width, so every chunk of every pass comes through here."""
        if other.width != self.width:
            raise ValueError(f"X has {other.width} columns, but {self.width} in earlier batches.")
        if other.is_sparse != self.is_sparse:
            raise ValueError("X must be sparse in every batch, or dense in every batch.")
        if other.names != self.names:
            new = [name for name in other.names if name not in self.names] or "moved or lost names"
            raise ValueError(f"X's columns differ from those of earlier batches: found {new}.")
        if other.has_qid != self.has_qid:
            raise ValueError("qid must be in every batch, or in none.")
        if other.offset_shape != self.offset_shape:
            raise ValueError("offset must be in every batch, with the same columns, or in none.")


@dataclass(frozen=True)
class Chunk:
    storage: Storage
    y: np.ndarray
    weight: np.ndarray | None
    qid: np.ndarray | None
    #: The rows' places among all the rows.
    positions: range | np.ndarray
    names: tuple[str, ...]
    origin: str | None
    offset: np.ndarray | None = None

    @classmethod
    def of(cls, batch: Batch, start: int) -> Chunk:
        X = np.empty((0, 1)) if is_empty(batch.X) else batch.X
        storage, names = as_storage(X, Pool(1), may_be_empty=True), column_names(X)
        if batch.y is None:
            raise ValueError("There is no y. Yield (X, y), or give the scan a target.")
        n_rows = storage.shape[0]
        y, weight, qid, offset = (
            None if (values := getattr(batch, name)) is None else _by_row(values, name, n_rows)
            for name in ("y", "sample_weight", "qid", "offset")
        )
        assert y is not None
        positions, known = range(start, start + n_rows), () if names is None else tuple(names)
        return cls(storage, y, weight, qid, positions, known, batch.origin, offset)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def schema(self) -> Schema:
        storage, shape = self.storage, None if self.offset is None else self.offset.shape[1:]
        return Schema(storage.shape[1], storage.is_sparse, self.names, self.qid is not None, shape)

    @property
    def column_names(self) -> np.ndarray | None:
        return np.array(self.names, dtype=object) if self.names else None

    @property
    def nbytes(self) -> int:
        """As a sample would hold it, with what is kept for each row."""
        stored, size = self.storage.stored_before(None), self.storage.dtype.itemsize
        if isinstance(self.storage, CodedStorage):
            return self.storage.nbytes + len(self) * BYTES_PER_ROW
        if stored is None:
            return len(self) * (size * self.storage.shape[1] + BYTES_PER_ROW)
        return int(stored[-1]) * (size + 4) + len(self) * BYTES_PER_ROW

    def places(self) -> np.ndarray:
        own = self.positions
        return np.arange(own.start, own.stop) if isinstance(own, range) else own

    def take(self, rows: Rows) -> Chunk:
        """A slice shares memory where it can; other rows are copied."""
        storage = _stacked([self.storage.read(rows)], self.storage, copy=False)
        by_row = {name: own[rows] for name in _BY_ROW if (own := getattr(self, name)) is not None}
        return replace(self, storage=storage, positions=self.places()[rows], **by_row)

    def _arrays(self) -> list[np.ndarray]:
        whole = self.storage.read(slice(0, len(self)))
        return [whole] if isinstance(whole, np.ndarray) else list(whole)

    def bit_sum(self) -> int:
        """A checksum that the order of the rows does not change. It leaves out Python objects."""
        arrays = self._arrays()[:2] + [getattr(self, name) for name in _BY_ROW]
        return sum(_bit_sum(own) for own in arrays if own is not None and not own.dtype.hasobject)

    def fingerprint(self) -> int:
        """Sums the bits of X, which is cheap, and checks the order of all the rest."""
        parts = self._arrays()
        sums = np.array([_bit_sum(part) for part in parts], np.uint64)
        ends = [part.ravel()[:: part.size // 61 + 1] for part in parts]
        check = 0
        for values in (sums, *ends, *(getattr(self, name) for name in _BY_ROW)):
            if values is not None and values.dtype.hasobject:
                values = np.array([hash(tuple(values))])
            check = zlib.crc32(b"" if values is None else values.tobytes(), check)
        return check


def _bit_sum(values: np.ndarray) -> int:
    words = np.ascontiguousarray(values).view(f"u{math.gcd(values.itemsize, 8)}")
    return int(words.sum(dtype=words.dtype if words.itemsize >= 4 else np.uint64))


def _by_row(values: Any, name: str, n_rows: int) -> np.ndarray:
    array = as_cells(values)
    if name in ("sample_weight", "offset") and array.ndim == 0:
        return np.full(n_rows, array)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    may_be_wide = name == "offset" or (name == "y" and array.dtype.kind == "f")  # as shares are
    if array.shape[: 1 if may_be_wide else None] != (n_rows,):
        raise ValueError(f"{name} has the shape {array.shape}, but X has {n_rows} rows.")
    return array


def _stacked(blocks: list[Any], like: Storage, copy: bool) -> Storage:
    stack = stacked_tables if isinstance(like, CodedStorage) else stacked
    return stack(blocks, like.shape[1], copy)


def joined(chunks: Sequence[Chunk]) -> Chunk:
    """One chunk that shares no memory with these."""
    first, matrices = chunks[0], [chunk.storage.read(slice(0, len(chunk))) for chunk in chunks]
    # Reading dense rows in another form has copied them already.
    is_shared = first.storage.is_sparse or first.storage.in_place() is not None
    weight = None
    if any(chunk.weight is not None for chunk in chunks):
        weight = np.concatenate([np.ones(len(p)) if p.weight is None else p.weight for p in chunks])
    return replace(
        first,
        storage=_stacked(matrices, first.storage, copy=is_shared),
        y=np.concatenate([chunk.y for chunk in chunks]),
        weight=weight,
        qid=None if first.qid is None else np.concatenate([chunk.qid for chunk in chunks]),
        offset=None if first.offset is None else np.concatenate([own.offset for own in chunks]),
        positions=np.concatenate([chunk.places() for chunk in chunks]),
    )


Regroup = Callable[[Iterator[Chunk]], Iterator[Chunk]]


class Chunks(ABC):
    """The same chunks at every pass, and none of them empty."""

    #: Whether they come to this process, one after another. If not, `visit` refuses.
    is_local: bool
    #: Whether they are a table with categories, which may be too large to hold.
    is_large_table = False
    #: Whether they are a table that is sure to be held, and so needs no sample of its own.
    is_small_table = False
    #: Known before any pass only for a table.
    n_rows: int

    @abstractmethod
    def fold(
        self,
        work: Callable[[Chunk, Pool], Result],
        merge: Callable[[Result, Result], Result],
        pool: Pool,
    ) -> Result:
        """Merges the chunks' results in order. `merge` may change its first argument."""

    @abstractmethod
    def visit(self, step: Callable[[Chunk], None], pool: Pool, regroup: Regroup = iter) -> None:
        """Takes the chunks in turn, after `regroup` has cut them anew."""

    def close(self) -> None:  # noqa: B027  (most keep nothing)
        """Frees any rows that are kept. No pass may follow."""

    @abstractmethod
    def reading_cost(self, n_bytes: int) -> float:
        """What a pass costs before any arithmetic, in the solver's nominal nanoseconds."""
