"""Factors, standardize, offsets, shares and bounds: each equals a plain fit that means the same."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from ml_dtypes import bfloat16
from scipy.special import softmax
from sklearn.model_selection import PredefinedSplit

import fastdisc as fd

TIGHT = {"tol": 1e-13}
each_penalty = pytest.mark.parametrize(("classes", "l1"), [(2, 0), (2, 1), (3, 0), (3, 0.5)])


def problem(classes, n=300, d=4):
    rng = np.random.default_rng(classes)
    X = rng.normal(size=(n, d))
    shares = softmax(X @ rng.normal(size=(d, classes)), axis=1)
    y = (np.log(shares) + rng.gumbel(size=shares.shape)).argmax(axis=1)
    return X, y, shares, rng.normal(size=shares.shape), rng.integers(4, size=n)


def table(n=400):
    X, y, *_ = problem(2, n)
    frame = pd.DataFrame({"age": 40 + 10 * X[:, 0], "town": np.array([*"abc"])[np.arange(n) % 3]})
    return frame.mask((X[:, 3] > 1.5)[:, None] & [True, False]), y


def stream(X, y, **by_row):
    parts = np.array_split(np.arange(len(y)), 3)
    batches = [fd.Batch(X[r], y[r], **{k: v[r] for k, v in by_row.items()}) for r in parts]
    return fd.Stream(lambda: iter(batches))


def assert_same(found, expected, units=1):
    assert found.objective_ == pytest.approx(expected.objective_, rel=1e-10)
    np.testing.assert_allclose(found.coef_ * units, expected.coef_, atol=2e-5)


@pytest.mark.parametrize(("classes", "l1"), [(2, 0), (2, 1), (3, 0), (3, 1)])
def test_a_factor_is_a_change_of_units(classes, l1):
    X, y, *_ = problem(classes)
    factors = np.array([0.01, 1, 7, 300])
    units = factors if l1 else np.sqrt(factors)
    found = fd.LogisticRegression(penalty_factor=factors, l1_ratio=l1, **TIGHT).fit(X, y)
    assert_same(found, fd.LogisticRegression(l1_ratio=l1, **TIGHT).fit(X / units, y), units)


@each_penalty
def test_a_factor_of_0_leaves_its_column_alone(classes, l1):
    X, y, *_ = problem(classes)
    model = fd.LogisticRegression(C=1e-12, l1_ratio=l1, penalty_factor=[1, 0, 0, 1], **TIGHT)
    alone = fd.LogisticRegression(C=np.inf, **TIGHT).fit(X[:, 1:3], y)
    np.testing.assert_allclose(model.fit(X, y).coef_[:, 1:3], alone.coef_, atol=1e-5)


@each_penalty
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_standardize_is_a_fit_to_scaled_columns(classes, l1, container):
    X, y, _, _, weight = problem(classes)
    X = np.c_[X * [1e-3, 1, 3, 1e4] + [0, 0, 1e6, 0], np.full(len(X), 0.1)]
    copies = X.repeat(weight, axis=0)
    units = np.append(copies[:, :4].std(axis=0), 1)
    model = fd.LogisticRegression(standardize=True, l1_ratio=l1, C=0.1, tol=1e-12)
    model.fit(container(X), y, weight)
    np.testing.assert_allclose(model.scale_, units, rtol=1e-9)
    plain = fd.LogisticRegression(l1_ratio=l1, C=0.1, **TIGHT)
    assert_same(model, plain.fit((copies - copies.mean(axis=0)) / units, y.repeat(weight)), units)


def test_standardize_leaves_levels_and_missing_marks_alone():
    frame, y = table()
    model = fd.LogisticRegression(standardize=True).fit(frame, y)
    spread = frame.age.fillna(frame.age.mean()).std(ddof=0)
    np.testing.assert_allclose(model.scale_, [spread, 1, 1, 1, 1])


@each_penalty
def test_an_offset_is_a_column_whose_weights_are_fixed(classes, l1):
    X, y, *_ = problem(classes)
    fixed = np.arange(1.0, 2 if classes == 2 else classes + 1)
    bounds = {"x3": (fixed[:, None], fixed[:, None])}
    options = {"l1_ratio": l1, **TIGHT}
    held = fd.LogisticRegression(bounds=bounds, penalty_factor={"x3": 0}, **options).fit(X, y)
    np.testing.assert_array_equal(held.coef_[:, 3], fixed)
    offset = X[:, 3:] * fixed
    model = fd.LogisticRegression(**options).fit(X[:, :3], y, offset=offset)
    assert model.objective_ == pytest.approx(held.objective_, rel=1e-10)
    found = model.predict_proba(X[:, :3], offset=offset)
    np.testing.assert_allclose(found, held.predict_proba(X), atol=1e-5)


def test_a_huge_constant_offset_moves_only_the_intercept():
    X, y, *_ = problem(2)
    plain = fd.LogisticRegression(solver="lbfgs").fit(X, y)
    model = fd.LogisticRegression(solver="lbfgs").fit(X, y, offset=np.full(len(y), 1000))
    np.testing.assert_allclose(model.intercept_ + 1000, plain.intercept_, atol=1e-9)
    assert model.n_passes_ == plain.n_passes_


@each_penalty
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_shares_are_a_weighted_copy_for_each_class(classes, l1, class_weight):
    X, _, shares, _, weight = problem(classes)
    options = {"l1_ratio": l1, "class_weight": class_weight, **TIGHT}
    copies = X.repeat(classes, axis=0), np.tile(np.arange(classes), len(X))
    plain = fd.LogisticRegression(**options).fit(*copies, (shares * weight[:, None]).ravel())
    assert_same(fd.LogisticRegression(**options).fit_proba(X, shares, weight), plain)


@pytest.mark.parametrize("given", [lambda q: q, lambda q: q[:, 1], pd.DataFrame])
def test_classes_name_the_columns_of_shares_in_any_order(given):
    X, _, shares, *_ = problem(2)
    model = fd.LogisticRegression(C=np.inf, **TIGHT).fit_proba(X, given(shares), classes=[*"za"])
    assert model.classes_.tolist() == ["a", "z"]
    np.testing.assert_allclose(model.predict_proba(X), shares[:, ::-1], atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("has_shares", [False, True])
def test_streams_and_folds_give_the_models_of_separate_fits(classes, has_shares):
    X, y, shares, offset, weight = problem(classes)
    y, method = (shares, "fit_proba") if has_shares else (y, "fit")
    options = {"penalty_factor": [0, 1, 2, 9], "standardize": True, "bounds": (-0.3, None), **TIGHT}
    by_row = {"sample_weight": weight, "offset": offset}

    def fit(model, *data, **named):
        return getattr(model, method)(*data, **named)

    single = fit(fd.LogisticRegression(C=0.1, **options), X, y, **by_row)
    assert_same(fit(fd.LogisticRegression(C=0.1, **options), stream(X, y, **by_row)), single)
    grid = fit(fd.LogisticRegressionCV(Cs=[0.1], cv=2, **options), stream(X, y, **by_row))
    assert_same(grid, single)
    folds = PredefinedSplit(np.arange(len(y)) % 2)
    held = fit(fd.LogisticRegressionCV(Cs=[0.1], cv=folds, **options), X, y, **by_row)
    np.testing.assert_allclose(held.scores_, grid.scores_, atol=1e-6)
    odd = {name: values[1::2] for name, values in by_row.items()}
    first = fit(fd.LogisticRegression(C=0.1, **options), X[1::2], y[1::2], **odd)
    logs = first.predict_log_proba(X[::2], offset=offset[::2])
    own = (logs * (y if has_shares else np.eye(classes)[y])[::2]).sum(axis=1)
    assert held.scores_[0, 0, 0] == pytest.approx(np.average(own, weights=weight[::2]), abs=1e-6)


def test_a_fold_without_a_class_drops_its_offsets():
    X, y, _, offset, _ = problem(3)
    train, test = np.flatnonzero(y > 0), np.arange(50)
    with pytest.warns(UserWarning, match="lack a class"):
        grid = fd.LogisticRegressionCV(Cs=[1], cv=[(train, test)], **TIGHT).fit(X, y, offset=offset)
    pair = fd.LogisticRegression(**TIGHT).fit(X[train], y[train], offset=offset[train, 1:])
    path = grid.coefs_paths_[0, 0, 0, :, :-1]
    np.testing.assert_allclose(path[2] - path[1], pair.coef_[0], atol=1e-5)


@pytest.mark.parametrize("has_shares", [False, True])
def test_repeated_rows_merge_only_with_the_same_offset(has_shares):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"town": rng.choice([*"abcd"], 12_000)})
    offset, shares = rng.choice([-1.0, 0.0, 2.0], len(frame)), rng.random(len(frame))
    y, method = (shares, "fit_proba") if has_shares else (shares > 0.3, "fit")
    model = getattr(fd.LogisticRegression(**TIGHT), method)(frame, y, offset=offset)
    assert model.n_passes_ < 2
    X = pd.get_dummies(frame).to_numpy(float)
    assert_same(model, getattr(fd.LogisticRegression(**TIGHT), method)(X, y, offset=offset))


@pytest.mark.parametrize("l1", [0, 1])
def test_empty_columns_keep_their_place_among_factors_and_bounds(l1):
    X, y, *_ = problem(2, 40)
    X = np.hstack([np.zeros((40, 60)), X])
    for lowest in -0.1, 0.1:
        options = {"penalty_factor": np.arange(1, 65) / 30, "bounds": (lowest, None), **TIGHT}
        found, dense = (
            fd.LogisticRegression(l1_ratio=l1, standardize=True, **options).fit(each, y)
            for each in (sp.csr_array(X), X)
        )
        assert_same(found, dense)
        assert (found.coef_[0, :60] == max(lowest, 0)).all()


def test_names_reach_terms_and_columns():
    frame, y = table()
    named = {"penalty_factor": {"town=b": 9, "town": 4}, "bounds": {"age": (None, -0.01)}}
    listed = {"penalty_factor": [1, 1, 4, 9, 4], "bounds": (None, [-0.01, None, None, None, None])}
    found, expected = (fd.LogisticRegression(**each).fit(frame, y) for each in (named, listed))
    np.testing.assert_array_equal(found.coef_, expected.coef_)


def test_an_unpenalised_term_leaves_out_its_first_level():
    model = fd.LogisticRegression(penalty_factor={"town": 0}).fit(*table())
    assert model.basis_.get_feature_names_out().tolist()[2:] == ["town=b", "town=c"]


def test_a_warm_start_outside_new_bounds_is_brought_within_them():
    X, y, *_ = problem(3)
    model = fd.LogisticRegression(warm_start=True, **TIGHT).fit(X, y).set_params(bounds=(0, 0.5))
    assert_same(model.fit(X, y), fd.LogisticRegression(bounds=(0, 0.5), **TIGHT).fit(X, y))


@pytest.mark.parametrize("kind", [fd.LogisticRegression, fd.LogisticRegressionCV])
@pytest.mark.filterwarnings("ignore:The best C")
def test_a_model_file_keeps_the_options(kind, tmp_path):
    frame, y = table()
    options = {"penalty_factor": {"age": 0}, "bounds": {"town": (-np.inf, 0)}, "standardize": True}
    model = kind(**options).fit_proba(frame, 0.1 + 0.8 * y, offset=np.ones(len(y)))
    fd.save(model, tmp_path / "model")
    loaded = fd.load(tmp_path / "model")
    assert {name: getattr(loaded, name) for name in options} == options
    np.testing.assert_array_equal(loaded.scale_, model.scale_)
    np.testing.assert_array_equal(*(m.predict_proba(frame, offset=1) for m in (loaded, model)))
    with pytest.raises(ValueError, match="offset"):
        loaded.predict(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": [1, -1, 1, 1]}, "not negative, got -1"),
        ({"penalty_factor": {"x0": np.nan}}, r"\['x0'\] must be finite"),
        ({"penalty_factor": {"x0": np.inf}}, "use bounds"),
        ({"penalty_factor": [1, 2]}, "is for 4 columns"),
        ({"penalty_factor": "ones"}, "must be a number"),
        ({"penalty_factor": {"x9": 1}}, "'x9', which is no term"),
        ({"bounds": {"x9": (0, 1)}}, "'x9', which is no term"),
        ({"bounds": (1, [2, 2, 0, 2])}, "'x2' are crossed"),
        ({"bounds": (np.nan, 1)}, "leave no finite value"),
        ({"bounds": (np.inf, None)}, "leave no finite value"),
        ({"bounds": 0}, r"must be \(lower, upper\)"),
        ({"bounds": [(0, 1)] * 4}, r"must be \(lower, upper\)"),
        ({"bounds": (0, 1), "solver": "newton-cg"}, "cannot fit within bounds"),
        ({"standardize": "yes"}, "standardize must be True or False"),
    ],
)
@pytest.mark.parametrize("kind", [fd.LogisticRegression, fd.LogisticRegressionCV])
def test_bad_options_are_named(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(**options).fit(*problem(2)[:2])


@pytest.mark.parametrize(
    ("shares", "named", "message"),
    [
        ([[0.5, 0.5], [0.5, 0.4]], {}, "row 1, counting from 0, sums to 0.9"),
        ([[3, 1], [1, 1]], {}, "holds 3 at row 0.*Divide counts"),
        ([0.5, -0.1], {}, "holds -0.1 at row 1"),
        ([0.5, np.nan], {}, "shares is NaN at row 1"),
        ([0.5], {}, "X has 2 rows"),
        (["a", "b"], {}, "must be real numbers"),
        (None, {}, "needs the shares"),
        ([[0.5, 0.5, 0]] * 2, {}, r"classes \[2\] have no share"),
        ([0.5, 0.2], {"classes": [*"abc"]}, "3 labels, but the shares are for 2"),
        ([0.5, 0.2], {"classes": [*"aa"]}, "different labels"),
        ([0.5, 0.2], {"offset": [0, np.inf]}, "offset is infinite at row 1"),
        ([0.5, 0.2], {"offset": [0, 1, 2]}, r"need \(2,\)"),
        ([[0.5, 0.3, 0.2]] * 2, {"offset": [0, 1]}, "a column for each class"),
    ],
)
def test_bad_shares_and_offsets_are_named(shares, named, message):
    with pytest.raises(ValueError, match=message):
        fd.LogisticRegression().fit_proba([[0.0], [1.0]], shares, **named)


@pytest.mark.parametrize(
    "model",
    [
        fd.LinearSVC(),
        fd.LeastSquaresClassifier(),
        fd.LinearDiscriminantAnalysis(),
        fd.SGDClassifier(),
        fd.OneVsRestClassifier(fd.LogisticRegression()),
    ],
)
def test_other_models_refuse_a_streams_offset(model):
    X, y, _, offset, _ = problem(2)
    with pytest.raises(ValueError, match="takes no offset"):
        model.fit(stream(X, y, offset=offset))


def test_a_device_takes_factors_and_refuses_the_rest_by_name():
    strict = pytest.importorskip("array_api_strict")
    X, y, shares, offset, _ = problem(3)
    there = strict.asarray(X, device=strict.Device("device1"))
    model = fd.LogisticRegression(penalty_factor=[0, 1, 5, 90], **TIGHT)
    assert_same(model.fit(there, y), fd.LogisticRegression(**model.get_params()).fit(X, y))
    for name, fit in {
        "offset": lambda: model.fit(there, y, offset=offset),
        "shares": lambda: model.fit_proba(there, shares),
        "bounds": lambda: fd.LogisticRegression(bounds=(0, None)).fit(there, y),
        "standardize": lambda: fd.LogisticRegressionCV(standardize=True).fit(there, y),
    }.items():
        with pytest.raises(ValueError, match=f"{name}.* cannot be fitted on a device"):
            fit()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("copies", [1, 100])
def test_an_exempt_column_that_separates_rows_is_warned_of(n_classes, copies):
    X, y, *_ = problem(n_classes)
    X, y = np.tile(X, (copies, 1)), np.tile(y, copies)
    X[:, 0] = (y == 1) & (np.arange(len(y)) % 5 == 0)
    with pytest.warns(UserWarning, match="separable.*penalty_factor above 0"):
        fd.LogisticRegression(penalty_factor={"x0": 0}).fit(X, y)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_shares_rounded_to_half_precision_still_sum_to_1(dtype):
    rng = np.random.default_rng(0)
    X, shares = rng.normal(size=(200, 3)), rng.dirichlet(np.ones(4), 200).astype(dtype)
    full = shares.astype(float)
    expected = fd.LogisticRegression().fit_proba(X, full / full.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(fd.LogisticRegression().fit_proba(X, shares).coef_, expected.coef_)
