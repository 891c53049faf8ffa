"""Missing labels, unusual types of label, and a column of ids given as y."""

import warnings
from decimal import Decimal

import dask.array as da
import numpy as np
import pytest
import tables
from numpy.dtypes import StringDType
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GroupKFold
from sources import stream_of

import fastdisc as fd

X, Y = tables.ordinary(120, 3)
TEXT = np.array(["no", "yes"])[Y].tolist()
CLASSIFIERS = [
    fd.LogisticRegression(),
    fd.LogisticRegressionCV(Cs=[0.1, 1], scoring="accuracy"),
    fd.LinearSVC(),
    fd.LeastSquaresClassifier(),
    fd.LinearDiscriminantAnalysis(),
    fd.QuadraticDiscriminantAnalysis(),
    fd.SGDClassifier(),
    fd.OneVsOneClassifier(fd.LogisticRegression(), rule="unanimous", reject_label=-1),
    fd.OneVsRestClassifier(RidgeClassifier()),
]
any_classifier = pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda e: type(e).__name__)


def with_hole(values, hole=np.nan):
    return [*values[:7], hole, *values[8:]]


HOLED = {
    "list": with_hole(TEXT),
    "tuple": tuple(with_hole(TEXT, np.float32("nan"))),
    "bytes": with_hole([label.encode() for label in TEXT]),
    "StringDType with NaN": np.array(with_hole(TEXT), StringDType(na_object=np.nan)),
    "StringDType with None": np.array(with_hole(TEXT, None), StringDType(na_object=None)),
    "masked": np.ma.masked_array(Y, np.arange(120) == 7),
}
any_hole = pytest.mark.parametrize("holed", HOLED.values(), ids=HOLED)
MISSING = r"missing.* \(NaN or None\) at row 7"


@any_classifier
@any_hole
def test_a_missing_label_is_no_class(estimator, holed):
    with pytest.raises(ValueError, match=MISSING):
        clone(estimator).fit(X, holed)
    with pytest.raises(ValueError, match=MISSING):
        clone(estimator).fit(X, TEXT).score(X, holed)


@any_hole
def test_a_missing_label_by_any_other_way(holed, monkeypatch, tmp_path):
    monkeypatch.setattr("fastdisc._inputs.first_pass._MOST_MAPPED_ROWS", 10)
    np.save(tmp_path / "X.npy", X)
    stream, model = fd.Stream(lambda: [(X, holed)]), fd.LogisticRegression(C=np.inf).fit(X, TEXT)
    for call in (
        lambda: model.fit(stream),
        lambda: model.score(stream),
        lambda: model.fit(da.from_array(X, 60), holed),
        lambda: model.fit(np.load(tmp_path / "X.npy", "r"), holed),
        lambda: model.summary(X, holed),
        lambda: fd.Perceptron().partial_fit(X, holed, ["no", "yes"]),
        lambda: fd.Perceptron().partial_fit(X, TEXT, holed),
        lambda: fd.LinearDiscriminantAnalysis().partial_fit(X, TEXT, holed),
        lambda: fd.LogisticRegressionCV(Cs=[1]).fit(X, TEXT).score(X, holed),
        lambda: fd.LogisticRegressionCV(Cs=[1], scoring="f1_macro").fit(X, TEXT).score(X, holed),
        lambda: fd.plot.perceptron_steps(X[:, :2], holed),
    ):
        with pytest.raises(ValueError, match=MISSING):
            call()


@any_hole
def test_a_missing_query_or_group(holed):
    stream = fd.Stream(lambda: [fd.Batch(X, Y, qid=holed)])
    ranker = fd.PairwiseRanker().fit(X, Y, qid=np.arange(120) // 10)
    for call in (
        lambda: ranker.fit(X, Y, qid=holed),
        lambda: ranker.fit(stream),
        lambda: ranker.score(X, Y, qid=holed),
        lambda: ranker.score(stream),
        lambda: fd.metrics.ndcg(Y, X[:, 0], holed),
        lambda: fd.metrics.pairwise_accuracy(Y, X[:, 0], holed),
        lambda: fd.LogisticRegressionCV(cv=GroupKFold(2)).fit(X, Y, groups=holed),
    ):
        with pytest.raises(ValueError, match=MISSING):
            call()


def test_a_batch_of_nothing_but_missing_queries():
    stream = stream_of(X, Y, [0, 100, 120], qid=["a"] * 100 + [np.nan] * 20)
    with pytest.raises(ValueError, match="In batch 1: qid is missing"):
        fd.PairwiseRanker().fit(X, Y).score(stream)


def test_the_text_nan_is_a_label():
    labels = ["nan" if label else "no" for label in Y]
    classes = fd.LogisticRegression().fit(X, labels).classes_
    assert (classes.tolist(), classes.dtype.kind) == (["nan", "no"], "U")


UNUSUAL = {
    "object integers": Y.astype(object),
    "object booleans": (Y > 0).astype(object),
    "huge integers": [10**30 + int(label) for label in Y],
    "Decimal": [Decimal(int(label)) + Decimal("0.5") for label in Y],
    "bytes": np.array(TEXT, "S"),
    "object bytes": np.array(TEXT, "S").astype(object),
    "StringDType": np.array(TEXT, StringDType()),
}
any_type = pytest.mark.parametrize("labels", UNUSUAL.values(), ids=UNUSUAL)


@any_classifier
@any_type
def test_score_takes_the_labels_that_fit_takes(estimator, labels):
    weight = 1 + np.arange(120) % 3
    expected = np.average(clone(estimator).fit(X, Y).predict(X) == Y, weights=weight)
    model = clone(estimator).fit(X, labels)
    assert model.score(X, labels, weight) == pytest.approx(expected)
    assert model.score(stream_of(X, labels, sample_weight=weight)) == pytest.approx(expected)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc", "f1_macro"])
@any_type
def test_named_scorers_take_them_too(scoring, labels):
    search = fd.LogisticRegressionCV(Cs=[0.1, 1], scoring=scoring)
    plain, model = clone(search).fit(X, Y), search.fit(X, labels)
    np.testing.assert_allclose(model.scores_, plain.scores_)
    assert model.score(X, labels) == pytest.approx(plain.score(X, Y))


def test_the_positive_label_of_object_integers_is_1():
    search = fd.LogisticRegressionCV(Cs=[1], scoring="f1")
    scores = [search.fit(X, labels).scores_ for labels in (Y + 1, (Y + 1).astype(object))]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(
    ("fitted", "scored"), [(Y, Y.astype(str)), (TEXT, Y), (TEXT, UNUSUAL["bytes"])]
)
def test_labels_of_another_type_are_not_scored_as_all_wrong(fitted, scored):
    with pytest.raises(ValueError, match="classes are of another type"):
        fd.LogisticRegression().fit(X, fitted).score(X, scored)


IDS = np.arange(30_000)
ROWS = np.random.default_rng(0).normal(size=(len(IDS), 2))


@any_classifier
def test_a_column_of_ids_is_named_before_the_fit(estimator):
    with pytest.raises((UserWarning, ValueError), match=r"y has 30,000 classes(.* ids|, whose)"):
        clone(estimator).fit(ROWS, IDS)


@pytest.mark.parametrize("kind", [int, float, str])
def test_ids_are_refused_where_the_solver_lacks_room(kind, monkeypatch):
    monkeypatch.setattr("fastdisc._inputs.labels.machine_memory", lambda: 1e6)
    rows, ids = ROWS[:400], IDS[:400].astype(kind)
    for data in (rows, ids), (stream_of(rows, ids),), (da.from_array(rows, 200), ids):
        with pytest.raises(ValueError, match=r"400 classes in 400 rows.* GB of memory"):
            fd.LogisticRegression().fit(*data)


def test_many_classes_are_still_fitted():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        counts = [
            len(fd.LogisticRegression().fit(ROWS[:200], labels).classes_)
            for labels in (IDS[:200] // 2, IDS[:200])
        ]
    assert counts == [100, 200]
    assert [str(each.message)[:17] for each in caught] == ["y has 200 classes"]
