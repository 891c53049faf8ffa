"""A matrix or a frame as the `Problem` of a contest: logistic regression at C = 1."""

from functools import partial

import numpy as np
import pandas as pd
import workloads
from contest import Problem
from minimum import distance_from

import fastdisc as fd


def table_model(categories, **options):
    return fd.LogisticRegression(basis=fd.basis.Table(categorical=categories), **options)


def problem_of(X, y, categories=None):
    if categories:
        return _of_frame(X, y, categories)
    wide = X.astype(float, copy=False)
    tight = fd.LogisticRegression(tol=1e-16).fit(wide, y)
    distance = distance_from(wide, y, tight.coef_, tight.intercept_)
    return Problem(X, y, distance, partial(fd.LogisticRegression().fit, X, y))


def _of_frame(frame, y, categories):
    def coded():
        """With levels in the order of their first rows, as the one-hot matrix has them."""
        factors = {name: pd.factorize(frame[name]) for name in categories}
        return frame.assign(
            **{
                name: pd.Categorical.from_codes(codes, np.asarray(levels), validate=False)
                for name, (codes, levels) in factors.items()
            }
        )

    def encode():
        return workloads.one_hot(coded())

    names = [
        f"{name}={level}" if name in categories else name
        for name in frame
        for level in (pd.unique(frame[name]) if name in categories else [None])
    ]

    def weights(model):
        coef = pd.DataFrame(model.coef_, columns=model.basis_.get_feature_names_out())
        return coef[names].to_numpy(), model.intercept_

    X, tight = encode(), table_model(categories, tol=1e-16).fit(frame, y)
    distance, fit = distance_from(X, y, *weights(tight)), table_model(categories).fit
    return Problem(
        X, y, distance, partial(fit, frame, y), weights, encode=encode, encode_as_frame=coded
    )
