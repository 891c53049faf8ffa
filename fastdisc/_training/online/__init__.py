"""Fits that update the weights row by row."""
