"""Loops over a table's codes. They are in Cython, so that scoring a table need not load Numba."""
