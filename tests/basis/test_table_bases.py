"""Each basis of a table, beside scikit-learn and its twin in the reference."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from frames import dense, mixed, one_hot
from sklearn.base import clone
from sklearn.preprocessing import SplineTransformer

import fastdisc as fd
from fastdisc import basis as b
from fastdisc import reference
from fastdisc._verify.plain import plain_basis
from fastdisc._verify.tables import plain_table

X, Y = mixed()
WEIGHTS = np.random.default_rng(0).integers(4, size=len(X))
TIMES = pd.Timestamp("2021-01-01", tz="America/New_York") + pd.to_timedelta(
    np.random.default_rng(1).integers(10**8, size=len(X)), "s"
)
DATED = X.assign(when=TIMES.where(np.arange(len(X)) % 9 > 0), wait=TIMES - TIMES[0])
SEASONS = ("trend", "quarter", "month", "day", "dayofyear", "weekday", "hour")
BASES = [
    b.Table(),
    b.Table(["item", "year", "day"], categorical="year", min_count=5, max_levels=6),
    b.Numeric(["price", "is_new", "wait"]),
    b.Categorical(["shop", "day"], reference="first"),
    b.Categorical("day", max_levels=2, reference=None),
    b.Calendar("when", SEASONS),
    *(b.Spline(["price", "year", "is_new"], df) for df in (1, 2, 3, 7)),
    b.Bins(["price", "year", "is_new"], 4),
    b.Cross(["shop", "day", "is_new"]),
    b.Cross([b.Spline("price", 4), b.Categorical(["day", "shop"]), b.Bins("year", 2)]),
    b.Cross(["price", "year"]),
    b.Concat([b.Polynomial(2, columns=["year", "is_new"]), b.Categorical("item")]),
    b.Formula("spline(price, 4) * day + C(year):is_new + log(year) + poly(year, 2) + . - wait"),
]


def names(basis, frame=X, **options):
    return basis.fit(frame, **options).get_feature_names_out().tolist()


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_a_basis_matches_its_twin_on_new_rows(basis):
    fitted = clone(basis).fit(DATED[:150], sample_weight=WEIGHTS[:150])
    found = fitted.transform(DATED)
    expected = plain_table(fitted, DATED, plain_basis).toarray()
    np.testing.assert_allclose(dense(found), expected, rtol=1e-12, atol=1e-12)
    assert len(set(fitted.get_feature_names_out())) == found.shape[1]
    assert np.ptp(expected, axis=0).any()


@pytest.mark.filterwarnings("ignore:Column .* as a column of ids")
@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_a_weight_is_so_many_copies(basis):
    weighted = clone(basis).fit(DATED, sample_weight=WEIGHTS)
    copied = clone(basis).fit(DATED.loc[DATED.index.repeat(WEIGHTS)])
    assert weighted.get_feature_names_out().tolist() == copied.get_feature_names_out().tolist()
    found, expected = (dense(each.transform(DATED)) for each in (weighted, copied))
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_a_model_keeps_its_basis_in_files_and_pickles(basis, tmp_path):
    model = fd.LogisticRegression(basis=basis).fit(DATED[:300], Y[:300])
    fd.save(model, tmp_path / "model")
    for copy in (fd.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (copy.decision_function(DATED) == model.decision_function(DATED)).all()
        assert (copy.basis_.get_feature_names_out() == model.basis_.get_feature_names_out()).all()
    assert not hasattr(basis, "n_features_in_")


def test_the_default_is_one_hot_beside_mean_imputation():
    found = b.Table().fit_transform(X)
    assert isinstance(found, sp.csr_array)
    np.testing.assert_allclose(found.toarray(), one_hot(X).toarray(), rtol=1e-13)
    assert isinstance(b.Table(["price", "year"]).fit_transform(X), np.ndarray)


def test_what_is_learnt_matches_the_reference():
    weights = np.random.default_rng(2).integers(8, size=len(X)) / 4
    price, day = ([None if pd.isna(cell) else cell for cell in X[c]] for c in ("price", "day"))
    spline = b.Spline("price", 6).fit(X, sample_weight=weights)
    assert spline.means_[0] == pytest.approx(reference.weighted_mean(price, weights))
    knots = [reference.weighted_quantile(price, weights, Fraction(k, 4)) for k in range(5)]
    assert spline.knots_[0].tolist() == knots
    assert b.Bins("price", 4).fit(X, sample_weight=weights).edges_[0].tolist() == knots[1:-1]
    for options in ({}, {"min_count": 65}, {"max_levels": 3}):
        found = b.Categorical("day", **options).fit(X, sample_weight=weights).levels_[0]
        assert found.tolist() == reference.frequent_levels(day, weights, **options)


def test_a_spline_spans_scikit_learns_and_is_flat_beyond_the_range():
    x = X[["price"]].dropna()
    spline = b.Spline("price", 6).fit(x)
    theirs = SplineTransformer(knots=spline.knots_[0][:, None]).fit_transform(x.to_numpy())
    ours = np.c_[np.ones(len(x)), spline.transform(x)]
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-9)
    ends = pd.DataFrame({"price": [-1e9, x.price.min(), x.price.max(), 1e99]})
    low, least, greatest, high = spline.transform(ends).tolist()
    assert (low, high) == (least, greatest)


def test_names_say_what_each_column_is():
    when = pd.to_datetime(["2020-01-06", "2020-02-03", None, "2020-02-10"])
    frame = pd.DataFrame({"age": [30, None, 50, 60], "c": ["UA", None, "AA", "UA"], "t": when})
    of_dates = ["t trend", "t is missing", "t month=1", "t month=2"]
    own = ["age", "age is missing", "c=AA", "c=UA", "c is missing", *of_dates]
    assert names(b.Table(), frame) == own
    assert names(b.Bins("age", 2), frame) == ["age=(-inf, 50]", "age=(50, inf]", "age is missing"]
    assert names(b.Categorical("c", min_count=2), frame) == ["c=UA", "c is other"]
    crossed = ["c=AA:age=50", "c=UA:age=30", "c=UA:age=60", "c is missing:age is missing"]
    assert names(b.Cross(["c", b.Categorical("age")]), frame) == crossed


def test_an_unseen_level_takes_the_shared_column_or_none():
    frame, new = pd.DataFrame({"c": list("aaabbz")}), pd.DataFrame({"c": ["a", "z", "new", None]})

    def rows(**options):
        return b.Categorical("c", **options).fit(frame).transform(new).toarray().tolist()

    assert rows() == [[1, 0, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert rows(min_count=2) == [[1, 0, 0], [0, 0, 1], [0, 0, 1], [0, 0, 1]]
    assert rows(min_count=2, reference="first") == [[0, 0], [0, 1], [0, 1], [0, 1]]
    assert rows(reference={"c": "z"}) == [[1, 0], [0, 0], [0, 0], [0, 0]]


def test_levels_sort_by_value_unless_they_are_ordered():
    sizes = pd.Categorical(["small", "large", None], ["small", "medium", "large"])
    frame = pd.DataFrame({"a": sizes, "b": sizes.as_ordered(), "n": [10, 9, 100]})
    levels = [own.tolist() for own in b.Categorical(None).fit(frame).levels_]
    assert levels == [["large", "small", None], ["small", "large", None], [9, 10, 100]]


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (b.Table(categorical="nope"), "categorical='nope' does not suit"),
        (b.Table(categorical="year", numeric="year"), "'year' is both"),
        (b.Table(["item"], categorical="year"), "'year', which columns leaves out"),
        (b.Table(min_count=0), "min_count must be"),
        (b.Categorical("item", max_levels=0), "max_levels must be"),
        (b.Categorical("day", reference="d9"), "level of the column 'day'"),
        (b.Categorical("day", reference={"dya": "d1"}), "reference names .'dya'"),
        (b.Numeric("item"), r"Column 'item' is not real numbers: it holds 'i\d+' at row 0"),
        (b.Spline("price", 0), "df must be"),
        (b.Bins("price", 1), "n must be"),
        (b.Calendar("year"), "'year' holds numbers, where dates are needed"),
        (b.Calendar("item"), r"'item' holds 'i\d+', which is not a date .* at row 0"),
        (b.Calendar("year", ["moon"]), "parts must be"),
        (b.Cross(["item"]), "2 or more"),
        (b.Cross([b.Spline("price", 100)] * 3), "gives each row 1,030,301 values"),
        (b.Formula("log(price)"), r"NaN at row \d+, column 1 \('price'\)"),
    ],
)
def test_bad_arguments_are_named(basis, message):
    with pytest.raises(ValueError, match=message):
        fd.LogisticRegression(basis=basis).fit(X, Y)


def test_too_much_for_memory_is_refused_with_its_size(monkeypatch):
    for module in ("_parts", "_base"):
        monkeypatch.setattr(f"fastdisc.basis.{module}.machine_memory", lambda: 20_000)
    with pytest.raises(ValueError, match=r"Cross has \d{3} columns, too many"):
        b.Cross(["item", "day"]).fit(X)
    with pytest.raises(ValueError, match="The cross gives each of 600 rows 2 values"):
        b.Cross(["price", "day"]).fit(X)


@pytest.mark.parametrize(
    ("basis", "name", "spoil"),
    [
        (b.Bins("price"), "edges_", lambda own: [own[0][::-1]]),
        (b.Categorical("day"), "levels_", lambda own: [own[0][[0, *range(len(own[0]) - 1)]]]),
        (b.Categorical("day"), "references_", lambda own: [["d1"]]),
        (b.Cross(["day", "shop"]), "combinations_", lambda own: [own[0][::-1]]),
        (b.Calendar("when", "month"), "levels_", lambda own: [{"month": own[0]["month"] + 400}]),
        (b.Calendar("when"), "zones_", lambda own: ["Mars/Olympus"]),
        (b.Numeric("price"), "means_", lambda own: own * np.nan),
        (b.Spline("price"), "knots_", lambda own: [own[0][::-1]]),
    ],
)
def test_a_file_with_a_damaged_basis_is_refused(basis, name, spoil, tmp_path):
    model = fd.LogisticRegression(basis=basis).fit(DATED, Y)
    setattr(model.basis_, name, spoil(getattr(model.basis_, name)))
    fd.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        fd.load(tmp_path / "model")
