"""Loops over the pairs of a list."""
