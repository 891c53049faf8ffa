"""`inspect`, `verify --saved` and `export`: the commands that look at a saved model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import X, Y, orders

import fastdisc as fd

ORDERS = orders().drop(columns=["id", "day"])


@pytest.fixture
def shop(run):
    """The model "shop", trained on orders.csv."""
    ORDERS.to_csv("orders.csv", index=False)
    assert run("train orders.csv --target outcome --categorical zip -o shop").status == 0
    return fd.load("shop")


def test_inspect_lists_terms_and_coefficients(run, shop):
    lines, (coef,) = run("inspect shop").words, shop.coef_
    assert {"terms 3", "target outcome", "positive returned", "term column coef"} < set(lines)
    assert lines[-10:-6] == [
        f"(intercept) (intercept) {shop.intercept_[0]:.6g}",
        f"price price {coef[0]:.6g}",
        f"price is missing {coef[1]:.6g}",
        f"shop shop=north {coef[2]:.6g}",
    ]
    header, *rows = run("inspect shop --terms zip --output-format csv").rows
    assert header == ["term", "column", "coef"]
    assert [row[1] for row in rows] == list(shop.basis_.get_feature_names_out()[-4:])
    assert [float(row[2]) for row in rows] == list(coef[-4:])


@pytest.mark.parametrize(
    ("options", "names", "attribute"),
    [
        ("", ["coef_-1", "coef_2", "coef_5"], "coef_"),
        ("--multiclass one-vs-one", ["coef_2_vs_-1", "coef_5_vs_-1", "coef_5_vs_2"], "coef_"),
        ("--model qda", ["mean_-1", "mean_2", "mean_5"], "means_"),
        ("--model ranker", ["coef"], "coef_"),
    ],
)
def test_inspect_shows_every_kind_of_model(run, options, names, attribute):
    run(f"train data -o model {options}")
    assert "x0 index 1" in run("inspect model").words
    assert run("inspect model -o out.parquet") == (0, "", "")
    found = pd.read_parquet("out.parquet").set_index("column").loc[["x0", "x1", "x2"], names]
    np.testing.assert_array_equal(found.T, np.atleast_2d(getattr(fd.load("model"), attribute)))


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--cov robust --terms shop", {"cov": "robust", "terms": ["shop"]}),
        ("--groups zip", {"cov": "cluster", "groups": ORDERS.zip}),
    ],
)
def test_inspect_with_data_gives_the_summary(run, shop, flags, options):
    expected = shop.summary(ORDERS.drop(columns="outcome"), ORDERS.outcome, **options)
    assert run(f"inspect shop orders.csv {flags}").out == f"{expected}\n"
    assert run(f"inspect shop orders.csv {flags} -o summary.csv").status == 0
    found = pd.read_csv("summary.csv", index_col=0).drop(columns="mark")
    np.testing.assert_allclose(found, expected.to_frame()[found.columns], 1e-9)


@pytest.mark.parametrize(("name", "data"), [("model", "data"), ("shop", "orders.csv")])
def test_verify_checks_the_saved_weights(run, shop, name, data):
    good = run(f"verify {data} --saved {name}")
    assert (good.status, good.err) == (0, "")
    assert "Checked the given model" in good.out
    model = fd.load(name)
    model.coef_[0, 0] += 0.1
    fd.save(model, name)
    assert run(f"verify {data} --saved {name}").status == 1


def test_verify_reads_the_weights_of_training(run):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=Y, w=np.arange(80) % 3, ones=1)
    frame.to_parquet("rows.parquet")
    run("train rows.parquet -o model --target y --weight w --drop ones")
    assert run("verify rows.parquet --saved model").status == 0
    assert run("verify rows.parquet --saved model --weight ones").status == 1


def test_export_writes_sql_that_scores_as_predict_does(run, shop):
    duckdb = pytest.importorskip("duckdb")
    pytest.importorskip("sqlglot")
    assert run("export shop --to sql --table orders --keep zip -o shop.sql") == (0, "", "")
    query = Path("shop.sql").read_text()
    assert run("export shop --to sql --table orders --keep zip").out == query
    with duckdb.connect() as database:
        database.register("orders", ORDERS)
        found = database.sql(query).df()
    run("predict shop orders.csv --proba --keep zip -o out.csv")
    by = ["zip", "proba_kept"]
    found, expected = (
        f.round(9).sort_values(by, ignore_index=True) for f in (found, pd.read_csv("out.csv"))
    )
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_export_writes_onnx(run):
    pytest.importorskip("onnx")
    assert run("export model --to onnx -o model.onnx") == (0, "", "")
    assert (
        Path("model.onnx").read_bytes() == fd.export.to_onnx(fd.load("model")).SerializeToString()
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("inspect data", "data is not a fastdisc model"),
        ("inspect model model", "model is a model file"),
        ("inspect model --cov robust", "need DATA"),
        ("inspect model --target y", "--target is for reading DATA"),
        ("inspect model --terms x9", "--terms names 'x9'"),
        ("inspect model data --cov cluster", "go together"),
        ("inspect model -o model", "also an input"),
        ("verify data --saved model -p C=2", "as it is"),
        ("export model --to onnx", "name a file"),
        ("export model --to onnx --dialect duckdb -o out", "is for --to sql"),
        ("export model --to sql --dialect cobol -o out", "cobol"),
        ("evaluate model data --gain linear", "is for a ranker"),
        ("evaluate model data --positive 2", "one of two classes"),
    ],
)
def test_mistakes_get_one_line(run, command, cause):
    result = run(command)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert cause in result.err
    assert not Path("out").exists()
