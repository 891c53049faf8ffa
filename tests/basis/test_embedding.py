"""A column of vectors is the same as a column for each of their entries."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastdisc as fd

RNG = np.random.default_rng(0)
VECTORS, TOWN = RNG.normal(size=(300, 4)).astype(np.float16), RNG.choice(["a", "b", "c"], 300)
Y = VECTORS[:, 0] + (TOWN == "a") + RNG.logistic(size=300) > 0
NAMES = [f"e[{k}]" for k in range(4)]
WIDE = pd.DataFrame(VECTORS.astype(float), columns=NAMES).assign(town=TOWN)
FRAME = pd.DataFrame({"e": list(VECTORS), "town": TOWN})


def exact(**options):
    return fd.LogisticRegression(tol=1e-15, **options)


def in_arrow(cells):
    return pa.table({"e": cells, "town": TOWN})


@pytest.mark.parametrize(
    "X",
    [
        FRAME,
        FRAME.assign(e=VECTORS.tolist()),
        FRAME.to_dict("records"),
        in_arrow(pa.array(VECTORS.tolist(), pa.large_list(pa.float32()))),
        in_arrow(pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 4)),
        in_arrow(pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)),
        pl.DataFrame({"e": VECTORS.astype(np.float32), "town": TOWN}),
    ],
    ids=["float16", "lists", "dicts", "Arrow list", "fixed size", "tensor", "Polars"],
)
def test_any_container_gives_the_wide_tables_model(X):
    model, expected = exact().fit(X, Y), exact().fit(WIDE, Y)
    assert_array_equal(*(own.basis_.get_feature_names_out() for own in (model, expected)))
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    assert_allclose(model.predict_proba(X[7:9]), expected.predict_proba(WIDE[7:9]), atol=1e-7)


@pytest.mark.parametrize(
    ("basis", "wide"),
    [
        ("e", "`e[0]` + `e[1]` + `e[2]` + `e[3]`"),
        ("e:town", ":town + ".join(f"`{n}`" for n in NAMES) + ":town"),
    ],
)
def test_in_a_formula(basis, wide):
    expected = exact(basis=wide).fit(WIDE, Y).coef_
    assert_allclose(exact(basis=basis).fit(FRAME, Y).coef_, expected, atol=1e-7)


def test_missing_cells_take_the_mean_from_a_stream_too(tmp_path):
    X, weight = FRAME.assign(e=[None] * 100 + list(VECTORS[100:])), 1.0 + np.arange(300) % 3
    model, rows = exact().fit(X, Y, weight), [slice(0, 100), slice(100, 250), slice(250, 300)]
    mean = np.average(VECTORS[100:].astype(float), 0, weight[100:])
    assert_allclose(model.basis_.transform(X).toarray()[0, :5], [*mean, 1])
    stream = fd.Stream(lambda: (fd.Batch(X[r], Y[r], sample_weight=weight[r]) for r in rows))
    assert_allclose(exact().fit(stream).coef_, model.coef_, atol=1e-7)
    assert model.explain(X).names == ["e", "town"]
    assert fd.verify(model, X, Y, sample_weight=weight).ok
    fd.save(model, tmp_path / "model")
    assert_array_equal(fd.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0, 2.0], "lists of 4 numbers, but has one of 2 at row 5"),
        ([1.0, 2.0, np.nan, 4.0], "a list with NaN, infinity or a null in it at row 5"),
        ("text", "holds a list at row 0"),
    ],
)
def test_a_bad_cell_is_named(cell, message):
    cells = VECTORS.tolist()
    cells[5] = cell
    with pytest.raises(ValueError, match=f"Column 'e' .*{message}"):
        exact().fit(FRAME.assign(e=cells), Y)


def test_scoring_needs_the_length_of_training():
    with pytest.raises(ValueError, match="lists of 4 numbers, but has one of 3 at row 0"):
        exact().fit(FRAME, Y).predict([{"e": [1, 2, 3], "town": "a"}])
