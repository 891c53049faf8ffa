"""The estimators: check arguments, pick an objective and a solver, set attributes."""

#: Each public estimator's module.
HOMES = {
    "LogisticRegression": "logistic",
    "PairwiseRanker": "ranker",
    "Perceptron": "perceptron",
    "SGDClassifier": "sgd",
}
