"""Damaged model files: each must be refused, or give a model that works or refuses cleanly."""

import io
import json
import os
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from model_edits import edit_members
from mutations import mutated
from numba.core.errors import NumbaError

import fastdisc as fd
from fastdisc import basis

RNG = np.random.default_rng(0)
X = RNG.normal(size=(48, 4))
CODES = (X[:, :3] + RNG.gumbel(size=(48, 3))).argmax(axis=1)
FRAME = pd.DataFrame(X, columns=list("abcd"))
TABLE = pd.DataFrame(
    {
        "price": np.where(X[:, 0] < 1, np.exp(X[:, 0]), np.nan),
        "size": np.exp(X[:, 1]),
        "shop": RNG.choice(["north", "south", "west", None], 48),
        "zip": RNG.integers(5, size=48),
        "day": pd.Timestamp("2020") + pd.to_timedelta(RNG.integers(9000, size=48), "h"),
        "vector": list(X[:, 2:]),
    }
)
ZIP_TOKENS = [b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"PK\1\2", b"PK\3\4", b"PK\5\6", b"\x0e"]
METHODS = (
    *("predict", "decision_function", "predict_proba", "predict_log_proba"),
    *("transform", "two_class_scores"),
)


def estimators():
    """Those for a matrix of numbers."""
    bases = [
        basis.Polynomial(2),
        basis.Polynomial(3, interaction_only=True, columns=slice(0, 3)),
        basis.Gaussian(X[:3, :2], columns=[0, 2]),
        basis.Sine([1.0, 2.0]),
        basis.Log(9.0),
        basis.Threshold([0.0, 1.0], X[:2]),
        basis.Concat([basis.Polynomial(2, columns=[1, 3]), basis.Threshold()], columns=range(4)),
    ]
    return [
        *bases,
        fd.LogisticRegression(class_weight="balanced", random_state=np.random.RandomState(0)),
        fd.LogisticRegression(C=np.inf, random_state=np.random.default_rng(0)),
        fd.LogisticRegression(basis=bases[0]),
        fd.LogisticRegression(penalty_factor=[0, 1, 2, 3], bounds=(-1, None), standardize=True),
        fd.LogisticRegressionCV(Cs=2, cv=2),
        fd.LinearSVC(basis=bases[2]),
        fd.LeastSquaresClassifier(),
        fd.LinearDiscriminantAnalysis(),
        fd.LinearDiscriminantAnalysis(basis=bases[3], shrinkage="auto"),
        fd.QuadraticDiscriminantAnalysis(),
        fd.PairwiseRanker(),
        fd.PairwiseRanker("logistic", basis=bases[5]),
        fd.Perceptron(max_iter=2),
        fd.Perceptron(max_iter=2, average=True, basis=bases[6]),
        fd.SGDClassifier("log_loss", max_iter=2),
        fd.SGDClassifier(max_iter=2, learning_rate="invscaling", average=True),
        fd.OneVsOneClassifier(fd.LogisticRegression(basis=bases[1])),
        fd.OneVsOneClassifier(fd.QuadraticDiscriminantAnalysis(), rule="sum"),
        fd.OneVsRestClassifier(fd.SGDClassifier("log_loss", max_iter=2)),
    ]


def table_estimators():
    bases = [
        basis.Table(categorical=["zip"], min_count=9),
        basis.Formula("spline(price, 4) + C(zip):shop + log(size) + poly(size, 2):shop + ."),
        basis.Numeric(["price", "size"]),
        basis.Categorical(["shop", "zip"], max_levels=2, reference=None),
        basis.Spline("price", 4),
        basis.Bins(["price", "size"], 3),
        basis.Calendar("day"),
        basis.Embedding("vector"),
        basis.Cross([basis.Categorical("shop"), basis.Numeric("price"), basis.Bins("size", 2)]),
    ]
    return [
        *bases,
        fd.LogisticRegression(),
        fd.LogisticRegression(basis=bases[1]),
        fd.LogisticRegression(C="auto", basis="shop + bins(size, 3) + price"),
        fd.LogisticRegression(basis=bases[0], penalty_factor={"size": 0}, bounds={"shop": (0, 1)}),
        fd.LinearSVC(basis=basis.Concat(bases[2:])),
        fd.LinearDiscriminantAnalysis(basis=bases[8], shrinkage=0.5),
        fd.PairwiseRanker(basis=bases[3]),
        fd.SGDClassifier("log_loss", max_iter=2, basis=bases[0]),
        fd.OneVsOneClassifier(fd.LogisticRegression(basis=bases[3])),
    ]


def prepare():
    """Sound files, each with its rows and labels. Using them compiles the usual kernels."""
    samples, words = [], np.array(["ash", "birch"], object)[CODES % 2]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sound.model")
        for rows, labels, models in [
            (X, CODES, estimators()),
            (FRAME, words, estimators()),
            (X, X[:, :3] > 0, [fd.OneVsRestClassifier(fd.LogisticRegression())]),
            (TABLE, CODES, table_estimators()),
        ]:
            for model in models:
                y = CODES if isinstance(model, fd.PairwiseRanker) else labels
                fd.save(model.fit(rows, y), path, {"note": [1.5, b"x", np.datetime64("2020")]})
                samples.append((path.read_bytes(), rows, y))
                assert use(fd.load(path), rows, y) == 0, f"a sound {model!r} refuses"
    return samples


def answer(method, rows):
    assert np.shape(method(rows))[:1] == rows.shape[:1], "not one answer for each row"


def refit(model, rows, y):
    model.set_params(warm_start=True, max_iter=2).fit(rows, y)  # a file may ask for any number


def use(model, rows, y):
    """Predicts, saves, resumes and predicts again. Counts the clean refusals."""
    forms = [rows, sp.csr_matrix(X), sp.csr_matrix(X[:1] * [0, 0, 0, 1])] if rows is X else [rows]
    methods = [getattr(model, name) for name in METHODS if hasattr(model, name)]
    calls = [partial(answer, method, form) for method in methods for form in forms]
    calls.append(partial(fd.save, model, os.devnull))
    if isinstance(model, fd.LogisticRegression):
        calls += [partial(model.explain, rows), partial(model.predict_top, rows, 2)]
    if hasattr(model, "get_feature_names_out"):
        calls.append(model.get_feature_names_out)
    if hasattr(model, "partial_fit"):
        calls += [partial(model.partial_fit, form, y[: form.shape[0]]) for form in forms[::-1]]
    if hasattr(model, "warm_start"):
        calls.append(partial(refit, model, rows, y))
    n_refusals = 0
    for call in [*calls, calls[0]]:
        try:
            call()
        except NumbaError:
            raise
        except (ValueError, TypeError):
            n_refusals += 1
    return n_refusals


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def run_case(samples, random, folder):
    (content, rows, y), path = random.choice(samples), folder / "input.model"
    is_raw = random.random() < 0.15
    if is_raw:
        path.write_bytes(mutated(content, random, ZIP_TOKENS, random.choice([1, 1, 2, 5])))
    else:
        members = members_of(content)
        donor = json.loads(members_of(random.choice(samples)[0])["model.json"])
        edits = edit_members(members, donor, random)
        (folder / "edits.txt").write_text("\n".join(edits))
        with zipfile.ZipFile(path, "w") as archive:
            for name, member in members.items():
                archive.writestr(name, member)
    kind = "bytes" if is_raw else "structure"
    try:
        model = fd.load(path)
    except ValueError:
        return f"{kind}: refused"
    n_refusals = use(model, rows, y)
    return f"{kind}: loaded, and {'a call was refused' if n_refusals else 'worked'}"
