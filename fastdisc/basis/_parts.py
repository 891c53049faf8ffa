"""What a table's columns expand to, and how those parts are laid side by side for a fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastdisc._kernels.layouts import Coded
from fastdisc._kernels.tables.codes import look_up
from fastdisc._rows.coded import CodedStorage
from fastdisc._rows.containers import machine_memory
from fastdisc._rows.frames.frame import from_columns
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import ColumnStorage, CsrStorage, DenseStorage, Storage

_MOST_COLUMNS, _TILE_VALUES, _LEAST_TILE_ROWS = 2**31 - 1, 1 << 18, 4096
_USUAL_CODES = np.int16, np.int32, np.int64


class Numbers(NamedTuple):
    """One column. With `rows`, only those have `values`, and the others are 0."""

    values: np.ndarray
    rows: np.ndarray | None = None
    #: A matrix of this column and the next ones, which is quicker to copy whole.
    block: np.ndarray | None = None

    @property
    def width(self) -> int:
        return 1

    def dense(self, n_rows: int) -> np.ndarray:
        if self.rows is None:
            return self.values
        values = np.zeros(n_rows)
        values[self.rows] = self.values
        return values


class Levels(NamedTuple):
    """`width` columns, of which row i sets the column `places[codes[i]]`, or none if that is -1.

    It sets it to 1, or to `factors[i]`.
    """

    codes: np.ndarray
    places: np.ndarray
    width: int
    factors: np.ndarray | None = None


Part = Numbers | Levels


def check_parts_fit(owner: str, n_parts: int, n_rows: int) -> None:
    """A part takes up to 12 bytes a row, and as much again while the parts are joined."""
    if (size := 24 * n_parts * n_rows) > machine_memory():
        raise ValueError(
            f"{owner} gives each of {n_rows:,} rows {n_parts:,} values, which would take "
            f"{size / 1e9:,.1f} GB, but this machine has {machine_memory() / 1e9:,.1f} GB of "
            "memory. Cross fewer columns."
        )


def joined(parts: Sequence[Part], n_rows: int, pool: Pool) -> Storage:
    """The parts' columns, in order."""
    numbers: list[tuple[int, np.ndarray]] = []
    sparse: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    levels: list[tuple[int, Levels]] = []
    blocks: dict[int, np.ndarray] = {}
    width = 0
    for part in parts:
        if isinstance(part, Levels):
            levels.append((width, part))
        elif part.rows is None:
            if part.block is not None:
                blocks[len(numbers)] = part.block
            numbers.append((width, part.values))
        else:
            sparse[width] = part.rows, part.values
        width += part.width
    if not width:
        raise ValueError("The basis gives no columns: all that it reads is constant in X.")
    if width > _MOST_COLUMNS:
        raise ValueError(f"The basis gives {width:,} columns, but may give {_MOST_COLUMNS:,}.")
    if not levels and not sparse and not blocks:
        return ColumnStorage([values for _, values in numbers])
    if not levels and not sparse and blocks.get(0, np.empty(0)).shape[-1] == width:
        return DenseStorage(blocks[0])
    table = _coded(numbers, blocks, levels, (n_rows, width), pool)
    if not sparse:
        return CodedStorage(table, width) if levels else DenseStorage(table.numbers)
    nothing = np.empty(0, np.intp), np.empty(0)
    others = from_columns([sparse.get(column, nothing) for column in range(width)], n_rows)
    return CsrStorage(others + as_scipy(CodedStorage(table, width)))


def _coded(
    numbers: list[tuple[int, np.ndarray]],
    blocks: dict[int, np.ndarray],
    levels: list[tuple[int, Levels]],
    shape: tuple[int, int],
    pool: Pool,
) -> Coded:
    (n_rows, width), has_factors = shape, any(part.factors is not None for _, part in levels)
    table = Coded(
        np.empty((n_rows, len(numbers))),
        np.array([column for column, _ in numbers], np.intp),
        np.empty((n_rows, len(levels)), np.uint32),
        np.ones((n_rows, len(levels) * has_factors)),
    )
    # Seen as unsigned, -1 is huge, so one comparison keeps every code inside the columns.
    columns = [
        np.where(part.places.view(np.uintp) < part.width, part.places + first, width).astype("u4")
        for first, part in levels
    ]
    height = max(_TILE_VALUES // (len(numbers) + len(levels) + 1), _LEAST_TILE_ROWS)
    in_blocks = {first + k for first, block in blocks.items() for k in range(block.shape[1])}
    others = [place for place in range(len(numbers)) if place not in in_blocks]

    def fill(start: int) -> None:
        rows = slice(start, start + height)
        for place in others:
            table.numbers[rows, place] = numbers[place][1][rows]
        for first, block in blocks.items():
            table.numbers[rows, first : first + block.shape[1]] = block[rows]
        for slot, (_, part) in enumerate(levels):
            codes = part.codes[rows]
            is_usual = codes.dtype in _USUAL_CODES and codes.flags.aligned
            look_up(
                columns[slot], codes if is_usual else codes.astype(int), table.codes[rows, slot]
            )
            if part.factors is not None:
                table.factors[rows, slot] = part.factors[rows]

    pool.map(fill, range(0, n_rows, height))
    return table


def as_scipy(storage: Storage) -> sp.csr_array:
    """A copy that the user may change."""
    kind = storage.matrix_type
    matrix = kind(storage.read(slice(0, storage.shape[0])), storage.shape[1]).to_scipy().copy()
    matrix.sort_indices()
    return matrix
