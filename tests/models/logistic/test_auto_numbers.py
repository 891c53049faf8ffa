"""C="auto" gives each plain number a C of its own."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import fastdisc as fd
from fastdisc._models.logistic import auto
from fastdisc._training.term_penalties import column_ratios, held_out
from fastdisc._verify.twins.auto import LIKELIHOOD, SHARED


def numbers(n_rows, coef, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, len(coef)))
    scores = np.outer(X @ coef, np.arange(n_classes))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def fit(X, y, **options):
    return fd.LogisticRegression(C="auto", **options).fit(X, y)


def loss_ratio(coef):
    """On new rows, beside one C for all the numbers."""
    (X, y), (new, labels) = numbers(400, coef), numbers(10_000, coef, seed=1)
    own, pooled = fit(X, y), fit(X, y, standardize=True)
    return log_loss(labels, own.predict_proba(new)) / log_loss(labels, pooled.predict_proba(new))


FEW_MATTER = np.pad([3.0, -2.0], (0, 38))


def test_noise_beside_strong_numbers_is_shrunk():
    C = fit(*numbers(400, FEW_MATTER)).C_
    assert C[:2].min() > 30 * np.median(C[2:])
    assert loss_ratio(FEW_MATTER) < 0.9


def test_numbers_that_matter_alike_lose_little():
    assert loss_ratio(np.random.default_rng(2).normal(0, 0.4, 40)) < 1.01


def test_ratios_that_held_out_rows_reject_are_dropped(monkeypatch):
    X, y = numbers(200, FEW_MATTER[:10])
    wrong = np.exp(np.linspace(-6, 6, 10))
    monkeypatch.setattr(column_ratios, "posterior_changes", lambda ratios, *_: wrong / ratios)
    C = fit(X / X.std(axis=0), y).C_
    assert_allclose(C, C[0])


@pytest.mark.parametrize("options", [{"standardize": True}, {"penalty_factor": np.ones(40)}])
def test_a_stated_way_to_compare_the_numbers_is_kept(options):
    X, y = numbers(400, FEW_MATTER)
    C = fit(X / X.std(axis=0), y, **options).C_
    assert_allclose(C, C[0])


def test_empty_and_constant_columns_suit_any_container():
    X, y = numbers(300, FEW_MATTER[:6])
    X = np.column_stack([X, np.ones(300), np.zeros((300, 200))])
    model = fit(sp.csr_array(X), y)
    assert_allclose(model.C_, fit(X, y).C_, rtol=1e-6)
    assert fd.verify(model, X, y, full=True)


@pytest.mark.parametrize("n_weights", [1, 3])
def test_the_changes_agree_with_the_reference(n_weights):
    rng = np.random.default_rng(0)
    ratios, shares = np.exp(rng.normal(0, 2, 12)), np.append(rng.random(11), 0)
    shown = shares * rng.chisquare(n_weights, 12) * np.exp(rng.normal(0, 2, 12))
    assert_allclose(
        column_ratios.posterior_changes(ratios, shown, shares, n_weights),
        fd.reference.variance_changes(ratios, shown, shares * n_weights, n_weights),
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_verify_catches_wrong_ratios(n_classes, monkeypatch):
    X, y = numbers(200, FEW_MATTER[:10], n_classes)
    assert fd.verify(fit(X, y), X, y, full=True)
    right = column_ratios.posterior_changes
    wrong = np.exp(np.linspace(-2, 2, 10))
    monkeypatch.setattr(column_ratios, "posterior_changes", lambda *facts: right(*facts) * wrong)
    assert fd.verify(fit(X, y), X, y, full=True).errors[LIKELIHOOD] > 1e-3


def test_a_doubling_must_gain_a_margin(monkeypatch):
    tables = [numbers(60, np.ones(20), seed=seed) for seed in range(4)]
    factors = np.array([fit(*table).C_factor_ for table in tables])
    monkeypatch.setattr(held_out, "_MARGIN", 0.0)
    without = np.array([fit(*table).C_factor_ for table in tables])
    assert (factors <= without).all()
    assert (factors < without).any()


def test_two_copies_of_the_label_settle():
    """Either would do alone, so their ratios rise and fall in turns unless the steps shorten."""
    X = np.random.default_rng(0).normal(size=(200, 20))
    X[:, 0] = X[:, 1] = y = X[:, 0] > 0
    assert fd.verify(fit(X, y), X, y, full=True)


def test_verify_catches_a_wrong_unit(monkeypatch):
    X, y = numbers(200, FEW_MATTER[:6])
    right = auto.units_of

    def wrong(*arguments):
        units = right(*arguments)
        return units._replace(each=units.each * [1.1, 1, 1, 1, 1, 1])

    monkeypatch.setattr(auto, "units_of", wrong)
    model = fit(X, y)
    assert np.ptp(model.C_ratios_) > 1
    assert fd.verify(model, X, y, full=True).errors[SHARED] > 0.1


def test_a_model_saved_without_ratios_still_verifies(tmp_path):
    X, y = numbers(200, FEW_MATTER[:6])
    model = fit(X, y, standardize=True)
    del model.C_ratios_
    fd.save(model, tmp_path / "model")
    assert fd.verify(fd.load(tmp_path / "model"), X, y, full=True)


@pytest.mark.parametrize("seed", range(8))
def test_a_close_choice_does_not_depend_on_the_order(seed):
    X, y = numbers(500, np.array([0.5, -0.4, 0.6]), 5, seed)
    assert_allclose(fit(X, y).C_, fit(sp.csr_array(X[::-1]), y[::-1]).C_, rtol=1e-6)


def test_a_gap_between_the_classes_is_followed_below_the_margin():
    X, y = numbers(100, FEW_MATTER[:3])
    X[:, 0] += 20 * y
    assert fit(X, y).C_factor_ > 1000


@pytest.mark.parametrize("seed", range(2))
def test_a_leaked_label_settles(seed):
    """The group's C then overshoots in every round, unless its steps shorten."""
    X, y = numbers(250, FEW_MATTER[:35], seed=seed)
    X[:, 0] = y
    assert fd.verify(fit(X, y), X, y, full=True)


@pytest.mark.parametrize("size", [1e7, 1e9])
@pytest.mark.parametrize("seed", [0, 1, 18])
def test_a_huge_outlier_stalls_no_round_and_misleads_no_check(seed, size):
    X, y = numbers(20, np.array([2.0, 0]), seed=seed)
    X[0, 1] = size
    assert fd.verify(fit(X, y), X, y, full=True)
