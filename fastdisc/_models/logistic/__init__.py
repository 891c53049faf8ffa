"""Logistic regression, its cross-validation and its standard errors."""

from fastdisc._models.logistic.regression import LogisticRegression

__all__ = ["LogisticRegression"]
