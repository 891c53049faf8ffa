"""Moved to `_models.inference`."""

from fastdisc._models.inference.table import Summary
from fastdisc._models.inference.text import printable

__all__ = ["Summary", "printable"]
