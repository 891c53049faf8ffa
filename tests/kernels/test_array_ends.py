"""Vector loads escape Numba's bounds checks, so here one past an array's ends crashes the run."""

import ctypes
import mmap
import sys

import numpy as np
import pandas as pd
import pytest
import tables

import fastdisc as fd

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


def fenced(values, at_end):
    """A copy that ends, or begins, at a page that cannot be read."""
    page = mmap.PAGESIZE
    size = -(-values.nbytes // page) * page
    room = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, page + size):
        address = ctypes.c_void_p(room.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + at_end * (size - values.nbytes)
    copy = room[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[:] = values
    return copy


LAYOUTS = {
    "float64": fenced,
    "float32": lambda X, at_end: fenced(X.astype(np.float32), at_end),
    "Fortran": lambda X, at_end: fenced(X.T, at_end).T,
    "frame": lambda X, at_end: pd.DataFrame(
        {j: fenced(column, at_end) for j, column in enumerate(X.T)}, copy=False
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape", [(37, 3, 2), (30_011, 5, 2), (30_013, 17, 2), (9_001, 37, 3)], ids=str
)
@pytest.mark.parametrize(
    "model",
    [
        fd.LogisticRegression(),
        fd.LogisticRegressionCV(Cs=2, cv=2),
        fd.Perceptron(max_iter=2),
        fd.SGDClassifier(max_iter=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fit_reads_nothing_beyond_its_rows(model, shape, layout):
    X, y = tables.ordinary(*shape)
    X = X.astype(np.float32).astype(float)
    expected = model.fit(X, y).decision_function(X)
    for at_end in (False, True):
        own = LAYOUTS[layout](X, at_end)
        np.testing.assert_allclose(model.fit(own, y).decision_function(own), expected, atol=1e-3)
