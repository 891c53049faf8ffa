"""Fits of losses over pairs."""
