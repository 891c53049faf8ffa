"""Exact linear discrimination on large data, in a few passes over the rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastdisc import _moved  # noqa: F401  (for old pickles)
from fastdisc._models import HOMES as _ESTIMATOR_HOMES

if TYPE_CHECKING:
    from fastdisc import basis, export, geometry, io, metrics, optimize, plot, reference
    from fastdisc._models.base.fitted import FittedModel
    from fastdisc._models.base.offset_scorer import offset_scorer
    from fastdisc._models.gaussian.linear import LinearDiscriminantAnalysis
    from fastdisc._models.gaussian.quadratic import QuadraticDiscriminantAnalysis
    from fastdisc._models.least_squares import LeastSquaresClassifier
    from fastdisc._models.logistic.cross_validation import LogisticRegressionCV
    from fastdisc._models.logistic.regression import LogisticRegression
    from fastdisc._models.multiclass.wrappers import OneVsOneClassifier, OneVsRestClassifier
    from fastdisc._models.online.perceptron import Perceptron
    from fastdisc._models.online.sgd import SGDClassifier
    from fastdisc._models.ranking.ranker import PairwiseRanker
    from fastdisc._models.svc import LinearSVC
    from fastdisc._rows.stream import Batch, Stream
    from fastdisc._verify import verify
    from fastdisc.io._model_file.archive import load, save

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "FittedModel",
    "LeastSquaresClassifier",
    "LinearDiscriminantAnalysis",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "OneVsOneClassifier",
    "OneVsRestClassifier",
    "PairwiseRanker",
    "Perceptron",
    "QuadraticDiscriminantAnalysis",
    "SGDClassifier",
    "Stream",
    "basis",
    "export",
    "geometry",
    "io",
    "load",
    "metrics",
    "offset_scorer",
    "optimize",
    "plot",
    "reference",
    "save",
    "verify",
]

# Numba and scikit-learn take a second to import, so each name loads on first use.
_SUBMODULES = {"basis", "export", "geometry", "io", "metrics", "optimize", "plot", "reference"}
_HOMES = {
    **{name: f"_models.{module}" for name, module in _ESTIMATOR_HOMES.items()},
    "Batch": "_rows.stream",
    "FittedModel": "_models.base.fitted",
    "Stream": "_rows.stream",
    "load": "io._model_file",
    "offset_scorer": "_models.base.offset_scorer",
    "save": "io._model_file",
    "verify": "_verify",
}


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
