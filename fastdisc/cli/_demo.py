"""`fastdisc demo`: real and generated data, timed and verified, with nothing to download."""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split

import fastdisc as fd

_ROWS, _TEST_ROWS, _COLUMNS = 1_000_000, 100_000, 50


def demo() -> int:
    print("Loading the kernels; the first run ever compiles them.", file=sys.stderr)
    print(f"{'data':<15}{'rows':>10}{'columns':>9}{'classes':>9}", end="")
    print(f"{'seconds':>9}{'passes':>8}{'test accuracy':>15}")
    reports = {}
    for name, load in (("breast cancer", load_breast_cancer), ("digits", load_digits)):
        X, X_test, y, y_test = train_test_split(*load(return_X_y=True), random_state=0)
        model = _fit_and_print(name, X, y, X_test, y_test)
        reports[name] = fd.verify(model, X, y, full=True, max_seconds=1)

    X, y = _orders(_ROWS + _TEST_ROWS)
    model = _fit_and_print("mixed table", X[:_ROWS], y[:_ROWS], X[_ROWS:], y[_ROWS:])
    reports["mixed table"] = fd.verify(model, X[:_ROWS], y[:_ROWS], max_seconds=4)

    X, y = _raw_table(_ROWS + _TEST_ROWS)
    model = _fit_and_print("generated", X[:_ROWS], y[:_ROWS], X[_ROWS:], y[_ROWS:])
    reports["generated"] = fd.verify(model, X[:_ROWS], y[:_ROWS], max_seconds=4)
    for name, report in reports.items():
        print(f"\n{name}, {report}")
    return 0 if all(report.ok for report in reports.values()) else 1


def _fit_and_print(
    name: str, X: Any, y: np.ndarray, X_test: Any, y_test: np.ndarray
) -> fd.LogisticRegression:
    model = fd.LogisticRegression().fit(X, y)  # untimed, since it may compile
    started = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - started
    print(f"{name:<15}{len(X):>10,}{X.shape[1]:>9}{len(model.classes_):>9}", end="")
    print(f"{seconds:>9.3f}{model.n_passes_:>8.1f}{model.score(X_test, y_test):>15.3f}", flush=True)
    return model


def _orders(n_rows: int) -> tuple[pa.Table, np.ndarray]:
    """Generated orders with nested categories, dates and missing cells, and which were returned."""
    rng = np.random.default_rng(0)
    item, days = rng.zipf(1.2, n_rows) % (n_rows // 100), rng.integers(1000, size=n_rows)
    price, is_gift = rng.lognormal(3, 1, n_rows), rng.random(n_rows) < 0.2
    columns = {
        "item": np.char.add("item ", item.astype(str)),
        "aisle": pa.array(np.char.add("aisle ", (item % 40).astype(str)), mask=days < 50),
        "price": pa.array(price, mask=rng.random(n_rows) < 0.1),
        "is_gift": is_gift,
        "ordered": np.datetime64("2020-01-01") + days,
    }
    scores = rng.normal(0, 1.5, n_rows)[item] + price / 30 + is_gift - days / 500
    return pa.table(columns), scores + rng.logistic(size=n_rows) > 0


def _raw_table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlated, off-centre columns whose units span six decades."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, _COLUMNS))
    X += rng.standard_normal((n_rows, 1))
    y = X @ rng.normal(0, 0.4, _COLUMNS) + rng.logistic(size=n_rows) > 0
    X += rng.uniform(0, 10, _COLUMNS)
    X *= 10 ** rng.uniform(-2, 4, _COLUMNS)
    return X, y
