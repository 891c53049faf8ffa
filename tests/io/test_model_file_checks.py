"""Files with valid checksums whose parts do not fit together, of the kinds in fuzz/."""

import json
import os
import sys
import warnings
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_model_files import REFUSAL, X, Y, rewrite

import fastdisc as fd
from fastdisc._models import HOMES
from fastdisc.basis import Categorical, Concat, Gaussian, Polynomial, Sine


@pytest.fixture
def assert_refused(tmp_path):
    def assert_refused(model, cause):
        fd.save(model, tmp_path / "model")
        with pytest.raises(ValueError, match=f"{REFUSAL}: .*{cause}"):
            fd.load(tmp_path / "model")

    return assert_refused


@pytest.mark.parametrize(
    ("part", "value"),
    [
        *(("seed", seed) for seed in ("1", 0.5, -1, 2**62, [1])),
        ("is_averaged", 1),
        *(("table", np.zeros((3, n_fields))) for n_fields in (7, 11, 13)),
    ],
)
def test_an_online_state_of_the_wrong_form(part, value, assert_refused):
    model = fd.SGDClassifier().partial_fit(X, Y, [0, 1, 2])
    setattr(model._learner, part, value)
    assert_refused(model, "training state")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        *(("n_features_in_", width, "number of columns") for width in (3.0, 0, 10**400)),
        ("feature_names_in_", np.arange(3), "their names"),
        ("feature_names_in_", np.array([["a"], ["b"], ["c"]]), "their names"),
        ("basis_", None, "its basis"),
        ("basis_", Sine(columns=[0, 1, 2]).fit(np.ones((1, 4))), "its basis"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_columns_of_the_wrong_form(name, value, cause, assert_refused):
    model = fd.LogisticRegression().fit(X, Y)
    setattr(model, name, value)
    assert_refused(model, cause)


@pytest.mark.parametrize(
    ("basis", "name", "value", "cause"),
    [
        (Sine(), "columns_", np.arange(3, dtype=complex), "does not match"),
        (Sine(), "n_output_features_", 3.0, "does not match"),
        (Sine(), "n_output_features_", 4, "does not match"),
        (Sine(), "frequency", range(10**12), "does not match"),
        (Categorical(0, min_count=2), "references_", [range(10**12)], "does not match"),
        (Gaussian([0.0]), "width", -1.0, "width must be above 0"),
        (Polynomial(), "degree", 3, "does not match"),
        (Concat([Sine()]), "bases_", [Sine(columns=[3, 4, 5]).fit(np.ones((1, 6)))], "not match"),
        (Concat([Sine()]), "bases_", [], "not match"),
    ],
)
def test_a_basis_that_contradicts_itself(basis, name, value, cause, assert_refused):
    setattr(basis.fit(X), name, value)
    assert_refused(basis, cause)


def test_a_long_range_in_the_metadata_is_no_damage(tmp_path):
    fd.save(Sine().fit(X), tmp_path / "model", metadata := {"rows": range(10**6)})
    assert fd.load(tmp_path / "model").metadata_ == metadata


def test_a_ranker_goes_on_from_weights_of_another_type(tmp_path):
    model = fd.PairwiseRanker(warm_start=True).fit(X, Y)
    expected, model.coef_ = model.coef_, model.coef_.astype(np.longdouble)
    fd.save(model, tmp_path / "model")
    np.testing.assert_allclose(fd.load(tmp_path / "model").fit(X, Y).coef_, expected, atol=1e-3)


def test_the_fuzzer_has_a_working_model_of_every_class(monkeypatch):
    """`basis.Function` cannot be saved."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "fuzz")
    fuzzer = import_module("fuzz_models")
    with warnings.catch_warnings(action="ignore"):
        files = [fuzzer.members_of(content) for content, *_ in fuzzer.prepare()]
    names = {json.loads(members["model.json"])["estimator"] for members in files}
    assert names == {*HOMES, *fd.basis.__all__} - {"Function"}


def test_timestamps_without_pandas_are_not_called_damage(tmp_path, monkeypatch):
    fd.save(Sine().fit(X), path := tmp_path / "model", {"day": pd.Timestamp("2020-01-01")})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pandas", None)
        with pytest.raises(ImportError, match="holds values that need pandas"):
            fd.load(path)
    rewrite(path, lambda description: description.update(metadata={"timestamp": "?"}))
    with pytest.raises(ValueError, match=REFUSAL):
        fd.load(path)


def test_a_model_can_be_saved_to_the_null_device():
    """Its position is always about 0, which gave the archive's directory a negative size."""
    for size in range(0, 9000, 300):
        fd.save(Sine().fit(X), os.devnull, {"noise": np.random.default_rng(0).bytes(size)})


@pytest.mark.parametrize("wrapper", [fd.OneVsOneClassifier, fd.OneVsRestClassifier])
def test_a_wrapper_around_something_else(wrapper, tmp_path):
    fd.save(wrapper(fd.LogisticRegression()).fit(X, Y), path := tmp_path / "model")
    rewrite(path, lambda description: description["parameters"].update(estimator=[0, 0]))
    with pytest.raises(ValueError, match=f"{REFUSAL}: .*two-class models"):
        fd.load(path)


def test_an_integer_beyond_every_float_is_named():
    with pytest.raises(ValueError, match="eta0 must be above 0"):
        fd.SGDClassifier(eta0=10**400).fit(X, Y)


@pytest.mark.parametrize("text", ["sNaN", "1e999999999"])
def test_a_decimal_that_cannot_be_used(text, tmp_path):
    model, path = Sine().fit(X), tmp_path / "model"
    with pytest.raises(ValueError, match="out of range"):
        fd.save(model, path, {"price": Decimal(text)})
    fd.save(model, path)
    rewrite(path, lambda description: description["parameters"].update(frequency={"decimal": text}))
    with pytest.raises(ValueError, match=f"{REFUSAL}: .*out of range"):
        fd.load(path)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize(
    ("estimator", "names"),
    [
        (fd.LogisticRegression(), "coef_ intercept_"),
        (fd.LogisticRegressionCV(Cs=[1]), "coef_ intercept_ coefs_paths_"),
        (fd.LinearSVC(), "coef_ intercept_"),
        (fd.LeastSquaresClassifier(), "coef_ intercept_"),
        (fd.LinearDiscriminantAnalysis(), "coef_ intercept_ priors_"),
        (fd.SGDClassifier(), "coef_ intercept_"),
        (fd.PairwiseRanker(), "coef_"),
        (fd.OneVsOneClassifier(fd.LogisticRegression()), "coef_ intercept_"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_weights_that_are_not_finite(estimator, names, value, assert_refused):
    for name in names.split():
        getattr(model := estimator.fit(X, Y), name).flat[-1] = value
        assert_refused(model, f"its {name} holds NaN or infinity")


def test_nan_weights_inside_a_wrapper(assert_refused):
    model = fd.OneVsRestClassifier(fd.LogisticRegression()).fit(X, Y)
    model.estimators_[1].coef_[0, 0] = np.nan
    assert_refused(model, "its coef_ holds NaN")


def test_a_score_may_be_nan(tmp_path):
    model = fd.LogisticRegressionCV(Cs=[1, 2], scoring=lambda m, X, y: np.nan if m.C == 1 else 0)
    fd.save(model.fit(X, Y).set_params(scoring=None), tmp_path / "model")
    assert np.isnan(fd.load(tmp_path / "model").scores_[..., 0]).all()


@pytest.mark.parametrize("kind", [fd.LinearDiscriminantAnalysis, fd.QuadraticDiscriminantAnalysis])
def test_a_class_that_has_no_rows_yet_is_no_damage(kind, tmp_path):
    fd.save(model := kind().partial_fit(X, Y, [0, 1, 2, 3]), tmp_path / "model")
    np.testing.assert_array_equal(fd.load(tmp_path / "model").predict(X), model.predict(X))
