"""The expected weights are those that scikit-learn 1.10.0 gives for the same calls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

import fastdisc as fd

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 3))
y = (X[:, 0] + rng.logistic(size=90) > 0) * 1
weight = rng.integers(1, 4, 90)


@pytest.mark.parametrize(
    ("l1_ratio", "coef"),
    [(0, [0.747857, 0.199233, 0.188199]), (0.5, [0.724538, 0.137065, 0.108569])],
)
def test_alpha_means_what_it_does_in_scikit_learn(l1_ratio, coef):
    model = fd.LogisticRegression(alpha=7, l1_ratio=l1_ratio, tol=1e-14).fit(X, y, weight)
    assert_allclose(model.coef_[0], coef, atol=1e-6)
    assert fd.verify(model, X, y, sample_weight=weight, full=True)


def test_an_alpha_of_zero_is_no_penalty():
    models = fd.LogisticRegression(alpha=0), fd.LogisticRegression(C=np.inf)
    assert_array_equal(*(model.fit(X, y).coef_ for model in models))


@pytest.mark.parametrize(
    ("refit", "alpha", "coef"),
    [(True, 10, [0.528298, 0.128299, 0.152394]), (False, 12.18, [0.537232, 0.114338, 0.137351])],
)
def test_alphas_mean_what_they_do_in_scikit_learn(refit, alpha, coef, tmp_path):
    alphas = [30, 10, 3, 1, 0.3]
    model = fd.LogisticRegressionCV(alphas=alphas, refit=refit, tol=1e-14).fit(X, y)
    assert fd.verify(model, X, y, full=True)
    fd.save(model, tmp_path / "model")
    model = fd.load(tmp_path / "model")
    assert_allclose([model.alpha_, 1 / model.C_], alpha)
    assert model.alphas_.tolist() == alphas
    assert_allclose(model.coef_[0], coef, atol=1e-6)


def test_a_count_of_alphas_is_the_same_grid_as_that_count_of_cs():
    by_alpha, by_C = (fd.LogisticRegressionCV(**{name: 5}).fit(X, y) for name in ("alphas", "Cs"))
    for model in by_alpha, by_C:
        assert_allclose(model.alphas_, [1e4, 1e2, 1, 1e-2, 1e-4])
    assert_allclose(by_alpha.scores_, by_C.scores_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fd.LogisticRegression(alpha=1.0, C=2), "Set alpha or C, not both"),
        (fd.LogisticRegression(alpha=2, C="auto"), "Set alpha or C, not both"),
        (fd.LogisticRegression(alpha=-1), "alpha must be finite and 0 or more"),
        (fd.LogisticRegression(alpha=np.inf), "alpha must be finite"),
        (fd.LogisticRegression(alpha=2, penalty=None), "penalty=None contradicts alpha=2"),
        (fd.LogisticRegressionCV(alphas=3, Cs=[1, 2]), "Set alphas or Cs, not both"),
        (fd.LogisticRegressionCV(alphas=[1, -1]), "Each of alphas must be"),
    ],
)
def test_a_bad_strength_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_verify_reads_the_alpha_of_a_scikit_learn_model():
    model = linear_model.LogisticRegression(tol=1e-10, solver="newton-cholesky")
    model.set_params(**{"alpha": 4} if hasattr(model, "alpha") else {"C": 0.25}).fit(X, y)
    model.C, model.alpha = "deprecated", 4  # as from version 1.10
    assert fd.verify(model, X, y)
    model.alpha = 5
    assert not fd.verify(model, X, y)
