"""On large dense rows two threads take the blocks by turns, and nothing in the result shows it."""

import numpy as np
import pytest
import tables
from numpy.testing import assert_allclose, assert_array_equal

import fastdisc as fd
from fastdisc._rows import memory
from fastdisc._rows.pool import Pool
from fastdisc._training.online import observer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
KINDS = pytest.mark.parametrize("kind", [fd.Perceptron, fd.SGDClassifier])


def relay_small_blocks(monkeypatch):
    monkeypatch.setattr(memory, "_LEAST_VALUES_RELAYED", 0)
    monkeypatch.setattr(memory, "_BLOCK_SIZES", (500, 500))
    monkeypatch.setattr(observer, "_SPARE_REVISIONS", 5)


@KINDS
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("options", [{}, {"shuffle": False, "early_stopping": True}], ids=str)
def test_a_relayed_fit_equals_a_plain_one(kind, order, options, monkeypatch):
    X, y = tables.flawed(["units", "heavy tails"], 1500, 11, 2, seed=0)
    rng = np.random.default_rng(0)
    X[:, 4:][rng.random((1500, 7)) < 0.5] = 0
    X, weight = np.asarray(X, order=order), rng.choice([0, 0.5, 1, 3], len(y))
    plain = kind(max_iter=2, **options).fit(X, y, sample_weight=weight)
    relay_small_blocks(monkeypatch)
    for n_jobs in (1, 3):
        model = kind(max_iter=2, n_jobs=n_jobs, **options).fit(X, y, sample_weight=weight)
        for part in ("table", "bias", "totals"):
            assert_array_equal(getattr(model._learner, part), getattr(plain._learner, part))
        assert_allclose(model.n_passes_, plain.n_passes_)


@KINDS
def test_a_bad_cell_is_named_from_either_thread(kind, monkeypatch):
    relay_small_blocks(monkeypatch)
    for row in (700, 780):
        X, y = tables.ordinary(1500, 11)
        X[row, 3] = np.nan
        with pytest.raises(ValueError, match=f"row {row}"):
            kind(shuffle=False, n_jobs=2).fit(X, y)


@pytest.mark.parametrize("failure", [ArithmeticError, KeyboardInterrupt])
@pytest.mark.parametrize("last", [20, 21])
def test_a_relay_keeps_the_order_and_ends_at_a_failure(failure, last):
    finished = []

    def prepare(item):
        if item == last:
            raise failure
        return item

    with Pool(2) as pool, pytest.raises(failure):
        pool.relay(int, [prepare, finished.append], range(50))
    assert finished in (list(range(last)), list(range(last - 1)))
