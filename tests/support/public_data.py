"""Loaders for the public data sets under FASTDISC_DATA. Each gives X and labels 0 to K - 1."""

from functools import cache

import numpy as np
import pandas as pd
import scipy.sparse as sp

import fastdisc as fd

_SVMLIGHT_FILES = {
    "a9a": "a9a.gz",
    "mushrooms": "mushrooms.gz",
    "news20": "news20.t.gz",
    "svmguide1": "svmguide1",
}
_SHORT_SHUTTLE_NAMES = {
    "Radiator Flow": "Rad Flow",
    "Flow Proportioning Valve": "Fpv",
    "Bipropellant Valve": "Bpv",
}


def _adult(folder):
    frame = pd.read_csv(folder / "adult-train.csv.gz", header=None)
    return pd.get_dummies(frame.iloc[:, :-1]), frame.iloc[:, -1]


def _shuttle(folder):
    frame = pd.read_csv(folder / "shuttle.trn.gz", header=None)
    return frame.iloc[:, :-1], frame.iloc[:, -1].replace(_SHORT_SHUTTLE_NAMES, regex=True)


def _covtype(folder):
    frame = pd.read_csv(folder / "train.csv.gz", index_col="Id")
    return frame.drop(columns="Cover_Type"), frame["Cover_Type"]


def _spam(folder):
    frame = pd.read_csv(folder / "spam_with_split.csv.gz")
    return frame.drop(columns=["test", "spam"]), frame["spam"]


_TABLES = {"adult": _adult, "covtype_sample": _covtype, "shuttle": _shuttle, "spam": _spam}


@cache
def load(data_folder, name):
    if name in _TABLES:
        X, labels = _TABLES[name](data_folder / name)
        X = np.ascontiguousarray(X, dtype=float)
    else:
        X, labels = fd.io.load_svmlight(data_folder / name / _SVMLIGHT_FILES[name])
    return X, np.unique(labels, return_inverse=True)[1]


def stored_as(X, storage):
    if storage == "sparse":
        return sp.csr_array(X)
    return X.toarray() if sp.issparse(X) else X
