"""The estimators: check arguments, pick an objective and a solver, set attributes."""

#: Each public estimator's module.
HOMES = {
    "LeastSquaresClassifier": "least_squares",
    "LinearDiscriminantAnalysis": "linear_discriminant",
    "LinearSVC": "svc",
    "LogisticRegression": "logistic",
    "LogisticRegressionCV": "logistic_cv",
    "OneVsOneClassifier": "multiclass",
    "OneVsRestClassifier": "multiclass",
    "PairwiseRanker": "ranker",
    "Perceptron": "perceptron",
    "QuadraticDiscriminantAnalysis": "quadratic_discriminant",
    "SGDClassifier": "sgd",
}
