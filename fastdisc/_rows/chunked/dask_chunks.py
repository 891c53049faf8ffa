"""Dask collections. Blocks stay where they are: functions go out, and sums come back by a tree."""

from __future__ import annotations

import io
import pickle
import pkgutil
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from functools import reduce
from itertools import accumulate, compress, pairwise
from typing import Any, NamedTuple

import cloudpickle
import dask
import dask.array as da
import numpy as np
from numba.core.dispatcher import Dispatcher

from fastdisc._rows.by_row import as_cells
from fastdisc._rows.chunked.chunks import NO_ROWS, Chunk, Chunks, Regroup, Result, Schema
from fastdisc._rows.chunked.dask_order import warn_of_outputs, warn_of_pairing
from fastdisc._rows.chunked.dask_waiting import computed, current_client
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import Batch, is_dask, naming

_FAN_IN = 8
_NANOSECONDS_PER_ROUND, _NANOSECONDS_PER_BLOCK = 3e7, 2e6


class _Found(NamedTuple):
    result: Any
    checksums: dict[str | None, int]
    schema: Schema
    origin: str | None


class DaskChunks(Chunks):
    is_local = False
    #: By number. Each is a dict of a `Batch`'s fields, or stands for one.
    _blocks: Any

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any = None,
        survey: Callable[[Any], Any] | None = None,
    ) -> None:
        """`surveys` will hold the `survey` of each block of X that has rows."""
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        X, by_row = _in_row_blocks(X), {"y": y, "sample_weight": sample_weight, "offset": offset}
        own = {name: values for name, values in by_row.items() if _shares_partitions(X, values)}
        apart = {
            name: values
            for name, values in by_row.items()
            if values is not None and name not in own
        }
        warn_of_pairing(X, {name: each for name, each in apart.items() if not np.isscalar(each)})
        if own:
            self._blocks = _held(_bundled(X=X, **own))
        else:
            self._blocks = [{"X": block} for block in _blocks_of(X)]
        lengths, surveys = _known_lengths(X), ()
        if lengths is None:
            look = dask.delayed(_length_and_survey)
            found = [look(block["X"], survey, number) for number, block in enumerate(self._blocks)]
            lengths, surveys = zip(*computed(dask.delayed(list)(found)), strict=True)
        self._edges = [0, *accumulate(lengths)]
        self.n_rows = self._edges[-1]
        self.surveys: list[Any] = list(compress(surveys if survey else (), lengths))
        self._numbers = np.flatnonzero(lengths).tolist()
        if not self._numbers:
            raise ValueError(NO_ROWS)
        self._cuts = {name: _cut_like(values, self._edges, name) for name, values in apart.items()}
        self._schema: Schema | None = None
        self._checksums: dict[str | None, int] = {}

    def reading_cost(self, n_bytes: int) -> float:
        return _NANOSECONDS_PER_ROUND + _NANOSECONDS_PER_BLOCK * len(self._numbers)

    def visit(self, step: Callable[[Chunk], None], pool: Pool, regroup: Regroup = iter) -> None:
        raise ValueError("Rows on a Dask cluster cannot be taken one after another.")

    def fold(
        self,
        work: Callable[[Chunk, Pool], Result],
        merge: Callable[[Result, Result], Result],
        pool: Pool,
    ) -> Result:
        # The first round finds the schema in the blocks, as what a collection declares may be a
        # guess. Its work treats each block on its own, so a wrong width cannot harm it.
        schema, may_change = self._schema, not _is_cluster()

        def on_batch(batch: Batch, start: int) -> _Found:
            chunk = Chunk.of(batch, start)
            (schema or chunk.schema).check(chunk.schema)
            with Pool(1) as own, np.errstate(all="ignore"):
                checksums = {chunk.origin: chunk.bit_sum()} if may_change else {}
                return _Found(work(chunk, own), checksums, chunk.schema, chunk.origin)

        def merge_found(first: _Found, later: _Found) -> _Found:
            with naming(later.origin):
                first.schema.check(later.schema)
            total = merge(first.result, later.result)
            return first._replace(result=total, checksums=first.checksums | later.checksums)

        total: Result
        total, checksums, self._schema, _ = self.fold_batches(on_batch, merge_found)
        for origin, checksum in checksums.items():
            if self._checksums.setdefault(origin, checksum) != checksum:
                raise ValueError(
                    f"In {origin}: The rows have changed since the first pass. Without a cluster "
                    "each pass computes them again: seed what is random, or persist X and y."
                )
        return total

    def fold_batches(
        self, work: Callable[[Batch, int], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """One round. `work` also takes the number of the batch's first row."""
        job = dask.delayed(_packed((work, merge)), traverse=False)
        results = [self._task(job, number) for number in self._numbers]
        while len(results) > 1:
            groups = (results[at : at + _FAN_IN] for at in range(0, len(results), _FAN_IN))
            results = [dask.delayed(_merge)(job, *group) for group in groups]
        total: Result = computed(results[0])
        return total

    def mapped(self, change: Callable[[Batch, int], Batch]) -> DaskChunks:
        """With each block changed. A cluster does that once, and again only for a lost worker's."""

        def as_block(batch: Batch, start: int) -> dict[str, Any]:
            return {key: own for key, own in vars(change(batch, start)).items() if key != "origin"}

        job, changed = dask.delayed(_packed([as_block]), traverse=False), copy(self)
        blocks = _held([self._task(job, number) for number in self._numbers])
        changed._blocks, changed._cuts = dict(zip(self._numbers, blocks, strict=True)), {}
        return changed

    def _task(self, job: Any, number: int) -> Any:
        cuts = {name: blocks[number] for name, blocks in self._cuts.items()}
        return dask.delayed(_work)(job, self._blocks[number], cuts, number, self._edges[number])


def _work(job: bytes, block: dict[str, Any], cuts: dict[str, Any], number: int, start: int) -> Any:
    origin = f"block {number}"
    with naming(origin):
        return pickle.loads(job)[0](Batch(**block, **cuts, origin=origin), start)


def _length_and_survey(X: Any, survey: Callable[[Any], Any] | None, number: int) -> tuple[int, Any]:
    with naming(f"block {number}"):
        return X.shape[0], survey and survey(X)


def _merge(job: bytes, first: Any, *others: Any) -> Any:
    # Dask may run a task again on the same inputs, so they must stay as they are.
    with np.errstate(all="ignore"):
        return reduce(pickle.loads(job)[1], others, deepcopy(first))


class _Packer(cloudpickle.Pickler):
    """A pass's closure sees its whole objective; this leaves out what belongs to this process."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Pool):
            return Pool, (1,)
        if isinstance(value, Chunks):
            return type(None), ()
        if isinstance(value, Dispatcher):  # by value it would be compiled again, without its cache
            function = value.py_func
            return pkgutil.resolve_name, (f"{function.__module__}:{function.__name__}",)
        return super().reducer_override(value)


def _packed(value: Any) -> bytes:
    file = io.BytesIO()
    _Packer(file).dump(value)
    return file.getvalue()


def _in_row_blocks(X: Any) -> Any:
    if getattr(X, "ndim", None) != 2:
        raise ValueError("X must be a Dask array or data frame of two dimensions.")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def _shares_partitions(X: Any, values: Any) -> bool:
    if not all(is_dask(each) and hasattr(each, "divisions") for each in (X, values)):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(X.npartitions == values.npartitions and are_co_aligned(X.expr, values.expr))


def _bundled(**frames: Any) -> list[Any]:
    """Each partition's parts as one dict.

    Apart, X and y would each run their own copy of a merge or shuffle, and get the rows in
    different orders. So too if a dying worker took only one of them.
    """
    first, *others = frames.values()
    unchecked = {"enforce_metadata": False, "align_dataframes": False, "meta": (None, object)}
    return list(first.map_partitions(_named, *others, names=[*frames], **unchecked).to_delayed())


def _named(*parts: Any, names: list[str]) -> dict[str, Any]:
    return dict(zip(names, parts, strict=True))


def _is_cluster() -> bool:
    return current_client() is not None


def _held(blocks: Sequence[Any]) -> list[Any]:
    """On a cluster, computed once and left on the workers. Otherwise each pass computes them."""
    return list(dask.persist(*blocks) if _is_cluster() else blocks)


def _blocks_of(collection: Any) -> list[Any]:
    delayed = collection.to_delayed()
    return _held(delayed.ravel().tolist() if isinstance(collection, da.Array) else delayed)


def _known_lengths(collection: Any) -> Sequence[int] | None:
    is_known = isinstance(collection, da.Array) and not np.isnan(collection.shape[0])
    return collection.chunks[0] if is_known else None


def _measured(collection: Any) -> tuple[list[Any], Sequence[int]]:
    """The blocks, and their numbers of rows."""
    blocks = _blocks_of(collection)
    lengths = _known_lengths(collection)
    return blocks, lengths or computed(dask.delayed(list)([own.shape[0] for own in blocks]))


def _cut_like(values: Any, edges: list[int], name: str) -> list[Any]:
    """A value for each row, cut at X's block edges, whatever blocks it came in."""
    if not is_dask(values):
        array = as_cells(values)
        values = np.broadcast_to(array, edges[-1]) if array.ndim == 0 else array
        values = da.from_array(values, (1 << 20, *values.shape[1:]), name=False)
    elif isinstance(values, da.Array) and values.ndim == 2:
        values = _in_row_blocks(values)
    blocks, lengths = _measured(values)
    are_shares = name == "y" and getattr(values, "dtype", np.dtype(object)).kind == "f"
    may_be_wide = name == "offset" or are_shares
    if sum(lengths) != edges[-1] or (values.shape[1:] not in ((), (1,)) and not may_be_wide):
        raise ValueError(
            f"{name} must have one value for each of X's {edges[-1]} rows, got the shape "
            f"{(sum(lengths), *values.shape[1:])}."
        )
    own = np.cumsum([0, *lengths])
    cuts = []
    for start, stop in pairwise(edges):
        first, last = own.searchsorted(start, "right") - 1, own.searchsorted(stop)
        parts, skipped = blocks[first:last], int(start - own[first])
        cuts.append(dask.delayed(_cut)(skipped, stop - start, *parts))
    return _held(cuts)


def _cut(skipped: int, length: int, *parts: Any) -> np.ndarray:
    arrays = [as_cells(part) for part in parts if len(part)] or [np.empty(0)]
    return (arrays[0] if len(arrays) == 1 else np.concatenate(arrays))[skipped : skipped + length]


def lazily(function: Callable[[Any], np.ndarray], X: Any, empty: np.ndarray) -> Any:
    """A Dask array of `function` of each block. `empty` is its result on no rows."""
    X = _in_row_blocks(X)
    warn_of_outputs(X)
    if not isinstance(X, da.Array):
        return X.map_partitions(function, meta=empty, enforce_metadata=False)
    tail = empty.shape[1:]
    shape = {"chunks": (X.chunks[0], tail)} if tail else {"drop_axis": 1}
    return X.map_blocks(function, dtype=empty.dtype, meta=empty, **shape)
