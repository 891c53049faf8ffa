"""Parsing and writing svmlight text."""
