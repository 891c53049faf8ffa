"""Seeded tables for the tests: ordinary ones, and ones with the flaws of real data."""

import numpy as np


def ordinary(n=400, d=3, classes=2, seed=0):
    """Normal columns, and labels drawn from a softmax model of them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    scores = X @ rng.normal(size=(d, classes)) * (1.5 / np.sqrt(d))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def _units(X, y, rng):
    X += rng.uniform(0, 100, X.shape[1]) * rng.integers(2, size=X.shape[1])
    X *= 10 ** rng.uniform(-4, 5, X.shape[1])


def _heavy_tails(X, y, rng):
    X[:, 0] *= np.abs(rng.standard_cauchy(len(X)))
    X[:, -1] = np.exp(3 * X[:, -1] / X[:, -1].std())


def _sentinels(X, y, rng):
    count = rng.integers(1, 8)
    X[rng.integers(len(X), size=count), rng.integers(X.shape[1], size=count)] = 999999999


def _missing_records(X, y, rng):
    X[rng.integers(len(X), size=3), : X.shape[1] // 2 + 1] = 999999999


def _rare_flag(X, y, rng):
    X[:, 1] = 0
    X[rng.integers(len(X), size=rng.integers(1, 6)), 1] = 10 ** rng.integers(4)


def _rare_class(X, y, rng):
    y[rng.integers(len(X), size=rng.integers(2, 6))] = y.max() + 1


def _twins(X, y, rng):
    X[:, -1] = X[:, 0] * rng.choice([1, -3])


def _categories(X, y, rng):
    width = X.shape[1] // 2
    X[:, -width:] = np.eye(width)[np.minimum(rng.geometric(0.7, len(X)), width) - 1]


def _sorted_by_label(X, y, rng):
    order = y.argsort()
    X[:], y[:] = X[order], y[order]


FLAWS = {
    "units": _units,
    "heavy tails": _heavy_tails,
    "categories": _categories,
    "rare flag": _rare_flag,
    "twins": _twins,
    "sentinels": _sentinels,
    "missing records": _missing_records,
    "rare class": _rare_class,
    "sorted by label": _sorted_by_label,
}


def flawed(flaws, n, d, classes, seed):
    X, y = ordinary(n, d, classes, seed)
    rng = np.random.default_rng(seed + 1)
    for flaw in flaws:
        FLAWS[flaw](X, y, rng)
    return X, np.unique(y, return_inverse=True)[1]


def embeddings(n, d, classes, seed=0, tail=0.0):
    """Off-centre float32 rows of unit length. With a `tail`, class k has about k^-tail of them."""
    rng = np.random.default_rng(seed)
    shares = np.arange(1.0, classes + 1) ** -tail
    y = np.append(np.arange(classes), rng.choice(classes, n - classes, p=shares / shares.sum()))
    X = (1 + 0.7 * rng.normal(size=(classes, d))[y] + rng.normal(size=(n, d))) / np.arange(
        2, d + 2
    ) ** 0.4
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y
