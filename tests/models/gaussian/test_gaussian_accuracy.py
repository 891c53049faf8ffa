"""The Gaussian discriminants beside their twins, scikit-learn, theory and awkward data."""

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import discriminant_analysis as peer
from sklearn.covariance import oas

import fastdisc as fd
from fastdisc.reference._gaussian import fit_lda, fit_qda, gaussian_posteriors

LDA, QDA = fd.LinearDiscriminantAnalysis, fd.QuadraticDiscriminantAnalysis
both = pytest.mark.parametrize("kind", [LDA, QDA], ids=["lda", "qda"])
two_and_many = pytest.mark.parametrize("classes", [2, 4])


def posteriors(model, X, y, **params):
    return model.fit(X, y, **params).predict_proba(X)


@pytest.mark.parametrize(("kind", "errors"), [(LDA, [167, 257]), (QDA, [6, 244])])
def test_the_published_vowel_errors(kind, errors, data_folder):
    frames = [pd.read_csv(data_folder / f"vowel/vowel.{part}") for part in ("train", "test")]
    model = kind().fit(frames[0].iloc[:, 2:], frames[0]["y"])
    assert [(model.predict(part.iloc[:, 2:]) != part["y"]).sum() for part in frames] == errors


@pytest.mark.parametrize(("kind", "twin"), [(LDA, fit_lda), (QDA, fit_qda)])
@pytest.mark.parametrize("width", [1, 5, 6, 7, 13, 24])
def test_posteriors_equal_the_twins(kind, twin, width):
    X, y = tables.ordinary(200 + width, width, 2 + width % 3, seed=width)
    rng = np.random.default_rng(width)
    weight = rng.exponential(size=len(y)) * (rng.random(len(y)) > 0.1)
    options = {"shrinkage": [None, "auto", 0.3][width % 3]}
    options |= {"reg_param": 0.1} if kind is QDA and width % 2 else {}
    plain = twin(X.tolist(), y.tolist(), weight.tolist(), **options)
    expected = [gaussian_posteriors(plain, x) for x in X.tolist()]
    assert_allclose(posteriors(kind(**options), X, y, sample_weight=weight), expected, atol=1e-12)


@both
@pytest.mark.parametrize("flaw", [flaw for flaw in tables.FLAWS if flaw != "missing records"])
def test_verify_passes_on_flawed_tables(kind, flaw):
    X, y = tables.flawed([flaw], 300, 6, 3, seed=1)
    report = fd.verify(kind(), X, y)
    assert report.ok, report
    assert report.n_rows == 300


@pytest.mark.parametrize(
    "model",
    [LDA(priors=[0.2, 0, 0.8]), LDA(basis=fd.basis.Polynomial(2)), QDA(shrinkage="auto")],
    ids=repr,
)
def test_verify_takes_sparse_rows_and_weights(model):
    X, y = tables.ordinary(200, 4, 3)
    X = sp.csr_array(X * (X > -0.5))
    assert fd.verify(model, X, y, sample_weight=np.arange(200) % 3, full=True).ok


@both
def test_verify_fails_a_model_of_other_rows(kind):
    X, y = tables.ordinary()
    report = fd.verify(kind().fit(X[1:], y[1:]), X, y, full=True)
    of_fit = list(report.errors.values())[:4]  # the priors, means, covariances and log-odds
    assert min(of_fit) > report.tolerance


@two_and_many
def test_lda_has_scikit_learns_attributes(classes):
    X, y = tables.ordinary(d=5, classes=classes)
    ours, theirs = LDA().fit(X, y), peer.LinearDiscriminantAnalysis(store_covariance=True).fit(X, y)
    for name in "coef intercept means priors xbar covariance explained_variance_ratio".split():  # noqa: SIM905
        assert_allclose(*(getattr(m, f"{name}_") for m in (ours, theirs)), atol=1e-12, strict=True)
    signs = np.sign(ours.scalings_[0] * theirs.scalings_[0])
    assert_allclose(ours.scalings_ * signs, theirs.scalings_, atol=1e-11, strict=True)
    assert_allclose(ours.transform(X) * signs, theirs.transform(X), atol=1e-11, strict=True)


@two_and_many
def test_qda_has_scikit_learns_attributes(classes):
    X, y = tables.ordinary(d=5, classes=classes)
    options = {"reg_param": 0.2, "store_covariance": True, "priors": [1 / classes] * classes}
    ours, theirs = (k(**options).fit(X, y) for k in (QDA, peer.QuadraticDiscriminantAnalysis))
    for name in ("means_", "priors_", "covariance_", "scalings_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12, strict=True)
    assert_allclose(np.abs(ours.rotations_), np.abs(theirs.rotations_), atol=1e-10)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-11, strict=True)


@both
@pytest.mark.parametrize("shape", [(300, 4), (24, 40)])
def test_shrinkage_is_scikit_learns(kind, shape):
    X, y = tables.ordinary(*shape, classes=3)
    X = np.c_[X * np.geomspace(1, 10, shape[1]), np.full(len(y), 0.1)]
    theirs = getattr(peer, kind.__name__)(solver="eigen", shrinkage=0.3)
    assert_allclose(posteriors(kind(shrinkage=0.3), X, y), posteriors(theirs, X, y), atol=1e-10)


def test_automatic_shrinkage_is_oas_on_standardised_columns():
    X, y = tables.ordinary(80, 6)
    X = X.cumsum(axis=1) * np.geomspace(1e-3, 1e3, 6)
    model = LDA(shrinkage="auto").fit(X, y)
    within = X - model.means_[y]
    expected, amount = oas(within / within.std(axis=0))
    assert 0.01 < amount < 0.5
    assert_allclose(model.covariance_, expected * np.outer(*[within.std(axis=0)] * 2))


def test_two_class_log_odds_are_linear():
    X, y = tables.ordinary()
    model = LDA(priors=[0.3, 0.7]).fit(X, y)
    means = [X[y == k].mean(axis=0) for k in (0, 1)]
    covariance = np.cov((X - np.array(means)[y]).T, bias=True)
    points = np.random.default_rng(1).normal(0, 10, (50, 3))
    log_densities = [multivariate_normal(mean, covariance).logpdf(points) for mean in means]
    by_bayes = log_densities[1] - log_densities[0] + np.log(0.7 / 0.3)
    assert_allclose(model.coef_[0], np.linalg.solve(covariance, means[1] - means[0]))
    assert_allclose(points @ model.coef_[0] + model.intercept_, by_bayes, atol=1e-10)
    assert_allclose(np.diff(model.predict_log_proba(points))[:, 0], by_bayes, atol=1e-10)


def test_transform_whitens_the_classes_and_orders_the_axes():
    X, y = tables.ordinary(d=6, classes=5)
    model = LDA(n_components=3)
    Z = model.fit_transform(X * np.geomspace(1e-4, 1e4, 6), y)
    means = np.array([Z[y == k].mean(axis=0) for k in range(5)])
    assert_allclose(np.cov((Z - means[y]).T, bias=True), np.eye(3), atol=1e-12)
    between = model.priors_ @ means**2
    assert (np.diff(between) < 0).all()
    assert_allclose(
        between / between[0], model.explained_variance_ratio_ / model.explained_variance_ratio_[0]
    )
    assert_allclose(LDA().fit_transform(X, y)[:, :3], Z, atol=1e-10)


def test_a_basis_is_the_expanded_matrix():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y, basis = X[:, 0] * X[:, 1] > 0, fd.basis.Polynomial(2)
    model, expanded = LDA(basis=basis).fit(X, y), basis.fit_transform(X)
    plain = LDA().fit(expanded, y)
    assert_allclose(model.decision_function(X), plain.decision_function(expanded), atol=1e-12)
    assert_allclose(model.transform(X), plain.transform(expanded), atol=1e-12)


@both
def test_weights_are_copies_of_rows(kind):
    X, y = tables.ordinary(classes=3)
    weight = np.arange(len(y)) % 4
    X[weight == 0] = 1e150
    copies = kind(shrinkage="auto").fit(X.repeat(weight, axis=0), y.repeat(weight))
    weighted = kind(shrinkage="auto").fit(X, y, weight)
    assert_allclose(*(m.predict_proba(X[weight > 0]) for m in (weighted, copies)), atol=1e-12)


@both
@pytest.mark.parametrize("is_sorted", [False, True])
def test_blocks_merge_exactly_on_any_threads(kind, is_sorted):
    X, y = tables.flawed(["units"] + ["sorted by label"] * is_sorted, 60_000, 10, 3, seed=0)
    one, two = (kind(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert_array_equal(one.decision_function(X), two.decision_function(X))
    own = [np.cov(X[y == k].T, bias=True) for k in range(3)]
    expected = own if kind is QDA else np.tensordot(one.priors_, own, 1)
    units = np.outer(X.std(axis=0), X.std(axis=0))
    assert_allclose(one.covariance_ / units, expected / units, atol=1e-12)


@both
@two_and_many
@pytest.mark.parametrize("rows", [400, 50_000])
def test_a_constant_column_counts_for_nothing(kind, classes, rows):
    X, y = tables.ordinary(rows, classes=classes)
    weight, model = np.random.default_rng(0).random(rows), kind()
    found = posteriors(model, np.insert(X, 1, 0.1, axis=1), y, sample_weight=weight)
    assert_allclose(found, posteriors(kind(), X, y, sample_weight=weight), atol=1e-12)
    assert model.rank_ == 3
    assert kind is QDA or not model.coef_[:, 1].any()


@both
def test_only_constant_columns_give_the_priors(kind):
    model = kind().fit(np.full((4, 2), 0.1), [0, 0, 0, 1])
    assert_allclose(model.predict_proba([[0.1, 7]]), [[0.75, 0.25]])
    assert model.rank_ == 0


@both
@two_and_many
@pytest.mark.parametrize("unit", [1, 0.1, 1e-9])
def test_a_column_equal_to_the_label_classifies_perfectly(kind, classes, unit):
    X, y = tables.ordinary(classes=classes)
    for table in (np.c_[X, y * unit], np.c_[y * unit]):
        assert_array_equal(kind().fit(table, y).predict(table), y)


@both
def test_a_flag_for_one_class_leaves_the_others_apart(kind):
    X, y = tables.ordinary(classes=3)
    flagged = np.c_[X, y == 2]
    found, plain = kind().fit(flagged, y).decision_function(flagged), kind().fit(X, y)
    expected = plain.decision_function(X)
    assert_allclose(np.diff(found[y < 2, :2]), np.diff(expected[y < 2, :2]), atol=1e-4)


@both
@two_and_many
def test_twin_columns_share_a_weight(kind, classes):
    X, y = tables.ordinary(classes=classes)
    model = kind()
    assert_allclose(posteriors(model, X[:, [0, 1, 2, 0]], y), posteriors(kind(), X, y), atol=1e-12)
    assert model.rank_ == 3
    if kind is LDA:
        assert_allclose(model.coef_[:, 0], model.coef_[:, 3])


@both
def test_more_columns_than_rows(kind):
    X, y = tables.ordinary(20, 50, 3)
    X[:, -1] = X[:, 0]
    model = kind().fit(X, y)
    assert model.rank_ == 19
    assert_array_equal(model.predict(X), y)
    assert fd.verify(model, X, y, full=True).ok
    if kind is LDA:
        assert np.isfinite(model.coef_).all()
        assert_allclose(model.coef_[:, 0], model.coef_[:, -1])


@both
@pytest.mark.parametrize(("offset", "spread", "error"), [(1.7e9, 1e6, 1e-11), (1.7e12, 10, 1e-4)])
def test_a_timestamp_column_is_as_if_centred(kind, offset, spread, error):
    X, y = tables.ordinary(40_000, classes=3)
    X[:, 0] = offset + spread * X[:, 0]
    centred = X - [offset, 0, 0]
    model, plain = kind(), kind()
    assert_allclose(posteriors(model, X, y), posteriors(plain, centred, y), atol=error)
    assert_allclose(model.covariance_, plain.covariance_, rtol=1e-9)


@both
def test_float32_far_from_zero_is_as_in_float64(kind):
    X, y = tables.ordinary(200_000)
    single = (X + 1e4).astype(np.float32)
    found = posteriors(kind(), single, y)
    assert_allclose(found, posteriors(kind(), single.astype(float), y), atol=1e-10)
    assert_allclose(found, posteriors(kind(), X, y), atol=1e-3)


def test_a_sentinel_in_one_class_does_not_blur_the_others():
    X, y = tables.ordinary(classes=3)
    spoilt = X.copy()
    spoilt[(y == 2).argmax(), 0] = 999999999
    scores = [QDA().fit(table, y).decision_function(X)[:, :2] for table in (spoilt, X)]
    assert_allclose(*scores, atol=1e-12)


def test_whole_records_of_sentinels_lose_no_direction():
    X, y = tables.ordinary(d=4, classes=3)
    spoilt = X.copy()
    spoilt[(y == 2).argmax(), :3] = 999999999
    for model in LDA(), QDA():
        exact = oracle.gaussian_log_posteriors(spoilt, y, np.ones(len(y)), isinstance(model, LDA))
        assert model.fit(spoilt, y).rank_ == 4
        assert_allclose(model.predict_proba(spoilt), np.exp(exact), atol=1e-6)
    scores = [QDA().fit(table, y).decision_function(X)[:, :2] for table in (spoilt, X)]
    assert_allclose(*scores, atol=1e-12)
