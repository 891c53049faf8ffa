"""The exports' arguments, the form of what they give, and what they refuse."""

import json
import sqlite3
import sys

import numpy as np
import pandas as pd
import pytest
import sqlglot
from exported import TABLE, assert_agree, by_onnx, by_sklearn, quoted, run_in_duckdb, session_of
from frames import mixed
from sklearn import linear_model
from sklearn.exceptions import DataConversionWarning, NotFittedError

import fastdisc as fd
from fastdisc import basis as b

EXPORTS = [lambda model: fd.export.to_sql(model, "t"), fd.export.to_onnx, fd.export.to_sklearn]


@pytest.fixture(scope="module")
def table():
    frame, y = mixed(500, 3, levels=200)
    return fd.LogisticRegression().fit(frame, np.array(["a b", 'c"', "D"])[y]), frame


def numbers(n_classes=3):
    X = np.random.default_rng(0).normal(size=(90, 2))
    return X, np.arange(90) % n_classes


def test_kept_columns_come_first_and_classes_name_the_rest(database, table):
    (dialect, run), (model, frame) = database, table
    names, rows = run(fd.export.to_sql(model, TABLE, dialect, keep=["year", "item"]), frame)
    assert names == ["year", "item", "label", "proba_D", "proba_a b", 'proba_c"']
    assert [row[:2] for row in rows] == list(zip(frame.year, frame.item, strict=True))


def test_many_levels_are_joined_and_sqlite_indexes_them():
    frame = pd.DataFrame({"code": np.arange(6000) % 2000, "word": np.arange(6000) % 1500})
    frame["word"] = "w" + frame.word.astype(str)
    model = fd.LogisticRegression(basis="C(code) + word").fit(frame, np.arange(6000) % 7 > 3)
    query = fd.export.to_sql(model, "t", "sqlite")
    assert query.count("WHEN") < 20
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (code, word)")
    steps = [step[3] for step in database.execute(f"EXPLAIN QUERY PLAN {query}")]
    database.close()
    assert sum(step.startswith("SEARCH") for step in steps) == 2


def test_hundreds_of_classes_and_of_joins(target):
    X, y = np.random.default_rng(0).normal(size=(390, 2)), np.arange(390) % 130
    model = fd.LinearDiscriminantAnalysis().fit(X, y)
    assert_agree(target(model, X[:20]), model, X[:20])
    frame = pd.DataFrame(np.random.default_rng(0).integers(26, size=(390, 66))).add_prefix("c")
    model = fd.LogisticRegression(basis=b.Categorical(None), tol=0.1).fit(frame, y % 2)
    assert_agree(target(model, frame[:20]), model, frame[:20])


def test_a_table_in_a_schema_and_a_table_named_like_a_step(table):
    model, frame = table
    query = fd.export.to_sql(model, ("main", TABLE))
    assert len(run_in_duckdb(query, frame)[1]) == len(frame)
    setup = f"CREATE TABLE fd_step0 AS FROM given; {fd.export.to_sql(model, 'fd_step0')}"
    assert len(run_in_duckdb(setup, frame)[1]) == len(frame)


def test_a_column_that_the_table_lacks_is_an_error(database, table):
    (dialect, run), (model, frame) = database, table
    with pytest.raises(Exception, match="shop"):
        run(fd.export.to_sql(model, TABLE, dialect), frame.drop(columns="shop"))


def test_nan_is_a_missing_cell_in_a_database_too(database, table, monkeypatch):
    (dialect, run), (model, frame) = database, table
    monkeypatch.setattr("exported._cells", lambda frame: frame.to_numpy(object).tolist())
    frame = frame.fillna({"day": "d0"})
    query = fd.export.to_sql(model, TABLE, dialect)
    if dialect == "duckdb":  # it reads pandas' NaN as NULL
        query = f"UPDATE {quoted(TABLE)} SET price = COALESCE(price, 'NaN'); {query}"
    np.testing.assert_allclose(
        [row[1:] for row in run(query, frame)[1]], model.predict_proba(frame)
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_missing_cell_that_the_model_cannot_score_gives_nulls(database, n_classes):
    (dialect, run), model = database, fd.LogisticRegression().fit(*numbers(n_classes))
    frame = pd.DataFrame({"x0": [1.0, None], "x1": [2.0, 3.0]})
    known, unknown = run(fd.export.to_sql(model, TABLE, dialect), frame)[1]
    assert None not in known
    assert set(unknown) == {None}


@pytest.mark.parametrize("dialect", ["bigquery", "mysql", "snowflake", "spark", "trino", "tsql"])
def test_other_dialects_give_a_query_that_reads_back_as_the_same_model(dialect, table):
    """Their servers are not run: sqlglot translates the query to DuckDB's dialect."""
    model, frame = table
    query = fd.export.to_sql(model, "given", dialect, keep="year")
    if dialect in ("bigquery", "tsql"):  # the first allows no quote in a name
        assert len(sqlglot.parse_one(query, dialect).selects) == 5
        return
    frame = frame.assign(year=np.arange(len(frame)) + 1800)
    (translated,) = sqlglot.transpile(query, dialect, "duckdb")
    rows = sorted(run_in_duckdb(translated, frame)[1])
    np.testing.assert_allclose([row[2:] for row in rows], model.predict_proba(frame), atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_offsets(database, n_classes):
    (dialect, run), (X, y) = database, numbers(n_classes)
    offset = np.random.default_rng(1).normal(size=(90, 1 if n_classes == 2 else 3))
    frame, columns = pd.DataFrame(X, columns=["a", "offset"]), list("pqr")[: offset.shape[1]]
    model = fd.LogisticRegression().fit(frame, y, offset=offset)
    query = fd.export.to_sql(model, TABLE, dialect, offset=columns)
    rows = np.array(run(query, frame.join(pd.DataFrame(offset, columns=columns)))[1])
    assert_agree((rows[:, 0], rows[:, 1:]), model, frame, offset=offset)
    assert_agree(by_onnx(model, frame, offset), model, frame, offset=offset)
    with pytest.raises(ValueError, match="fitted with an offset, so offset= must name"):
        fd.export.to_sql(model, TABLE, dialect)
    with pytest.raises(ValueError, match="needs an offset"):
        by_onnx(model, frame)
    with pytest.raises(ValueError, match="fitted with an offset"):
        fd.export.to_sklearn(model)


@pytest.mark.parametrize("n_labels", [2, 4])
@pytest.mark.parametrize("estimator", [fd.LogisticRegression(), fd.LinearSVC()], ids=repr)
def test_many_labels_a_row(target, estimator, n_labels):
    frame = mixed(100)[0]
    Y = np.random.default_rng(0).integers(2, size=(100, n_labels)) * (np.arange(n_labels) > 0)
    with pytest.warns(UserWarning, match="label"):
        model = fd.OneVsRestClassifier(estimator).fit(frame, Y)
    assert_agree(target(model, frame), model, frame)


def test_learnt_penalties_and_bounds(target):
    frame, y = mixed(300)
    for options in ({"C": "auto"}, {"standardize": True, "bounds": {"price": (0, None)}}):
        model = fd.LogisticRegression(**options).fit(frame, y)
        assert_agree(target(model, frame), model, frame)


def test_votes_go_to_scikit_learn_alone():
    X, y = numbers(4)
    model = fd.OneVsOneClassifier(fd.LogisticRegression()).fit(X, y)
    assert_agree(by_sklearn(model, X), model, X)
    for export in EXPORTS[:2]:
        with pytest.raises(ValueError, match="OneVsOneClassifier with rule='vote'"):
            export(model)


def test_scikit_learn_gets_a_plain_estimator_or_a_pipeline_with_the_same_weights(table):
    plain = fd.export.to_sklearn(fd.LogisticRegression().fit(*numbers()))
    assert type(plain) is linear_model.LogisticRegression
    model, frame = table
    pipeline = fd.export.to_sklearn(model)
    np.testing.assert_array_equal(pipeline[-1].coef_, model.coef_)
    assert not np.shares_memory(pipeline[-1].coef_, model.coef_)
    for X in (frame.iloc[:, ::-1], frame.convert_dtypes(), frame[:1].to_dict("records")):
        assert_agree(by_sklearn(model, X), model, X)


def test_onnx_has_an_input_for_each_column_and_says_what_is_missing(table):
    model, frame = table
    session = session_of(exported := fd.export.to_onnx(model))
    assert [(each.name, each.shape[1]) for each in session.get_inputs()] == [(n, 1) for n in frame]
    row = {"item": "i1", "price": np.nan, "shop": "new", "day": "", "year": 2001.0, "is_new": 1.0}
    feeds = {name: np.array([[cell]]) for name, cell in row.items()}
    assert_agree(session.run(["label", "probabilities"], feeds), model, [row | {"day": None}])
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == model.classes_.tolist()
    with pytest.raises(ValueError, match="'day' holds '', which stands for a missing cell"):
        fd.export.onnx_inputs(exported, [row])
    with pytest.warns(DataConversionWarning, match="counts as an unseen level"):
        assert_agree(by_onnx(model, [row], missing="?"), model, [row])
    with pytest.raises(ValueError, match="'i1' is a level"):
        fd.export.to_onnx(model, missing="i1")


@pytest.mark.parametrize("export", EXPORTS, ids=["sql", "onnx", "sklearn"])
def test_what_cannot_be_expressed_is_refused_by_name(export):
    class Mine(fd.LogisticRegression):
        pass

    X, y = numbers()
    blobs = pd.DataFrame({"blob": np.resize([b"a", b"b"], 90).astype(object)})
    for model, message in (
        (fd.LogisticRegression(basis=b.Function(np.tanh)), "the basis Function"),
        (Mine(), "Mine: it is not one of fastdisc's"),
        (linear_model.LogisticRegression(), "not one of fastdisc's"),
        (fd.OneVsRestClassifier(linear_model.RidgeClassifier()), "around RidgeClassifier"),
        (fd.OneVsRestClassifier(fd.QuadraticDiscriminantAnalysis()), "around Quadratic"),
        (fd.OneVsRestClassifier(fd.LinearSVC(), rule="unique", reject_label=9), "rule='unique'"),
    ):
        with pytest.raises(ValueError, match=message):
            export(model.fit(X, y))
    with pytest.raises(ValueError, match="the column 'blob'"):
        export(fd.LogisticRegression().fit(blobs, y))
    with pytest.raises(NotFittedError):
        export(fd.LogisticRegression())


def test_what_sql_cannot_hold_is_refused(table):
    def fit(**columns):
        frame = pd.DataFrame({name: np.resize(cells, 90) for name, cells in columns.items()})
        return fd.LogisticRegression().fit(frame, np.arange(90) % 6 == 0)

    X, y = numbers()
    dated = fit(day=pd.date_range("2024-01-01", periods=40).to_numpy())
    for model, options, message in (
        (fit(a=[1, 2], A=[3, 5, 4]), {}, "same name, but for its case"),
        (
            fd.LinearSVC().fit(pd.DataFrame(X, columns=["a", "a"]), y),
            {"dialect": "postgres"},
            "same",
        ),
        (fit(a=np.array(["x\0y", "z", "z"], object)), {}, "NUL"),
        (dated, {"dialect": "mysql"}, "column 'day' to mysql"),
        (dated, {"dialect": "postgre"}, "dialect must be one of .*postgres"),
        (dated, {"keep": "label"}, "also an output"),
        (dated, {"keep": [""]}, "not empty"),
        (fd.PairwiseRanker().fit(*numbers(2)), {"offset": "o"}, "takes no offset"),
    ):
        with pytest.raises(ValueError, match=message):
            fd.export.to_sql(model, "t", **options)
    wide = fd.LogisticRegression(tol=1).fit(np.random.default_rng(0).random((4, 1700)), [0, 1] * 2)
    with pytest.raises(ValueError, match="1,700 columns in one SELECT"):
        fd.export.to_sql(wide, "t", "postgres")


def test_a_missing_library_names_the_extra(table, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("fastdisc.export._sql")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    with pytest.raises(ImportError, match=r"needs sqlglot.*fastdisc\[export\]"):
        fd.export.to_sql(table[0], "t")
