"""A learnt penalty for each term: its time beside a plain fit's, and its loss on held-out rows."""

from functools import partial

import numpy as np
import pytest
from problems import table_model
from report import OURS
from sklearn.metrics import log_loss
from test_tables import _note_fit, table  # noqa: F401  (a fixture)

import fastdisc as fd

CASES = [
    pytest.param(name, marks=pytest.mark.case(f"auto-{name}"))
    for name in ("flights", "clicks", "amazon")
]
PLAIN, SINGLE_CS = "a plain fit", np.logspace(-2, 1, 13)


@pytest.mark.parametrize("name", CASES)
def test_auto(name, table, measure, note):  # noqa: F811
    """A quarter of the rows is held out. The best single C is chosen on them, in hindsight."""
    X, y, categories = table(name)
    is_held_out = np.random.default_rng(0).random(len(y)) < 0.25
    training, (X, y) = ((X[rows], y[rows]) for rows in (~is_held_out, is_held_out))

    def fit(C):
        return table_model(categories, C=C).fit(*training)

    def loss(model):
        return log_loss(y, model.predict_proba(X))

    best = min(loss(fit(C)) for C in SINGLE_CS)
    _note_fit(note, PLAIN, partial(fit, 1.0))
    measure(OURS, partial(fit, "auto"), distance=lambda model: loss(model) / best - 1)


@pytest.mark.parametrize("name", CASES)
def test_cross_validation(name, table, measure):  # noqa: F811
    """The other way to choose a penalty, on the same rows."""
    X, y, categories = table(name)
    is_kept = np.random.default_rng(0).random(len(y)) >= 0.25
    basis = fd.basis.Table(categorical=categories)
    model = fd.LogisticRegressionCV(Cs=SINGLE_CS[::3], basis=basis)
    measure("LogisticRegressionCV, 5 C x 5 folds", partial(model.fit, X[is_kept], y[is_kept]))
