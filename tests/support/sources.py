"""One table, cut into uneven and empty batches, and what it means for two fits to agree."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.base import clone

import fastdisc as fd

BATCH_ESTIMATORS = [
    fd.LogisticRegression(),
    fd.LogisticRegression(solver="newton-cg", class_weight="balanced"),
    fd.LogisticRegression(basis=fd.basis.Sine(columns=[0, 1])),
    fd.LeastSquaresClassifier(),
    fd.LeastSquaresClassifier(link="sigmoid", alpha=1),
    fd.LinearDiscriminantAnalysis(),
    fd.QuadraticDiscriminantAnalysis(reg_param=0.01),
    fd.OneVsOneClassifier(fd.LogisticRegression()),
]


def uneven_edges(n_rows):
    return (n_rows * np.array([0, 0, 0.003, 0.3, 0.3, 0.31, 0.8, 1, 1])).astype(int).tolist()


def stream_of(X, y, edges=None, **by_row):
    def batches():
        for start, stop in pairwise(edges or uneven_edges(X.shape[0])):
            others = {name: values[start:stop] for name, values in by_row.items()}
            yield fd.Batch(X[start:stop], y[start:stop], **others)

    return fd.Stream(batches)


def assert_is_the_fit_in_memory(model, X, y, **fit_params):
    expected = clone(model).fit(X, y, **fit_params)
    np.testing.assert_array_equal(getattr(model, "classes_", 0), getattr(expected, "classes_", 0))
    parts = (getattr(each, "estimators_", [each]) for each in (model, expected))
    for found, wanted in zip(*parts, strict=True):
        if hasattr(wanted, "objective_"):
            assert found.converged_
            assert found.objective_ == pytest.approx(wanted.objective_, rel=1e-7)
            scores = wanted.decision_function(X)
            assert np.median(np.abs(found.decision_function(X) - scores)) < 1e-3 * scores.std()
        else:
            np.testing.assert_allclose(found.predict_proba(X), wanted.predict_proba(X), atol=1e-7)
