import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB

import fastdisc as fd
from fastdisc._inputs import column_means
from fastdisc._models.base import explanation
from fastdisc._verify.explanation import EXPLANATION

rng = np.random.default_rng(0)
X = rng.normal(size=(240, 3)) + np.array([0, 5, -2])
Y3 = (X[:, 0] + rng.logistic(size=240) > rng.choice([-1, 1], 240)) + (X[:, 1] > 5) * 1
Y2, WEIGHT = Y3 % 2, rng.integers(1, 4, 240)
TABLE = pd.DataFrame({"a": np.where(X[:, 2] > -1, np.nan, X[:, 0]), "b": X[:, 1]}).assign(
    c=rng.choice(list("uvw"), 240)
)
MODELS = [
    fd.LogisticRegression(),
    fd.LogisticRegressionCV(Cs=[0.1, 1]),
    fd.LinearSVC(),
    fd.LeastSquaresClassifier(),
    fd.LinearDiscriminantAnalysis(priors=None),
    fd.SGDClassifier(random_state=0),
    fd.OneVsRestClassifier(fd.LogisticRegression()),
    fd.OneVsOneClassifier(fd.LinearSVC()),
]


def stream(rows, y):
    return fd.Stream(lambda: (fd.Batch(rows[i : i + 100], y[i : i + 100]) for i in (0, 100, 200)))


@pytest.mark.parametrize("y", [Y2, Y3], ids=["two", "three"])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_terms_add_up_to_the_scores_and_average_zero_in_training(model, y, tmp_path):
    fd.save(clone(model).fit(TABLE, y, sample_weight=WEIGHT), tmp_path / "model")
    model = fd.load(tmp_path / "model")
    found = model.explain(TABLE)
    scores = getattr(model, "two_class_scores", model.decision_function)(TABLE)
    assert found.names == ["a", "b", "c"]
    assert found.values.shape == ((240, 3) if y is Y2 else (240, 3, 3))
    assert_allclose(found.base + found.values.sum(axis=1), scores.squeeze(), atol=1e-12)
    assert_allclose(np.average(found.values, axis=0, weights=WEIGHT), 0, atol=1e-12)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, np.asfortranarray])
def test_a_plain_column_adds_its_weight_times_its_distance_from_the_mean(container):
    model = fd.LogisticRegression().fit(container(X), Y2)
    assert_allclose(model.explain(container(X)).values, (X - X.mean(axis=0)) * model.coef_)
    found = model.explain(container(X), background=X[:7])
    assert_allclose(found.values, (X - X[:7].mean(axis=0)) * model.coef_)
    assert found.base == pytest.approx(model.decision_function(X[:7]).mean())


def test_a_ranker_is_explained():
    model = fd.PairwiseRanker().fit(X, Y3, qid=np.arange(240) // 8)
    found = model.explain(X)
    assert_allclose(found.values, (X - X.mean(axis=0)) * model.coef_)
    assert found.base == pytest.approx(model.predict(X).mean())


def test_streams_are_fitted_explained_and_used_as_background():
    model = fd.LogisticRegression(basis=fd.basis.Polynomial(2)).fit(stream(X, Y3))
    expected = model.explain(X, background=X)
    assert expected.names == ["x0", "x1", "x2", "x0:x1", "x0:x2", "x1:x2"]
    for background in None, stream(X, Y3):
        parts = list(model.explain(stream(X, Y3), background))
        assert_allclose(np.concatenate([each.values for each in parts]), expected.values, 0, 1e-12)


@pytest.mark.parametrize("y", [Y2, Y3], ids=["two", "three"])
def test_dask_gives_lazy_values(y):
    da = pytest.importorskip("dask.array")
    rows = da.from_array(X, chunks=(100, 3))
    model = fd.LogisticRegression().fit(rows, da.from_array(y, chunks=100))
    expected = model.explain(X, background=X).values
    for background in None, rows:
        assert_allclose(model.explain(rows, background).values.compute(), expected, atol=1e-12)


def test_an_offset_is_a_last_term():
    model, offset = fd.LogisticRegression().fit(X, Y3), X[::-1]
    found = model.explain(X, offset=offset)
    assert found.names[-1] == "offset"
    assert_allclose(found.base + found.values.sum(axis=1), model.decision_function(X) + offset)


def test_a_large_dense_fit_takes_the_mean_from_a_sample(monkeypatch):
    monkeypatch.setattr(column_means, "_VALUES_READ_IN_FULL", 0)
    monkeypatch.setattr(column_means, "_SAMPLE_VALUES", 0)
    rows = rng.normal(size=(40_000, 2)) + 3
    model = fd.LeastSquaresClassifier().fit(rows, rows[:, 0] > 4)
    assert 0 < np.abs(model.column_means_ - rows.mean(axis=0)).max() < 4 / np.sqrt(4096)


def test_what_cannot_be_explained_is_refused(monkeypatch):
    model = fd.LogisticRegression().fit(X, Y2)
    with pytest.raises(ValueError, match="In background: X has 2 features"):
        model.explain(X, X[:, :2])
    with pytest.raises(ValueError, match="NaN"):
        model.explain(X * np.nan)
    with pytest.raises(ValueError, match="needs a linear model"):
        fd.OneVsRestClassifier(GaussianNB()).fit(X, Y3).explain(X)
    del model.column_means_
    with pytest.raises(ValueError, match="background="):
        model.explain(X)
    monkeypatch.setattr(explanation, "machine_memory", lambda: 10_000)
    with pytest.raises(ValueError, match="fewer rows"):
        model.explain(X, X[:5])


def test_verify_catches_a_wrong_explanation(monkeypatch):
    model = fd.LogisticRegression(basis="spline(b, 3) + a * c").fit(TABLE, Y3)
    assert fd.verify(model, TABLE, Y3, full=True).errors[EXPLANATION] < 1e-12
    right = explanation._explanation
    monkeypatch.setattr(
        explanation, "_explanation", lambda *a, **k: right(*a[:2], a[2][:, ::-1], **k)
    )
    assert not fd.verify(model, TABLE, Y3, full=True)
