"""svmlight files."""

from fastdisc.io._svmlight.load import load_svmlight

__all__ = ["load_svmlight"]
