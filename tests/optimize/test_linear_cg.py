import threading
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from fastdisc._rows.pool import Pool
from fastdisc.optimize import Reason, _operators, cg
from fastdisc.optimize._operators import as_operator
from fastdisc.optimize._triangle import Rounded
from fastdisc.reference import _optimize as reference

FORMS = {"dense": np.array, "sparse": sp.csr_array, "operator": aslinearoperator}
any_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def with_eigenvalues(values, seed=0):
    rng = np.random.default_rng(seed)
    vectors = np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]
    A = vectors * values @ vectors.T
    return (A + A.T) / 2, rng.normal(size=len(values))


def kernel_system(size):
    rng = np.random.default_rng(size)
    points = rng.normal(size=size)
    return np.exp(-np.abs(points[:, None] - points)) + np.eye(size), rng.normal(size=size)


def error(A, b, x):
    return np.linalg.norm(b - A @ x) / np.linalg.norm(b)


@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize("name", ["494_bus", "bcsstk01", "bcsstk02", "gr_30_30", "nos4"])
def test_public_matrices_are_solved_with_the_defaults(data_folder, name, M):
    A = sp.csr_array(scipy.io.mmread(data_folder / "spd" / f"{name}.mtx", spmatrix=False))
    b = A @ np.ones(A.shape[0])
    for stored in (A, A.toarray()):
        result = cg(stored, b, M=M)
        assert result.converged
        assert error(A, b, result.x) <= 1e-8


@pytest.mark.parametrize("seed", range(5))
def test_directions_are_conjugate_and_n_steps_are_enough(seed):
    A, b = with_eigenvalues(np.linspace(1, 10, 8), seed)
    path = [np.zeros(8)]
    result = cg(A, b, rtol=1e-12, callback=path.append)
    assert result.converged
    assert result.n_iter == len(path) - 1 == 8
    steps = np.diff(path, axis=0)
    products = steps @ A @ steps.T
    lengths = np.sqrt(products.diagonal())
    np.testing.assert_allclose(products / np.outer(lengths, lengths), np.eye(8), atol=1e-9)


def test_it_takes_a_step_for_each_distinct_eigenvalue():
    assert cg(*with_eigenvalues(np.repeat([1.0, 4, 9], 20))).n_iter == 3


@any_form
@pytest.mark.parametrize("is_preconditioned", [False, True])
def test_every_iterate_equals_the_references(form, is_preconditioned):
    A, b = with_eigenvalues(np.linspace(1, 20, 70))
    M, x0 = with_eigenvalues(np.linspace(1, 2, 70), seed=1)
    ours, theirs = [], []
    cg(form(A), b, x0, M=form(M) if is_preconditioned else None, callback=ours.append)
    plain = M.tolist() if is_preconditioned else None
    reference.cg(A.tolist(), b.tolist(), x0.tolist(), M=plain, callback=theirs.append)
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_history_holds_each_iterates_objective_and_residual():
    A, b = with_eigenvalues(np.linspace(1, 20, 30))
    path = []
    result = cg(A, 100 * b, b, maxiter=6, callback=path.append)
    assert result.reason is Reason.MAX_ITER
    np.testing.assert_array_equal(result.x, path[5])
    for x, record in zip(path, result.history, strict=True):
        assert record["objective"] == pytest.approx(x @ A @ x / 2 - 100 * b @ x)
        assert record["residual"] == pytest.approx(np.linalg.norm(100 * b - A @ x))
    assert result.objective == pytest.approx(record["objective"])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 7, 8, 9, 31, 2051])
def test_the_dense_product_reads_one_triangle(size, dtype, order):
    A, x = kernel_system(size)
    A = A.astype(dtype)
    half = np.where(np.tri(size, dtype=bool), A, np.nan)
    with Pool(2) as pool:
        operator = as_operator("A", half if order == "C" else half.T, size, pool)
        for _ in range(2):
            np.testing.assert_allclose(operator.symmetric_times(x), A @ x, atol=1e-11)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_dense_matrix_is_not_copied_and_threads_change_nothing(dtype, order):
    A, b = kernel_system(2100)
    A = np.asarray(A, dtype, order)
    A.flags.writeable = False
    alone = cg(A, b, n_jobs=1)
    tracemalloc.start()
    result = cg(A, b, n_jobs=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * A.nbytes
    assert error(A, b, result.x) <= 1e-8
    np.testing.assert_array_equal(result.x, alone.x)


@pytest.fixture
def rounded_products(monkeypatch):
    """Lets small matrices be rounded, in several bands, and lists the products with such copies."""
    calls, times = [], Rounded.times
    monkeypatch.setattr(_operators, "_ROUNDED_SIZES", (1, 30_000))
    monkeypatch.setattr(_operators, "_ROUNDED_TASK", 1000)
    monkeypatch.setattr(Rounded, "times", lambda self, x: calls.append(1) or times(self, x))
    return calls


@pytest.mark.parametrize("size", [31, 64, 203])
def test_a_rounded_product_knows_its_error(rounded_products, size):
    A, x = with_eigenvalues(np.linspace(1, 20, size))
    units = np.logspace(9, 10, size)
    A, x = A * np.outer(units, units), x * 1e-60 / units
    rounded = as_operator("A", A, size, Pool(1)).rounded()
    assert 0.5 < np.linalg.norm(rounded.times(x) - A @ x) / rounded.error(x) < 2


@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize("order", "CF")
def test_steps_on_a_rounded_copy_reach_the_references_solution(rounded_products, order, M):
    A, b = with_eigenvalues(np.linspace(1, 200, 150))
    result = cg(np.asarray(A, order=order), b, rtol=1e-12, M=M, n_jobs=2)
    assert len(rounded_products) == result.n_iter - 3
    assert result.converged
    assert error(A, b, result.x) <= 1e-12
    path = []
    reference.cg(A.tolist(), b.tolist(), rtol=1e-12, callback=path.append)
    np.testing.assert_allclose(result.x, path[-1], atol=1e-10)
    alone = cg(np.asarray(A, order=order), b, rtol=1e-12, M=M, n_jobs=1)
    np.testing.assert_array_equal(result.x, alone.x)


def test_a_rounded_copy_that_is_too_coarse_is_dropped(rounded_products):
    A, b = with_eigenvalues(np.logspace(-4, 0, 200))
    result = cg(A, b)
    assert result.converged
    assert error(A, b, result.x) <= 1e-8
    assert 0 < len(rounded_products) < 0.1 * result.n_iter


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_wild_step_on_a_nearly_singular_copy_is_not_kept(rounded_products, monkeypatch, seed):
    monkeypatch.setattr(_operators, "_ROUNDED_TASK", 1 << 21)
    A, x = with_eigenvalues(np.logspace(0, 5.5, 300), seed)
    result = cg(A, A @ x)
    assert rounded_products
    assert result.converged
    assert error(A, A @ x, result.x) <= 1e-8


def test_nothing_is_rounded_where_more_steps_would_not_pay(rounded_products):
    assert cg(*with_eigenvalues(np.linspace(1, 1.5, 100))).n_iter > 3
    assert cg(*kernel_system(100), maxiter=50).converged
    assert cg(*kernel_system(100), M=np.eye(100)).converged
    A, b = kernel_system(100)
    assert cg(A.astype(np.float32), b).converged
    assert not rounded_products


def test_the_rounded_copy_takes_a_small_share_of_memory(monkeypatch):
    monkeypatch.setattr(_operators, "_ROUNDED_SIZES", (2000, 30_000))
    monkeypatch.setattr(_operators, "_ROUNDED_TASK", 1 << 18)
    A, b = kernel_system(2000)
    cg(A, b)  # compiles
    tracemalloc.start()
    result = cg(A, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.125 * A.nbytes < peak < 0.3 * A.nbytes
    assert error(A, b, result.x) <= 1e-8


def test_orthogonalising_again_saves_steps():
    A, b = kernel_system(1000)
    assert cg(A, b).n_iter < 0.9 * cg(aslinearoperator(A), b).n_iter


def test_a_large_sparse_matrix_is_split_among_threads_that_then_end():
    size = 300_000
    A = sp.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(size, size))
    b, n_threads = np.random.default_rng(0).normal(size=size), threading.active_count()
    assert error(A, b, cg(A, b, n_jobs=2).x) <= 1e-8
    assert cg(A.dot, b, M=A, maxiter=2, n_jobs=2).n_iter == 2
    assert threading.active_count() == n_threads


def test_any_container_gives_the_solution():
    A, b = np.array([[4, 1, 0], [1, 3, 1], [0, 1, 2]]), [1, 2, 3]
    sparse = [
        sp.csr_matrix(A).asformat(kind) for kind in ("csc", "coo", "bsr", "dia", "lil", "dok")
    ]
    strided = np.kron(A, np.ones((2, 2)))[::2, ::2]
    for given in (A, A.tolist(), A.astype(">f8"), strided, A.dot, *sparse):
        np.testing.assert_allclose(cg(given, np.c_[b]).x, np.linalg.solve(A, np.c_[b]))


@any_form
def test_the_identity_with_no_tolerance_and_a_zero_right_side(form):
    b = np.random.default_rng(0).normal(size=50)
    result = cg(form(np.eye(50)), b, rtol=0)
    assert result.converged
    np.testing.assert_array_equal(result.x, b)
    result = cg(form(np.eye(50)), np.zeros(50), b)
    assert result.converged
    assert not result.x.any()


@any_form
@pytest.mark.parametrize(
    ("dtype", "of_A", "of_b"),
    [("f4", 1, 1e-25), ("f4", 1e30, 1e30), ("f8", 1, 1e-250), ("f8", 1e200, 1e250)],
)
def test_scale_does_not_matter(form, dtype, of_A, of_b):
    A, b = with_eigenvalues(np.linspace(1, 20, 30))
    A, b = (A * of_A).astype(dtype), (b * of_b).astype(dtype)
    result = cg(form(A), b)
    assert result.converged
    assert error(A.astype(float) / of_A, b.astype(float) / of_b, result.x * (of_A / of_b)) <= 1e-8


def skewed(size, cell=None):
    A, b = kernel_system(size)
    if cell is None:
        return A + 0.1 * np.triu(A, 1), b
    A[cell] += 50
    return A, b


UNFIT = {
    "indefinite": (Reason.INDEFINITE, *with_eigenvalues(np.r_[-1, np.linspace(1, 9, 39)])),
    "negative": (Reason.INDEFINITE, -np.eye(3), np.ones(3)),
    "cancelling": (Reason.INDEFINITE, np.diag([1.0, -1]), np.ones(2)),
    "singular": (Reason.SINGULAR, *with_eigenvalues(np.r_[0, 0, np.linspace(1, 9, 38)])),
    "zero entry": (Reason.SINGULAR, np.diag([1.0, 2, 3, 0]), np.ones(4)),
    "zero": (Reason.SINGULAR, np.zeros((3, 3)), np.ones(3)),
    "skewed": (Reason.NOT_SYMMETRIC, *skewed(40)),
    "one cell above": (Reason.NOT_SYMMETRIC, *skewed(200, (3, 100))),
    "one cell below": (Reason.NOT_SYMMETRIC, *skewed(200, (100, 3))),
}


@any_form
@pytest.mark.parametrize("name", UNFIT)
def test_an_unfit_matrix_is_named_and_the_best_point_returned(form, name):
    reason, A, b = UNFIT[name]
    path = [np.zeros(len(b))]
    result = cg(form(A), b, callback=path.append)
    assert result.reason is reason
    assert not result.converged
    assert result.n_iter <= 2 * len(b)
    assert result.residual == pytest.approx(np.linalg.norm(b - A @ result.x))
    rivals = path[:1] if reason is Reason.NOT_SYMMETRIC else path
    assert error(A, b, result.x) <= min(error(A, b, x) for x in rivals) * (1 + 1e-9)


@pytest.mark.parametrize("name", UNFIT)
def test_rounding_does_not_change_the_fault_that_is_named(rounded_products, name):
    reason, A, b = UNFIT[name]
    result = cg(A, b)
    assert result.reason is reason
    assert result.residual == pytest.approx(np.linalg.norm(b - A @ result.x))


def test_a_copy_that_fails_at_once_is_not_made_again(rounded_products, monkeypatch):
    calls = []
    monkeypatch.setattr(Rounded, "times", lambda self, x: calls.append(1) or -x)
    assert cg(*kernel_system(100)).converged
    assert len(calls) == 1


@pytest.mark.parametrize("seed", range(6))
def test_singularity_is_found_behind_a_wide_spectrum(seed):
    A, b = with_eigenvalues(np.r_[0, np.logspace(-3, 0, 299)], seed)
    assert cg(A, b).reason is Reason.SINGULAR


def test_unknowns_in_very_different_units_are_not_singular():
    assert cg(np.diag([1, 1e-20]), [1, 1]).converged


def test_a_singular_system_with_a_solution_is_solved():
    _, A, b = UNFIT["singular"]
    assert error(A, A @ b, cg(A, A @ b).x) <= 1e-8


def test_an_unfit_preconditioner_or_operator_is_named():
    assert cg(np.eye(3), np.ones(3), M=-np.eye(3)).reason is Reason.BAD_PRECONDITIONER
    assert cg(np.diag([1.0, -2]), np.ones(2), M="jacobi").reason is Reason.INDEFINITE
    result = cg(lambda x: x * np.nan, np.ones(3))
    assert result.reason is Reason.NOT_FINITE
    assert not result.x.any()


@any_form
def test_a_drifting_residual_is_caught_and_mended(form):
    A, b = with_eigenvalues(np.linspace(1, 20, 30))
    result = cg(form(A), b, np.full(30, 1e12), atol=1e-3, rtol=0)
    assert result.converged
    assert np.linalg.norm(b - A @ result.x) <= 1e-3
    assert min(record["residual"] for record in result.history[:-1]) <= 1e-3, "it must drift"


@any_form
def test_an_unreachable_tolerance_is_no_success(form):
    A, b = with_eigenvalues(np.repeat([1e-10, 1e-5, 1], 10))
    result = cg(form(A), b, rtol=1e-12)
    assert min(record["residual"] for record in result.history) < 1e-12 * np.linalg.norm(b)
    assert result.reason is Reason.STALLED
    assert 1e-12 < error(A, b, result.x) < 1e-4


def test_asymmetry_from_rounding_is_solved_as_given():
    A, b = kernel_system(100)
    A *= 1 + 1e-7 * np.random.default_rng(0).normal(size=A.shape)
    assert error(A, b, cg(A, b, rtol=1e-12).x) <= 1e-12


def malformed(kind, **arrays):
    A = sp.eye_array(3, format=kind)
    for name, values in arrays.items():
        getattr(A, name)[:] = values
    return A


HOLED = np.array([[2, 0, 0], [0, 2, np.nan], [0, 0, 2]])
MISTAKES = [
    ("A must be square", {"A": np.ones((3, 2))}),
    ("M must be square", {"M": np.eye(2)}),
    ("A must hold real", {"A": np.eye(3) * 1j}),
    ("must have 3 entries", {"A": lambda x: x[:2]}),
    ("A contains NaN or infinity at row 1, column 2", {"A": HOLED}),
    ("A contains NaN or infinity at row 2, column 1", {"A": HOLED.T}),
    ("A contains NaN or infinity at row 1, column 2", {"A": sp.csc_array(HOLED)}),
    ("M contains NaN", {"M": HOLED}),
    ("malformed", {"A": malformed("csr", indices=[0, 1, 3])}),
    ("malformed", {"A": malformed("csc", indices=[0, -1, 2])}),
    ("malformed", {"A": malformed("csr", indptr=[0, 9, 0, 0])}),
    ("malformed", {"A": malformed("coo", row=[0, 1, 7])}),
    ("b contains NaN or infinity at position 1", {"b": [0, np.inf, 0]}),
    ("b must be one vector", {"b": np.ones((3, 2))}),
    ("x0 has 2 entries", {"x0": [0, 0]}),
    ("rtol must be", {"rtol": np.nan}),
    ("maxiter must be", {"maxiter": -1}),
    ("M must be 'jacobi'", {"M": "ilu"}),
    ("needs A's diagonal", {"A": lambda x: x, "M": "jacobi"}),
    ("callback must be", {"callback": []}),
]


@pytest.mark.parametrize(("message", "arguments"), MISTAKES)
def test_mistakes_are_named(message, arguments):
    with pytest.raises(ValueError, match=message):
        cg(**{"A": np.eye(3), "b": np.ones(3), **arguments})


@any_form
@pytest.mark.parametrize("scale", [0, 1])
@pytest.mark.parametrize("start", [None, np.ones(12), np.ones((12, 1))])
def test_x_has_the_shape_of_b(form, scale, start):
    (A, b), seen = kernel_system(12), []
    x = cg(form(A), scale * b[:, None], start, callback=seen.append).x
    assert {each.shape for each in [x, *seen]} == {(12, 1)}
    np.testing.assert_array_equal(x[:, 0], cg(form(A), scale * b, start).x)
