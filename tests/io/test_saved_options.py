"""Models with penalties by column, bounds, offsets, shares or many labels come back whole."""

import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from frames import mixed
from sklearn.base import clone
from sources import stream_of

import fastdisc as fd

FRAME, Y = mixed(200, 3, levels=8)
FRAME["vector"] = np.random.default_rng(0).normal(size=(200, 2)).tolist()
OFFSET = np.random.default_rng(1).normal(size=(200, 3))
BY_COLUMN = {
    "penalty_factor": pd.Series({"year": 3.0, "item": 0.5}),
    "standardize": True,
    "bounds": {"price": (0, None), "year": (-np.inf, 1)},
}


def fit(model):
    return model.fit(FRAME, Y)


def fit_labels(model):
    with pytest.warns(UserWarning, match="label"):
        return model.fit(FRAME, sp.csr_array(np.c_[Y == 0, Y < 2, Y > 5] * 1))


CASES = {
    "by column": (fd.LogisticRegression(**BY_COLUMN), fit),
    "alpha": (fd.LogisticRegression(alpha=0.01, bounds=(-1, np.inf)), fit),
    "auto": (fd.LogisticRegression(C="auto"), fit),
    "search": (fd.LogisticRegressionCV(alphas=[0.1], cv=2, **BY_COLUMN), fit),
    "offset": (fd.LogisticRegression(), lambda model: model.fit(FRAME, Y, offset=OFFSET)),
    "search with an offset": (
        fd.LogisticRegressionCV(Cs=[1], cv=2),
        lambda model: model.fit(FRAME, Y, offset=OFFSET),
    ),
    "shares": (
        fd.LogisticRegression(),
        lambda model: model.fit_proba(FRAME, np.eye(3)[Y] * 0.7 + 0.1),
    ),
    "stream": (fd.LogisticRegression(), lambda model: model.fit(stream_of(FRAME, Y))),
    "many labels": (fd.OneVsRestClassifier(fd.LogisticRegression()), fit_labels),
    "wrapped": (fd.OneVsOneClassifier(fd.LogisticRegression(standardize=True)), fit),
}


def assert_same(found, expected):
    if hasattr(expected, "get_params"):
        assert type(found) is type(expected)
        names = {name for name in vars(expected) if name.endswith("_") and name[0] != "_"}
        for name in names:
            assert_same(getattr(found, name), getattr(expected, name))
    elif isinstance(expected, list) and expected and hasattr(expected[0], "get_params"):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("case", CASES)
def test_every_attribute_comes_back_and_the_arguments_refit_the_same_model(case, tmp_path):
    estimator, fitted = CASES[case]
    fd.save(model := fitted(clone(estimator)), tmp_path / "model")
    offset = {"offset": OFFSET} if "offset" in case else {}
    for back in (pickle.loads(pickle.dumps(model)), fd.load(tmp_path / "model")):
        assert_same(back, model)
        scores = back.decision_function(FRAME, **offset)
        np.testing.assert_array_equal(scores, model.decision_function(FRAME, **offset))
    np.testing.assert_array_equal(fitted(clone(back)).coef_, model.coef_)


@pytest.mark.parametrize(
    ("case", "attribute"), [("offset", "uses_offset_"), ("many labels", "constant_labels_")]
)
def test_a_file_marks_what_an_earlier_release_would_misread(case, attribute, tmp_path):
    estimator, fitted = CASES[case]
    fd.save(fitted(clone(estimator)), tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        description = json.loads(archive.read("model.json"))
    assert list(description["attributes"][attribute]) == ["required"]
    assert not {"alpha", "bounds", "standardize"} & set(description["parameters"])
