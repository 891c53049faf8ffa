"""The compiled Newton steps that start a fit of small or middling size."""

import math
import os
import time

import exact
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd
from fastdisc._kernels.layouts import Entries
from fastdisc._kernels.newton.kept_scores import LevelScores, SampledScores
from fastdisc._kernels.tables.codes import paired_codes

NO_INDICES, NO_POINTERS = np.empty(0, np.uint32), np.empty(0, np.uint64)


def entries_of(layout, n, d, rng, stride=3):
    """Some of a matrix's rows in this layout, and the same rows dense."""
    rows, held = rng.integers(n + 3, size=n), n + 3
    if layout in ("float64", "float32"):
        X = rng.normal(size=(held, d)).astype(layout)
        return Entries(NO_INDICES, np.empty(0), NO_POINTERS, 0, X, np.arange(d), rows), X[rows]
    X = np.zeros((held, d + 1))
    if layout == "codes":  # the code d stands for no column
        X[:, 0], codes = rng.normal(size=held), rng.integers(1, d + 1, (held, stride))
        np.add.at(X, (np.arange(held)[:, None], codes), 1)
        parts = codes.ravel(), np.empty(0), NO_POINTERS, stride, X[:, :1], np.zeros(1, int)
    else:  # unsorted, with repeats and empty rows
        lengths = rng.integers(10, size=held)
        indices, data = rng.integers(d, size=lengths.sum()), rng.normal(size=lengths.sum())
        np.add.at(X, (np.arange(held).repeat(lengths), indices), data)
        parts = indices, data, np.append(0, lengths.cumsum()), 0, X[:, :0], np.zeros(0, int)
    return Entries(*parts, rows), X[rows, :d]


def kernel_of(
    X, y, weight, x, centre=None, C=1.0, n_tasks=(2, 2), offset=None, shares=None, **levels
):
    centre = np.zeros(len(X.columns)) if centre is None else centre
    penalty, most = np.append(np.full(x.shape[1] - 1, 1 / C), 0), 1 + 15 * len(y)
    kind, targets = LevelScores if levels else SampledScores, (y, weight, offset, shares)
    return kind(X, targets, centre, penalty, x, True, most, n_tasks, 2, **levels)


def probabilities_of(Z, x):
    return softmax(Z @ x.T if len(x) > 1 else np.c_[Z @ x.T, np.zeros(len(Z))], axis=1)


@pytest.mark.parametrize("layout", ["float64", "float32", "csr", "codes"])
@pytest.mark.parametrize(("n", "d", "classes"), [(2, 2, 2), (64, 8, 2), (203, 17, 2), (90, 7, 5)])
def test_a_trial_and_its_hessian_follow_their_formulas(layout, n, d, classes):
    rng = np.random.default_rng(n)
    (X, dense), y, weight = entries_of(layout, n, d, rng), np.arange(n) % classes, rng.random(n)
    x, centre = rng.normal(size=(classes if classes > 2 else 1, d + 1)), np.zeros(d)
    centre[X.columns] = rng.normal(size=len(X.columns))
    scores, Z = kernel_of(X, y, weight, x, centre[X.columns]), np.c_[dense - centre, np.ones(n)]
    scores.try_length(0.7)
    scores.find_gradient()
    scores.sample(math.inf, 0, 0, 0)
    at, p = scores.point(False), probabilities_of(Z, 0.7 * x)
    residuals = (p - np.eye(classes)[y if classes > 2 else 1 - y])[:, : len(x)] * weight[:, None]
    gradient = residuals.T @ Z + np.c_[at[:, :-1], np.zeros(len(x))]
    expected = exact.objective(Z[:, :-1], y, at[:, :-1], at[:, -1], 1.0, weight)
    assert scores.value == pytest.approx(expected, rel=1e-13)
    assert scores.slope == pytest.approx(np.vdot(gradient, x), rel=1e-11)
    for gram, a, b in zip(scores.grams, *np.triu_indices(classes, 1), strict=True):
        np.testing.assert_allclose(gram, Z.T * (weight * p[:, a] * p[:, b]) @ Z, atol=1e-12)


@pytest.mark.parametrize("stride", range(1, 28))
@pytest.mark.parametrize("classes", [2, 3])
def test_so_do_those_with_an_offset_and_shares_on_codes_of_any_length(stride, classes):
    rng, n, n_outputs = np.random.default_rng(stride), 70, classes if classes > 2 else 1
    (X, dense), weight = entries_of("codes", n, 9, rng, stride), rng.random(n)
    x, offset = rng.normal(size=(n_outputs, 10)) / stride, rng.normal(size=(n, n_outputs))
    shares, Z = rng.dirichlet(np.ones(classes), n), np.c_[dense, np.ones(n)]
    given = {"offset": offset, "shares": shares[:, -n_outputs:]}
    scores = kernel_of(X, shares.argmax(axis=1), weight, x, **given)
    logs = log_softmax(np.c_[np.zeros((n, classes - n_outputs)), Z @ x.T + offset], axis=1)
    residuals = weight[:, None] * (np.exp(logs) - shares)[:, -n_outputs:]
    loss = -weight @ (shares * logs).sum(axis=1)
    assert scores.value == pytest.approx(loss + (x[:, :-1] ** 2).sum() / 2, rel=1e-12)
    expected = residuals.T @ Z + x * (np.arange(10) < 9)
    np.testing.assert_allclose(scores.last_gradient(), expected, atol=1e-12)


@pytest.mark.parametrize("form", ["plain", "factors", "paired"])
@pytest.mark.parametrize("n_tasks", [1, 2, 8])
@pytest.mark.parametrize(("stride", "n_heavy"), [(1, 1), (5, 7), (9, 29), (26, 12)])
def test_conjugate_gradient_finds_newtons_step(stride, n_heavy, n_tasks, form):
    rng, n, d = np.random.default_rng(stride), 150, 30
    (X, dense), y, weight = entries_of("codes", n, d, rng, stride), np.arange(n) % 2, rng.random(n)
    options = {"n_tasks": (n_tasks, 2), "n_heavy": n_heavy, "damping": 0.3}
    if form == "paired":
        codes, halves = paired_codes(X.indices.astype(np.uint32).reshape(-1, stride), d + 1, 145)
        assert codes.shape[1] < max(stride, 2)
        X, options["pairs"] = (
            X._replace(indices=codes.ravel(), stride=codes.shape[1]),
            (halves, stride),
        )
    if form == "factors":
        X, dense = X._replace(data=np.full(len(X.indices), 0.5)), dense * np.r_[1, [0.5] * (d - 1)]
    x, Z = rng.normal(size=(1, d + 1)) / stride, np.c_[dense, np.ones(n)]
    scores = kernel_of(X, y, weight, x, **options)
    p, heavy = probabilities_of(Z, x)[:, 0], [*range(n_heavy), d]
    h = weight * (p * (1 - p) + 0.3 * (p - y) ** 2)
    np.testing.assert_allclose(scores.curvatures(), h)
    np.testing.assert_allclose(scores.column_sums()[[0, d]], (h @ Z)[[0, d]])
    scores.sample(math.inf, 0, 0, 0)
    block = Z[:, heavy].T * (weight * p * (1 - p)) @ Z[:, heavy]
    np.testing.assert_allclose(scores.grams[0], block, atol=1e-12)
    assert scores.factorise()
    gain, _ = scores.solve(1.0, 1e-22, 1e-22, 0.0, 200)
    gradient, hessian = scores.last_gradient()[0], Z.T * h @ Z + np.diag(np.arange(d + 1) < d)
    step = -np.linalg.solve(hessian, gradient)
    np.testing.assert_allclose(scores.point(True) - x, [step], atol=1e-8)
    assert gain == pytest.approx(-gradient @ step / 2)

    # From another step, with the light columns held where it leaves them.
    is_held, start = (np.arange(d + 1) >= n_heavy) & (np.arange(d + 1) < d), rng.normal(size=d + 1)
    scores.hold(is_held)
    scores.set_step(start[None])
    gain, _ = scores.solve(1.0, 1e-22, 1e-22, 0.0, 200, True)
    start[heavy] -= np.linalg.solve(hessian[heavy][:, heavy], (gradient + hessian @ start)[heavy])
    np.testing.assert_allclose(scores.last_step(), [start], atol=1e-8)
    assert gain == pytest.approx(-gradient @ start - start @ hessian @ start / 2)


def test_the_kernel_never_follows_bad_pairs_out_of_its_arrays():
    X, _ = entries_of("codes", 40, 9, np.random.default_rng(0))
    problem, options = (np.arange(40) % 2, np.ones(40), np.zeros((1, 10))), {"damping": 0.1}
    halves = np.arange(9, 39, dtype=np.uint32).repeat(2).reshape(-1, 2)  # each doubles the last
    for bad in (halves + 1, 3), (halves, 2):
        with pytest.raises(ValueError, match=r"out of range|can be paired"):
            kernel_of(X, *problem, n_heavy=4, pairs=bad, **options)
    X = X._replace(indices=np.full(len(X.indices), 39))
    scores = kernel_of(X, *problem, n_heavy=4, pairs=(halves, 5), **options)
    scores.sample(math.inf, 0, 0, 0)
    assert scores.grams[0, -1, -1] == pytest.approx(40 / 4)


@pytest.mark.parametrize(("n", "d", "classes"), [(2, 1, 2), (50, 20, 2), (9, 2, 3), (90, 4, 5)])
@pytest.mark.parametrize("C", [0.01, 100])
def test_the_kernels_steps_reach_the_references_minimum(n, d, classes, C):
    rng = np.random.default_rng(n)
    (X, dense), y = entries_of("float64", n, d, rng), np.arange(n) % classes
    weight = rng.uniform(0.5, 2, n)
    scores = kernel_of(X, y, weight, np.zeros((classes if classes > 2 else 1, d + 1)), C=C)
    for _ in range(15):
        scores.sample(math.inf, 0, 0, 0)
        assert scores.factorise()
        scores.aim()
        scores.turn(True)
    fit = fd.reference.fit_logistic(dense.tolist(), y.tolist(), C, sample_weight=weight.tolist())
    np.testing.assert_allclose(scores.point(False), np.column_stack(fit), atol=1e-6)


@pytest.mark.parametrize("classes", [2, 4])
def test_samples_are_unbiased_and_always_hold_an_outlier(classes):
    rng = np.random.default_rng(0)
    X, _ = entries_of("float64", 600, 3, rng)
    X = X._replace(rows=np.arange(600))
    X.numbers[77, 0] = 1e4
    x = np.zeros((classes if classes > 2 else 1, 4))
    x[:, 1] = rng.normal(size=len(x))
    scores, mean = kernel_of(X, np.arange(600) % classes, np.ones(600), x), 0
    for seed in range(400):
        scores.sample(150, seed << 32, 0, 0)
        mean, rows = mean + scores.grams / 400, scores.sampled_terms()["row"]
        assert 77 in rows
        assert 70 < len(rows) < 220
    scores.sample(math.inf, 0, 0, 0)
    units = np.sqrt(scores.grams.diagonal(axis1=1, axis2=2))
    assert np.abs((mean - scores.grams) / units[:, None] / units[:, :, None]).max() < 0.05


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"y": np.zeros(4, int)}, "differ in length"),
        ({"weight": np.ones(6)}, "differ in length"),
        ({"x": np.zeros((1, 2))}, "differ in length"),
        ({"centre": np.zeros(1)}, "differ in length"),
        ({"n_tasks": (0, 1)}, "differ in length"),
        ({"n_tasks": (1, 9)}, "differ in length"),
        ({"offset": np.zeros((4, 1))}, "differ in length"),
        ({"shares": np.zeros((5, 2))}, "differ in length"),
        ({"n_heavy": 1, "damping": 0}, "must be codes"),
        ({"y": np.full(5, 2)}, "out of range"),
        ({"y": np.full(5, -1)}, "out of range"),
        ({"rows": np.full(5, 8)}, "out of range"),
    ],
)
def test_the_kernel_refuses_arrays_that_disagree(fault, message):
    X, _ = entries_of("float64", 5, 2, np.random.default_rng(0))
    arguments = {"y": np.zeros(5, int), "weight": np.ones(5), "x": np.zeros((1, 3))} | fault
    with pytest.raises(ValueError, match=message):
        kernel_of(X._replace(rows=arguments.pop("rows", X.rows)), **arguments)


def middling(kind, classes):
    """Rows enough for a sampled Hessian, and their matrix."""
    rng, n = np.random.default_rng(0), 12_000
    codes = rng.geometric(0.3, (n, 5)).clip(max=12)
    frame = pd.DataFrame(codes).astype("category").assign(size=rng.lognormal(5, 2, n))
    frame.columns = list("abcdef")
    matrix = pd.get_dummies(frame, dtype=float).to_numpy()
    matrix = matrix[:, 1:] if kind == "binary" else matrix
    scores = np.minimum(matrix, 1) @ rng.normal(size=(matrix.shape[1], classes))
    X = {"frame": frame, "dense": matrix}.get(kind)
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return sp.csr_array(matrix) if X is None else X, y


@pytest.mark.parametrize(
    ("kind", "classes"), [("binary", 2), ("csr", 3), ("dense", 2), ("dense", 3), ("frame", 2)]
)
def test_sampled_steps_finish_the_fit_alike_on_any_threads(kind, classes, monkeypatch):
    monkeypatch.delattr("fastdisc._training.directions.search_line")
    X, y = middling(kind, classes)
    basis = fd.basis.Table() if kind == "frame" else None
    model, serial = (fd.LogisticRegression(basis=basis, n_jobs=n).fit(X, y) for n in (3, 1))
    assert model.route_ == ("newton", "sampled-hessian", "lbfgs")
    np.testing.assert_array_equal(model.coef_, serial.coef_)
    X = model.basis_.transform(X) if kind == "frame" else X
    assert exact.excess(model, X.toarray() if sp.issparse(X) else X, y) < 2e-8


@pytest.mark.parametrize("option", ["offset", "shares", "signs", "a box", "fixed weights"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("kind", "classes"), [("binary", 2), ("dense", 2), ("csr", 3)])
def test_options_reach_the_descents_minimum(kind, classes, fit_intercept, option):
    rng, (X, y) = np.random.default_rng(0), middling(kind, classes)
    X, y, is_first = X[:3000], y[:3000], np.arange(X.shape[1]) < 3
    bounds = {"signs": (0, None), "a box": (-0.3, 0.5)}
    bounds["fixed weights"] = np.where(is_first, 0.1, -1), np.where(is_first, 0.1, np.inf)
    offset = rng.normal(3, 1, (len(y), classes if classes > 2 else 1))
    shares = 0.6 * np.eye(classes)[y] + 0.4 * rng.dirichlet(np.ones(classes), len(y))

    def fit(**options):
        model = fd.LogisticRegression(
            fit_intercept=fit_intercept, bounds=bounds.get(option), **options
        )
        if option == "shares":
            return model.fit_proba(X, shares)
        return model.fit(X, y, offset=offset if option == "offset" else None)

    model, expected = fit(), fit(solver="lbfgs", tol=1e-12)
    assert model.route_[0] == "newton" != expected.route_[0]
    assert model.converged_
    assert model.objective_ == pytest.approx(expected.objective_, rel=2e-8)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="only Linux lists threads")
def test_the_kernels_threads_end_with_the_fit_even_if_it_is_interrupted(monkeypatch):
    X, y = middling("csr", 3)
    fd.LogisticRegression(n_jobs=3).fit(X, y)
    before, during = set(os.listdir("/proc/self/task")), set()

    def interrupt(progress, value):
        during.update(set(os.listdir("/proc/self/task")) - before)
        raise KeyboardInterrupt

    monkeypatch.setattr("fastdisc._training.progress.Progress.record", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        fd.LogisticRegression(n_jobs=3).fit(X, y)
    for _ in range(1000):  # a thread is listed for a moment after it has been joined
        if not (left := during & set(os.listdir("/proc/self/task"))):
            break
        time.sleep(0.001)
    assert during
    assert not left, caught


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, np.float32])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_no_further_step_is_needed(classes, container, fit_intercept, monkeypatch):
    monkeypatch.delattr("fastdisc._training.directions.search_line")
    X, y = tables.ordinary(300, 5, classes)
    X, weight = (X * [1, 10, 100, 1e-3, 1] + 7).astype(np.float32), np.arange(300) % 3
    model = fd.LogisticRegression(fit_intercept=fit_intercept)
    model.fit(container(X.astype(float)), y, weight)
    assert exact.excess(model, X.astype(float), y, 1.0, weight) < 1e-10
    assert model.n_passes_ > model.n_iter_[0] == len(model.history_) > 2


@pytest.mark.parametrize(("classes", "seed"), [(2, 15), (2, 55), (3, 67), (3, 71)])
def test_the_curvature_kept_for_an_outlier_does_not_confirm_a_fit(classes, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20, 1))
    y = (2 * X * np.arange(classes) + rng.gumbel(size=(20, classes))).argmax(axis=1)
    X[:2, 0], y[:2] = (1e9, -1e6), (classes - 1, 0)
    weight = 10 ** rng.uniform(-3, 3, 20)
    model = fd.LogisticRegression().fit(X, y, weight)
    assert model.route_[0] == "newton"
    assert exact.excess(model, X, y, 1.0, weight) < 1e-8


def test_its_steps_count_towards_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = fd.LogisticRegression(max_iter=2).fit(*tables.ordinary())
    assert model.n_iter_[0] == 2
    assert model.history_[-1]["objective"] == pytest.approx(model.objective_, rel=1e-12)


@pytest.mark.parametrize("size", [0.1, 30, 1e6, 1e200])
def test_any_warm_start_reaches_the_minimum(size):
    X, y = tables.ordinary()
    model = fd.LogisticRegression(warm_start=True).fit(X, y)
    model.coef_ = -size * model.coef_
    assert exact.excess(model.fit(X, y), X, y) < 1e-8
    assert model.fit(X, y).n_iter_[0] <= 1


def test_a_warm_start_far_outside_new_bounds_is_given_up():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 8)) + 1e4, rng.integers(3, size=200)
    lower, upper = np.full((3, 8), -np.inf), np.full((3, 8), np.inf)
    lower[:, 0] = upper[:, 0] = rng.normal(size=3)
    model = fd.LogisticRegression(C=100, warm_start=True).fit(X, y)
    assert model.set_params(bounds=(lower, upper)).fit(X, y).n_iter_[0] < 10
