"""The Gaussian discriminants' arguments, containers, chunks, refusals and model files."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import OAS
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastdisc as fd

LDA, QDA = fd.LinearDiscriminantAnalysis, fd.QuadraticDiscriminantAnalysis
both = pytest.mark.parametrize("kind", [LDA, QDA], ids=["lda", "qda"])
X, y = tables.ordinary(classes=3)


@parametrize_with_checks([LDA(), QDA()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@both
@pytest.mark.parametrize(
    "store",
    [np.asfortranarray, np.int16, np.float32, sp.csr_array, sp.csc_matrix, pd.DataFrame],
    ids=lambda store: store.__name__,
)
def test_any_container_gives_the_same_model(kind, store):
    whole = np.round(3 * X)
    found = kind().fit(store(whole), y).decision_function(store(whole))
    assert_allclose(found, kind().fit(whole, y).decision_function(whole), atol=1e-12)


@both
def test_sparse_blocks_too_large_to_make_dense_at_once(kind):
    rows = sp.random_array(
        (6000, 150), density=0.05, format="csr", random_state=np.random.default_rng(0)
    )
    labels, dense = np.arange(6000) % 3, rows.toarray()
    found = kind().fit(rows, labels).decision_function(rows)
    assert_allclose(found, kind().fit(dense, labels).decision_function(dense), atol=1e-10)


@both
def test_chunks_give_the_model_of_one_fit(kind):
    order = y.argsort()
    rows, labels, weight = X[order] + 100, np.array(list("abc"))[y[order]], np.arange(400) // 3 % 4
    model = kind(shrinkage="auto")
    for part in np.split(np.arange(400), [0, 3, 4, 50, 50, 399]):
        model.partial_fit(rows[part], labels[part], list("abc"), weight[part])
    whole = kind(shrinkage="auto").fit(rows, labels, weight)
    assert_allclose(model.predict_proba(rows), whole.predict_proba(rows), atol=1e-11)
    assert_array_equal(model.fit(X, y).means_, kind().fit(X, y).means_)


@both
@pytest.mark.parametrize("priors", [None, [0.2, 0.3, 0.5]])
def test_a_class_not_yet_seen_is_impossible(kind, priors):
    model = kind(priors=priors).partial_fit(X[y < 2] + 5, y[y < 2], classes=[0, 1, 2])
    pair = kind(priors=priors and [0.4, 0.6]).fit(X[y < 2] + 5, y[y < 2])
    assert_allclose(model.predict_proba(X), np.c_[pair.predict_proba(X), 0 * y], atol=1e-12)


@both
@pytest.mark.parametrize("priors", [[0, 1], [1, 0]])
def test_a_prior_of_zero_is_never_predicted(kind, priors):
    model = kind(priors=priors).fit(X, y > 0)
    assert_array_equal(model.predict_proba(100 * X), [priors] * len(y))
    assert_array_equal(model.predict(X[:1]), priors[1:])


@both
def test_priors_are_rescaled_and_leave_the_covariance(kind):
    with pytest.warns(UserWarning, match="do not sum to 1"):
        model = kind(priors=[1, 1, 2]).fit(X, y)
    assert_array_equal(model.priors_, [0.25, 0.25, 0.5])
    assert_array_equal(model.covariance_, kind().fit(X, y).covariance_)


@both
def test_far_rows_have_finite_logs(kind):
    model = kind().fit(X, y)
    assert -np.inf < model.predict_log_proba(1e3 * X).min() < -800
    assert_array_equal(model.predict(1e3 * X), model.predict_proba(1e3 * X).argmax(axis=1))


def spoilt(value):
    table = X.copy()
    table[7, 1] = value
    return table


@both
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("rows", "weight", "message"),
    [
        (spoilt(np.nan), None, "NaN at row 7, column 1"),
        (spoilt(np.inf), np.arange(400) != 7, "infinity at row 7, column 1"),
        (spoilt(1e200), None, "Column 1 of X is too large"),
        (np.c_[X[:, :2], 1e200 * y], None, "Column 2 of X is too large"),
        (X, np.full(400, 1e308), "weights are too large"),
        (X, -np.ones(400), "negative at row 0"),
    ],
)
def test_refused_rows_leave_the_model_as_it_was(kind, method, rows, weight, message):
    model = kind().fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(rows, y, sample_weight=weight)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LDA(shrinkage=2), "shrinkage must be"),
        (QDA(shrinkage="oas"), "shrinkage must be"),
        (QDA(reg_param=-1), "reg_param must be"),
        (LDA(priors=[0.5, 0.5]), "each of the 3 classes"),
        (LDA(priors={0: 1}), "each of the 3 classes"),
        (QDA(priors=[1, 1, -1]), "non-negative"),
        (QDA(priors=[1, 0, np.nan]), "finite"),
        (LDA(n_components=3), "cannot be larger than .* = 2"),
        (LDA(n_components=0), "n_components must be"),
        (LDA(solver="qr"), "solver must be"),
        (QDA(tol=0.1), "Leave tol out"),
        (LDA(covariance_estimator=OAS()), "shrinkage"),
    ],
)
def test_bad_arguments_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@both
def test_too_many_columns_are_refused(kind):
    with pytest.raises(ValueError, match=r"10,000,000 columns .* GB"):
        kind().fit(sp.eye_array(4, 10**7, format="csr"), [0, 1, 0, 1])


def test_predictions_check_their_input():
    frame = pd.DataFrame(X, columns=list("abc"))
    lda, qda = LDA().fit(frame, y), QDA().fit(frame, y)
    for method in (lda.transform, qda.predict):
        with pytest.raises(ValueError, match=r"NaN at row 7, column 1 \('b'\)"):
            method(pd.DataFrame(spoilt(np.nan), columns=frame.columns))
        with pytest.raises(ValueError, match="same order"):
            method(frame[list("bac")])
    qda.means_ = qda.means_[:, :2]
    with pytest.raises(ValueError, match="means_ must keep the shape"):
        qda.predict(frame)


def test_transform_names_its_columns():
    frame = LDA(n_components=1).set_output(transform="pandas").fit_transform(X, y)
    assert frame.columns.tolist() == ["lineardiscriminantanalysis0"]


@pytest.mark.parametrize(
    "model",
    [LDA(n_components=1, basis=fd.basis.Polynomial(2)), QDA(reg_param=0.1, shrinkage="auto")],
    ids=["lda", "qda"],
)
def test_a_loaded_model_predicts_and_continues(model, tmp_path):
    fd.save(model.fit(X[:200], y[:200]), tmp_path / "model")
    loaded = fd.load(tmp_path / "model")
    for _ in range(2):
        assert_array_equal(loaded.decision_function(X), model.decision_function(X))
        assert_array_equal(loaded.scalings_[0], model.scalings_[0])
        for each in (loaded, model):
            each.partial_fit(X[200:], y[200:])
    whole = fd.load(tmp_path / "model").fit(X, y, 1 + (np.arange(400) >= 200))
    assert_allclose(loaded.predict_proba(X), whole.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "name"), [(LDA, "scalings_"), (LDA, "means_"), (QDA, "_factors"), (QDA, "classes_")]
)
def test_a_file_whose_parts_do_not_match_is_refused(kind, name, tmp_path):
    model = kind().fit(X, y)
    setattr(model, name, getattr(model, name)[..., 1:])
    fd.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="do not match"):
        fd.load(tmp_path / "model")
