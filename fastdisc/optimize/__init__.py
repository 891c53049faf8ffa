"""Numerical methods that know nothing about rows or labels."""
