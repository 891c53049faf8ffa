"""Pickles that commit 42509bf made. Never regenerate them: they stand for those that users hold."""

import pickle
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import fastdisc as fd

FILE = Path(__file__).parents[1] / "fixtures" / "42509bf.pickle"


@pytest.fixture
def old():
    return pickle.loads(FILE.read_bytes())


def test_a_new_process_needs_no_import_first():
    code = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))['models']))"
    assert subprocess.check_output([sys.executable, "-c", code, FILE], text=True).strip() == "13"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_estimator_scores_as_it_did_and_fits_again(old):
    kinds = {type(model).__name__ for model in old["models"].values()}
    assert kinds == {name for name in old["public"] if hasattr(getattr(fd, name, None), "fit")}
    for name, model in old["models"].items():
        np.testing.assert_allclose(model.decision_function(old["X"]), old["scores"][name], 1e-11)
        for refitted in (clone(model), model):
            scores = refitted.fit(old["X"], old["y"]).decision_function(old["X"])
            np.testing.assert_allclose(scores, old["scores"][name], atol=1e-2)


@pytest.mark.parametrize("name", ["lda", "qda", "perceptron", "sgd"])
def test_partial_fit_goes_on(old, name):
    model = old["models"][name].partial_fit(old["X"][:9], old["y"][:9])
    np.testing.assert_allclose(model.decision_function(old["X"]), old["resumed"][name], 1e-9)


def test_public_names_and_results(old):
    for name, value in old["public"].items():
        assert value is attrgetter(name)(fd)
    for value, printed in old["printed"]:
        assert str(value) == printed
    assert all(isinstance(scan, fd.Stream) for scan in old["scans"])
    np.testing.assert_array_equal(next(iter(old["stream"])).X, old["X"])
    scorer, solution = old["others"]
    ranker, queries = old["models"]["ranker"], {"qid": np.arange(60) // 6}
    expected = fd.metrics.ndcg_scorer(3)(ranker, old["X"], old["y"], **queries)
    assert scorer(ranker, old["X"], old["y"], **queries) == expected
    assert solution.x.tolist() == [1, 1]
