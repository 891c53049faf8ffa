"""A bad stream gets an error that names the batch, and leaves nothing behind."""

import itertools
import signal
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler
from sources import stream_of

import fastdisc as fd

X, Y = tables.flawed([], 200, 3, 2, 0)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
ESTIMATORS = [fd.LogisticRegression, fd.LinearDiscriminantAnalysis, fd.SGDClassifier]


def refuses(estimator, stream, message, error=ValueError):
    model = estimator(n_jobs=2).fit(X, Y)
    before, threads = dict(vars(model)), threading.enumerate()
    with pytest.raises(error, match=message):
        model.fit(stream)
    assert all(vars(model)[name] is value for name, value in before.items())
    assert threading.enumerate() == threads


def with_cell(value):
    changed = X.copy()
    changed[5, 1] = value
    return changed


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (X, (X[:, :2], Y), "batch 1: X has 2 columns, but 3"),
        (X, (sp.csr_array(X), Y), "batch 1: X must be sparse in every batch"),
        (FRAME, (FRAME[["b", "a", "c"]], Y), "batch 1: X's columns differ"),
        (X, (FRAME.assign(b="text"), Y), "batch 1: Column 'b' is not real numbers"),
        (X, (with_cell(np.nan), Y), "batch 1: X contains NaN at row 5, column 1"),
        (X, (X, np.where(Y, np.nan, 0)), "batch 1: y contains NaN"),
        (X, (X, Y[1:]), r"batch 1: y has the shape \(199,\)"),
        (X, (X, Y.astype(str)), "batch 1: The labels in y cannot be sorted"),
        (X, (X, Y, Y), "batch 1: a triple is ambiguous"),
        (X, X, "batch 1: There is no y"),
        (X, "rows.csv", r"batch 1: expected \(X, y\)"),
        (X, fd.Batch(X, Y, sample_weight=-Y, origin="May"), "In May: sample_weight is negative"),
    ],
)
def test_a_bad_batch(estimator, first, second, message):
    refuses(estimator, fd.Stream(lambda: [(first, Y), second]), message)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("later", "message"),
    [
        ([(X, Y), (with_cell(7), Y)], "batch 1: The rows have changed"),
        ([(X, Y), (X, 1 - Y)], "batch 1: The rows have changed"),
        ([(X, Y), (X[:, ::-1], Y)], "batch 1: The rows have changed"),
        ([(X, Y), (X[:, :2], Y)], "batch 1: X has 2 columns"),
        ([(X, Y)] * 3, "batch 2: The rows have changed"),
        ([(X, Y)], "ended after batch 0, with 200 of the 400 rows"),
        ([], "can be read only once"),
    ],
)
def test_rows_that_change_between_passes(estimator, later, message):
    passes = itertools.chain([[(X, Y)] * 2], itertools.repeat(later))
    refuses(estimator, fd.Stream(lambda: next(passes)), message)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("failing_pass", [0, 1])
def test_a_failure_in_the_generator_comes_through(failure, failing_pass):
    passes = itertools.count()

    def batches():
        yield X, Y
        if next(passes) == failing_pass:
            raise failure("its own words")
        yield X, Y

    refuses(fd.LogisticRegression, fd.Stream(batches), "its own words", failure)


@pytest.mark.parametrize("due", [3, 12, 25])
def test_a_real_interrupt_while_a_batch_is_being_worked_on(due):
    calls, main = itertools.count(), threading.get_ident()

    def basis(rows):
        if next(calls) == due:
            signal.pthread_kill(main, signal.SIGINT)
        return rows

    model, threads = fd.LogisticRegression(basis=fd.basis.Function(basis)), threading.enumerate()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.set_params(n_jobs=2).fit(stream_of(X, Y))
    finally:
        signal.signal(signal.SIGINT, before)
    assert not hasattr(model, "coef_")
    assert threading.enumerate() == threads


def test_a_generator_is_closed_when_a_batch_is_refused():
    closed = []

    def batches():
        try:
            yield from [(with_cell(np.inf), Y)] * 9
        finally:
            closed.append(True)

    with pytest.raises(ValueError, match="infinity") as kept:
        fd.LogisticRegression().fit(fd.Stream(batches))
    assert closed, kept


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: fd.Stream(iter([(X, Y)])), TypeError, "only once"),
        (lambda _: fd.Stream([(X, Y)]), TypeError, "takes a function"),
        (lambda _: fd.Perceptron().fit(iter([(X, Y)])), TypeError, "only once"),
        (lambda _: fd.Perceptron().fit(fd.Stream(list)), ValueError, "no rows"),
        (lambda s: fd.Perceptron().fit(s, Y), ValueError, "brings its own y"),
        (lambda s: fd.Perceptron().partial_fit(s, Y, [0, 1]), ValueError, "in memory"),
        (lambda s: fd.verify(fd.Perceptron(), s, None), ValueError, "in memory"),
        (lambda s: fd.OneVsRestClassifier(GaussianNB()).fit(s), ValueError, "not one of"),
        (lambda s: StandardScaler().fit(s), TypeError, "not an array"),
        (lambda s: fd.PairwiseRanker().fit(s), ValueError, "batch 2: There is no qid"),
    ],
)
def test_wrong_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(stream_of(X, Y))


def test_a_query_split_across_distant_batches():
    qid = np.repeat([4, 5, 6, 4], 50)
    with pytest.raises(ValueError, match="query 4 has rows in batch 0 and again in batch 2"):
        fd.PairwiseRanker().fit(stream_of(X, Y, [0, 70, 140, 200], qid=qid))


def test_prediction_names_the_batch():
    results = fd.LogisticRegression().fit(X, Y).predict(fd.Stream(lambda: [X, X[:, :2]]))
    assert len(next(results)) == 200
    with pytest.raises(ValueError, match="In batch 1: X has 2 features"):
        next(results)
