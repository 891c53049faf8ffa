"""What the perceptron and stochastic gradient learn, and when they stop."""

import numpy as np
import public_data
import pytest
import scipy.sparse as sp
import tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import fastdisc as fd

X, y = tables.ordinary()

inseparable = pytest.mark.filterwarnings("ignore:The perceptron stopped")


def weights(model):
    return np.column_stack([model.coef_, model.intercept_])


def separable(n, d, gap, seed=0):
    """Rows, labels, and the margin that a unit vector attains on the rows with a 1 appended."""
    rng = np.random.default_rng(seed)
    X, direction = rng.normal(size=(n, d)), rng.normal(size=d + 1)
    direction[-1] = 0.3 * direction[0]
    scores = (X @ direction[:-1] + direction[-1]) / np.linalg.norm(direction)
    kept = np.abs(scores) > gap
    return X[kept], scores[kept] > 0, np.abs(scores[kept]).min()


@pytest.mark.parametrize("seed", range(30))
def test_the_perceptrons_mistakes_obey_the_margin_bound(seed):
    rng = np.random.default_rng(seed)
    X, y, gamma = separable(2000, rng.integers(1, 12), rng.uniform(0.02, 0.6), seed)
    bound = ((X**2).sum(axis=1).max() + 1) / gamma**2
    model = fd.Perceptron(eta0=10 ** rng.uniform(-3, 3), shuffle=seed % 2 == 0, random_state=seed)
    model.set_params(tol=None, max_iter=int(bound) + 1).fit(X, y)
    assert 0 < sum(record["mistakes"] for record in model.history_) <= bound
    assert model.score(X, y) == 1


@inseparable
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_unshuffled_perceptron_equals_scikit_learns(classes, fit_intercept):
    X, y = tables.ordinary(500, 11, classes)
    ours, theirs = (
        kind(eta0=0.3, shuffle=False, max_iter=7, tol=None, fit_intercept=fit_intercept).fit(
            X, y, sample_weight=np.linspace(0.5, 2, 500)
        )
        for kind in (fd.Perceptron, linear_model.Perceptron)
    )
    assert_allclose(weights(ours), weights(theirs), atol=1e-11)


@pytest.mark.parametrize("seed", range(5))
def test_the_default_perceptron_separates_separable_rows(seed):
    X, y, _ = separable(2000, 10, 0.01, seed)
    model = fd.Perceptron().fit(X, y)
    assert model.score(X, y) == 1
    assert model.converged_


def test_a_thin_margin_warns_and_patience_separates_it():
    X, y = np.array([[0.0], [50], [50.2], [100]]), [0, 0, 1, 1]
    with pytest.warns(ConvergenceWarning, match="If the classes are separable"):
        assert not fd.Perceptron().fit(X, y).converged_
    assert fd.Perceptron(tol=None, max_iter=10**6).fit(X, y).score(X, y) == 1


def test_a_plateau_of_mistakes_warns():
    with pytest.warns(ConvergenceWarning, match="stopped falling.*tol=None"):
        assert fd.Perceptron().fit(X, y).n_iter_ < 1000


def test_every_row_ends_beyond_the_margin():
    X, y, _ = separable(400, 3, 0.2)
    scores = fd.Perceptron(margin=20).fit(X, y).decision_function(X)
    assert np.where(y, scores, -scores).min() > 20


def test_the_linear_machine_separates_what_one_vs_rest_cannot():
    X, y = np.array([[-3.0], [-2], [-0.5], [0.5], [2], [3]]), [0, 0, 1, 1, 2, 2]
    assert fd.Perceptron(multi_class="joint").fit(X, y).score(X, y) == 1
    with pytest.warns(ConvergenceWarning):
        fd.Perceptron().fit(X, y)


def test_the_default_perceptron_separates_mushrooms(data_folder):
    X, y = public_data.load(data_folder, "mushrooms")
    assert fd.Perceptron().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("name", ["adult", "spam", "covtype_sample"])
def test_default_steps_near_logistic_regression_on_unscaled_data(data_folder, name):
    X, y = public_data.load(data_folder, name)
    exact = fd.LogisticRegression().fit(X, y).score(X, y)
    assert fd.SGDClassifier("log_loss").fit(X, y).score(X, y) >= exact - 0.015


@inseparable
@pytest.mark.parametrize("kind", [fd.Perceptron, fd.SGDClassifier])
def test_offset_rows_give_one_model_dense_and_sparse(kind):
    dense, sparse = (kind().fit(stored(X + 3), y) for stored in (np.array, sp.csr_array))
    assert_allclose(weights(sparse), weights(dense), rtol=1e-9)


@pytest.mark.parametrize("classes", [2, 5])
def test_sorted_rows_are_learnt_as_well_as_after_a_full_shuffle(classes):
    X, y = tables.flawed(["sorted by label"], 70_001, 10, classes, seed=0)
    model = fd.SGDClassifier("log_loss", max_iter=1, tol=None, average=False)

    def loss(rows, **arguments):
        return log_loss(y, model.set_params(**arguments).fit(X[rows], y[rows]).predict_proba(X))

    orders = (np.random.default_rng(seed).permutation(len(y)) for seed in range(6))
    full = [loss(order, shuffle=False) for order in orders]
    own = [loss(slice(None), shuffle=True, random_state=seed) for seed in range(6)]
    assert np.mean(own) < max(full) < loss(slice(None), shuffle=False) / 1.5


@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_four_heavy_rows_leave_the_default_step_stable(loss):
    weight = np.where(np.arange(400) < 4, 1000.0, 1.0)
    exact = fd.LogisticRegression().fit(X, y, weight).score(X, y, weight)
    model = fd.SGDClassifier(loss).fit(X, y, sample_weight=weight)
    assert model.score(X, y, weight) > exact - 0.015


@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
@pytest.mark.parametrize(
    ("scales", "offsets"),
    [([1e-6, 1, 1e8], 0), ([1e8, 1e-6, 1], 0), ([1, 1, 1e6], [0, 0, 1.7e9]), (1, 1e4)],
    ids=str,
)
def test_the_default_step_does_not_mind_the_columns_units(loss, scales, offsets):
    model, moved = fd.SGDClassifier(loss, alpha=0), X * scales + offsets
    expected = model.fit(X, y).score(X, y)
    assert expected > fd.LogisticRegression().fit(X, y).score(X, y) - 0.015
    assert model.fit(moved, y).score(moved, y) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("scale", [3, 100, 1e100])
def test_a_diverging_step_is_named(scale):
    model = fd.SGDClassifier("squared_error", learning_rate="constant", eta0=0.25)
    with pytest.raises(ValueError, match=r"diverged with the step size eta0=0\.25"):
        model.fit(X * scale, y)
    with pytest.raises(ValueError, match=r"diverged with the step size eta0=0\.25"):
        model.partial_fit(X * scale, y, [0, 1])
    assert not hasattr(model, "coef_")


def test_an_overflowing_perceptron_names_its_step():
    with pytest.raises(ValueError, match=r"step size eta0=1e\+308"):
        fd.Perceptron(eta0=1e308).fit(X, y)


@inseparable
@pytest.mark.parametrize("first", [True, 30, 1000])
@pytest.mark.parametrize(
    "plain", [fd.Perceptron(), fd.SGDClassifier(learning_rate="invscaling", alpha=0.5)], ids=str
)
def test_an_average_is_the_mean_of_the_weights_after_each_row(plain, first):
    plain = clone(plain).set_params(shuffle=False, max_iter=1, tol=None)
    averaged = clone(plain).set_params(average=first).fit(X[:60], y[:60])
    path = [weights(plain.partial_fit(X[[row]], y[[row]], [0, 1])) for row in range(60)]
    assert_allclose(weights(averaged), np.mean(path[first - 1 :] or path[-1:], axis=0))


@pytest.mark.parametrize("kind", [fd.Perceptron, fd.SGDClassifier])
def test_validation_rows_stop_the_fit_and_choose_the_epoch(kind):
    X, y = tables.ordinary(600, 40)
    model = kind(n_iter_no_change=4).fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    accuracies = [record["validation_accuracy"] for record in model.history_]
    assert model.score(X[200:], y[200:]) == max(accuracies) > accuracies[-1]
    assert model.n_iter_ == np.argmax(accuracies) + 1 + 4
    assert model.converged_


@inseparable
@pytest.mark.parametrize("kind", [fd.Perceptron, fd.SGDClassifier])
def test_early_stopping_holds_out_a_share_of_each_class(kind):
    labels = np.repeat([0, 1, 2], [300, 99, 1])
    model = kind(early_stopping=True, validation_fraction=0.25, max_iter=1, tol=None)
    assert model.fit(X, labels).t_ - 1 == 225 + 74 + 1
    assert_array_equal(model.classes_, [0, 1, 2])
    with pytest.raises(ValueError, match="class of two rows"):
        model.fit(X[:2], [0, 1])


@pytest.mark.parametrize("fraction", [0.001, 0.999])
def test_early_stopping_refuses_a_split_with_a_weightless_side(fraction):
    weight = np.zeros(400)
    weight[[y.argmin(), y.argmax()]] = 1
    model = fd.SGDClassifier(early_stopping=True, validation_fraction=fraction)
    with pytest.raises(ValueError, match="no weight in the held-out rows"):
        model.fit(X, y, sample_weight=weight)


def test_without_a_penalty_the_objective_is_the_loss_however_large_the_weights():
    model = fd.SGDClassifier(learning_rate="constant", eta0=1e200, alpha=0).fit(X, y)
    assert model.history_[-1]["objective"] == model.history_[-1]["loss"]
