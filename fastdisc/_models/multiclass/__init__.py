"""One-vs-one and one-vs-rest."""

from fastdisc._models.multiclass.wrappers import OneVsOneClassifier, OneVsRestClassifier

__all__ = ["OneVsOneClassifier", "OneVsRestClassifier"]
