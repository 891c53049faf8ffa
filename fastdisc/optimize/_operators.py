"""The products A x and M x that `cg` needs, behind one interface, on float64 vectors.

A and M may each be a dense array, a sparse matrix or a function. An operator checks what it is
given, and can test itself for asymmetry and for entries that are not finite.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastdisc._rows.matrices import DenseMatrix
from fastdisc._rows.pool import Pool
from fastdisc.optimize._arguments import check_real, length_of
from fastdisc.optimize._triangle import Rounded, Triangle

# A smaller task costs more to hand to a thread than it saves.
_DENSE_TASK, _ROUNDED_TASK, _SPARSE_TASK, _MOST_TASKS = 1 << 20, 1 << 21, 1 << 18, 64
# Rows of a matrix worth rounding. Much of a smaller one stays cached; a larger copy takes 1 GB.
_ROUNDED_SIZES = (5000, 30_000)
_GLANCED_ROWS = 16
# Asymmetry below this share can be rounding, even in float32.
_VISIBLE_ASYMMETRY = 1e-5
_KEPT_SHARE = 1 / 16


class Operator(ABC):
    #: The rounding error of an entry.
    epsilon = float(np.finfo(float).eps)
    #: How many vectors can be stored and read again at a small share of a product's cost.
    spare_vectors = 0

    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size

    @abstractmethod
    def times(self, x: np.ndarray) -> np.ndarray:
        """A new array holding the product with the matrix as given."""

    def symmetric_times(self, x: np.ndarray) -> np.ndarray:
        """Like `times`, but free to assume symmetry."""
        return self.times(x)

    def rounded(self) -> Rounded | None:
        """A copy with fewer digits and cheaper products, if there can be one."""
        return None

    @cached_property
    def diagonal(self) -> np.ndarray | None:
        return None

    def check_finite(self) -> None:  # noqa: B027  (an operator has no entries to look at)
        """Raises if an entry is NaN or infinity."""

    def is_asymmetric(self) -> bool:
        """Compares u'Av with v'Au for random vectors."""
        u, v = np.random.default_rng(0).standard_normal((2, self.size))
        of_u, of_v = self.times(u), self.times(v)
        return abs(u @ of_v - v @ of_u) > _VISIBLE_ASYMMETRY * (length_of(of_u) + length_of(of_v))

    def is_asymmetric_at_a_glance(self) -> bool:
        return self.is_asymmetric()

    def _not_finite(self, row: int, column: int) -> ValueError:
        return ValueError(f"{self.name} contains NaN or infinity at row {row}, column {column}.")


def as_operator(name: str, matrix: Any, size: int, pool: Pool) -> Operator:
    is_function = callable(matrix) or hasattr(matrix, "matvec")
    if not (is_function or sp.issparse(matrix)):
        matrix = np.asarray(matrix)
    if (shape := tuple(getattr(matrix, "shape", (size, size)))) != (size, size):
        raise ValueError(
            f"{name} must be square and match b, of shape {(size, size)}, got shape {shape}."
        )
    if is_function:
        return Function(name, getattr(matrix, "matvec", matrix), size)
    check_real(name, matrix.dtype)
    return (_Sparse if sp.issparse(matrix) else _Dense)(name, matrix, pool)


class Function(Operator):
    def __init__(self, name: str, function: Callable[[np.ndarray], Any], size: int) -> None:
        super().__init__(name, size)
        self._function = function

    def times(self, x: np.ndarray) -> np.ndarray:
        # Both are copied, since the function may write to x, return it, or reuse a buffer.
        image = np.asarray(self._function(x.copy()))
        check_real(f"A product with {self.name}", image.dtype)
        if image.size != self.size:
            raise ValueError(
                f"A product with {self.name} must have {self.size} entries, got {image.size}."
            )
        return image.astype(float).ravel()


def _read_only_floats(values: np.ndarray) -> np.ndarray:
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    return _read_only(np.require(values, dtype, ["C", "A"]))


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _shares(work: int, per_task: int) -> np.ndarray:
    """From 0 to 1, in a power of two of steps, which most numbers of threads divide."""
    n_tasks = min(2 ** round(math.log2(max(work / per_task, 1))), _MOST_TASKS)
    return np.linspace(0, 1, n_tasks + 1)


class _Dense(Operator):
    def __init__(self, name: str, matrix: np.ndarray, pool: Pool) -> None:
        super().__init__(name, len(matrix))
        self._is_transposed = matrix.flags.f_contiguous and not matrix.flags.c_contiguous
        self._rows = _read_only_floats(matrix.T if self._is_transposed else matrix)
        self._pool = pool
        self.epsilon = float(np.finfo(self._rows.dtype).eps)
        self.spare_vectors = int(_KEPT_SHARE * self.size * self._rows.itemsize / 8)
        shares = _shares(self.size**2 // 2, _DENSE_TASK)
        self._slabs = list(pairwise((shares * self.size).astype(int).tolist()))
        self._triangle = Triangle.of(self._rows, shares, pool)

    def symmetric_times(self, x: np.ndarray) -> np.ndarray:
        return self._triangle.times(x)

    def rounded(self) -> Rounded | None:
        # Halving float32's bytes would not pay for the extra steps.
        if self._rows.itemsize < 8 or not _ROUNDED_SIZES[0] <= self.size <= _ROUNDED_SIZES[1]:
            return None
        shares = _shares(self.size**2 // 2, _ROUNDED_TASK)
        return Rounded.of(Triangle.of(self._rows, shares, self._pool), self.diagonal)

    def times(self, x: np.ndarray) -> np.ndarray:
        def of_rows(slab: tuple[int, int]) -> np.ndarray:
            return DenseMatrix(self._rows[slice(*slab)], self.size).times(x[:, None])[:, 0]

        def of_columns(slab: tuple[int, int]) -> np.ndarray:
            part = np.zeros((self.size, 1))
            DenseMatrix(self._rows[slice(*slab)], self.size).add_transposed_times(
                x[slice(*slab), None], part
            )
            return part[:, 0]

        if self._is_transposed:
            return np.sum(self._pool.map(of_columns, self._slabs), axis=0)
        return np.concatenate(self._pool.map(of_rows, self._slabs))

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self._rows.diagonal().astype(float)

    def check_finite(self) -> None:
        for position, row in enumerate(self._rows):
            if not np.isfinite(row).all():
                cell = position, int(np.isfinite(row).argmin())
                raise self._not_finite(*(cell[::-1] if self._is_transposed else cell))

    def is_asymmetric_at_a_glance(self) -> bool:
        """Compares a few rows with their columns."""
        chosen = np.linspace(0, self.size - 1, min(self.size, _GLANCED_ROWS)).astype(int)
        rows, columns = self._rows[chosen], self._rows[:, chosen].T
        return bool(np.abs(rows - columns).max() > _VISIBLE_ASYMMETRY * np.abs(rows).max())


class _Sparse(Operator):
    def __init__(self, name: str, matrix: Any, pool: Pool) -> None:
        super().__init__(name, matrix.shape[0])
        self._matrix = matrix = _checked(name, _checked(name, matrix).tocsr())
        self._pool = pool
        data = _read_only_floats(matrix.data)
        self.epsilon = float(np.finfo(data.dtype).eps)
        indices, indptr = (
            _read_only(np.require(index, None, ["C", "A"]).view(f"u{index.itemsize}"))
            for index in (matrix.indices, matrix.indptr)
        )
        shares = _shares(matrix.nnz, _SPARSE_TASK)[:-1]
        starts = indptr.searchsorted((shares * matrix.nnz).astype(indptr.dtype)).tolist()
        self._arrays = data, indices, indptr
        self._bands = list(pairwise([*starts, self.size]))

    def times(self, x: np.ndarray) -> np.ndarray:
        from fastdisc._kernels.symmetric import sparse_band

        image = np.empty(self.size)
        self._pool.map(lambda band: sparse_band(*self._arrays, *band, x, image), self._bands)
        return image

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self._matrix.diagonal().astype(float)

    def check_finite(self) -> None:
        if not (is_finite := np.isfinite(self._matrix.data)).all():
            entry = is_finite.argmin()
            row = self._matrix.indptr.searchsorted(entry, side="right") - 1
            raise self._not_finite(row, self._matrix.indices[entry])


def _checked(name: str, matrix: Any) -> Any:
    """A matrix on the same arrays, with indices that our loops and SciPy's can trust."""
    try:
        if matrix.format == "coo":
            return sp.coo_array((matrix.data, matrix.coords), shape=matrix.shape)
        if matrix.format in ("csr", "csc", "bsr"):
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("indptr must not fall")
            matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}.") from None
    return matrix
