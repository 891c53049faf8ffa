"""The marks on drawn tables with many rare levels, against linear programming and exact ranks."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from scipy.optimize import linprog

import fastdisc as fd

pytestmark = pytest.mark.filterwarnings("ignore:.*separable")


def drawn(seed, n_classes):
    rng = np.random.default_rng(seed)
    n_rows = 60 * n_classes
    a, b = rng.zipf(1.6, (2, n_rows)) % [[14], [7]]
    frame = pd.DataFrame({"a": a, "b": b, "nested": a // 3}).astype(str).radd("v")
    frame["x"] = rng.normal(size=n_rows) * 10.0 ** rng.integers(-3, 4) + 100 * (seed % 2)
    return frame, (
        rng.gumbel(size=(n_rows, n_classes)) + rng.normal(size=(14, n_classes))[a]
    ).argmax(1)


def expected_marks(z, y, n_classes):
    z = z / np.abs(z).max(axis=0)
    ranks = [np.linalg.matrix_rank(z[:, : j + 1]) for j in range(z.shape[1])]
    is_aliased = np.diff(ranks, prepend=0) == 0
    signs = np.eye(n_classes)[:, 1:]
    margins = np.array(
        [
            np.kron(signs[label] - signs[other], row)
            for row, label in zip(z[:, ~is_aliased], y, strict=True)
            for other in range(n_classes)
            if other != label
        ]
    )
    # Raise as many margins as possible to 1 or more, and lower none.
    count, width = margins.shape
    costs, bounds = (
        np.r_[np.zeros(width), -np.ones(count)],
        [(None, None)] * width + [(0, 1)] * count,
    )
    raised = linprog(costs, np.c_[-margins, np.eye(count)], np.zeros(count), bounds=bounds).x[
        width:
    ]
    is_moved = np.linalg.norm(null_space(margins[raised < 0.5], 1e-11), axis=1) > 1e-7
    marks = np.full((n_classes - 1, z.shape[1]), "aliased", object)
    marks[:, ~is_aliased] = np.where(is_moved, "no finite estimate", "").reshape(n_classes - 1, -1)
    return marks


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(4, 9))
def test_marks_are_those_of_a_linear_program(seed, n_classes):
    frame, y = drawn(seed, n_classes)
    model = fd.LogisticRegression(C=np.inf).fit(frame, y)
    z = np.c_[np.ones(len(y)), model.basis_.transform(frame).toarray()]
    found = np.atleast_2d(model.summary(frame, y).marks)
    assert found.tolist() == expected_marks(z, y, n_classes).tolist()
