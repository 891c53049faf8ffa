"""Each method as the textbook has it, in plain Python that shares no code with the rest.

`fastdisc.verify` and the tests compare the fast code with these functions. They share their
arguments:

- `X` is a list of rows, and `x` one row: a list of values, or a dict from column to value.
- `y` holds the labels 0 to K - 1; any other, such as -1, is an error.
- `coef` has a list for each class, or a single list for two classes, and `intercept` a number for
  each list. A ranker's `coef` is one flat list.
- `pairs` holds a ranker's ``(winner, loser, weight)``, as `ranking_pairs` gives them.
- `start` is the weights to begin from.
- Any other argument means what it does for the estimator or basis, such as `C`, `sample_weight` and
  `fit_intercept`.

The fits work in float64. `PreciseObjective` works in 57-digit decimals, which keep the difference
of two huge, nearly equal columns; `fit_lda` and `fit_qda` turn to those too if a covariance without
shrinkage is nearly singular.
"""

from fastdisc.reference._basis import (
    gaussian_basis,
    log_basis,
    polynomial_basis,
    sine_basis,
    threshold_basis,
)
from fastdisc.reference._gaussian import (
    GaussianModel,
    fit_lda,
    fit_qda,
    gaussian_posteriors,
    gaussian_scores,
)
from fastdisc.reference._least_squares import (
    fit_least_squares,
    least_squares_gradient,
    least_squares_objective,
)
from fastdisc.reference._list_metrics import precision_at_k, reciprocal_rank
from fastdisc.reference._logistic import (
    copies_for_shares,
    fit_logistic,
    log_probabilities,
    logistic_gradient,
    logistic_objective,
    logistic_probabilities,
)
from fastdisc.reference._multiclass import (
    one_vs_one_decision,
    one_vs_one_merits,
    one_vs_rest_decision,
    one_vs_rest_probabilities,
    two_class_problems,
)
from fastdisc.reference._online import fit_perceptron, linear_scores, score_rounding
from fastdisc.reference._optimize import cg, descend_logistic, minimize
from fastdisc.reference._precise.objective import Certificate, PreciseObjective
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
from fastdisc.reference._scores import classification_score
from fastdisc.reference._sgd import fit_sgd
from fastdisc.reference._sparsity import elastic_net_objective, fit_elastic_net, standard_deviations
from fastdisc.reference._summary import logistic_leave_one_out, logistic_summary
from fastdisc.reference._svc import fit_svc, svc_gradient, svc_objective
from fastdisc.reference._svmlight import parse_svmlight
from fastdisc.reference._tables import (
    Entry,
    bin_of,
    calendar_parts,
    categorical_basis,
    cross_basis,
    frequent_levels,
    number_entry,
    numeric_basis,
    spline_basis,
    weighted_mean,
    weighted_quantile,
)
from fastdisc.reference._terms.explanation import explain_scores
from fastdisc.reference._terms.penalties import column_unit, effective_parameters, variance_changes

__all__ = [
    "Certificate",
    "Entry",
    "GaussianModel",
    "PreciseObjective",
    "bin_of",
    "calendar_parts",
    "categorical_basis",
    "cg",
    "classification_score",
    "column_unit",
    "copies_for_shares",
    "cross_basis",
    "descend_logistic",
    "each_ranking_pair",
    "effective_parameters",
    "elastic_net_objective",
    "explain_scores",
    "fit_elastic_net",
    "fit_lda",
    "fit_least_squares",
    "fit_logistic",
    "fit_perceptron",
    "fit_qda",
    "fit_ranker",
    "fit_ranking_rule",
    "fit_sgd",
    "fit_svc",
    "frequent_levels",
    "gaussian_basis",
    "gaussian_posteriors",
    "gaussian_scores",
    "least_squares_gradient",
    "least_squares_objective",
    "linear_scores",
    "log_basis",
    "log_probabilities",
    "logistic_gradient",
    "logistic_leave_one_out",
    "logistic_objective",
    "logistic_probabilities",
    "logistic_summary",
    "minimize",
    "number_entry",
    "numeric_basis",
    "one_vs_one_decision",
    "one_vs_one_merits",
    "one_vs_rest_decision",
    "one_vs_rest_probabilities",
    "pairwise_accuracy",
    "parse_svmlight",
    "polynomial_basis",
    "precision_at_k",
    "ranking_hessian_product",
    "ranking_objective_and_gradient",
    "ranking_pairs",
    "ranking_scores",
    "reciprocal_rank",
    "score_rounding",
    "sine_basis",
    "spline_basis",
    "standard_deviations",
    "svc_gradient",
    "svc_objective",
    "threshold_basis",
    "two_class_problems",
    "variance_changes",
    "weighted_mean",
    "weighted_quantile",
]
