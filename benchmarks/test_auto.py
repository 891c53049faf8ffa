"""A learnt penalty for each term: its time beside a plain fit's, and its loss on held-out rows."""

import time
from functools import partial

import numpy as np
import pytest
from problems import table_model
from real_tables import SETS
from report import OURS
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from test_tables import _note_fit, table  # noqa: F401  (a fixture)

import fastdisc as fd

TABLES, NO_TABLES = ("flights", "clicks", "amazon"), ("news20", "banking77", "fashion")
CASES = [pytest.param(name, marks=pytest.mark.case(f"auto-{name}")) for name in TABLES]
PLAIN, SINGLE_CS = "a plain fit", np.logspace(-2, 1, 13)


def _news_halves(is_weighted):
    """The first ten newsgroups against the others."""
    X, y, _ = SETS["news20"]()
    return TfidfTransformer().fit_transform(X) if is_weighted else X, y // 10, None


SMALLER_SETS = {name: SETS[name] for name in SETS if name not in (*TABLES, *NO_TABLES, "kdd99")}
SMALLER_SETS["news20, counts"] = partial(_news_halves, False)
SMALLER_SETS["news20, tf-idf"] = partial(_news_halves, True)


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


@pytest.mark.case("auto-real")
@pytest.mark.parametrize("name", SMALLER_SETS)
def test_on_smaller_sets(name, note, missing):
    """Every row is held out once, in four folds. The best single C is chosen in hindsight."""
    try:
        X, y, categories = SMALLER_SETS[name]()
    except FileNotFoundError:
        missing(f"{name}: the data")
    folds = list(StratifiedKFold(4, shuffle=True, random_state=0).split(y, y))

    def loss(C):
        model = table_model(categories, C=C) if categories else fd.LogisticRegression(C=C)
        chances = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
        return -np.log(chances[np.arange(len(y)), y]).mean()

    best, started = min(map(loss, np.logspace(-4, 4, 17))), time.perf_counter()
    excess = loss("auto") / best - 1
    note(name, (time.perf_counter() - started) / len(folds), excess)


@pytest.mark.parametrize("name", CASES)
def test_cross_validation(name, table, measure):  # noqa: F811
    """The other way to choose a penalty, on the same rows."""
    X, y, categories = table(name)
    is_kept = np.random.default_rng(0).random(len(y)) >= 0.25
    basis = fd.basis.Table(categorical=categories)
    model = fd.LogisticRegressionCV(Cs=SINGLE_CS[::3], basis=basis)
    measure("LogisticRegressionCV, 5 C x 5 folds", partial(model.fit, X[is_kept], y[is_kept]))
