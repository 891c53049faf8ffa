"""A twin for each kind of estimator, which runs the reference's version of it and compares."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from fastdisc._models.logistic.strength import is_auto

#: Each estimator's twin, by module and class.
_TWINS = {
    "LeastSquaresClassifier": ("least_squares", "LeastSquaresTwin"),
    "LinearDiscriminantAnalysis": ("gaussian", "GaussianTwin"),
    "LinearSVC": ("svc", "SvcTwin"),
    "LogisticRegression": ("logistic", "LogisticTwin"),
    "LogisticRegressionCV": ("logistic_cv", "LogisticCvTwin"),
    "OneVsOneClassifier": ("multiclass", "MulticlassTwin"),
    "OneVsRestClassifier": ("multiclass", "MulticlassTwin"),
    "PairwiseRanker": ("ranker", "RankerTwin"),
    "Perceptron": ("online", "OnlineTwin"),
    "QuadraticDiscriminantAnalysis": ("gaussian", "GaussianTwin"),
    "SGDClassifier": ("online", "OnlineTwin"),
}


def twin_of(estimator: Any) -> Any:
    for kind in type(estimator).__mro__:
        if kind.__module__.startswith("fastdisc.") and kind.__name__ in _TWINS:
            module, name = _TWINS[kind.__name__]
            if name == "LogisticTwin" and is_auto(estimator):
                module, name = "auto", "AutoTwin"
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise TypeError(
        "verify takes fastdisc's own estimators, or a fitted scikit-learn LogisticRegression by "
        f"itself, not {type(estimator).__name__}."
    )


def foreign_twin(estimator: Any) -> Any:
    """None for fastdisc's estimators, which thus never import scikit-learn's."""
    if any(kind.__module__.startswith("fastdisc.") for kind in type(estimator).__mro__):
        return None
    module = import_module(f"{__name__}.scikit_learn")
    return module.ScikitLearnTwin if module.is_supported(estimator) else None
