"""The register-blocked loops, beside sums in plain Python, at every remainder of their blocks."""

import math
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import tables

import fastdisc as fd
from fastdisc._kernels.products import Picked
from fastdisc._kernels.simd.registers import VECTOR
from fastdisc._kernels.solver.hessian import add_gram
from fastdisc._rows.matrices import DenseMatrix
from fastdisc._rows.targets import read_only


def plain_product(left, right):
    return [[math.fsum(map(float.__mul__, a, b)) for b in right.T.tolist()] for a in left.tolist()]


def picked(rng, n, d, dtype):
    whole, rows = rng.normal(size=(2 * n, d)).astype(dtype), rng.integers(2 * n, size=n)
    return Picked(read_only(whole), read_only(rows)), whole[rows].astype(float)


def random_shapes(count):
    rng = np.random.default_rng(0)
    return [(1, 1, 2), (4, 32, 5), (65, 64, 32), *rng.integers([1, 1, 2], [90, 80, 14], (count, 3))]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_products_with_many_outputs(dtype):
    rng = np.random.default_rng(1)
    for n, d, k in random_shapes(40):
        (X, plain), stack = picked(rng, n, d, dtype), rng.normal(size=(2, d, k))
        for product, weights in zip(DenseMatrix(X, d).times_each(stack), stack, strict=True):
            np.testing.assert_allclose(product, plain_product(plain, weights), atol=1e-13, rtol=0)
        values, sums = rng.normal(size=(n, k)), np.ones((d, k))
        DenseMatrix(X, d).add_transposed_times(values, sums)
        np.testing.assert_allclose(sums - 1, plain_product(plain.T, values), atol=1e-13, rtol=0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_gram_matrix(dtype):
    rng = np.random.default_rng(2)
    for n, d in [(0, 16), (1, 16), (64, 31), (129, 32), *rng.integers([1, 16], [200, 70], (12, 2))]:
        X, plain = picked(rng, n, d, dtype)
        centre, scale = rng.normal(size=d), rng.random(d + 1)
        weight, gram = rng.random(n) * (rng.random(n) < 0.8), np.ones((d + 1, d + 1))
        add_gram(X, centre, scale, weight, gram)
        rows = np.c_[plain - centre, np.ones(n)] * scale
        expected = plain_product(rows.T * weight, rows)
        np.testing.assert_allclose(gram - 1, expected, atol=1e-12, rtol=0)


def test_the_loops_leave_an_array_writable():
    X = np.ones((3, 4))
    assert not DenseMatrix(X, 4)._for_kernels(2)[0].whole.flags.writeable
    assert X.flags.writeable


@pytest.mark.parametrize("classes", [2, 4])
def test_unaligned_rows_give_the_same_model(classes):
    X, y = tables.ordinary(30_000, 37, classes)
    unaligned = np.empty(X.nbytes + 1, np.uint8)[1:].view(float).reshape(X.shape)
    unaligned[:] = X
    found, expected = (fd.LogisticRegression(tol=1e-14).fit(own, y) for own in (unaligned, X))
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-6)


@pytest.mark.skipif(VECTOR == 4 or platform.machine() != "x86_64", reason="needs AVX-512")
def test_the_loops_for_processors_without_avx512(tmp_path):
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    script = (
        "import numpy, test_panels as tests; assert tests.VECTOR == 4;"
        "tests.test_products_with_many_outputs(numpy.float32); tests.test_gram_matrix(float)"
    )
    folders = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    environment = os.environ | older | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": folders}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
