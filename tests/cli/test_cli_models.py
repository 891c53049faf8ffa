"""Every estimator and wrapper, through every command."""

import numpy as np
import pytest
from commands import X, Y

import fastdisc as fd

MODELS = {
    "--model lda -p shrinkage=0.2": fd.LinearDiscriminantAnalysis(shrinkage=0.2),
    "--model qda": fd.QuadraticDiscriminantAnalysis(),
    "--model least-squares -p alpha=2": fd.LeastSquaresClassifier(alpha=2),
    "--model svc -p C=0.5": fd.LinearSVC(C=0.5),
    "--model logistic-cv -p Cs=[0.01,1] cv=3": fd.LogisticRegressionCV(Cs=[0.01, 1], cv=3),
    "-p l1_ratio=1 C=0.2": fd.LogisticRegression(l1_ratio=1, C=0.2),
    "-p solver=cg": fd.LogisticRegression(),
    "-p basis=Concat([Polynomial(2),Sine(columns=[0])])": fd.LogisticRegression(
        basis=fd.basis.Concat([fd.basis.Polynomial(2), fd.basis.Sine(columns=[0])])
    ),
    "--multiclass one-vs-one -p C=0.1 rule=sum": fd.OneVsOneClassifier(
        fd.LogisticRegression(C=0.1), rule="sum"
    ),
    "--model lda --multiclass one-vs-rest -p rule=unique reject_label=0": fd.OneVsRestClassifier(
        fd.LinearDiscriminantAnalysis(), rule="unique", reject_label=0
    ),
}


@pytest.mark.parametrize("options", MODELS)
def test_commands_agree_with_the_library(run, options):
    expected = MODELS[options].fit(X, Y).predict(X)
    trained = run(f"train data -o model {options}")
    assert (trained.status, trained.err) == (0, "")
    np.testing.assert_array_equal(run("predict model data").numbers, expected)
    table = run("evaluate model data").table
    assert int(table["errors"]) == np.count_nonzero(expected != Y)
    assert int(table.get("rejected", 0)) == np.count_nonzero(expected == 0)
    assert run(f"verify data --full {options}").status == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-p basis=print(1)", "Cannot read basis"),
        ("-p basis=Polynomial(2", "Cannot read basis"),
        ("-p basis=Polynomial(order=2)", "Cannot read basis"),
        ("-p basis=Log()", "at row"),
        ("--model ranker --multiclass one-vs-one", "needs a classifier"),
        ("--multiclass one-vs-one -p rule=unanimous", "reject_label"),
    ],
)
def test_mistakes_get_one_line(run, options, cause):
    result = run(f"train data -o other {options}")
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert cause in result.err


def test_a_choice_at_an_end_of_the_grid_is_a_warning(run):
    result = run("train data -o out --model logistic-cv -p Cs=[1e-4,1e-3,1e-2] cv=2")
    assert result.status == 0
    assert "warning: The best C, 0.01, is the largest" in result.err
