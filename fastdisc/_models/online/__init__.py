"""The perceptron and stochastic gradient."""
