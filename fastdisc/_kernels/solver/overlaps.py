"""The product X X' v for a sparse X, where v has a value for each row and X X' is the Gram matrix.

It is the sum of c (c.v) over the columns c of X. Taking them one at a time means that X'v, which is
as long as X is wide, is never stored.
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel
from fastdisc._kernels.products import Csr
from fastdisc._kernels.simd.lanes import load, store, zero_for

N_FIELDS = 2
_GIVEN, _PRODUCT = range(N_FIELDS)


@kernel
def times_overlaps(by_column: Csr, values: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """out[k] = X X' values[k] for each output k, where `by_column` is X' as CSR.

    `table` is workspace of shape (rows, N_FIELDS), and a third axis of lanes for several outputs.
    """
    data, rows, indptr = by_column
    cells = table.reshape((len(table), N_FIELDS, -1))
    for i in range(len(cells)):
        for k in range(len(values)):
            cells[i, _GIVEN, k] = values[k, i]
        store(table, i, _PRODUCT, zero_for(table))
    for j in range(len(indptr) - 1):
        first, end = indptr[j], indptr[j + 1]
        a = b = zero_for(table)
        for entry in range(first, end):
            a, b = b, a + data[entry] * load(table, rows[entry], _GIVEN)
        weight = a + b
        for entry in range(first, end):
            row = rows[entry]
            store(table, row, _PRODUCT, load(table, row, _PRODUCT) + data[entry] * weight)
    for i in range(len(cells)):
        for k in range(len(out)):
            out[k, i] = cells[i, _PRODUCT, k]
