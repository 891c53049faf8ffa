"""Basis functions. As `basis=` they expand a block at a time; each is also a transformer."""

from fastdisc.basis._functions import Concat, Function, Gaussian, Log, Polynomial, Sine, Threshold

__all__ = ["Concat", "Function", "Gaussian", "Log", "Polynomial", "Sine", "Threshold"]
