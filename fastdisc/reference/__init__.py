"""The textbook versions: plain functions on lists, sharing no code with the rest of fastdisc.

A row is a list of values, or a dict from column to value. Labels are 0 to K - 1. `coef` has a
list for each class, or a single list for two classes, and `intercept` a number for each list.
A ranker's `coef` is one flat list.
"""

from fastdisc.reference._logistic import (
    fit_logistic,
    logistic_gradient,
    logistic_objective,
    logistic_probabilities,
)
from fastdisc.reference._online import fit_perceptron, linear_scores
from fastdisc.reference._ranking import (
    each_ranking_pair,
    fit_ranker,
    fit_ranking_rule,
    pairwise_accuracy,
    ranking_hessian_product,
    ranking_objective_and_gradient,
    ranking_pairs,
    ranking_scores,
)
from fastdisc.reference._sgd import fit_sgd
from fastdisc.reference._svmlight import parse_svmlight

__all__ = [
    "each_ranking_pair",
    "fit_logistic",
    "fit_perceptron",
    "fit_ranker",
    "fit_ranking_rule",
    "fit_sgd",
    "linear_scores",
    "logistic_gradient",
    "logistic_objective",
    "logistic_probabilities",
    "pairwise_accuracy",
    "parse_svmlight",
    "ranking_hessian_product",
    "ranking_objective_and_gradient",
    "ranking_pairs",
    "ranking_scores",
]
