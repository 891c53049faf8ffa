"""What a logistic model's Hessian tells: standard errors, tests, and leave-one-out scores."""

from fastdisc._models.inference.methods import Summarised

__all__ = ["Summarised"]
