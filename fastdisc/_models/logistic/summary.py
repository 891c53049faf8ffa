"""Moved to `_models.inference`."""

from fastdisc._models.inference import Summarised

__all__ = ["Summarised"]
