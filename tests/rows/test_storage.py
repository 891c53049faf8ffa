"""The same values give the same model in any container, read in place and never written to."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import tables

import fastdisc as fd
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.containers import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool


def with_int64_indices(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def scrambled_csr(X):
    """Read-only, with falling indices, and each value stored as two halves."""
    n, d = X.shape
    indices = np.tile(np.arange(d)[::-1], 2 * n)
    X = sp.csr_array((np.tile(X[:, ::-1] / 2, 2).ravel(), indices, np.arange(n + 1) * 2 * d))
    for array in (X.data, X.indices, X.indptr):
        array.setflags(write=False)
    return X


def unaligned(X):
    return np.frombuffer(b" " + X.tobytes(), offset=1).reshape(X.shape)


CONTAINERS = {
    **{kind: lambda X, kind=kind: X.astype(kind) for kind in ("u1", "i8", "f2", "f4", ">f8", "O")},
    "Fortran order": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "unaligned": unaligned,
    "lists": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X).astype({0: "int8", 1: "Int64", 2: "float32"}),
    "Polars": lambda X: pl.DataFrame(X).cast({"column_0": pl.UInt8}),
    "csr_matrix": sp.csr_matrix,
    "csc": sp.csc_array,
    "coo": sp.coo_array,
    "integer csr": lambda X: sp.csr_array(X.astype(int)),
    "int64 indices": with_int64_indices,
    "scrambled csr": scrambled_csr,
}


def snapshot(X):
    return pickle.dumps(X if sp.issparse(X) else np.array(X, float))


def counts(n, d, classes=2):
    X, y = tables.ordinary(n, d, classes)
    return np.maximum(np.round(3 * X), 0), y


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("n", "classes"), [(300, 2), (300, 3), (60_000, 2)])
def test_any_container(container, n, classes):
    X, y = counts(n, 5, classes)
    stored = CONTAINERS[container](X)
    before = snapshot(stored)
    found = fd.LogisticRegression(tol=1e-14).fit(stored, y).predict_proba(stored)
    expected = fd.LogisticRegression(tol=1e-14).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert snapshot(stored) == before


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


LAYOUTS = {
    "C order": np.asarray,
    "unaligned": unaligned,
    "unaligned integers": lambda X: unaligned(X.astype(np.int32)),
    "Fortran order": np.asfortranarray,
    "Fortran, integers": lambda X: np.asfortranarray(X, np.int16),
    "Fortran, reversed": lambda X: np.asfortranarray(X[::-1, ::-1])[::-1, ::-1],
    "frame of floats": pd.DataFrame,
    "frame over rows": lambda X: pd.DataFrame(X, copy=False),
    "mixed frame": CONTAINERS["Polars"],
    "csr": sp.csr_array,
    "int64 indices": with_int64_indices,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("d", [1, 6, 13])
def test_large_reads_give_the_rows(layout, d):
    X, _ = counts(200_000 // d, d)
    storage = as_storage(LAYOUTS[layout](X), Pool(1))
    scattered = np.r_[np.random.default_rng(0).integers(len(X), size=len(X)), 0, len(X) - 1]
    for rows in (slice(0, len(X)), slice(7, len(X) - 2), scattered):
        np.testing.assert_array_equal(storage.matrix_type(storage.read(rows), d).dense(), X[rows])


def test_a_large_frame_of_many_types_gives_its_rows(monkeypatch):
    monkeypatch.setattr("fastdisc._rows.storage._LEAST_VALUES_CONVERTED_BY_KERNEL", 0)
    X = np.random.default_rng(0).integers(-99, 99, (12_001, 7)).astype(float)
    X[:, 3] = X[:, 3] > 0
    kinds = "i8", "f8", "f4", "?", "i8", "f2", "i1"
    frame = pd.DataFrame({j: X[:, j].astype(kind) for j, kind in enumerate(kinds)})
    storage = as_storage(frame, Pool(1))
    for rows in (slice(0, len(X)), slice(7, len(X) - 2)):
        np.testing.assert_array_equal(storage.read(rows), X[rows])


@pytest.mark.parametrize("columns", [[0, 1, 2, 3], [1, 2], [1, 0, 2, 3], [0, 2, 3]], ids=str)
def test_a_frame_over_rows_is_read_in_place_if_it_has_them_whole(columns):
    X, _ = counts(50, 4)
    storage = as_storage(pd.DataFrame({j: X[:, j] for j in columns}, copy=False), Pool(1))
    np.testing.assert_array_equal(storage.read(slice(0, 50)), X[:, columns])
    assert (storage.in_place() is not None) == (columns == [0, 1, 2, 3])


def test_a_gap_is_found_in_a_frame_over_rows():
    X, y = counts(300, 4)
    X[-1, 2] = np.nan
    model = fd.LogisticRegression().fit(pd.DataFrame(X, copy=False), y)
    np.testing.assert_allclose(model.coef_, fd.LogisticRegression().fit(pd.DataFrame(X), y).coef_)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_position_outside_the_rows_is_refused(layout):
    X, _ = counts(40_000, 6)
    storage, positions = as_storage(LAYOUTS[layout](X), Pool(1)), np.arange(1, 40_001)

    def evaluate():
        rows = MemoryRows(storage, Pool(1), selection=positions)
        LinearObjective(rows, Logistic(), Penalty(1.0), True).value_and_gradient(np.zeros((7, 1)))

    for use in (evaluate, lambda: storage.read(positions)):
        with pytest.raises(IndexError):
            use()


def test_a_pickled_frame_reads_its_own_columns():
    X, _ = counts(20_000, 6)
    table = np.asfortranarray(X)
    storage = as_storage(pd.DataFrame(table, copy=False), Pool(1))
    storage.read(slice(0, len(X)))
    copied = pickle.loads(pickle.dumps(storage))
    table[:] = -1
    np.testing.assert_array_equal(copied.read(slice(0, len(X))), X)


@pytest.mark.parametrize("container", ["u1", "f4", "Fortran order", "int64 indices"])
def test_the_input_is_not_copied(container):
    X, y = counts(200_000, 100)
    stored = CONTAINERS[container](X)
    size = stored.indices.nbytes if sp.issparse(stored) else X.nbytes
    model = fd.LogisticRegression(n_jobs=2).fit(stored, y)
    tracemalloc.start()
    try:
        model.fit(stored, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # A block's buffers are a larger share of this table than of a large one.
    assert peak < size / 5


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize(
    ("part", "position", "value"),
    [("indices", 3, 10**6), ("indices", 3, -1), ("indptr", 1, 10**6), ("indptr", -1, 10**6)],
)
def test_indices_outside_the_shape_are_refused(layout, part, position, value):
    X, y = counts(50, 4)
    model, broken = fd.LogisticRegression().fit(X, y), layout(X)
    getattr(broken, part)[position] = value
    for use in (model.predict, lambda X: model.fit(X, y)):
        with pytest.raises(ValueError, match="malformed sparse matrix"):
            use(broken)


def test_weights_of_the_wrong_width_are_refused():
    X, y = counts(50, 4)
    model = fd.LogisticRegression().fit(X, y)
    model.coef_ = model.coef_[:, :2]
    with pytest.raises(ValueError, match="X has 4 features"):
        model.predict(sp.csr_array(X))


def test_a_memmap_of_more_than_two_billion_values(tmp_path):
    X, y = counts(2000, 256)
    model = fd.LogisticRegression().fit(X, y)
    shape = (2**23 + 1000, 256)
    written = np.memmap(tmp_path / "rows", np.uint8, "w+", shape=shape)  # holes take no disk
    written[-100:] = X[:100]
    scores = model.decision_function(np.memmap(tmp_path / "rows", np.uint8, "r", shape=shape))
    np.testing.assert_allclose(scores[-100:], X[:100] @ model.coef_[0] + model.intercept_)
    assert (scores[:-100] == model.intercept_[0]).all()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
class TestFrames:
    def test_columns_in_another_order_are_named(self, frame):
        X, y = counts(50, 3)
        table = frame(dict(zip("abc", X.T, strict=True)))
        model = fd.LogisticRegression().fit(table, y)
        assert model.feature_names_in_.tolist() == ["a", "b", "c"]
        with pytest.raises(ValueError, match=r"\['c', 'b'\] in place of \['b', 'c'\]"):
            model.predict(table[["a", "c", "b"]])

    @pytest.mark.parametrize(
        ("column", "message"),
        [(["x", "y"], "Column 'b' is not real"), ([1, None], r"NaN at row 1, column 1 \('b'\)")],
    )
    def test_a_bad_column_is_named(self, frame, column, message):
        model = fd.LogisticRegression().fit(frame({"a": [1, 2], "b": [3, 4]}), [0, 1])
        with pytest.raises(ValueError, match=message):
            model.predict(frame({"a": [1, 2], "b": column}))
