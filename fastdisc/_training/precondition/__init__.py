"""Approximations of the Hessian, and when to build which."""
