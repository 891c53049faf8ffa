"""Basis functions, for an estimator's `basis=`. Each is also a transformer."""

from fastdisc.basis._calendar import Calendar
from fastdisc.basis._categorical import Categorical
from fastdisc.basis._concat import Concat
from fastdisc.basis._cross import Cross
from fastdisc.basis._embedding import Embedding
from fastdisc.basis._formula import Formula
from fastdisc.basis._numeric import Bins, Numeric, Spline
from fastdisc.basis._row_functions import Function, Gaussian, Log, Polynomial, Sine, Threshold
from fastdisc.basis._table import Table

__all__ = [
    "Bins",
    "Calendar",
    "Categorical",
    "Concat",
    "Cross",
    "Embedding",
    "Formula",
    "Function",
    "Gaussian",
    "Log",
    "Numeric",
    "Polynomial",
    "Sine",
    "Spline",
    "Table",
    "Threshold",
]
