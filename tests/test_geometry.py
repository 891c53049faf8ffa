from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError

import fastdisc as fd
from fastdisc.geometry import hyperplane

X, CODES = make_blobs(400, n_features=3, centers=4, cluster_std=3, random_state=0)
Y = np.array(["ash", "beech", "cedar", "elm"])[CODES]
MACHINES = [
    fd.LogisticRegression(),
    fd.LinearDiscriminantAnalysis(),
    fd.LeastSquaresClassifier(),
    fd.Perceptron(multi_class="joint", max_iter=5, tol=None),
    fd.OneVsRestClassifier(fd.LogisticRegression()),
]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_a_plane_worked_by_hand():
    model = fd.LogisticRegression().fit([[0, 0], [1, 1]], [0, 1])
    model.coef_, model.intercept_ = np.array([[3.0, 4.0]]), np.array([-10.0])
    plane = hyperplane(model)
    assert (plane.normal.tolist(), plane.offset, plane.distance_from_origin) == ([3, 4], -10, -2)
    np.testing.assert_allclose(plane.signed_distance([[0, 0], [5, 5]]), [-2, 5])
    np.testing.assert_allclose(plane.project([[0, 0], [5, 5]]), [[1.2, 1.6], [2, 1]])
    assert hyperplane(model, 0, 1).normal.tolist() == [-3, -4]
    assert hyperplane(model, 1).normal.tolist() == [3, 4]


@pytest.mark.parametrize("model", MACHINES, ids=repr)
def test_projected_points_lie_where_two_scores_are_equal(model):
    scores = model.fit(X, Y).decision_function(X)
    for i, j in permutations(range(4), 2):
        plane = hyperplane(model, *model.classes_[[i, j]])
        distances, projected = plane.signed_distance(X), plane.project(X)
        there = model.decision_function(projected)
        np.testing.assert_allclose(there[:, i], there[:, j], atol=1e-12 * np.abs(scores).max())
        np.testing.assert_allclose(np.linalg.norm(X - projected, axis=1), np.abs(distances))
        np.testing.assert_array_equal(distances > 0, scores[:, i] > scores[:, j])


@pytest.mark.parametrize("model", MACHINES, ids=repr)
def test_a_linear_machines_regions_are_convex(model):
    rng = np.random.default_rng(0)
    ends = rng.normal(0, 10, (2, 4000, 3))
    first, second = map(model.fit(X, Y).predict, ends)
    between = ends[0] + rng.random((4000, 1)) * (ends[1] - ends[0])
    is_same = first == second
    assert len(set(first[is_same])) > 2
    np.testing.assert_array_equal(model.predict(between)[is_same], first[is_same])


def test_a_wrappers_planes_are_those_of_separate_fits():
    pairwise = fd.OneVsOneClassifier(fd.LogisticRegression(tol=1e-14)).fit(X, Y)
    rows = np.isin(Y, ["beech", "elm"])
    alone = fd.LogisticRegression(tol=1e-14).fit(X[rows], Y[rows]).coef_[0]
    np.testing.assert_allclose(hyperplane(pairwise, "elm", "beech").normal, alone, atol=1e-6)
    np.testing.assert_allclose(hyperplane(pairwise, "beech", "elm").normal, -alone, atol=1e-6)
    against_rest = fd.OneVsRestClassifier(fd.LogisticRegression(tol=1e-14)).fit(X, Y)
    alone = fd.LogisticRegression(tol=1e-14).fit(X, Y == "cedar").coef_[0]
    np.testing.assert_allclose(hyperplane(against_rest, "cedar").normal, alone, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda model: model, fd.OneVsOneClassifier])
def test_with_a_basis_the_geometry_is_in_the_expanded_space(wrap):
    basis = fd.basis.Polynomial(2)
    plane = hyperplane(wrap(fd.LogisticRegression(basis=basis)).fit(X, Y), "ash", "elm")
    values = basis.fit_transform(X) @ plane.normal + plane.offset
    np.testing.assert_allclose(plane.signed_distance(X), values / np.linalg.norm(plane.normal))
    np.testing.assert_allclose(plane.project(X) @ plane.normal, -plane.offset, atol=1e-10)


def test_containers_agree_and_names_are_checked():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    plain = hyperplane(fd.LogisticRegression().fit(X, Y), "ash", "elm")
    named = hyperplane(fd.LogisticRegression().fit(frame, Y), "ash", "elm")
    np.testing.assert_allclose(plain.project(sp.csr_array(X)), plain.project(X), atol=1e-12)
    np.testing.assert_allclose(named.project(frame), plain.project(X), atol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        named.signed_distance(frame[["b", "a", "c"]])


def test_a_rankers_plane_passes_through_the_origin():
    model = fd.PairwiseRanker().fit(X, CODES)
    distances = hyperplane(model).signed_distance(X)
    np.testing.assert_allclose(distances, model.predict(X) / np.linalg.norm(model.coef_))


@pytest.mark.parametrize(
    ("model", "classes", "message"),
    [
        (fd.LogisticRegression(), (), "Name two classes.*'ash'"),
        (fd.LogisticRegression(), ("ash", 1), "1 is not one of"),
        (fd.LogisticRegression(), ("ash", "ash"), "different classes"),
        (fd.OneVsOneClassifier(fd.LogisticRegression()), ("ash",), "name j too"),
        (fd.QuadraticDiscriminantAnalysis(), ("ash", "elm"), "not linear"),
    ],
)
def test_requests_without_an_answer(model, classes, message):
    with pytest.raises(NotFittedError):
        hyperplane(model, *classes)
    with pytest.raises(ValueError, match=message):
        hyperplane(model.fit(X, Y), *classes)


def test_weights_of_zero_have_no_surface():
    with pytest.raises(ValueError, match="no surface"):
        hyperplane(fd.LogisticRegression().fit(np.zeros((4, 2)), [0, 1, 0, 1]))
