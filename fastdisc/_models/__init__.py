"""The estimators: check arguments, pick an objective and a solver, set attributes."""

#: Each public estimator's module.
HOMES = {
    "LeastSquaresClassifier": "least_squares",
    "LinearDiscriminantAnalysis": "gaussian.linear",
    "LinearSVC": "svc",
    "LogisticRegression": "logistic",
    "LogisticRegressionCV": "logistic.cross_validation",
    "OneVsOneClassifier": "multiclass",
    "OneVsRestClassifier": "multiclass",
    "PairwiseRanker": "ranking.ranker",
    "Perceptron": "online.perceptron",
    "QuadraticDiscriminantAnalysis": "gaussian.quadratic",
    "SGDClassifier": "online.sgd",
}
