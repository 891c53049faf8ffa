"""The forms in which kernels take a block's rows. Importing these does not import Numba."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Csr(NamedTuple):
    """Sparse rows. The indices are unsigned, and are known to lie inside the weights."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


Matrix = np.ndarray | Csr


class Picked(NamedTuple):
    """Some rows of a matrix, where they are. `rows` are intp, and are known to lie inside it."""

    whole: Any
    rows: np.ndarray


class Columns(NamedTuple):
    """Dense rows that are stored by column. Each address begins a run of `n_rows` values."""

    addresses: np.ndarray
    n_rows: int
    #: Has the values' type, and keeps alive any columns that had to be converted to it.
    converted: np.ndarray


#: A plain array goes to BLAS, and can be multiplied only by a matrix.
Layout = Matrix | Picked | Columns


class Coded(NamedTuple):
    """Every array is C-ordered, and all but `columns` have a row for each row of the table."""

    #: float64 values of the `columns`, which are known to lie inside the weights.
    numbers: np.ndarray
    columns: np.ndarray
    #: uint32. The number of columns stands for none, as an unseen level has.
    codes: np.ndarray
    #: float64 values in place of the codes' ones; without columns if there are none.
    factors: np.ndarray


class Entries(NamedTuple):
    """Some rows of a CSR matrix, or of a table of numbers and codes.

    An index may equal the number of columns, and then stands for none.
    """

    indices: np.ndarray
    #: Empty if every value is 1.
    data: np.ndarray
    #: Empty if every row has `stride` entries.
    indptr: np.ndarray
    stride: int
    #: Every row also has these values, of the columns `columns`.
    numbers: np.ndarray
    columns: np.ndarray
    rows: np.ndarray
