"""verify passes fits with each option of the objective, and fails fits that ignore it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import fastdisc as fd
from fastdisc import reference

FACTORS = [0.0, 30.0, 1.0]
OPTIONS = {
    "factors": {"penalty_factor": FACTORS},
    "standardize": {"standardize": True},
    "bounds": {"bounds": (-0.05, [0.2, None, 0.1])},
    "offset": {},
    "shares": {},
}


def problem(n_classes, n=60):
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(n, 3))
    shares = softmax(X @ rng.normal(size=(3, n_classes)), axis=1)
    y = (np.log(shares) + rng.gumbel(size=shares.shape)).argmax(axis=1)
    return X * [1, 0.2, 5], y, shares, rng.normal(size=shares.shape)


def fitted(estimator, option, n_classes):
    X, y, shares, offset = problem(n_classes)
    params = {"offset": offset} if option == "offset" else {}
    if option == "shares":
        return estimator.fit_proba(X, shares), (X, shares), params
    return estimator.fit(X, y, **params), (X, y), params


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (2, 1), (3, 0), (3, 0.5)])
def test_a_sound_fit_passes_and_a_plain_one_fails(option, n_classes, l1_ratio):
    estimator = fd.LogisticRegression(l1_ratio=l1_ratio, **OPTIONS[option])
    model, data, params = fitted(estimator, option, n_classes)
    assert fd.verify(model, *data, **params)
    report = fd.verify(model, *data, full=True, **params)
    assert report
    assert report.gap is None if option == "factors" else report.gap < 1e-7
    plain = fd.LogisticRegression(l1_ratio=l1_ratio).fit(*problem(n_classes)[:2])
    model.coef_, model.intercept_ = plain.coef_, plain.intercept_
    errors = fd.verify(model, *data, full=True, **params).errors
    assert max(error for name, error in errors.items() if "objective_" not in name) > 1e-4


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.filterwarnings("ignore:The best C")
def test_cross_validation_has_the_same_twins(option):
    estimator = fd.LogisticRegressionCV(Cs=[0.1, 1], cv=2, **OPTIONS[option])
    model, data, params = fitted(estimator, option, 3)
    assert fd.verify(model, *data, full=True, **params)
    assert fd.verify(estimator, *data, max_rows=32, **params)
    model.scores_[0, 0, 0] += 1e-3
    assert not fd.verify(model, *data, full=True, **params)


@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (3, 0), (3, 0.7)])
def test_the_textbook_fit_has_the_same_weights(n_classes, l1_ratio):
    X, _, shares, offset = problem(n_classes)
    offset = np.diff(offset) if n_classes == 2 else offset
    options = {"penalty_factor": [2.0, 30.0, 1.0], "l1_ratio": l1_ratio}
    model = fd.LogisticRegression(standardize=True, bounds=(-0.1, 0.3), tol=1e-13, **options)
    model.fit_proba(X, shares, offset=offset)
    rows, y, weights = reference.copies_for_shares(shares.tolist())
    coef, _ = reference.fit_elastic_net(
        X[rows].tolist(),
        y,
        sample_weight=weights,
        offset=offset[rows].tolist(),
        scales=reference.standard_deviations(X.tolist(), [1.0] * len(X), 3),
        bounds=tuple(np.full(model.coef_.shape, end).tolist() for end in (-0.1, 0.3)),
        **options,
    )
    np.testing.assert_allclose(model.coef_, coef, atol=1e-5)


@pytest.mark.parametrize("is_by_name", [True, False])
def test_a_sample_of_a_table_may_lack_levels_that_the_options_name(is_by_name):
    X, y, _, _ = problem(2, 300)
    frame = pd.DataFrame({"x": X[:, 0], "c": [f"v{k % 4}" for k in range(299)] + ["rare"]})
    options = {"penalty_factor": {"c=rare": 5, "x": 0}, "bounds": {"c=rare": (0.1, None)}}
    if not is_by_name:
        options = {"penalty_factor": np.arange(6), "bounds": (np.full(6, -0.1), None)}
    model = fd.LogisticRegression(**options).fit(frame, y)
    assert fd.verify(model, frame, y, max_rows=32)


def test_a_fit_with_an_offset_is_not_verified_without_it():
    model, data, _ = fitted(fd.LogisticRegression(), "offset", 2)
    with pytest.raises(ValueError, match="fitted with an offset"):
        fd.verify(model, *data)
