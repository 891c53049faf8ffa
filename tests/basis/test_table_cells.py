"""Frames as users really hold them give the clean frame's model, or a message with the cause."""

import tracemalloc
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from frames import mixed
from sklearn.exceptions import DataConversionWarning

import fastdisc as fd
from fastdisc.basis import Calendar, Categorical, Concat, Polynomial, Table

X, Y = mixed(300)
NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("abc"))
LEVELS = sorted({*X.day.dropna(), "unused"}, reverse=True)
Logit = fd.LogisticRegression


def with_gaps(column, gaps):
    cells = column.to_numpy(object, copy=True)
    cells[column.isna()] = np.resize(np.array(gaps, object), column.isna().sum())
    return pd.Series(cells, dtype=object)


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


GAPS = [None, np.nan, pd.NaT, pd.NA]
FORMS = {
    "object": X.astype(object),
    "nullable": X.convert_dtypes(),
    "Arrow-backed": X.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": X.assign(day=pd.Categorical(X.day, LEVELS), shop=X.shop.astype(str)),
    "every kind of gap": X.assign(day=with_gaps(X.day, GAPS), price=with_gaps(X.price, GAPS)),
    "decimal": X.assign(year=list(map(Decimal, X.year.tolist()))),
    "Polars": pl.from_pandas(X),
    "Polars NaN": pl.from_pandas(X, nan_to_null=False),
    "Polars enum": pl.from_pandas(X).with_columns(pl.col("day").cast(pl.Enum(LEVELS[::-1]))),
    "Polars categorical": pl.from_pandas(X).with_columns(pl.col("item").cast(pl.Categorical)),
    "Arrow": arrow(X),
    "Arrow in chunks": pa.concat_tables(
        [arrow(part.assign(item=part["item"].astype("category"))) for part in (X[:200], X[200:])]
    ),
    "dicts": X.to_dict("records"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model_and_scores(form):
    clean, own = Logit().fit(X, Y), Logit().fit(FORMS[form], Y)
    assert (own.basis_.get_feature_names_out() == clean.basis_.get_feature_names_out()).all()
    np.testing.assert_allclose(own.coef_, clean.coef_, rtol=1e-9)
    np.testing.assert_allclose(clean.decision_function(FORMS[form]), own.decision_function(X))
    assert fd.verify(own, FORMS[form], Y, full=True).ok


def test_a_table_finds_its_columns_by_name():
    model = Logit(basis=Table(["item", "price"])).fit(X, Y)
    other = X[["price", "item"]].assign(notes=[[1]] * len(X))
    for rows in (other, arrow(other), other.to_dict("records")):
        assert (model.predict_proba(rows) == model.predict_proba(X)).all()
    with pytest.raises(ValueError, match="X lacks the column 'item'"):
        model.predict(X[["price"]])
    with pytest.raises(ValueError, match="Row 1, counting from 0, has no column 'item'"):
        model.predict([{"item": "i1", "price": 1}, {"price": 1}])
    with pytest.raises(ValueError, match="X has 2 columns named 'item'"):
        model.predict(X[["item", "item", "price"]])
    numbered = X.set_axis(range(6), axis=1)
    model = Logit().fit(numbered, Y)
    assert (model.predict_proba(numbered.iloc[:, ::-1]) == model.predict_proba(numbered)).all()


@pytest.mark.parametrize("make", [arrow, lambda frame: frame.rename(columns="abc".index)])
def test_numbers_in_another_order_are_refused(make):
    model = Logit().fit(make(NUMBERS), Y)
    assert not hasattr(model, "basis_")
    with pytest.raises(ValueError, match="same order"):
        model.predict(make(NUMBERS[["b", "a", "c"]]))


@pytest.mark.parametrize("basis", [None, Polynomial(2)])
def test_a_model_of_numbers_scores_dicts(basis):
    model = Logit(basis=basis).fit(NUMBERS, Y)
    rows = NUMBERS[["c", "b", "a"]].to_dict("records")
    np.testing.assert_allclose(model.predict_proba(rows), model.predict_proba(NUMBERS))


def test_an_index_in_another_order_is_noticed():
    turned = pd.Series(Y)[::-1]
    for name, call in {
        "y": lambda: Logit().fit(NUMBERS, turned),
        "sample_weight": lambda: Logit().fit(X, Y, turned + 1),
        "qid": lambda: fd.PairwiseRanker().fit(NUMBERS, Y, qid=turned * 0),
    }.items():
        with pytest.warns(UserWarning, match=f"^{name} has the index of X in another order"):
            call()
    with pytest.warns(UserWarning, match="another order"):
        fd.Perceptron().partial_fit(NUMBERS, turned, classes=[0, 1])
    Logit().fit(NUMBERS[::-1], turned).score(NUMBERS, pd.Series(Y, index=range(1000, 1300)))


@pytest.mark.parametrize("beside", [{}, {"word": np.resize(["a", "b"], 20_000)}])
def test_sparse_dummies_get_no_dense_copy(beside):
    rng = np.random.default_rng(0)
    codes, y = rng.integers(400, size=20_000), rng.random(20_000) < 0.5
    frame = pd.get_dummies(codes, "c", sparse=True).assign(x=rng.normal(size=len(y)), **beside)
    model = Logit(basis=None).fit(frame, y)
    tracemalloc.start()
    model.fit(frame, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 400 * 2
    coded = frame.iloc[:, 400:].assign(c=pd.Categorical(codes))
    assert model.objective_ == pytest.approx(Logit(basis=Table()).fit(coded, y).objective_, 1e-7)


def test_a_column_that_no_basis_uses_is_ignored():
    frame = NUMBERS.assign(notes="text")
    for basis in (Polynomial(2, columns=["a"]), Concat([Polynomial(2, columns=["a"])])):
        model = Logit(basis=basis).fit(frame, Y)
        expected = Logit(basis=Polynomial(2)).fit(NUMBERS[["a"]], Y).predict_proba(NUMBERS[["a"]])
        np.testing.assert_allclose(model.predict_proba(frame), expected)
        assert fd.verify(model, frame, Y, full=True).ok


def test_digits_in_a_frame_of_numbers_stay_numbers():
    for column in (X.year.astype("category"), X.year.astype(str)):
        advice = r"\['year'\] .* read as numbers.*Table"
        with pytest.warns(DataConversionWarning, match=advice) as caught:
            model = Logit().fit(NUMBERS.assign(year=column), Y)
        assert caught[0].filename == __file__
        assert model.coef_.shape == (1, 4)
    assert Logit(basis=Table()).fit(X[["year"]].astype("category"), Y).coef_.shape == (1, 30)


def test_codes_of_another_type_are_matched_or_refused():
    model = Logit(basis=Table(categorical="year")).fit(X, Y)
    floats = X.assign(year=X.year.where(X.index > 0))
    assert (model.predict_proba(floats)[1:] == model.predict_proba(X)[1:]).all()
    with pytest.raises(ValueError, match=r"'year' holds text, such as '\d+' at row 0.*numbers"):
        model.predict(X.assign(year=X.year.astype(str)))
    with pytest.raises(ValueError, match="'item' holds numbers"):
        model.predict(X.assign(item=1))
    long = pd.DataFrame({"c": [2**60 + 1, 2**60 + 2]})
    with pytest.raises(ValueError, match="floats that have lost digits"):
        Categorical("c").fit(long).transform(long.astype(float))
    mixture = pd.DataFrame({"c": [7, "7", 7.0, "7a"]})
    assert Categorical("c").fit(mixture).levels_[0].tolist() == ["7", "7a"]


def test_missing_cells_anywhere_give_finite_scores():
    full = X.dropna().assign(when=pd.date_range("2020", periods=len(X.dropna()), freq="17h"))
    model = Logit().fit(full.assign(empty=None, void=np.nan), Y[full.index])
    nothing = dict.fromkeys([*full, "empty", "void"])
    rows = [nothing, nothing | {"empty": "word", "void": 3.5}]
    for scores in (model.decision_function(rows), model.decision_function(pd.DataFrame(rows))):
        assert np.isfinite(scores).all()
        assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_awkward_levels_and_names_stay_distinct():
    frame = pd.DataFrame(
        {"a": ["missing", "nan", "", None, "b=c"], "a=b": list("cccc:"), "a is missing": 1}
    )
    basis = Table().fit(frame)
    assert (basis.transform(frame).toarray()[:, :5].sum(axis=0) == 1).all()
    assert len(set(basis.get_feature_names_out())) == 8


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (X.year.astype(str), "holds numbers as text, and is read as 30 categories"),
        (X.year.astype(str).where(X.index != 7, "n/a"), "numbers as text beside 'n/a'"),
        (X.year.astype(object).where(X.index % 3 == 0, "?"), r"numbers as text beside '\?'"),
        (X.year.astype(str) + ",5", r"numbers as text beside '\d+,5'"),
        (X.year.astype(str) + "-01-31", "holds dates as text"),
        ([f"id{row}" for row in X.index], "has 300 levels in 300 rows, as a column of ids"),
        (X.index + 1000, "numbers the rows"),
        (np.resize(["Yes", "yes", "yes ", "no"], len(X)), "such as 'Yes' and 'yes'"),
    ],
)
def test_a_suspicious_column_is_named(cells, message):
    with pytest.warns(DataConversionWarning, match=f"^Column 'odd' .*{message}"):
        Logit().fit(X.assign(odd=cells), Y)


def test_declared_columns_draw_no_warning():
    frame = X.assign(a=X.year.astype(str), b=X.year.astype(str), n=X.index)
    names = Table(categorical="a", numeric=["b", "n"]).fit(frame).get_feature_names_out()
    assert names[-3:].tolist() == ["a=2019", "b", "n"]


def test_the_same_instants_score_alike():
    when = pd.Series(pd.date_range("2021-03-01", periods=len(X), freq="31h", tz="Europe/Paris"))
    model = Logit().fit(X.assign(when=when), Y)
    expected = model.decision_function(X.assign(when=when))
    text = when.map(pd.Timestamp.isoformat)
    for same in (when.dt.as_unit("s"), when.dt.as_unit("ns"), when.dt.tz_convert("UTC"), text):
        assert (model.decision_function(X.assign(when=same)) == expected).all()
    for rows in (pl.from_pandas(X.assign(when=when)), X.assign(when=when).to_dict("records")):
        assert (model.decision_function(rows) == expected).all()
    with pytest.raises(ValueError, match="'when' has no time zone, but had 'Europe/Paris'"):
        model.predict(X.assign(when=when.dt.tz_localize(None)))
    days = pd.DataFrame({"t": [date(2024, 2, 29), date(1969, 12, 31)]})
    found = Calendar("t", ["weekday", "hour", "day"]).fit(days).get_feature_names_out().tolist()
    assert found == ["t weekday=2", "t weekday=3", "t day=29", "t day=31"]


def test_a_level_without_weight_is_unseen():
    frame, weight = X.assign(day=X.day.where(X.index > 4, "ghost")), X.index > 4
    model = Logit().fit(frame, Y, weight)
    assert "day=ghost" not in model.basis_.get_feature_names_out()
    np.testing.assert_allclose(model.coef_, Logit().fit(frame[5:], Y[5:]).coef_, atol=1e-4)


def test_a_level_of_one_test_fold_is_unseen_there():
    frame = X.assign(day=X.day.where(X.index > 9, "ghost"), price=X.price.fillna(1))
    folds = [(np.arange(10, 200), np.arange(200, 300)), (np.arange(100, 300), np.arange(100))]
    model = fd.LogisticRegressionCV(Cs=[1], cv=folds, scoring="neg_log_loss", tol=1e-14).fit(
        frame, Y
    )
    alone = Logit(tol=1e-14).fit(frame[100:], Y[100:]).predict_log_proba(frame[:100])
    assert model.scores_.ravel()[1] == pytest.approx(alone[np.arange(100), Y[:100]].mean(), 1e-6)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (X.price.where(X.index != 17, np.inf), "holds infinity at row 17"),
        ([1] * 299 + [[2]], "holds a list at row 299"),
        ([{"a": 1}] * 300, "holds a dict at row 0"),
        (X.year * 1j, "is not real numbers"),
    ],
)
def test_a_bad_cell_is_named(cells, message):
    with pytest.raises(ValueError, match=f"^Column 'odd' {message}"):
        Logit().fit(X.assign(odd=cells), Y)


def test_text_in_a_column_of_numbers_is_named_at_prediction():
    model = Logit().fit(X, Y)
    with pytest.raises(ValueError, match=r"'year' is not real numbers: it holds 'n/a' at row 3"):
        model.predict(X.assign(year=X.year.astype(object).where(X.index != 3, "n/a")))


def test_arrays_refuse_nan_unless_the_basis_is_a_tables():
    cells = X[["price", "year"]].to_numpy()
    with pytest.raises(ValueError, match="NaN at row"):
        Logit().fit(cells, Y)
    assert (
        Logit(basis=Table()).fit(cells, Y).objective_
        == Logit().fit(X[["price", "year"]], Y).objective_
    )
    assert Logit(basis=Table()).fit(X.to_numpy(), Y).objective_ == Logit().fit(X, Y).objective_


HOURS = pd.Timestamp("2024-10-26 23:00", tz="UTC") + pd.to_timedelta(X.year % 4, "h")
UNUSUAL = {
    "cut": (pd.cut(X.year, 4), 4),
    "intervals": (pd.cut(X.year, 4).astype("interval"), 4),
    "periods": (pd.to_datetime((X.year // 10 * 10).astype(str)).dt.to_period("M"), 3),
    "mixed": (X.year.mod(2).astype(object).where(X.index < 200, "n/a"), 3),
    "mixed booleans": (X.is_new.astype(object).where(X.index < 200, "?"), 3),
    "float32": ((X.year % 3 / 10).astype("float32"), 3),
    "decimals": ((X.year % 3 / 10).astype(str).map(Decimal), 3),
    "a repeated hour": (HOURS.dt.tz_convert("Europe/Paris"), 4),
    "times of day": (HOURS.dt.time, 4),
    "durations": (HOURS - HOURS.min(), 4),
    "dates and times": (
        HOURS.dt.tz_localize(None).astype(object).where(X.index < 9, date(2024, 10, 27)),
        None,
    ),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_levels_score_alike_in_any_batch_and_from_a_file(name, tmp_path):
    cells, n_levels = UNUSUAL[name]
    frame = pd.DataFrame({"c": cells})
    fd.save(model := Logit(basis=Table(frame.columns, frame.columns)).fit(frame, Y), tmp_path / "m")
    assert n_levels in (None, model.coef_.size)
    assert fd.verify(model, frame, Y, full=True).ok
    expected = model.decision_function(frame)[:20]
    assert expected.std() > 0
    for rows in (frame[:20], frame[:20].to_dict("records")):
        assert (fd.load(tmp_path / "m").decision_function(rows) == expected).all()


def test_a_fraction_is_one_level_in_any_type():
    basis = Categorical("c").fit(pd.DataFrame({"c": np.float32([0.1, 0.2])}))
    assert basis.get_feature_names_out().tolist() == ["c=0.1", "c=0.2"]
    assert basis.transform([{"c": 0.2}, {"c": Decimal("0.10")}]).toarray().tolist() == [
        [0, 1],
        [1, 0],
    ]


def test_arrows_views_batches_and_polars_objects_are_read_as_their_values():
    expected, rows = Logit().fit(X, Y).decision_function(X), X.day.isna().argmax()
    views = pa.table(pl.from_pandas(X))[rows:]
    objects = pl.from_pandas(X).with_columns(pl.Series("year", X.year.tolist(), pl.Object))[rows:]
    for frame in (views, views[:1], views.to_batches()[0], objects):
        found = Logit().fit(X, Y).decision_function(frame)
        np.testing.assert_allclose(found, expected[rows:][: len(frame)])


def test_other_mistakes_are_named():
    model = Logit().fit(X, Y)
    for rows, message in [
        (X.assign(year=pd.to_timedelta(X.year, "s")), "holds durations, but held numbers"),
        (X.iloc[0].to_dict(), r"pass \[row\]"),
        (pl.from_pandas(X).lazy(), r"X.collect\(\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(rows)
    with pytest.raises(ValueError, match="2 columns named 'day'"):
        Logit().fit(X[["day", "day"]], Y)
    with pytest.raises(ValueError, match="Row 0, counting from 0, has no column 'b'"):
        Logit().fit([{"a": "x"}, {"a": "y", "b": 1}], [0, 1])


def test_numbered_columns_have_one_name_in_formulas_and_features():
    frame = X[["year", "is_new", "price"]].set_axis([2, 0, "p"], axis=1)
    names = Logit(basis="x2 + C(x0) + p").fit(frame, Y).basis_.get_feature_names_out()
    assert names.tolist() == ["x2", "x0=False", "x0=True", "p", "p is missing"]
