"""Smooth fits whose coefficients have bounds."""
