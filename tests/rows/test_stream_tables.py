"""A table gives the same model from a stream of frames as from memory."""

import errno
import os
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shop import FRAME, N, Y, assert_same, exact
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning

import fastdisc as fd
from fastdisc._rows.chunked import chunks, tables
from fastdisc.basis import _quantiles

STEP = 200
WEIGHT = np.random.default_rng(1).integers(0, 4, N).astype(float)


def stream(frame=FRAME, y=Y, convert=lambda part: part, step=STEP, **by_row):
    def batches():
        stream.n_reads += 1
        for start in range(0, len(frame), step):
            rows = slice(start, start + step)
            own = {name: values[rows] for name, values in by_row.items()}
            yield fd.Batch(convert(frame.iloc[rows]), y[rows], **own)

    stream.n_reads = 0
    return fd.Stream(batches)


@pytest.fixture(params=["memory", "file"])
def kept_in(request, monkeypatch):
    monkeypatch.setattr(tables, "PIECE_BYTES", 20_000)
    if request.param == "file":
        monkeypatch.setattr(chunks, "KEPT_BYTES", 0)


@pytest.mark.parametrize(
    "basis",
    [
        None,
        fd.basis.Table(categorical=["visits"], min_count=30),
        "spline(age, 6) + bins(age, 7) + city * plan * note + C(visits):age + log(visits, 1) + .",
        fd.basis.Concat([fd.basis.Cross(["city", "note"]), fd.basis.Calendar(["when"], "day")]),
        fd.basis.Spline(["age", "visits"]),
    ],
)
def test_every_basis_gives_the_model_in_memory_from_one_read(basis, kept_in):
    model = exact(basis=basis).fit(stream(sample_weight=WEIGHT))
    assert stream.n_reads == 1
    assert_same(model, exact(basis=basis).fit(FRAME, Y, WEIGHT))


def test_references_are_those_of_the_whole_table(kept_in):
    model = exact(C=np.inf, basis="plan * note + bins(visits, 3)")
    assert_same(clone(model).fit(stream()), model.fit(FRAME, Y))


@pytest.mark.parametrize(
    "convert",
    [
        lambda part: pa.RecordBatch.from_pandas(part, preserve_index=False),
        lambda part: pa.Table.from_pandas(part, preserve_index=False),
        pl.from_pandas,
        lambda part: part.astype({"city": "category"}),
        lambda part: part.to_dict("records"),
    ],
)
def test_batches_of_any_make_agree(convert, kept_in):
    frame = FRAME.astype({"plan": str})
    model, expected = exact().fit(stream(frame, convert=convert)), exact().fit(frame, Y)
    assert "city=Zug" in model.basis_.get_feature_names_out()
    assert_same(model, expected)


@pytest.mark.parametrize(
    "model",
    [
        fd.LinearSVC(tol=1e-15),
        fd.LeastSquaresClassifier(),
        fd.LinearDiscriminantAnalysis(),
        fd.LogisticRegression(l1_ratio=0.5, tol=1e-14),
        fd.OneVsOneClassifier(exact()),
        fd.OneVsRestClassifier(exact(class_weight="balanced")),
        fd.Perceptron(shuffle=False, max_iter=3),
        fd.SGDClassifier(shuffle=False, max_iter=3),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_classifier_fits_and_scores_a_streamed_table(model, kept_in):
    frame = FRAME.drop(columns="when")
    y = np.array(["no", "yes", "perhaps"], object)[Y * (1 + (frame.visits.to_numpy() > 3))]
    expected, model = clone(model).fit(frame, y), clone(model).fit(stream(frame, y))
    scores = np.concatenate(list(model.decision_function(stream(frame, y))))
    assert_allclose(scores, expected.decision_function(frame), rtol=1e-4, atol=1e-4)
    assert model.score(stream(frame, y)) == pytest.approx(model.score(frame, y))


@pytest.mark.filterwarnings("ignore:The best C")
def test_folds_go_by_place_however_the_rows_are_kept(kept_in):
    folds = [(np.arange(N) % 3 != k, np.arange(N) % 3 == k) for k in range(3)]
    model = fd.LogisticRegressionCV(Cs=[1e-4, 0.1, 100], cv=3, tol=1e-14, basis="age + city")
    expected = clone(model).set_params(cv=folds).fit(FRAME, Y)
    assert_allclose(model.fit(stream()).scores_, expected.scores_, rtol=1e-6)


def test_a_ranker_takes_a_streamed_table(kept_in):
    qid, ranker = np.arange(N) // 7, fd.PairwiseRanker(tol=1e-15, basis="age + city + plan")
    expected = clone(ranker).fit(FRAME, Y, qid=qid)
    assert_same(ranker.fit(stream(qid=qid)), expected)
    assert ranker.score(stream(qid=qid)) == pytest.approx(ranker.score(FRAME, Y, qid=qid))


@pytest.mark.parametrize("n_parts", [2, 7, 300])
@pytest.mark.parametrize("spread", ["normal", "ties", "close", "wide"])
def test_quantiles_are_exact_in_a_small_histogram(spread, n_parts, monkeypatch):
    monkeypatch.setattr(tables, "PIECE_BYTES", 1)
    monkeypatch.setattr(_quantiles, "_MOST_BUCKETS", 4)
    monkeypatch.setattr(_quantiles, "_BUCKETS_PER_QUANTILE", 4)
    z = np.random.default_rng(2).normal(size=N)
    x = {"normal": z, "ties": z.round(1), "close": 1 + z * 1e-13, "wide": z**31}[spread]
    model = fd.LeastSquaresClassifier(basis=fd.basis.Bins(["x"], n_parts))
    model.fit(stream(pd.DataFrame({"x": x}), sample_weight=WEIGHT))
    copies = np.sort(x.repeat(WEIGHT.astype(int)))
    ranks = -(-len(copies) * np.arange(1, n_parts + 1) // n_parts)
    assert_array_equal(model.basis_.edges_[0], np.unique(copies[ranks - 1])[:-1])


def test_a_late_missing_cell_makes_numbers_a_table():
    frame = FRAME[["age", "visits"]]
    assert_same(exact().fit(stream(frame)), exact().fit(frame, Y), frame)
    assert not hasattr(exact().fit(stream(frame[:-3], Y[:-3])), "basis_")
    with pytest.raises(ValueError, match="takes only numbers, but X is a table"):
        fd.QuadraticDiscriminantAnalysis().fit(stream(frame))


def test_an_iterator_that_cannot_begin_again_loses_no_rows():
    once = iter(list(stream(pd.concat([FRAME, FRAME])[["age"]], np.r_[Y, 1 - Y], step=300)))
    with pytest.raises(ValueError, match="second reading began with other rows"):
        exact().fit(fd.Stream(lambda: once))


def test_text_after_numbers_makes_the_whole_column_text(kept_in):
    frame = FRAME[["city"]].assign(code=[*FRAME.visits[:-5], *["none"] * 5])
    with pytest.warns(DataConversionWarning, match="'code' holds numbers as text beside 'none'"):
        model = exact().fit(stream(frame, convert=pd.DataFrame.infer_objects))
    with pytest.warns(DataConversionWarning):
        assert_same(model, exact().fit(frame, Y), frame)


def test_a_generator_may_refill_its_arrays():
    buffer = np.empty(STEP)

    def refilled(part):
        buffer[:] = part.visits
        return pa.table({"visits": buffer, "plan": part.plan})

    frame = FRAME[["visits", "plan"]]
    assert_same(exact().fit(stream(frame, convert=refilled)), exact().fit(frame, Y))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part.assign(age=[np.inf] * STEP), "'age' holds infinity at row 0"),
        (lambda part: part.rename(columns={"city": "town"}), r"X's columns differ.*\['town'\]"),
        (lambda part: part.drop(columns="city"), "X has 5 columns, but 6 in earlier batches"),
    ],
)
def test_an_error_names_the_batch(change, message):
    bad = stream(convert=lambda part: change(part) if part.index[0] == 3 * STEP else part)
    with pytest.raises(ValueError, match=f"In batch 3: .*{message}"):
        exact().fit(bad)


def test_frames_without_labels_are_refused():
    with pytest.raises(ValueError, match="In batch 0: There is no y"):
        exact().fit(fd.Stream(lambda: [FRAME[["visits"]]]))


def test_costly_numbers_are_decoded_once(kept_in):
    X = np.random.default_rng(3).normal(size=(N, 700))  # a batch is large enough to be mapped
    costly = stream(pd.DataFrame(X), convert=np.ascontiguousarray)
    costly._is_costly = True
    model = exact(C=0.01).fit(costly)
    assert stream.n_reads == 1
    assert_allclose(model.coef_, exact(C=0.01).fit(X, Y).coef_, atol=1e-6)


def test_a_full_disk_is_named_and_nothing_is_left(tmp_path, monkeypatch):
    files, write = set(), tempfile.SpooledTemporaryFile.write

    def filling(file, data):
        files.add(file)
        if file.tell() > 10_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(file, data)

    monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", filling)
    with pytest.raises(OSError, match=f"decoded rows .* in {tmp_path}: No space left.*TMPDIR"):
        exact().fit(stream())
    assert files
    assert all(file.closed for file in files)
    assert not os.listdir(tmp_path)
