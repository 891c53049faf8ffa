"""Fits with an L1 penalty."""
