from html.parser import HTMLParser

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from sklearn.exceptions import NotFittedError
from sources import stream_of

import fastdisc as fd
from fastdisc.reference._summary import logistic_summary

pytestmark = pytest.mark.filterwarnings("ignore:.*separable")
X, Y = tables.ordinary(300, 3, 2)
FIGURES = "coef", "stderr", "z", "p", "low", "high", "deviance", "aic"


def fitted(X, y=None, sample_weight=None, **options):
    return fd.LogisticRegression(**{"C": np.inf, "tol": 1e-14} | options).fit(X, y, sample_weight)


def summary(X, y=None, sample_weight=None, **options):
    return fitted(X, y, sample_weight, **options).summary(X, y, sample_weight)


def assert_same(found, expected, rtol=1e-5):
    for name in FIGURES:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol, 1e-7)


def test_saheart(data_folder):
    frame = pd.read_csv(data_folder / "saheart/SAheart.data")
    frame["famhist"] = frame["famhist"] == "Present"
    names = ["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]
    table = summary(frame[names], frame["chd"])
    assert table.names.tolist() == ["intercept", *names]
    coef = [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043]
    stderr = [0.964, 0.006, 0.026, 0.057, 0.225, 0.029, 0.004, 0.010]
    np.testing.assert_allclose([table.coef, table.stderr], [coef, stderr], rtol=0, atol=1e-3)
    assert table.deviance == pytest.approx(483.174, abs=1e-3)


def test_admissions(data_folder):
    frame = pd.read_csv(data_folder / "ucla_admissions/binary.csv")
    columns = pd.get_dummies(frame.drop(columns="admit"), columns=["rank"], drop_first=True)
    table = summary(columns, frame["admit"])
    coef = [-3.989979, 0.002264, 0.804038, -0.675443, -1.340204, -1.551464]
    stderr = [1.139951, 0.001094, 0.331819, 0.316490, 0.345306, 0.417832]
    np.testing.assert_allclose([table.coef, table.stderr], [coef, stderr], rtol=0, atol=1e-6)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array, np.float32])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("C", [np.inf, 0.05])
def test_matches_the_twin(storage, fit_intercept, classes, C):
    X, y = tables.ordinary(120, 3, classes)
    X, weight = np.float32(X * [1, 100, 0.01] + [5, 0, 0]).astype(float), np.arange(120) % 4
    model = fitted(storage(X), y, weight, fit_intercept=fit_intercept, C=C)
    problem = [each.tolist() for each in (X, y, model.coef_, model.intercept_, weight)]
    for cov, groups in [("model", None), ("robust", None), ("cluster", [*range(40)] * 3)]:
        options = {"level": 0.9, "cov": cov, "groups": groups}
        table = model.summary(storage(X), y, weight, **options)
        expected = logistic_summary(*problem, fit_intercept=fit_intercept, ridge=1 / C, **options)
        assert table.stderr.shape == (classes - 1,) * (classes > 2) + (len(table.names),)
        for name in FIGURES:
            np.testing.assert_allclose(np.ravel(getattr(table, name)), expected[name], rtol=1e-8)
        np.testing.assert_allclose(table.covariance, expected["covariance"], 1e-7, 1e-14)


def test_columns_far_from_zero_lose_no_digits():
    X, y = tables.ordinary(100_000, 3, 3)
    order = X[:, 0].argsort()
    X, y, scale = X[order], y[order], np.array([1, 1e-6, 1e6])
    near, far = summary(X, y), summary((X + np.array([1e7, 1e5, 0])) * scale, y, tol=1e-10)
    np.testing.assert_allclose(far.stderr[:, 1:] * scale, near.stderr[:, 1:], rtol=1e-4)


def test_weights_are_counts():
    counts = np.arange(len(Y)) % 3
    weighted, repeated = summary(X, Y, counts), summary(X.repeat(counts, 0), Y.repeat(counts))
    assert_same(weighted, repeated)
    assert weighted.null_deviance == pytest.approx(repeated.null_deviance)
    assert_same(summary(X, Y, class_weight={1: 3}), summary(X, Y, 1 + 2 * Y))


def test_null_deviance_is_that_of_the_intercept():
    null = 2 * fitted(np.zeros((len(Y), 1)), Y).objective_
    assert summary(X, Y).null_deviance == pytest.approx(null)


def test_any_class_can_be_the_reference():
    X, y = tables.ordinary(300, 2, 3)
    labels = np.array(["b", "c", "a"])[y]
    model = fitted(X, labels)
    table = model.summary(X, labels, reference="b")
    assert (table.reference, table.classes.tolist()) == ("b", ["a", "c"])
    assert_same(table, summary(X, np.array([0, 2, 1])[y]))
    with pytest.raises(ValueError, match="one of the classes 'a', 'b', 'c'"):
        model.summary(X, labels, reference=0)


def test_a_basis_names_its_columns():
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    basis = fd.basis.Concat([fd.basis.Polynomial(2), fd.basis.Sine(columns=["a"])])
    model = fitted(frame, Y, basis=basis)
    table = model.summary(frame, Y)
    assert table.names[1:].tolist() == model.basis_.get_feature_names_out().tolist()
    assert_same(table, summary(np.asarray(model.basis_.transform(frame)), Y))
    assert model.summary(frame, Y, feature_names=["u", "v"]).names[1] == "u"


@pytest.mark.usefixtures("cluster")
def test_streams_clusters_and_saved_models(tmp_path):
    X, y = tables.flawed(["units", "sorted by label"], 2000, 4, 3, 0)
    weight = np.arange(len(y)) % 3 + 1
    model = fitted(stream_of(X, y, sample_weight=weight))
    expected = model.summary(X, y, weight)
    fd.save(model, tmp_path / "model")
    loaded = fd.load(tmp_path / "model")
    assert_same(loaded.summary(stream_of(X, y, sample_weight=weight)), expected, 1e-9)
    chunked = da.from_array(X, (700, 4)), da.from_array(y, 700), da.from_array(weight, 700)
    assert_same(model.summary(*chunked), expected, 1e-9)
    options = {"cov": "cluster", "groups": np.arange(len(y)) % 97}
    expected = model.summary(X, y, weight, **options)
    assert_same(model.summary(stream_of(X, y, sample_weight=weight), **options), expected, 1e-9)
    assert_same(model.summary(*chunked, **options), expected, 1e-9)
    losses = model.leave_one_out(X, y, weight).loss
    for given in ([stream_of(X, y, sample_weight=weight)], chunked):
        np.testing.assert_allclose(model.leave_one_out(*given).loss, losses)


def test_names_stay_text():
    names = ["<script>alert(1)</script>", "a\x1b[2J\nb\u202e", "年齢"]
    labels = np.array(["<b>", "\r&"])[Y]
    table = fitted(X, labels).summary(X, labels, feature_names=names)
    assert table.names[1:].tolist() == names
    lines = str(table).split("\n")
    assert all(line.isprintable() for line in lines)
    assert [len(line) - len(lines[1]) for line in lines[2:6]] == [0, 0, 0, -2]
    assert float(lines[2].split()[2]) == pytest.approx(table.stderr[0], rel=1e-4)

    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(table._repr_html_())
    assert not tags & {"script", "b"}
    assert {names[0], r"a\x1b[2J\nb\u202e", r"Log odds of <b> against \r&"} <= set(texts)


@pytest.mark.parametrize("tol", [1e-4, 1e-8, 0])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", [2, 3])
def test_separated_columns_are_marked_and_the_rest_keep_their_errors(tol, classes):
    X, y = tables.ordinary(300, 3, classes)
    flag = (y == 1) & (np.arange(len(y)) < 12)
    rest = summary(X[~flag], y[~flag])
    cases = [(flag, {"x3"}), (5 - flag, {"intercept", "x3"}), (X[:, 0] + flag, {"x0", "x3"})]
    for column, blamed in cases:
        table = summary(np.c_[X, column], y, tol=tol)
        is_blamed = np.isin(table.names, [*blamed])
        assert (table.separated == is_blamed).all()
        assert np.isnan([table.coef[..., is_blamed], table.p[..., is_blamed]]).all()
        for name in ("coef", "stderr"):
            found, expected = getattr(table, name), getattr(rest, name)[..., ~is_blamed[:-1]]
            np.testing.assert_allclose(found[..., ~is_blamed], expected, atol=tol**0.5 + 1e-6)
    assert "x3         (no finite estimate)" in str(table)


def test_one_class_can_be_separated_alone():
    X, y = tables.ordinary(300, 3, 3)
    table = summary(np.c_[X, (y != 2) & (np.arange(300) < 60)], y, tol=1e-8)
    assert np.argwhere(table.separated).tolist() == [[1, 4]]
    assert table.terms.df.tolist() == [2, 2, 2, 1]
    table = summary(np.c_[X, y == 1], y, tol=1e-8)
    assert table.separated[0].all()
    np.testing.assert_allclose(table.stderr[1, :-1], summary(X[y != 1], y[y != 1]).stderr, 1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_wholly_separated_classes_are_refused_without_a_penalty():
    with pytest.raises(ValueError, match="no row is misclassified"):
        summary(np.c_[X, Y], Y)
    assert np.isfinite(summary(np.c_[X, Y], Y, C=1).stderr).all()


def test_rows_predicted_with_certainty_are_no_separation():
    model = fitted(X, Y)
    far = np.array([[30], [1e3], [1e9]]) * model.coef_
    found = summary(np.vstack([X, far]), np.append(Y, [1, 1, 1]))
    np.testing.assert_allclose(found.stderr, model.summary(X, Y).stderr, rtol=1e-4)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("extra", "aliased"),
    [
        (3 * X[:, 0] - X[:, 2] + 7, [3]),
        (np.eye(3)[np.arange(300) % 3], [5]),
        (np.full(300, 0.1), [3]),
        (np.c_[np.zeros(300), X[:, 1], X[:, 1] ** 2], [3, 4]),
    ],
)
def test_aliased_columns_leave_the_table_of_a_fit_without_them(extra, aliased, classes, storage):
    wide, y = np.c_[X, extra], Y + (classes > 2) * (np.arange(300) % 4 == 0)
    table, expected = summary(storage(wide), y, tol=1e-13), summary(np.delete(wide, aliased, 1), y)
    is_aliased = np.isin(table.names, [f"x{j}" for j in aliased])
    assert (table.aliased == is_aliased).all()
    assert np.isnan(table.coef[..., is_aliased]).all()
    assert table.aic == pytest.approx(expected.aic)
    for name in ("coef", "stderr"):
        found = getattr(table, name)[..., ~is_aliased]
        np.testing.assert_allclose(found, getattr(expected, name), atol=1e-5)


def test_a_useful_difference_of_huge_columns_is_not_called_aliased():
    start = 1e9 * X[:, 2]
    with pytest.raises(ValueError, match="nearly equal columns"):
        summary(np.c_[start, start + X[:, 0]], Y, tol=1e-8)


def test_other_rows_are_refused():
    model = fitted(X, Y)
    for others in [(X[1:], Y[1:]), (X, 1 - Y), (X, Y + 1), (X[:, ::-1], Y), (X, Y, 1 + Y)]:
        with pytest.raises(ValueError, match="that the model was fitted to"):
            model.summary(*others)
    with pytest.raises(ValueError, match="X has 2 features"):
        model.summary(X[:, :2], Y)
    with pytest.raises(ValueError, match="NaN"):
        model.summary(np.where(X > 2, np.nan, X), Y)
    assert_same(model.summary(X[::-1], Y[::-1]), model.summary(X, Y))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_unsuitable_fits_and_arguments_are_refused():
    with pytest.raises(NotFittedError):
        fd.LogisticRegression(C=np.inf).summary(X, Y)
    with pytest.raises(ValueError, match="arguments that it had then"):
        fitted(X, Y, C=1).set_params(C=np.inf).summary(X, Y)
    with pytest.raises(ValueError, match="stopped short"):
        summary(X, Y, max_iter=0)
    with pytest.raises(ValueError, match="at most 5,000 parameters"):
        summary(sp.hstack([sp.csr_array(X), sp.csr_array((len(Y), 5000))]), Y)
    model = fitted(X, Y, C=1, penalty=None)
    bad_values = {
        "level": [95, 1],
        "feature_names": ["abc", ["a"]],
        "cov": ["HC3", None],
        "terms": [[]],
    }
    for bad in [{name: value} for name, values in bad_values.items() for value in values]:
        with pytest.raises(ValueError, match=f"{next(iter(bad))} must"):
            model.summary(X, Y, **bad)
