import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import fastdisc as fd
from fastdisc._models.logistic import auto
from fastdisc._training.term_penalties import evidence
from fastdisc._verify.twins.auto import LIKELIHOOD, SHARED

SPREADS = {"strong": 1.5, "weak": 0.4, "noise": 0.0}


def table(n_rows, n_levels=12, n_classes=2, seed=0, shift=0.0, spreads=SPREADS):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"u": rng.normal(50, 10, n_rows), "v": rng.normal(0, 0.01, n_rows)})
    scores = np.outer((X.u - 50) / 10 + shift, np.arange(n_classes))
    for name, spread in spreads.items():
        codes = rng.integers(n_levels, size=n_rows)
        X[name] = pd.Categorical([f"l{code}" for code in codes])
        scores[:, 1:] += spread * rng.normal(size=(n_levels, n_classes - 1))[codes]
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def fit(X, y=None, *weight, **options):
    return fd.LogisticRegression(C="auto", **options).fit(X, y, *weight)


def of_group(model):
    """Each column's C without its own ratio, which leaves its unit."""
    return model.C_ / model.C_ratios_


def by_name(model):
    return pd.Series(model.C_, model.basis_.get_feature_names_out())


def stream(X, y):
    return fd.Stream(lambda: (fd.Batch(X[i : i + 170], y[i : i + 170]) for i in range(0, 500, 170)))


def test_each_term_gets_about_the_variance_of_its_effects():
    X, y = table(12_000, 80)
    C = by_name(model := fit(X, y))
    for name in SPREADS:
        assert C.filter(like=name).nunique() == 1
    assert_allclose(np.sqrt(C[["strong=l0", "weak=l0"]]), [1.5, 0.4], rtol=0.25)
    assert C["noise=l0"] < 0.02
    pooled = C / model.C_ratios_
    assert pooled["u"] * X.u.var() == pytest.approx(pooled["v"] * X.v.var())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_model_is_the_plain_fit_at_its_penalties(n_classes, tmp_path):
    X, y = table(500, n_classes=n_classes)
    fd.save(fit(X, y, penalty_factor={"v": 0}), tmp_path / "model")
    model = fd.load(tmp_path / "model")
    assert model.C_.shape == model.coef_.shape[1:]
    assert by_name(model)["v"] == np.inf
    plain = fd.LogisticRegression(penalty_factor=1 / model.C_).fit(X, y)
    assert_allclose(model.decision_function(X), plain.decision_function(X), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"basis": "spline(u, 4) + weak:v + ."}, {"fit_intercept": False}, {"standardize": True}],
)
def test_verify_accepts_it(options, n_classes):
    X, y = table(150, 4, n_classes)
    report = fd.verify(fit(X, y, **options), X, y, full=True)
    assert report
    assert {SHARED, LIKELIHOOD} <= set(report.errors)


def test_verify_checks_a_clone_on_a_sample():
    X, y = table(200, 4)
    report = fd.verify(fit(X, y, penalty_factor={"v": 0}), X, y, max_rows=60)
    assert report
    assert LIKELIHOOD in report.errors


def test_verify_catches_penalties_that_have_not_settled(monkeypatch):
    X, y = table(300, 6)
    monkeypatch.setattr(evidence, "_MOST_ROUNDS", 1)
    with pytest.warns(ConvergenceWarning, match="before the penalties had settled") as caught:
        model = fit(X, y)
    assert caught[0].filename == __file__
    assert fd.verify(model, X, y, full=True).errors[LIKELIHOOD] > 1e-3


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_levels", [40, 250], ids=["factored", "sparse"])
def test_estimated_traces_give_nearly_the_exact_model(n_levels, n_classes, monkeypatch):
    X, y = table(3000, n_levels, n_classes)
    monkeypatch.setattr(auto, "is_worth_testing", lambda *_: False)
    found = []
    for limit in 0, 10_000:
        monkeypatch.setattr(auto, "_MOST_INVERTED", limit)
        found.append(fit(X, y))
    # The rows hardly determine a weak term's variance, and so the scores hardly depend on it.
    assert_allclose(*(by_name(model)["strong=l0"] for model in found), rtol=0.1)
    estimated, exact = (model.decision_function(X) for model in found)
    assert np.std(estimated - exact) < 0.03 * np.std(exact)


@pytest.mark.parametrize("limit", [0, 1000], ids=["estimated", "exact"])
def test_any_container_order_or_copies_give_one_model(limit, monkeypatch):
    monkeypatch.setattr(auto, "_MOST_INVERTED", limit)
    frame, y = table(500, 25)
    X, weight = fd.basis.Table().fit_transform(frame).toarray(), np.arange(500) % 3
    expected, rtol = fit(X, y), 1e-6 if limit else 0.02
    for model in fit(sp.csr_array(X), y), fit(X[::-1], y[::-1]), fit(stream(X, y)):
        assert_allclose(model.C_, expected.C_, rtol=rtol)
    copies = fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_allclose(fit(X, y, weight).C_, copies.C_, rtol=rtol)


def test_a_table_from_a_stream_gives_the_same_model():
    X, y = table(500)
    assert_allclose(fit(stream(X, y)).C_, fit(X, y).C_, rtol=1e-6)


def test_a_stream_with_an_empty_fold_is_fitted():
    X, y = np.eye(2)[np.arange(500) % 2], np.arange(500) % 2
    assert_allclose(fit(stream(X, y)).C_, fit(X, y).C_, rtol=1e-6)


def test_each_model_of_a_wrapper_learns_its_own():
    X, y = table(300, n_classes=3)
    for labels in y, np.eye(3, dtype=int)[y]:
        model = fd.OneVsRestClassifier(fd.LogisticRegression(C="auto")).fit(X, labels)
        assert_allclose(model.estimators_[1].C_, fit(X, y == 1).C_, rtol=1e-6)


def test_units_do_not_matter():
    X, y = table(500)
    other = X.assign(u=X.u * 1e6 + 1.7e9, v=X.v / 1e4)
    assert_allclose(fit(other, y).predict_proba(other), fit(X, y).predict_proba(X), atol=1e-4)


def numbers_of_many_sizes(are_effects_alike):
    rng = np.random.default_rng(0)
    sizes = np.repeat([0.05, 2], [50, 10])
    X = rng.normal(size=(400, 60)) * sizes
    coef = rng.normal(size=60) * (0.5 / sizes if are_effects_alike else 0.5)
    return np.column_stack([X, np.zeros(400)]), X @ coef + rng.logistic(size=400) > 0


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_numbers_whose_small_columns_matter_little_share_a_unit(container):
    X, y = numbers_of_many_sizes(False)
    C = of_group(model := fit(container(X), y))
    assert_allclose(C, C[0])
    assert_allclose(C, of_group(fit(X[:, :-1] * 100, y))[0] * 100**2, rtol=0.2)
    assert fd.verify(model, X, y, full=True)


@pytest.mark.parametrize(("are_effects_alike", "standardize"), [(True, False), (False, True)])
def test_other_numbers_are_each_measured_by_their_spread(are_effects_alike, standardize):
    X, y = numbers_of_many_sizes(are_effects_alike)
    scaled = of_group(fit(X, y, standardize=standardize))[:-1] * X.var(axis=0)[:-1]
    assert_allclose(scaled, scaled[0])


def test_a_term_that_the_rows_say_little_of_is_not_shrunk_away():
    X, y = table(150, 4, spreads={"a": 1.5, "b": 1.5, "c": 1.5, "noise": 0.0})
    C = by_name(fit(X, y))
    assert C["a=l0"] / 100 < C["noise=l0"] < C["a=l0"]


@pytest.mark.parametrize(("n_terms", "n_exempt"), [(20, 0), (30, 0), (60, 58)])
def test_many_terms_of_noise_settle(n_terms, n_exempt):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"c{j}": rng.choice(list("abc"), 600) for j in range(n_terms)})
    y = rng.logistic(size=606)[6:] > 0
    model = fit(X, y, penalty_factor=dict.fromkeys(X.columns[:n_exempt], 0) or None)
    assert fd.verify(model, X, y, full=True)


@pytest.mark.parametrize("width", [1, 3])
def test_a_huge_outlier_does_not_cost_its_column(width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, width))
    y = X.sum(axis=1) + rng.logistic(size=2000) > 0
    X[0, 0], y[0] = 999_999_999, True
    assert_allclose(fit(X, y).coef_, 1, rtol=0.2)


def test_an_offset_takes_the_place_of_what_it_explains():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(20, size=2000), rng.normal(size=20)
    X, y = pd.DataFrame({"a": [f"l{c}" for c in codes]}), rng.random(2000) < expit(effects[codes])
    known = fd.LogisticRegression(C="auto").fit(X, y, offset=effects[codes])
    assert fd.verify(known, X, y, offset=effects[codes], full=True)
    assert known.C_[0] < fit(X, y).C_[0] / 10


def test_shares_stand_for_labels():
    X, y = table(500, n_classes=3)
    soft = fd.LogisticRegression(C="auto").fit_proba(X, np.eye(3)[y])
    assert fd.verify(soft, X, np.eye(3)[y], full=True)
    assert_allclose(soft.C_, fit(X, y).C_, rtol=1e-6)


def test_held_out_rows_loosen_the_penalty_on_rare_levels_of_a_rare_class():
    X, y = table(8000, 500, shift=-7, spreads={"a": 3.0, "b": 3.0})
    model = fit(X[:4000], y[:4000])
    assert model.C_factor_ > 1
    tighter = fd.LogisticRegression(penalty_factor=model.C_factor_ / model.C_).fit(
        X[:4000], y[:4000]
    )
    losses = [log_loss(y[4000:], each.predict_proba(X[4000:])) for each in (model, tighter)]
    assert losses[0] < losses[1]


@pytest.mark.parametrize("scale", [1e-2, 1e3])
def test_held_out_rows_correct_variances_that_are_far_off(scale, monkeypatch):
    X, y = table(1500, 40, spreads={"a": 0.7})
    expected, learn = fit(X, y), auto.learn_variances

    def spoilt(*arguments):
        learnt = learn(*arguments)
        return learnt._replace(variances=learnt.variances * scale)

    monkeypatch.setattr(auto, "learn_variances", spoilt)
    assert 1 / 8 < by_name(fit(X, y))["a=l0"] / by_name(expected)["a=l0"] < 8


def test_folds_of_whole_levels_never_strengthen_the_penalty():
    X, y = table(2000, 20, spreads={"a": 1.0})
    assert fit(X[["a"]], y).C_factor_ == 1


@pytest.mark.parametrize(
    "X",
    [np.arange(20.0)[:, None], np.ones((20, 2)), np.zeros((20, 1)), sp.eye_array(20, 5000)],
    ids=["separable", "constant", "empty", "wide"],
)
def test_odd_rows_give_finite_penalties(X):
    model = fit(X, np.arange(20) >= 10)
    assert model.converged_
    assert np.isfinite(np.log(model.C_)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 0.5}, "an L1 penalty"),
        ({"bounds": (0, None)}, "with bounds"),
        ({"penalty": None}, "penalty=None contradicts C=auto"),
        ({"penalty_factor": [0, 0]}, "nothing to learn"),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(np.eye(4, 2), [0, 1, 0, 1], **options)


def test_a_bad_cell_is_named():
    with pytest.raises(ValueError, match=r"NaN.*row 1"):
        fit(np.array([[0.0], [np.nan], [1]]), [0, 1, 1])


@pytest.mark.parametrize("name", ["C_", "C_ratios_"])
def test_a_file_whose_penalties_do_not_suit_its_columns_is_refused(name, tmp_path):
    model = fit(*table(100))
    setattr(model, name, getattr(model, name)[1:])
    fd.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match=f"{name} does not match"):
        fd.load(tmp_path / "model")


def test_a_mostly_empty_column_is_measured_by_its_typical_size():
    rng = np.random.default_rng(0)
    X = np.zeros((400, 3))
    X[:8, 0], X[8:88, 1], X[100:140, 2] = 1, 1, [1, 9] * 20
    y = X.sum(axis=1) + rng.logistic(size=400) > 1
    C = of_group(model := fit(X, y))
    assert_allclose(C / C[0], [1, 1, 1 / 9])
    assert fd.verify(model, X, y, full=True)
