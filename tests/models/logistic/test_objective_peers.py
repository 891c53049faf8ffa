"""On public tables, factors and bounds agree with glum, and offsets and shares with statsmodels."""

import numpy as np
import pandas as pd
import public_data
import pytest
from scipy.special import logit

import fastdisc as fd


@pytest.fixture(scope="module")
def adult(data_folder):
    names = ["age", "work", "school", "married", "job", "sex", "hours", "income"]
    file = data_folder / "adult" / "adult-train.csv.gz"
    frame = pd.read_csv(file, header=None, usecols=[0, 1, 4, 5, 6, 9, 12, 14])
    frame.columns = names
    return frame.drop(columns="income"), frame.income.str.contains(">").to_numpy(float)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("is_bounded", [False, True])
def test_factors_and_bounds_agree_with_glum(adult, l1_ratio, is_bounded):
    glum = pytest.importorskip("glum")
    (X, y), C = adult, 0.05
    model = fd.LogisticRegression(C=C, l1_ratio=l1_ratio, tol=1e-12)
    model.penalty_factor = {"age": 0, "job": 5, "work": 0.2}
    model.bounds = {"job": (0, None), "hours": (None, 0.02)} if is_bounded else None
    terms = pd.Series(model.fit(X, y).basis_.get_feature_names_out()).str.partition("=")[0]
    factors = terms.map(model.penalty_factor).fillna(1).to_numpy()
    bounds = {
        "lower_bounds": np.where(terms == "job", 0, -np.inf),
        "upper_bounds": np.where(terms == "hours", 0.02, np.inf),
    }
    peer = glum.GeneralizedLinearRegressor(
        family="binomial",
        alpha=1 / (C * len(y)),
        l1_ratio=l1_ratio,
        P1=factors,
        P2=factors,
        solver="irls-cd",
        gradient_tol=1e-8,
        **(bounds if is_bounded else {}),
    ).fit(matrix := model.basis_.transform(X).toarray(), y)
    scores, coef = matrix @ peer.coef_ + peer.intercept_, peer.coef_
    penalty = factors @ (l1_ratio * abs(coef) + (1 - l1_ratio) * coef**2 / 2) / C
    assert model.objective_ == pytest.approx(
        (np.logaddexp(0, scores) - y * scores).sum() + penalty, rel=1e-8
    )
    np.testing.assert_allclose(model.decision_function(X), scores, atol=2e-3)
    if l1_ratio < 1:  # the L1 penalty alone may leave a category's common level open
        np.testing.assert_allclose(model.coef_[0], coef, atol=1e-3)


def test_an_offset_agrees_with_statsmodels(data_folder):
    sm = pytest.importorskip("statsmodels.api")
    X, y = public_data.load(data_folder, "svmguide1")
    X = public_data.stored_as(X, "dense")
    offset = np.log1p(X[:, 0])
    model = fd.LogisticRegression(C=np.inf, tol=1e-14).fit(X[:, 1:], y, offset=offset)
    peer = sm.GLM(y, sm.add_constant(X[:, 1:]), sm.families.Binomial(), offset=offset).fit()
    np.testing.assert_allclose([*model.intercept_, *model.coef_[0]], peer.params, rtol=1e-5)
    assert model.objective_ == pytest.approx(-peer.llf, rel=1e-10)


def test_proportions_with_an_offset_agree_with_statsmodels(adult):
    sm = pytest.importorskip("statsmodels.api")
    X, y = adult
    groups = X.assign(y=y).groupby(["age", "school", "sex", "job"]).y.agg(["mean", "size"])
    cells = groups.index.to_frame(index=False)
    offset = logit(X.assign(y=y).groupby("age").y.mean().clip(0.01))[cells.age].to_numpy()
    cells, shares, counts = (
        cells.drop(columns="age"),
        groups["mean"].to_numpy(),
        groups["size"].to_numpy(),
    )
    cells = cells.assign(job=cells.job.str.strip().str[0] < "G").astype({"job": float})
    model = fd.LogisticRegression(C=np.inf, tol=1e-14)
    model.fit_proba(cells, shares, counts, offset=offset)
    design = sm.add_constant(model.basis_.transform(cells).toarray())
    peer = sm.GLM(shares, design, sm.families.Binomial(), offset=offset, var_weights=counts).fit()
    np.testing.assert_allclose([*model.intercept_, *model.coef_[0]], peer.params, rtol=1e-5)


def test_shares_of_several_classes_agree_with_statsmodels(adult):
    sm = pytest.importorskip("statsmodels.api")
    X, _ = adult
    status = X.married.str.strip().str[0].map({"M": 0, "N": 1}).fillna(2).to_numpy(int)
    counts = pd.crosstab([X.age, X.hours], status)
    cells, totals = counts.index.to_frame(index=False), counts.sum(axis=1).to_numpy()
    model = fd.LogisticRegression(C=np.inf, tol=1e-14)
    model.fit_proba(cells, counts.to_numpy() / totals[:, None], totals)
    peer = sm.MNLogit(status, sm.add_constant(X[["age", "hours"]].to_numpy())).fit(disp=False)
    found = np.c_[model.intercept_, model.coef_]
    np.testing.assert_allclose((found[1:] - found[0]).T, peer.params, rtol=1e-5)
