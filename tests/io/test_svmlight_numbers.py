"""Conversions between text and doubles agree with Python's to the bit."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest

from fastdisc.io import dump_svmlight, load_svmlight

EDGES = """
0 -0 +0.0 0e999999 00012 .5 5. -.5e1 +1 1E3 1e-3 1.e+2 1e22 1e23 0.1 9007199254740993
9007199254740992.5 9999999999999999999 18446744073709551616 18446744073709551616.5
1.7976931348623157e308 1.7976931348623158e308 1.7976931348623159e308 1e309 -1e999 1e-999
2.2250738585072014e-308 2.2250738585072011e-308 5e-324 2.4703282292062327e-324
2.4703282292062328e-324 1e99999999999999999999999 1e-99999999999999999999999
1e0000000000000000000001
0.00000000000000000000000000000000 0.0000000000000000000000000000001 inf -Infinity nan -NaN
"""


def bits(values):
    return np.asarray(values, np.float64).view(np.uint64)


def random_doubles(rng, size):
    values = rng.integers(0, 2**64, size, np.uint64).view(np.float64)
    return values[np.isfinite(values)]


def assert_reads_as_float(texts, tmp_path):
    path = tmp_path / "numbers"
    path.write_text("\n".join(f"{text} 1:{text}" for text in texts))
    X, y = load_svmlight(path)
    expected = bits([float(text) for text in texts])
    wrong = (bits(X.data) != expected) | (bits(y) != expected)
    assert [texts[row] for row in np.flatnonzero(wrong)] == []


def test_edge_cases(tmp_path):
    long = ["1" + "0" * 400 + "e-400", "0." + "0" * 400 + "1e401", "0." + "3" * 5000]
    assert_reads_as_float(EDGES.split() + long, tmp_path)


@pytest.mark.parametrize("form", ["{!r}", "{:.5e}", "{:.16g}", "{:.17g}", "{:.18e}", "{:.30f}"])
def test_printed_doubles(form, tmp_path):
    rng = np.random.default_rng(0)
    subnormals = rng.integers(0, 2**52, 500, np.uint64).view(np.float64)
    values = np.concatenate([random_doubles(rng, 5000), rng.normal(size=5000), subnormals])
    assert_reads_as_float([form.format(value) for value in values.tolist()], tmp_path)


def test_random_digits(tmp_path):
    rng = np.random.default_rng(1)
    texts = []
    for length, point, exponent in rng.integers([1, 0, -345], [30, 30, 330], (20_000, 3)):
        digits = "".join(map(str, rng.integers(0, 10, length).tolist()))
        plain = f"{digits[:point]}.{digits[point:]}"
        texts += [plain, f"-{plain}e{exponent}"]
    assert_reads_as_float(texts, tmp_path)


def test_halfway_cases_and_their_neighbours(tmp_path):
    rng = np.random.default_rng(2)
    short_ties = 2.0 ** rng.uniform(48, 64, 2000)
    texts = []
    with localcontext(prec=1200):
        for value in [0.0, 5e-324, *random_doubles(rng, 1000).tolist(), *short_ties.tolist()]:
            tie = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
            texts += [str(tie), str(tie.next_plus()), str(tie.next_minus())]
            texts += [f"{tie:.{decimals}e}" for decimals in (16, 17, 18, 19, 25)]
    assert_reads_as_float(texts, tmp_path)


def test_float32_is_the_rounded_double(tmp_path):
    values = np.random.default_rng(3).normal(size=100)
    dump_svmlight(values[None], [0.1], tmp_path / "data")
    X, y = load_svmlight(tmp_path / "data", dtype=np.float32)
    np.testing.assert_array_equal(X.data, values.astype(np.float32), strict=True)
    assert y.tolist() == [0.1]


def test_written_numbers_read_back_in_python(tmp_path):
    rng = np.random.default_rng(4)
    round_numbers = np.concatenate([2.0 ** np.arange(-1074, 1024), 10.0 ** np.arange(-323, 309)])
    values = np.concatenate(
        [
            random_doubles(rng, 20_000),
            rng.normal(size=20_000) * 10.0 ** rng.integers(-8, 20, 20_000),
            round_numbers,
            np.nextafter(round_numbers, 0),
            np.nextafter(round_numbers, np.inf),
            [-0.0, np.finfo(float).max],
        ]
    )
    dump_svmlight(np.empty((len(values), 0)), values, tmp_path / "data")
    written = [float(line) for line in (tmp_path / "data").read_text().splitlines()]
    np.testing.assert_array_equal(bits(written), bits(values))
